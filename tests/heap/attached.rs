//! The cases that need uprobes: running processes, and static programs.

use super::{
    PRIVATE, PYTHON, assert_marks, attach, attached_midway, built, metric, sandbox, total,
};
use crate::support::{AS_USER, Sandbox, single_uprobes, wait_until};
use rustix::process::Signal;

#[test]
fn static_programs_get_uprobes() {
    let sandbox = sandbox(&["blocks.c", "blocks.cpp"]);
    for (compiler, file) in [
        ("gcc", "blocks.c"),
        ("musl-gcc", "blocks.c"),
        ("g++", "blocks.cpp"),
    ] {
        sandbox.sh(&format!("{compiler} -g -O2 -static {file} -o app"));
        assert_marks(
            &sandbox,
            &sandbox.profile("lineheat heap $JSON -- ./app"),
            file,
            1,
        );
        assert_marks(&sandbox, &attached_midway(&sandbox), file, 1);
    }
}

#[test]
fn with_one_perf_event_for_each_probe() {
    let _turn = single_uprobes();
    let sandbox = built("blocks.c");
    let json = sandbox
        .profile("LINEHEAT_NO_UPROBE_MULTI=1 lineheat heap --collector uprobe $JSON -- ./app");
    assert_marks(&sandbox, &json, "blocks.c", 1);
}

#[test]
fn children_and_new_programs_are_probed_before_they_allocate() {
    let _turn = single_uprobes();
    let sandbox = sandbox(&["family.c", "blocks.c"]);
    sandbox.sh(&format!(
        "cp -L $(cc -print-file-name=libjemalloc.so.2) lib
         cc -g -O2 family.c -o family {PRIVATE}
         cc -g -O2 -static blocks.c -o static
         cc -g -O2 blocks.c -o other -Wl,--no-as-needed lib/libjemalloc.so.2 {PRIVATE}"
    ));
    for prefix in [
        "",
        "taskset -c 0",
        "unshare --pid --fork --mount-proc",
        "LINEHEAT_NO_UPROBE_MULTI=1",
    ] {
        let json = sandbox.profile(&format!(
            "{prefix} lineheat heap --collector uprobe $JSON -- ./family ./static ./other"
        ));
        assert_marks(&sandbox, &json, "family.c", 1);
        assert_marks(&sandbox, &json, "blocks.c", 2);
    }
}

#[test]
fn the_children_of_an_attached_process_are_followed() {
    let sandbox = built("family.c");
    sandbox.sh("mkfifo go; printf 'echo ready; read word < go; ./app' > script");
    let shell = sandbox
        .start("lib/ld.so --library-path lib /bin/sh script")
        .once_it_prints("ready");
    let lineheat = attach(&sandbox, &shell, "");
    sandbox.sh("echo > go");
    shell.finish().succeeded();
    assert_marks(&sandbox, &sandbox.profile_of(lineheat), "family.c", 1);
}

#[test]
fn another_process_on_the_same_library_is_left_alone() {
    let sandbox = built("blocks.c");
    let [target, other] = [(); 2].map(|()| sandbox.start("./app wait").once_it_prints("ready"));
    let lineheat = attach(&sandbox, &target, "");
    other.signal(Signal::USR1);
    other.finish();
    lineheat.signal(Signal::INT);
    assert_eq!(total(&sandbox.profile_of(lineheat), "allocations"), 0);
    target.signal(Signal::USR1);
    target.finish().exits_with(128 + 9);
}

#[test]
fn python_is_not_disturbed_by_twenty_attachments() {
    let sandbox = sandbox(&["rounds.py"]);
    let python = sandbox
        .start(&format!("{PYTHON} repeat"))
        .once_it_prints("ready");
    let mut allocations = 0;
    for attachment in 0..20 {
        if attachment % 5 == 0 {
            // The drop kills lineheat while its probes are attached.
            drop(attach(&sandbox, &python, ""));
        }
        let json = sandbox.profile_of(attach(&sandbox, &python, "-T 0.05"));
        json.outcome.never_says("warning");
        allocations += total(&json, "allocations");
    }
    sandbox.sh("touch stop");
    python.finish().succeeded().prints("undisturbed");
    assert!(allocations > 100, "{allocations}");
}

