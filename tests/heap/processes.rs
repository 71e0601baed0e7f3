//! Fork and exec, coming and going, and targets that cannot be profiled.

use super::{PRIVATE, assert_calm, assert_marks, attach, built, on_line, result, sandbox, total};
use crate::support::{AS_USER, Sandbox};
use rustix::process::Signal;

const PYTHON: &str = "lib/ld.so --library-path lib /usr/bin/python3 rounds.py";

#[test]
fn children_and_new_programs_are_probed_before_they_allocate() {
    let sandbox = sandbox(&["family.c", "blocks.c"]);
    sandbox.sh(&format!(
        "cp -L $(cc -print-file-name=libjemalloc.so.2) lib
         cc -g -O2 family.c -o family {PRIVATE}
         cc -g -O2 -static blocks.c -o static
         cc -g -O2 blocks.c -o other -Wl,--no-as-needed lib/libjemalloc.so.2 {PRIVATE}"
    ));
    for prefix in ["", "taskset -c 0", "unshare --pid --fork --mount-proc", "LINEHEAT_NO_UPROBE_MULTI=1"] {
        let json = sandbox.profile(&format!("{prefix} lineheat heap $JSON -- ./family ./static ./other"));
        assert_marks(&sandbox, &json, "family.c", 1);
        assert_marks(&sandbox, &json, "blocks.c", 2);
    }
}

#[test]
fn the_children_of_an_attached_process_are_followed() {
    let sandbox = built("family.c");
    sandbox.sh("mkfifo go; printf 'echo ready; read word < go; ./app' > script");
    let shell = sandbox.start("lib/ld.so --library-path lib /bin/sh script").once_it_prints("ready");
    let lineheat = attach(&sandbox, &shell, "");
    sandbox.sh("echo > go");
    shell.finish().succeeded();
    assert_marks(&sandbox, &result(&sandbox, lineheat), "family.c", 1);
}

#[test]
fn a_child_of_vfork_is_probed_before_it_allocates() {
    let sandbox = sandbox(&[]);
    sandbox.sh(&format!(
        "printf '#include <stdlib.h>\n#include <unistd.h>\nint main(void) {{ for (int i = 0; i < 5; i++) if (!vfork())\n_exit(!malloc(8)); }}' > v.c
         cc -g -fno-builtin v.c -o app {PRIVATE}"
    ));
    assert_eq!(super::on_line(&sandbox.profile("lineheat heap $JSON -- ./app"), "allocations", "v.c", 4), 5);
}

#[test]
fn a_delay_leaves_out_what_came_before() {
    let sandbox = sandbox(&[]);
    sandbox.sh(&format!(
        "printf '#include <stdlib.h>\n#include <unistd.h>\nint main(void) {{ malloc(1); sleep(4); return !malloc(20); }}' > d.c
         cc -g -w -fno-builtin d.c -o app {PRIVATE}"
    ));
    assert_eq!(total(&sandbox.profile("lineheat heap --delay 2 $JSON -- ./app"), "allocated_bytes"), 20);
}

#[test]
fn processes_that_have_ended_are_no_part_of_the_peak() {
    let sandbox = built("family.c");
    assert_eq!(total(&sandbox.profile("lineheat heap $JSON -- ./app"), "peak_bytes"), 1000 + 20_000 + 3);
}

#[test]
fn another_process_on_the_same_library_is_left_alone() {
    let sandbox = built("blocks.c");
    let [target, other] = [(); 2].map(|()| sandbox.start("./app wait").once_it_prints("ready"));
    let lineheat = attach(&sandbox, &target, "");
    other.signal(Signal::USR1);
    other.finish();
    lineheat.signal(Signal::INT);
    assert_eq!(total(&result(&sandbox, lineheat), "allocations"), 0);
    target.signal(Signal::USR1);
    assert_eq!(target.finish().status, 128 + 9);
}

#[test]
fn a_command_that_is_killed_leaves_a_whole_result() {
    let sandbox = built("blocks.c");
    // The signal waits, blocked, until the program asks for it.
    let outcome = sandbox.run(
        "lineheat heap --json out.json -- ./app wait > log & until grep -q ready log; do sleep 0.05; done
         kill -USR1 $(cat /proc/$!/task/*/children); wait $!",
    );
    assert_eq!(outcome.status, 128 + 9, "{outcome}");
    let json = crate::support::Json::parse(&sandbox.read("out.json"), outcome);
    assert_eq!(on_line(&json, "leaked_bytes", "blocks.c", sandbox.line_of("blocks.c", "calloc(5, 8)")), 16_000);
}

#[test]
fn python_is_not_disturbed_by_fifty_visits() {
    let sandbox = sandbox(&["rounds.py"]);
    let python = sandbox.start(&format!("{PYTHON} repeat")).once_it_prints("ready");
    let mut allocations = 0;
    for visit in 0..50 {
        if visit % 5 == 0 {
            // Dropping it kills lineheat, with return probes pending.
            drop(attach(&sandbox, &python, ""));
        }
        let json = result(&sandbox, attach(&sandbox, &python, "-T 0.05"));
        assert_calm(&json.outcome);
        allocations += total(&json, "allocations");
    }
    sandbox.sh("touch stop");
    python.finish().succeeded().prints("undisturbed");
    assert!(allocations > 1000, "{allocations}");
}

#[test]
fn totals_agree_with_heaptrack() {
    let sandbox = sandbox(&["rounds.py"]);
    let environment = "PYTHONMALLOC=malloc PYTHONHASHSEED=0";
    let json = sandbox.profile(&format!("{environment} lineheat heap $JSON -- {PYTHON}"));
    let report = sandbox.sh(&format!(
        "{environment} heaptrack -o trace {PYTHON} > /dev/null; heaptrack_print -p0 -a0 -T0 -H sizes trace.*"
    ));
    let figure = |label: &str| -> f64 {
        let text =
            report.stdout.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_else(|| panic!("{report}"));
        let word = text.split_whitespace().next().unwrap();
        word.strip_suffix('M').map_or_else(|| word.parse().unwrap(), |millions| millions.parse::<f64>().unwrap() * 1e6)
    };
    let product = |line: &str| line.split_whitespace().map(|number| number.parse::<f64>().unwrap()).product::<f64>();
    for (metric, theirs) in [
        ("allocations", figure("calls to allocation functions:")),
        ("allocated_bytes", sandbox.read("sizes").lines().map(product).sum()),
        ("peak_bytes", figure("peak heap memory consumption:")),
    ] {
        let ours = total(&json, metric) as f64;
        println!("{metric}: {ours} beside {theirs}");
        assert!((ours / theirs - 1.0).abs() < 0.01, "{metric}: {ours} beside {theirs}");
    }
}

#[test]
fn what_cannot_work_is_refused_before_the_target_starts() {
    let sandbox = Sandbox::built("blocks.c", "cc -O2 -static -s blocks.c -o app");
    sandbox.run("lineheat heap -- ./app wait").refuses(1, "./app has no allocator: no malloc and free were found");
    let target = sandbox.start("./app wait").once_it_prints("ready");
    sandbox.run(&format!("lineheat heap -x {}", target.pid())).refuses(1, "must keep its symbols");
    sandbox.run("lineheat heap").refuses(2, "nothing to profile");
    sandbox.run("lineheat heap --metric bytes -- ./app").refuses(2, "choose from allocations, allocated_bytes");
    sandbox.run(&format!("{AS_USER} bin/lineheat heap -- ./app")).refuses(1, "permission denied; use sudo");
}
