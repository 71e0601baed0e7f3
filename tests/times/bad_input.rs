//! Mistakes that are refused before any target starts.

use super::{Timed, calls};
use crate::support::{AS_USER, Sandbox};

#[test]
fn a_name_that_fits_no_function_or_several_comes_with_better_ones() {
    let sandbox = Sandbox::built("throws.cpp", "g++ -g -O2 throws.cpp -o p");
    let [first, second] =
        ["void show(int", "void show(double"].map(|text| sandbox.line_of("throws.cpp", text));
    let candidates = format!("pass one of show@throws.cpp:{first}, show@throws.cpp:{second}");
    sandbox
        .run("lineheat times -f show -- ./p")
        .refuses(1, &candidates);
    Timed::run(
        &sandbox,
        "throws.cpp",
        &format!("-f show@throws.cpp:{second} -- ./p"),
    )
    .has(100, &[]);
    sandbox
        .run("lineheat times -f gaurd -- ./p")
        .refuses(1, "did you mean guard?");
    sandbox
        .run("lineheat times -f guard@other.cpp -- ./p")
        .refuses(1, "did you mean guard@throws.cpp:");
    sandbox
        .run("lineheat probes p 'zzz*'")
        .refuses(1, "no function in");
}

#[test]
fn each_mistake_comes_with_its_remedy() {
    let sandbox = calls("gcc");
    sandbox.sh("strip p -o stripped");
    for (command, status, text) in [
        ("times -f nap", 2, "nothing to profile"),
        ("times -f nap -- ./stripped", 1, "build it with -g"),
        ("times -f nap --binary calls.c -- ./p", 1, "not an ELF file"),
        (
            "times -f nap --dot absent/flow.dot -- ./p",
            1,
            "create its directory",
        ),
        (
            "times -f nap --metric heat -- ./p",
            2,
            "choose from count, time_ns",
        ),
        ("times -f nap -x 2147483647", 1, "no such process"),
        ("probes absent", 1, "cannot use absent"),
        ("probes stripped", 1, "has no debuginfo"),
        (
            r#"probes 'process("p").function('"#,
            2,
            "write it as process(",
        ),
    ] {
        sandbox
            .run(&format!("lineheat {command}"))
            .refuses(status, text);
    }
    sandbox
        .run(&format!("{AS_USER} lineheat times -f nap -- ./p"))
        .refuses(1, "use sudo");
    sandbox
        .sh("lineheat times -f nap -- ./p x")
        .says("nap never ran")
        .says("called 0 times");
}

#[test]
fn code_that_its_debuginfo_does_not_describe_gets_no_probe() {
    let sandbox = calls("gcc -Wl,--build-id=0x1234abcd");
    sandbox.sh(
        "objcopy --only-keep-debug p p.debug; gcc -O2 -s -Wl,--build-id=0x1234abcd calls.c -o p",
    );
    sandbox
        .run("lineheat times -f nap -- ./p nap")
        .refuses(1, "does not match its debuginfo");
}

#[test]
fn damaged_debuginfo_is_survived() {
    let sandbox = calls("gcc -O2");
    let original = std::fs::read(sandbox.path("p")).unwrap();
    let whole = sandbox
        .sh("cp p damaged; lineheat probes damaged --lines")
        .stdout;
    let mut listed = 0;
    let mut noticed = 0;
    for round in 0..60 {
        let mut damaged = original.clone();
        let (_, debuginfo) = damaged.split_at_mut(original.len() * 6 / 10);
        for byte in debuginfo.iter_mut().skip(round * 7).step_by(401 + round) {
            *byte ^= 1 << (round % 8);
        }
        sandbox.write("damaged", damaged);
        let outcome = sandbox.run("lineheat probes damaged --lines");
        // Either lineheat lists probes, or it says why it cannot.
        assert!(
            outcome.status == 0 || (outcome.status == 1 && outcome.stderr.contains("damaged")),
            "{outcome}"
        );
        listed += usize::from(outcome.stdout.contains("nap@"));
        noticed += usize::from(outcome.stdout != whole);
    }
    assert!(
        listed >= 5,
        "{listed} copies were read, and the damage showed in {noticed}"
    );
    assert!(
        noticed >= 5,
        "{listed} copies were read, and the damage showed in {noticed}"
    );
}
