//! Reads the tasks of real processes. The tests are ignored by default, because they build programs
//! with cargo, and need the right to read another process's memory.

mod damage;
mod files;
mod forks;
mod support;
mod tracing;

use crate::runtimes::{Inspection, TaskHandle, ThreadRole};
use support::{Build, DEBUG, LINE_TABLES, OLD, Process, RELEASE, describe};

const SCHEDULERS: [&str; 2] = ["current", "multi"];
const NESTED: &str = "nested > nap: Sleep with a deadline";

/// The tasks of the mode `all`. The two with no line are those that others join.
const ALL_TASKS: [&str; 21] = [
    "#[tracing::instrument] > instrumented > nap: Sleep with a deadline",
    ": Other",
    ": Other",
    "boxed > nap: Sleep with a deadline",
    "join_both: Join",
    "join_handle: Join",
    "join_many > nap: Sleep",
    "join_rest > nap: Sleep with a deadline",
    "join_set: Join",
    "limited > receive: Channel",
    "lock: Lock",
    NESTED,
    "notified: Channel",
    "read: Network",
    "receive: Channel",
    "reply: Channel",
    "second_select > receive: Channel",
    "select: Select",
    "tick: Sleep with a deadline",
    "traced > nap: Sleep with a deadline",
    "unordered > receive: Channel",
];

fn builds_with_types() -> [&'static Build; 3] {
    [DEBUG.build(), RELEASE.build(), OLD.build()]
}

fn assert_tasks(build: &Build, process: &Process, expected: &[&str]) {
    let expected = expected.iter().map(|&task| task.to_owned()).collect();
    process.assert_reaches(Some(expected), || {
        let mut found = Vec::new();
        for task in process.tasks()? {
            found.push(describe(
                &build.runtime.inspect(&process.image(), &task.handle),
            ));
        }
        found.sort();
        Some(found)
    });
}

fn assert_root(build: &Build, process: &Process, expected: &str) {
    process.assert_reaches(Some(expected.to_owned()), || {
        let stack = process.stack(process.pid())?;
        let root = build.runtime.find_root(&process.image(), &stack)?;
        Some(describe(&build.runtime.inspect(&process.image(), &root)))
    });
}

fn role_of(build: &Build, process: &Process, tid: u32) -> Option<ThreadRole> {
    let stack = process.stack(tid)?;
    let addresses: Vec<_> = stack.iter().map(|frame| frame.address).collect();
    Some(build.runtime.role_of(&addresses))
}

/// Checks what the threads are doing, where a task is called by its function.
fn assert_roles(build: &Build, process: &Process, expected: &[&str]) {
    let expected = expected.iter().map(|&role| role.to_owned()).collect();
    process.assert_reaches(Some(expected), || {
        let mut found = Vec::new();
        for tid in process.threads() {
            found.push(match role_of(build, process, tid)? {
                ThreadRole::Task(entry) => {
                    build.runtime.entry_name(entry).replace("::{{closure}}", "")
                }
                role => format!("{role:?}"),
            });
        }
        found.sort();
        Some(found)
    });
}

#[test]
#[ignore = "builds programs with cargo"]
fn each_kind_of_await_has_its_lines_and_its_reason() {
    for build in builds_with_types() {
        assert_eq!(build.runtime.limitation(), None);
        for scheduler in SCHEDULERS {
            assert_tasks(build, &build.start(scheduler, "all"), &ALL_TASKS);
        }
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn a_thousand_tasks_are_listed_with_their_ids_and_deadlines() {
    const HOUR: u64 = 3600 * 1_000_000_000;
    for build in builds_with_types() {
        let before = crate::kernel::clock::monotonic();
        let process = build.start("multi", "many");
        assert_tasks(build, &process, &[NESTED; 1000]);
        let deadlines = before + HOUR..crate::kernel::clock::monotonic() + HOUR;
        let mut ids = std::collections::BTreeSet::new();
        for task in process.tasks().unwrap() {
            assert!(ids.insert(task.handle.id));
            let inspect = |id| {
                let handle = TaskHandle { id, ..task.handle };
                build.runtime.inspect(&process.image(), &handle)
            };
            let Inspection::Waiting(suspension) = inspect(0) else {
                panic!("a task whose id is not known was not found");
            };
            assert!(deadlines.contains(&suspension.deadline.unwrap()));
            assert_eq!(describe(&inspect(task.handle.id + 1)), "gone");
        }
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn a_task_that_blocks_its_thread_runs_while_another_is_ready() {
    for build in builds_with_types() {
        let process = build.start("current", "blocked");
        assert_tasks(build, &process, &["running", "unpolled: ready"]);
        assert_root(build, &process, "root > first_sleep: Sleep with a deadline");
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn the_future_of_block_on_is_found_on_the_stack_and_in_a_box() {
    for build in builds_with_types() {
        for scheduler in SCHEDULERS {
            assert_root(
                build,
                &build.start(scheduler, "root"),
                &format!("root > {NESTED}"),
            );
            assert_root(
                build,
                &build.start(scheduler, "small-root"),
                "receive: Channel",
            );
            let process = build.start(scheduler, "large-root");
            assert_root(build, &process, &format!("large_root > {NESTED}"));
        }
    }
}

/// The debuginfo of this root has no location, and its frames hold much that looks like it. Only
/// the machine code tells where it is, and that is read only for x86-64.
#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "builds programs with cargo"]
fn a_root_with_many_states_is_found_in_optimised_code() {
    // `serve` prints a line and ends at once. The sleeps outlast the patience of the test.
    let modes = [["serve"].as_slice(), &["sleep"; 200]].concat();
    for build in [support::TASKS.build(), support::OLD_TASKS.build()] {
        for scheduler in SCHEDULERS {
            assert_root(
                build,
                &build.start_with(scheduler, &modes, "ready\n"),
                "\"sleep\" => naps().await, > sleeping line: Sleep with a deadline",
            );
        }
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn threads_are_idle_unless_they_run_a_task_or_a_closure() {
    for build in builds_with_types().into_iter().chain([LINE_TABLES.build()]) {
        let check = |scheduler, mode, expected| {
            assert_roles(build, &build.start(scheduler, mode), expected);
        };
        check("current", "root", &["Idle"]);
        check("current", "blocked", &["awaits::blocked"]);
        check("current", "spawn-blocking", &["Idle", "Other"]);
        check("current", "idle-pool", &["Idle", "Idle"]);
        check("multi", "root", &["Idle", "Idle", "Idle"]);
        check("multi", "blocked", &["Idle", "Idle", "awaits::blocked"]);
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn with_only_line_tables_waits_are_on_the_first_line_of_the_task() {
    let build = LINE_TABLES.build();
    assert!(build.runtime.limitation().unwrap().contains("debug = true"));
    for scheduler in SCHEDULERS {
        let process = build.start(scheduler, "root");
        assert_root(build, &process, "root_start: Other");
        assert!(process.tasks().is_none());
    }
    let process = build.start("current", "blocked");
    process.assert_reaches(Some("blocked: Other".to_owned()), || {
        let ThreadRole::Task(entry) = role_of(build, &process, process.pid())? else {
            return None;
        };
        let task = TaskHandle {
            address: 0,
            id: 0,
            entry,
        };
        Some(describe(&build.runtime.inspect(&process.image(), &task)))
    });
}
