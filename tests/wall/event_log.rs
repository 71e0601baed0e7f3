//! What `record` saves besides its sums: the event log, and the processes.

use super::waits;
use crate::support::{AS_USER, Sandbox};
use bstr::BString;
use lineheat_analysis::{
    derive,
    query::{Focus, on_behalf},
};
use lineheat_model::{
    event::EventKind,
    profile::{Key, LocationId, Place, Profile},
    store,
};
use std::{collections::HashMap, fs::File};

fn open(sandbox: &Sandbox, name: &str) -> Profile {
    store::read(File::open(sandbox.path(name)).unwrap()).unwrap()
}

/// Returns the values of the first run that are not zero, by key and column. A key's stack is spelled out, because
/// stacks that were joined at different times have different ids.
fn cells(profile: &Profile) -> HashMap<(Key, Vec<LocationId>, usize), u64> {
    let mut cells = HashMap::new();
    for sample in profile.runs[0].samples.iter() {
        let mut key = sample.key;
        let mut locations = Vec::new();
        if let Place::Stack(stack) = key.place {
            locations.extend(profile.walk(stack));
            key.place = Place::Unknown;
        }
        for (column, &value) in sample.values.iter().enumerate() {
            if value != 0 {
                *cells.entry((key, locations.clone(), column)).or_default() += value;
            }
        }
    }
    cells
}

#[test]
fn the_saved_events_give_the_saved_values_again() {
    let sandbox = waits();
    for (user, name) in [("", "with-bpf"), (AS_USER, "without-bpf")] {
        sandbox.sh(&format!(
            "{user} lineheat record --save {name} -- sh -c './waits crowd 2; ./waits faults'"
        ));
        let saved = open(&sandbox, name);
        let mut replayed = derive::replay(&saved, &saved.runs[0]).unwrap();
        on_behalf::join_stacks(&mut replayed, &Focus::on_own_code(&saved));
        assert!(cells(&saved).len() > 20);
        assert_eq!(cells(&replayed), cells(&saved), "{name}");
    }
}

#[test]
fn a_wakeup_names_the_thread_that_caused_it() {
    let sandbox = waits();
    sandbox.sh("lineheat record --save saved -- ./waits mutex");
    let profile = open(&sandbox, "saved");
    let events = &profile.runs[0].event_log.as_ref().unwrap().events;
    let is_start = |kind| matches!(kind, EventKind::Started { .. });
    let holder = events.iter().find(|event| is_start(event.kind)).unwrap();
    let was_woken_by_holder = |kind| match kind {
        EventKind::Wait(wait) => wait.waker.is_some_and(|waker| waker.actor == holder.actor),
        _ => false,
    };
    let wakeup = events.iter().find(|event| was_woken_by_holder(event.kind));
    assert_eq!(wakeup.unwrap().actor.tid, holder.actor.pid);
}

#[test]
fn a_process_has_its_arguments_parent_start_and_end_but_outputs_do_not_show_arguments() {
    let sandbox = Sandbox::with(&[]);
    // Each `sleep` lives long enough for lineheat to read its arguments.
    sandbox.sh("echo 'sleep 0.987654; sleep 0.876543; true' > script
         lineheat record --save saved -- sh script");
    let profile = open(&sandbox, "saved");
    let process_with = |arguments: [&str; 2]| {
        let arguments = arguments.map(BString::from);
        let mut processes = profile.processes.entries();
        let found = processes.find(|(_, process)| process.arguments == arguments);
        found.unwrap_or_else(|| panic!("no {arguments:?} in {:?}", profile.processes))
    };
    let (shell_id, shell) = process_with(["sh", "script"]);
    let (_, first) = process_with(["sleep", "0.987654"]);
    let (_, second) = process_with(["sleep", "0.876543"]);
    let before_exec = &profile.processes[first.parent.unwrap()];
    assert_eq!(before_exec.parent, Some(shell_id));
    assert_eq!((before_exec.pid, before_exec.end), (first.pid, first.start));
    assert!(first.end.unwrap() - first.start.unwrap() > 987_654_000);
    assert!(first.end < second.start && second.end < shell.end);

    let outputs = sandbox.sh("lineheat report saved --format markdown
         lineheat export saved --format pprof -o pprof; zcat < pprof | strings
         lineheat export saved --format firefox -o firefox; zcat -f < firefox");
    assert!(!outputs.stdout.contains("0.987654"), "{outputs}");
}
