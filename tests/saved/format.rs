//! Saving, opening again, and joining profiles.

use super::callers;
use crate::{
    sampling::{assert_baseline, plain},
    support::{AS_USER, Sandbox},
};
use rustix::process::Signal;

#[test]
fn a_profile_opens_without_its_binary_and_source() {
    let sandbox = callers();
    let live = sandbox.profile("lineheat $JSON -g --save saved -o live -- ./callers split");
    let later = sandbox.profile("rm callers callers.c; lineheat annotate saved $JSON -o later");
    assert_eq!(live.value, later.value);
    sandbox
        .sh("diff -r live later; lineheat annotate saved --asm")
        .says("cannot show the instructions");
}

#[test]
fn unresolved_addresses_are_resolved_later() {
    let sandbox = plain();
    let json =
        sandbox.profile("mkdir d; objcopy --only-keep-debug p d/p.debug; strip p; lineheat $JSON --save saved -- ./p");
    json.has_share_in("file", "a.c", 0..=0);
    assert_baseline(
        &sandbox,
        &sandbox.profile("rm p; lineheat annotate saved $JSON --debug-dir d"),
    );
}

#[test]
fn a_profile_without_sources_recognises_them_and_their_edits() {
    let sandbox = plain();
    sandbox.sh("lineheat --save saved --no-sources -- ./p; mv a.c away");
    let without = sandbox.sh("lineheat annotate saved -p; mv away a.c");
    without.prints("a.c:10 step").never_prints("hot line");
    assert_baseline(&sandbox, &sandbox.profile("lineheat annotate saved $JSON"));
    sandbox
        .sh("sed -i '1i /* new */' a.c; lineheat annotate saved")
        .says("a.c is stale");
}

#[test]
fn a_file_that_is_no_whole_profile_is_refused_with_the_reason() {
    let sandbox = Sandbox::with(&["a.c"]);
    sandbox.copy_in("recorded/spin-600.lineheat", "saved");
    sandbox.sh("lineheat annotate saved --json json; head -c 100 saved > truncated; head -c 10 saved > stub; : > empty; gzip -k saved
                cp saved newer; printf '\\143' | dd of=newer bs=1 seek=16 conv=notrunc
                cp saved damaged; printf xxxx | dd of=damaged bs=1 seek=200 conv=notrunc");
    for (file, message) in [
        ("truncated", "cut short"),
        ("stub", "cut short"),
        ("empty", "is empty"),
        ("newer", "a newer lineheat saved it, in format 99"),
        ("damaged", "is damaged"),
        ("saved.gz", "gzip"),
        ("json", "JSON"),
        ("a.c", "not a lineheat profile"),
        ("absent", "No such file"),
    ] {
        sandbox
            .run(&format!("lineheat report {file}"))
            .refuses(1, message);
    }
}

#[test]
fn merging_joins_by_build_id_and_keeps_every_count() {
    let sandbox = plain();
    sandbox.sh("mkdir elsewhere; strip p -o elsewhere/p");
    let stripped = sandbox.profile("lineheat $JSON --save one -- elsewhere/p");
    let whole = sandbox.profile("lineheat $JSON --save two -e timer.profile,page-faults -- ./p");
    let merged = sandbox.profile(
        "lineheat merge one two -o both; lineheat annotate both $JSON --metric timer.profile",
    );
    assert_eq!(merged.total(), stripped.total() + whole.total());
    assert_eq!(
        merged.value["metrics"][1]["total"],
        whole.value["metrics"][1]["total"]
    );
    merged.has_share_in("file", "a.c", 85..=100);
}

#[test]
fn instructions_have_their_own_counts_which_add_up_to_their_line() {
    let sandbox = plain();
    sandbox.sh("lineheat --save saved -- ./p");
    for focus in ["", "--focus ."] {
        let listing = sandbox.sh(&format!("lineheat annotate saved -p -w0 --asm {focus}"));
        let mut lines = listing
            .stdout
            .lines()
            .skip_while(|line| !line.contains("hot line"));
        let hits: u64 = lines.next().unwrap()[..7].parse().unwrap();
        let instructions: Vec<&str> = lines
            .map_while(|line| line.strip_prefix("        //  "))
            .collect();
        assert_eq!(
            instructions
                .iter()
                .map(|line| line[..7].parse().unwrap_or(0))
                .sum::<u64>(),
            hits,
            "{listing}"
        );
        assert!(
            instructions.iter().any(|line| line.contains("mul")),
            "{listing}"
        );
    }
}

#[test]
fn every_reader_repeats_a_runs_warnings() {
    let sandbox = plain();
    let target = sandbox
        .start(&format!("{AS_USER} ./p 1000000"))
        .once_it_prints("running");
    let flags = "-g -e 'timer.hz(9999)' --save saved";
    let lineheat = sandbox
        .start(&format!("{AS_USER} lineheat {flags} -x {}", target.pid()))
        .once_it_prints("Starting");
    // The rings fill while lineheat is stopped.
    lineheat.signal(Signal::STOP);
    target.wait_for_cpu_time(1000);
    lineheat.signal(Signal::CONT);
    lineheat.signal(Signal::INT);
    let warning = "were lost; choose a lower rate";
    lineheat.finish().succeeded().says(warning);

    for command in [
        "annotate saved",
        "report saved",
        "view saved",
        "export --format folded -o - saved",
        "diff saved saved",
        "merge saved saved -o two 2> log; lineheat report two",
    ] {
        sandbox.sh(&format!("lineheat {command}")).says(warning);
    }
    assert!(sandbox.read("saved.html").contains(warning));
    sandbox
        .sh("lineheat export saved --format callgrind -o -")
        .prints(warning);
    let json = sandbox.profile("lineheat annotate two $JSON");
    assert!(
        json.value["runs"][1]["warnings"]
            .to_string()
            .contains(warning),
        "{json}"
    );
}

#[test]
fn a_run_keeps_its_title_status_and_duration() {
    let json = plain()
        .profile("lineheat --save saved -c './p; exit 7' || true; lineheat annotate saved $JSON");
    let run = &json.value["runs"][0];
    let elapsed = &json.value["elapsed_ns"];
    let expected = serde_json::json!({
        "title": "./p; exit 7", "collector": "bpf", "elapsed_ns": elapsed, "status": 7, "warnings": []
    });
    assert_eq!(run, &expected);
    assert!(elapsed.as_u64().unwrap() >= 200_000_000, "{json}");
}

#[test]
fn a_small_file_that_unpacks_to_gigabytes_is_refused_as_damaged() {
    let sandbox = Sandbox::with(&[]);
    let frame = zstd::encode_all(&vec![0; 1 << 24][..], 1).unwrap();
    for version in [1u32, 2] {
        let bomb = [
            &b"lineheat profile"[..],
            &version.to_le_bytes(),
            &frame.repeat(128),
        ]
        .concat();
        sandbox.write("bomb", bomb);
        sandbox
            .run("ulimit -d 1000000; lineheat report bomb")
            .refuses(1, "it is damaged");
    }
}
