//! Preloading into targets that restrict themselves: by seccomp, by losing access to files, or by locking memory.

use super::{assert_complete, assert_incomplete, on_marked};
use crate::support::{AS_USER, Json, Outcome, Sandbox};

const FILE: &str = "confined.c";

fn confined() -> Sandbox {
    let sandbox = Sandbox::built(
        FILE,
        "cc -g -O1 -fno-builtin -pthread confined.c -o app; mkdir empty",
    );
    sandbox.sh("echo 'void *malloc(unsigned long), *kept; void allocate(void) { kept = malloc(33); }' > plugin.c
         cc -g -shared -fPIC plugin.c -o plugin.so");
    sandbox
}

/// Asserts that the program's `allocate` ran to its end `runs` times, and that its direct calls and the plugin's are on their lines.
#[track_caller]
fn assert_counted(sandbox: &Sandbox, json: &Json, runs: u64) {
    json.outcome.prints("finished");
    assert_eq!(
        on_marked(sandbox, json, "leaked_bytes", FILE, "// direct"),
        1000 * runs,
        "{json}"
    );
    assert_eq!(
        json.sum_on("leaked_bytes", "plugin.c", 1),
        33 * runs,
        "{json}"
    );
    assert_eq!(json.unattributed("lost"), 0, "{json}");
    assert_eq!(json.unattributed("unknown"), 0, "{json}");
    assert_complete(json);
}

#[track_caller]
fn assert_unwound(sandbox: &Sandbox, json: &Json, runs: u64) {
    assert_eq!(
        on_marked(sandbox, json, "allocations", FILE, "strdup"),
        10 * runs,
        "{json}"
    );
}

#[test]
fn a_seccomp_filter_neither_kills_the_target_nor_hides_its_calls() {
    let sandbox = confined();
    for (way, runs) in [
        ("strict", 1),
        ("arguments", 2),
        ("no-open", 2),
        ("no-extras", 2),
    ] {
        let json = sandbox.profile(&format!("lineheat heap $JSON -- ./app {way}"));
        assert_counted(&sandbox, &json, runs);
        assert_unwound(&sandbox, &json, runs);
    }
}

#[test]
fn a_thread_that_may_make_no_call_of_the_librarys_is_counted() {
    let sandbox = confined();
    assert_counted(
        &sandbox,
        &sandbox.profile("lineheat heap $JSON -- ./app few"),
        1,
    );
}

#[test]
fn a_seccomp_filter_is_respected_after_an_exec() {
    let sandbox = confined();
    assert_counted(
        &sandbox,
        &sandbox.profile("lineheat heap $JSON -- ./app no-extras ./app free ./app free"),
        2,
    );
    let json = sandbox.profile("lineheat heap $JSON -- ./app no-shm ./app free");
    json.outcome.prints("finished");
    assert_incomplete(&json, "./app runs as another user or in a sandbox");
}

#[test]
fn a_target_that_cannot_open_files_is_attributed() {
    let sandbox = confined();
    for command in [
        "./app descriptors",
        "./app chroot",
        "./app landlock",
        "unshare --pid --fork ./app chroot",
    ] {
        let json = sandbox.profile(&format!("lineheat heap $JSON -- {command}"));
        assert_counted(&sandbox, &json, 2);
        assert_unwound(&sandbox, &json, 2);
    }
}

#[test]
fn a_program_with_little_address_space_runs_alone_and_makes_the_run_incomplete() {
    let json = confined().profile("lineheat heap $JSON -- prlimit --as=30000000 ./app free");
    json.outcome.prints("finished");
    assert_incomplete(&json, "./app has no room for lineheat's library");
}

fn locked_kib(outcome: &Outcome) -> u64 {
    let figure = outcome
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("locked ")?.parse().ok());
    figure.unwrap_or_else(|| panic!("{outcome}"))
}

#[test]
fn mlockall_locks_what_it_would_alone() {
    /// The loader's own tables and the stack differ by some pages. One thread's room in the library is 550 KiB.
    const TOLERANCE_KIB: u64 = 200;
    let sandbox = Sandbox::built("locked.c", "cc -g -O1 -pthread locked.c -o app");
    let limited = format!("prlimit --memlock=8388608 {AS_USER}");
    // The flags are MCL_CURRENT (1), MCL_FUTURE (2) and MCL_ONFAULT (4).
    for (prefix, arguments) in [
        (&*limited, "3 1"),
        (&limited, "1 1"),
        (&limited, "2 1"),
        (&limited, "7 1"),
        (&limited, "3 1 raw"),
        ("", "3 1"),
    ] {
        let alone = sandbox.sh(&format!("{prefix} ./app {arguments}"));
        let json = sandbox.profile(&format!(
            "{prefix} lineheat heap $JSON -- ./app {arguments}"
        ));
        assert!(
            locked_kib(&json.outcome).abs_diff(locked_kib(&alone)) < TOLERANCE_KIB,
            "{alone}\n{json}"
        );
        assert_eq!(
            on_marked(
                &sandbox,
                &json,
                "allocations",
                "locked.c",
                "// in the thread"
            ),
            1,
            "{json}"
        );
    }
    let too_large = sandbox.run(&format!(
        "rm -f lineheat.data*; {limited} lineheat heap -- ./app 3 9"
    ));
    too_large
        .says("mlockall: Cannot allocate memory")
        .exits_with(3);
}
