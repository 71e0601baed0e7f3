//! Checks what is read from a program's file alone.

use super::{
    builds_with_types,
    support::{Build, LINE_TABLES, RELEASE, files_of},
};
use crate::{
    code::{Handling, Transfer},
    elf::{ElfAddr, Symbols},
    runtimes::{Action, Inspection, Recognition, TaskFrame, ThreadRole, tokio},
    symbolize::dwarf::DebugInfo,
};
use std::{collections::BTreeSet, path::Path, process::Command};

fn addresses(build: &Build, is_wanted: fn(Action) -> bool) -> Vec<ElfAddr> {
    let probes = build.runtime.probes().iter();
    let wanted = probes.filter(|probe| is_wanted(probe.action));
    wanted.map(|probe| probe.address).collect()
}

#[test]
#[ignore = "builds programs with cargo"]
fn every_type_of_task_is_probed_at_whole_instructions() {
    for build in builds_with_types().into_iter().chain([LINE_TABLES.build()]) {
        let symbols = Symbols::of([build.program()]);
        let mut probed = BTreeSet::new();
        for probe in build.runtime.probes() {
            assert!(probed.insert(probe.address));
            let function = &symbols.at(probe.address).unwrap().addresses;
            let code = build.program().instructions_in(function).unwrap();
            let found = code
                .iter()
                .find(|next| next.addresses.start == probe.address.0);
            let instruction = found.unwrap();
            assert_eq!(probe.handling, instruction.handling);
            assert_ne!(probe.handling, Handling::Unsafe);
            if probe.action == Action::EndPoll {
                let transfer = instruction.transfer;
                assert!(matches!(
                    transfer,
                    Transfer::Return | Transfer::Jump(_) | Transfer::Indirect
                ));
            }
        }

        let starts = addresses(build, |action| matches!(action, Action::StartPoll { .. }));
        for &entry in &starts {
            assert_eq!(build.runtime.role_of(&[entry]), ThreadRole::Task(entry));
        }
        // The program spawns 22 types of future, and each is compiled for both schedulers.
        assert!(starts.len() >= 44, "{}", starts.len());
        assert!(addresses(build, |action| action == Action::EndPoll).len() >= 44);
        assert!(!addresses(build, |action| matches!(action, Action::Spawn { .. })).is_empty());
        assert_eq!(addresses(build, |action| action == Action::Wake).len(), 2);
        assert_eq!(
            addresses(build, |action| action == Action::WakeRoot).len(),
            2
        );
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn an_await_has_the_function_that_samples_in_its_body_have() {
    let build = super::support::DEBUG.build();
    let info = DebugInfo::new(&build.files, build.program()).unwrap();
    let symbols = Symbols::of([build.program()]);
    let mut starts: Vec<_> = symbols
        .iter()
        .map(|symbol| symbol.addresses.start)
        .collect();
    starts.dedup();
    let mut sampled = Vec::new();
    for frame in info.frames(&starts).iter().flatten() {
        sampled.extend(frame.function.as_ref().map(|name| name.to_function()));
    }

    let process = build.start("multi", "all");
    super::assert_tasks(build, &process, &super::ALL_TASKS);
    for task in process.tasks().unwrap() {
        let Inspection::Waiting(wait) = build.runtime.inspect(&process.image(), &task.handle)
        else {
            panic!("a task stopped waiting");
        };
        for frame in wait.frames {
            if let TaskFrame::Source(frame) = frame
                && frame.file.is_some()
            {
                let function = frame.function.as_ref().unwrap().to_function();
                assert!(sampled.contains(&function), "{}", function.name);
            }
        }
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn a_stripped_program_is_known_to_have_tokio_and_gets_a_remedy() {
    let directory = tempfile::tempdir().unwrap();
    let stripped = directory.path().join("awaits");
    let mut strip = Command::new("strip");
    strip.arg("-o").arg(&stripped).arg(&RELEASE.build().path);
    assert!(strip.status().unwrap().success());
    let Recognition::NotUnderstood(remedy) = tokio::recognise(&files_of(&stripped)) else {
        panic!("a stripped program was not reported");
    };
    assert!(remedy.contains("debug = true"));
}

#[test]
fn a_program_in_another_language_has_no_tokio() {
    let files = files_of(Path::new("/bin/sh"));
    assert!(matches!(tokio::recognise(&files), Recognition::Absent));
}
