use super::*;
use crate::{
    elf::{FileOffset, RuntimeAddr},
    process::FileIdentity,
    recording::Binary,
};
use std::ops::Range;

/// A machine of which nothing is left but the changes.
struct Gone;

impl Host for Gone {
    fn open_member(
        &mut self,
        _: &Code,
        _: Task,
        _: &MappingRecord,
    ) -> Option<(crate::elf::Member, Binary)> {
        None
    }

    fn open(&mut self, _: &Code, _: Task, _: &Range<RuntimeAddr>) -> Option<Binary> {
        None
    }

    fn generated_code(&mut self, task: Task) -> Binary {
        Binary {
            jit_pid: Some(task.pid),
            ..Binary::default()
        }
    }

    fn thread_name(&self, _: u32) -> String {
        "unnamed".to_owned()
    }
}

fn main_thread(pid: u32) -> Task {
    Task { pid, tid: pid }
}

fn map(pid: u32, path: &'static str, start: u64) -> Change<'static> {
    let addresses = RuntimeAddr(start)..RuntimeAddr(start + 0x1000);
    let identity = FileIdentity::BuildId(path.into());
    Change::Map(
        main_thread(pid),
        MappingRecord {
            addresses,
            offset: FileOffset(0),
            identity,
            path: path.as_bytes(),
        },
    )
}

fn fork(parent: u32, child: u32) -> Change<'static> {
    Change::Fork {
        child: main_thread(child),
        parent: main_thread(parent),
    }
}

/// Process 10 is the command, and runs `/app`.
fn after(changes: impl IntoIterator<Item = Change<'static>>) -> Processes {
    let mut processes = Processes::new(Box::new(Gone));
    processes.await_exec(10);
    assert!(processes.followed(main_thread(10)).is_none());
    let start = [
        Change::Exec(main_thread(10), b"app"),
        map(10, "/app", 0x1000),
    ];
    start
        .into_iter()
        .chain(changes)
        .for_each(|change| processes.apply(change));
    processes
}

fn code_at(processes: &Processes, pid: u32, address: u64) -> Option<String> {
    Some(
        processes
            .followed(main_thread(pid))?
            .mappings
            .at(RuntimeAddr(address))?
            .code
            .path
            .to_string(),
    )
}

#[test]
fn a_child_has_its_parents_code_until_it_execs() {
    let mut processes = after([fork(10, 11), map(11, "/plugin", 0x5000)]);
    assert_eq!(
        [
            code_at(&processes, 11, 0x1000),
            code_at(&processes, 10, 0x5000)
        ],
        [Some("/app".to_owned()), None]
    );
    processes.apply(Change::Exec(main_thread(11), b"tool"));
    assert!(
        processes.followed(main_thread(11)).is_some() && code_at(&processes, 11, 0x1000).is_none()
    );
}

#[test]
fn a_neighbour_is_not_followed_even_with_a_reused_id() {
    let processes = after([
        fork(10, 11),
        Change::Exit(main_thread(11)),
        fork(1, 11),
        Change::Exec(main_thread(11), b"other"),
        fork(1, 12),
    ]);
    assert!(
        [11, 12]
            .into_iter()
            .all(|pid| processes.followed(main_thread(pid)).is_none())
    );
    assert!(processes.wants(13, || Some(10)) && !processes.wants(13, || Some(12)));
}

#[test]
fn code_mapped_over_other_code_is_noticed() {
    let is_remapped = |path| {
        after([map(10, path, 0x1000)])
            .followed(main_thread(10))
            .unwrap()
            .remapped
    };
    assert_eq!([is_remapped("/app"), is_remapped("/plugin")], [false, true]);
}

#[test]
fn the_files_of_a_process_are_let_go_a_while_after_it_ends() {
    let mut processes = after([
        fork(10, 11),
        map(11, "/plugin", 0x5000),
        map(11, "/counted", 0x6000),
        Change::Exit(main_thread(11)),
    ]);
    let mut held_at = |now| {
        processes.tidy(now, |code| code.path == "/counted");
        let mut paths: Vec<String> = processes
            .all_code()
            .map(|code| code.path.to_string())
            .collect();
        paths.sort();
        paths
    };
    assert_eq!(held_at(0), ["/app", "/counted", "/plugin"]);
    assert_eq!(held_at(LINGER_NS + 1), ["/app", "/counted"]);
}

#[test]
fn each_fork_and_exec_starts_a_row_with_its_parent_and_times() {
    let mut processes = after([]);
    processes.keep_history();
    let mut profile = lineheat_model::profile::Profile::default();
    let worker = Task { pid: 11, tid: 12 };
    let start_worker = Change::Fork {
        child: worker,
        parent: main_thread(11),
    };
    let changes = [
        (100, fork(10, 11)),
        (150, Change::Exec(main_thread(11), b"cc1")),
        (160, start_worker),
        (170, fork(99, 98)),
        (300, Change::Exit(main_thread(11))),
        (400, Change::Exit(worker)),
    ];
    for (time, change) in changes {
        processes.apply_with_history(change, Some(time), &mut profile);
    }
    let rows: Vec<String> = profile
        .processes
        .iter()
        .map(|row| {
            let parent = row.parent.map(lineheat_model::profile::Id::index);
            format!(
                "{} {} {parent:?} {:?}..{:?}",
                row.pid, row.name, row.start, row.end
            )
        })
        .collect();
    let expected = [
        "10 app None None..None",
        "11 app Some(0) Some(100)..Some(150)",
        "11 cc1 Some(1) Some(150)..Some(400)",
    ];
    assert_eq!(rows, expected);
    let thread = processes.thread_id(worker, &mut profile);
    let process = profile.threads[thread].process_id.unwrap();
    assert_eq!(profile.processes[process].name, "cc1");
}