#[test]
fn impossible_requests_are_refused_before_the_target_starts() {
    let sandbox = Sandbox::built("blocks.c", "cc -O2 -static -s blocks.c -o app");
    sandbox
        .run("lineheat heap --collector uprobe -- ./app wait")
        .refuses(1, "./app has no allocator: no malloc and free were found");
    let target = sandbox.start("./app wait").once_it_prints("ready");
    sandbox
        .run(&format!("lineheat heap -x {}", target.pid()))
        .refuses(1, "must keep its symbols");
    sandbox
        .run("lineheat heap")
        .refuses(2, "nothing to profile");
    sandbox
        .run("lineheat heap --metric bytes -- ./app")
        .refuses(2, "choose from allocations, allocated_bytes");
    sandbox
        .run(&format!("{AS_USER} bin/lineheat heap -- ./app"))
        .refuses(1, "permission denied; use sudo");
}

#[test]
fn a_stopped_lineheat_lets_the_target_go_on_and_counts_what_it_missed() {
    let sandbox = built("churn.c");
    let target = sandbox.start("./app 100000 1 stop");
    let stat = format!("/proc/{}/stat", target.pid());
    wait_until("it stops", || {
        std::fs::read_to_string(&stat).unwrap().contains("(app) T")
    });
    let lineheat = attach(&sandbox, &target, "");
    lineheat.signal(Signal::STOP);
    target.signal(Signal::CONT);
    target.finish().succeeded();
    lineheat.signal(Signal::CONT);
    let json = sandbox.profile_of(lineheat);
    // Starting the thread makes one more allocation.
    assert_eq!(total(&json, "allocations"), 100_001, "{json}");
    assert!(json.unattributed("lost") > 50_000, "{json}");
    assert_ne!(metric(&json, "allocated_bytes")["unattributed"]["lost"], 0);
    json.outcome
        .says("of 100,001 allocations were lost")
        .says("frees were lost");
    assert_eq!(json.value["incomplete"], true, "{json}");
}

#[test]
fn children_do_not_wait_in_turn_for_a_stopped_lineheat() {
    let sandbox = built("forks.c");
    let command = "lineheat heap --collector uprobe --json out.json -- ./app fork 200 go";
    let lineheat = sandbox.start(command).once_it_prints("ready");
    lineheat.signal(Signal::STOP);
    sandbox.sh("touch go");
    let lineheat = lineheat.once_it_prints("done");
    lineheat.signal(Signal::CONT);
    let json = sandbox.profile_of(lineheat);
    assert_eq!(json.value["incomplete"], true, "{json}");
    json.outcome.says("before it had probes");
}

#[test]
fn children_do_not_wait_for_a_killed_lineheat() {
    let sandbox = built("forks.c");
    let lineheat = sandbox.start("lineheat heap --collector uprobe -- ./app fork 200 go > output");
    wait_until("the target is ready", || {
        std::fs::read_to_string(sandbox.path("output")).is_ok_and(|text| text.contains("ready"))
    });
    lineheat.signal(Signal::KILL);
    sandbox.sh("touch go");
    wait_until("the target finishes", || {
        sandbox.read("output").contains("done")
    });
}

#[test]
fn the_overhead_has_a_microsecond_for_each_hit() {
    let sandbox = built("churn.c");
    let outcome = sandbox.sh("lineheat heap -v --collector uprobe -- ./app 10000 1");
    let (_, rest) = outcome
        .stderr
        .split_once("the probes took about ")
        .unwrap_or_else(|| panic!("{outcome}"));
    let microseconds: u64 = rest.split(' ').next().unwrap().parse().unwrap();
    // An allocation and its free are three hits or more.
    assert!(microseconds >= 30_000, "{outcome}");
}
