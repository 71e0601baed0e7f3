//! Exact tests of the derivations, on event logs that are small enough to work out by hand.

use super::*;
use crate::{
    query::{Focus, on_behalf},
    script::{MAIN, Script, actor},
};
use lineheat_model::{
    event::{CallStack, EventKind, FAULT_OR_INTERRUPT, MAX_EVENTS, OffCpuTime, Sample, Wait},
    profile::{
        FileOffset, Frame, Key, Label, LabelValue, Metric, Module, ModuleKind, Names, Place,
        example::{Example, MILLISECOND, ticks},
    },
    store,
};
use std::{collections::BTreeMap, iter, time::Duration};

/// Returns the name of a key's innermost function, or of the reason for having none.
fn name_of(profile: &Profile, key: Key) -> String {
    match key.place {
        Place::Stack(stack) => {
            let location = &profile.locations[profile.stacks[stack].location];
            profile
                .function_name(location.frames[0].function)
                .to_owned()
        }
        place => format!("{place:?}"),
    }
}

/// Returns a metric's values that are not zero, summed by what `name` says of their keys.
fn sums_by(profile: &Profile, metric: &str, name: impl Fn(Key) -> String) -> BTreeMap<String, u64> {
    let column = profile.metric_named(metric).unwrap();
    let mut sums = BTreeMap::new();
    for sample in profile.runs[0].samples.iter() {
        if sample.values[column] != 0 {
            *sums.entry(name(sample.key)).or_default() += sample.values[column];
        }
    }
    sums
}

fn in_milliseconds(expected: &[(&str, u64)]) -> BTreeMap<String, u64> {
    let to_entry = |&(name, milliseconds): &(&str, u64)| (name.into(), milliseconds * MILLISECOND);
    expected.iter().map(to_entry).collect()
}

/// Asserts a metric's milliseconds in each function, and that it has no time anywhere else.
#[track_caller]
fn assert_time(profile: &Profile, metric: &str, expected: &[(&str, u64)]) {
    let found = sums_by(profile, metric, |key| name_of(profile, key));
    assert_eq!(found, in_milliseconds(expected), "{metric}");
}

/// The main thread starts a worker and an idle thread, and waits for the worker.
fn fork_and_join() -> Profile {
    let mut script = Script::command(100);
    script.run(MAIN, "setup", 0, 10);
    script.start(2, MAIN, 10);
    script.start(3, MAIN, 10);
    script.run(MAIN, "side_job", 10, 30);
    script.run(2, "work", 10, 50);
    script.sleep(2, "read", 50, 80);
    script.wait_for(MAIN, "join", 30, 80, 2);
    script.exit(2, 80, 40);
    script.run(MAIN, "print", 80, 98);
    script.exit(MAIN, 98, 48);
    script.sleep(3, "idle", 10, 99);
    script.exit(3, 99, 0);
    script.finish()
}

#[test]
fn the_critical_path_goes_through_the_waker_and_the_creator() {
    let expected = [
        ("setup", 10),
        ("work", 40),
        ("read", 30),
        ("print", 18),
        ("Kernel", 2),
    ];
    assert_time(&fork_and_join(), wall::CRITICAL, &expected);
}

#[test]
fn wall_time_has_every_moment_of_every_thread() {
    let profile = fork_and_join();
    let running = [("setup", 10), ("side_job", 20), ("work", 40), ("print", 18)];
    let blocked = [("read", 30), ("join", 50), ("idle", 89)];
    assert_time(&profile, "user_ns", &running);
    assert_time(&profile, "blocked_ns", &blocked);
    assert_time(&profile, "wall_ns", &[&running[..], &blocked].concat());
    assert_eq!(profile.runs[0].total(0), 88);
    assert!(profile.runs[0].warnings.is_empty());
}

#[test]
fn a_wait_is_labelled_with_the_stack_of_its_waker() {
    let profile = fork_and_join();
    let waker_of = |key: Key| {
        let mut labels = profile.labels[key.labels.unwrap()].iter();
        match labels.find(|label| label.name == wall::WAKER) {
            Some(&Label {
                value: LabelValue::Stack(stack),
                ..
            }) => name_of(&profile, Key::of(Place::Stack(stack), None)),
            _ => "nobody".to_owned(),
        }
    };
    assert_eq!(
        sums_by(&profile, "blocked_ns", waker_of),
        in_milliseconds(&[("wake", 50), ("nobody", 119)])
    );
}

#[test]
fn the_log_has_both_edges_of_a_wakeup() {
    let profile = fork_and_join();
    let events = &profile.runs[0].event_log.as_ref().unwrap().events;
    let wait_of = |event: &Event| match event.kind {
        EventKind::Wait(wait) => Some(wait),
        _ => None,
    };
    let has_waker = |event: &Event| wait_of(event).is_some_and(|wait| wait.waker.is_some());
    let position = events.iter().position(has_waker).unwrap();
    let join = wait_of(&events[position]).unwrap();
    assert_eq!(join.waker.unwrap().actor, actor(2));

    let mut earlier = events[..position].iter();
    let own_previous = earlier.rfind(|event| event.actor == actor(MAIN)).unwrap();
    assert_eq!(own_previous.time, 30 * MILLISECOND);
    let node_of = |event: &Event| Some(wait_of(event)?.link?.node);
    let cause = join.link.unwrap().previous;
    let cause = events.iter().find(|event| node_of(event) == cause).unwrap();
    assert_eq!((cause.actor, cause.time), (actor(2), 80 * MILLISECOND));
}

#[test]
fn a_saved_log_gives_the_same_values_again() {
    let profile = fork_and_join();
    let mut file = Vec::new();
    store::write(&mut file, &profile).unwrap();
    let saved = store::read(&file[..]).unwrap();
    assert_eq!(saved, profile);
    let replayed = replay(&saved, &saved.runs[0]).unwrap();
    assert_eq!(replayed.runs[0].samples, profile.runs[0].samples);
    assert_eq!(replayed.runs[0].timeline, profile.runs[0].timeline);
}

/// In the recorded program, one thread sleeps for 600 ms while it holds a lock that the other thread wants.
#[test]
fn a_recorded_log_puts_the_critical_path_on_the_holder_of_the_lock() {
    let file = include_bytes!("../../../../tests/saved/format-2-events.lineheat");
    let saved = store::read(&file[..]).unwrap();
    let replayed = replay(&saved, &saved.runs[0]).unwrap();
    let mut critical_in_holder = 0;
    let column = replayed.metric_named(wall::CRITICAL).unwrap();
    for sample in replayed.runs[0].samples.iter() {
        if has_function(&replayed, sample.key, "hold") {
            critical_in_holder += sample.values[column];
        }
    }
    assert_eq!(critical_in_holder, 601_979_814);
    for metric in &saved.metrics {
        // The file was saved without the labels of waiters, which a replay adds.
        let sums = |profile| {
            sums_by(profile, &metric.name, |key| {
                let state = wall::StateLabels::of(profile, key.labels);
                format!(
                    "{:?} {state:?}",
                    Key {
                        labels: None,
                        ..key
                    }
                )
            })
        };
        assert_eq!(sums(&replayed), sums(&saved), "{}", metric.name);
    }
}

/// Returns whether any frame of a key's stack is in `function`.
fn has_function(profile: &Profile, key: Key, function: &str) -> bool {
    let Place::Stack(innermost) = key.place else {
        return false;
    };
    iter::successors(Some(innermost), |&stack| profile.stacks[stack].caller)
        .flat_map(|stack| &profile.locations[profile.stacks[stack].location].frames)
        .any(|frame| profile.function_name(frame.function) == function)
}

#[test]
fn ticks_divide_the_running_time_that_the_scheduler_measured() {
    let mut script = Script::attached(100);
    script.run(1, "a", 0, 10);
    script.run(1, "b", 10, 40);
    script.survive(1, 100, 60);
    // This thread ends before its first tick.
    script.exit(2, 100, 3);
    // The end of this thread is lost, so its ticks stay as they are.
    script.run(3, "c", 0, 7);
    let expected = [("a", 15), ("b", 45), ("Unknown", 3), ("c", 7)];
    assert_time(&script.finish(), "user_ns", &expected);
}

#[test]
fn running_time_that_user_ticks_do_not_cover_was_spent_in_the_kernel() {
    let mut script = Script::attached(100).with(|run| run.sees_kernel = false);
    script.run(1, "a", 0, 10);
    script.survive(1, 100, 100);
    let profile = script.finish();
    assert_time(&profile, "user_ns", &[("a", 10)]);
    assert_time(&profile, "kernel_ns", &[("Kernel", 90)]);
}

#[test]
fn a_tick_in_the_kernel_is_kernel_time_on_its_line_and_a_hit_on_no_line() {
    let mut script = Script::attached(1);
    let stack = script.stack("caller");
    script.tick(1, stack, 1, Some("read"));
    let profile = script.finish();
    assert_time(&profile, "kernel_ns", &[("caller", 1)]);
    let hits = sums_by(&profile, "ticks", |key| name_of(&profile, key));
    assert_eq!(hits, [("Kernel".to_owned(), 1)].into());
}

#[test]
fn a_reused_thread_id_starts_a_new_account() {
    let mut script = Script::attached(100);
    script.run(2, "first", 0, 10);
    script.exit(2, 20, 20);
    script.rows.clear();
    script.run(2, "second", 50, 60);
    script.exit(2, 60, 5);
    assert_time(&script.finish(), "user_ns", &[("first", 20), ("second", 5)]);
}

#[test]
fn active_time_leaves_out_idle_threads_unless_all_are_idle() {
    let idle_thread = |script: &mut Script| {
        script.sleep(2, "idle", 0, 1000);
        script.survive(2, 1000, 0);
    };
    let mut script = Script::attached(1000);
    idle_thread(&mut script);
    script.run(1, "work", 0, 10);
    script.sleep(1, "poll", 10, 1000);
    script.survive(1, 1000, 10);
    let mut wait = script.wait("fsync", OffCpuTime::blocked(1000 * MILLISECOND));
    wait.is_for_disk = true;
    script.emit_wait(3, 1000, wait);
    let expected = [("work", 10), ("poll", 990), ("fsync", 1000)];
    assert_time(&script.finish(), wall::ACTIVE, &expected);

    let mut script = Script::attached(1000);
    idle_thread(&mut script);
    assert_time(&script.finish(), wall::ACTIVE, &[("idle", 1000)]);
}

#[test]
fn only_a_sampled_wait_has_a_variance() {
    let variance = |milliseconds| {
        let mut script = Script::attached(100);
        script.sleep(1, "read", 0, milliseconds);
        let profile = script.finish();
        let column = profile.metric_named("blocked_ns").unwrap();
        profile.runs[0].samples.variances[column]
    };
    assert_eq!(variance(1), 1e12);
    assert_eq!(variance(3), 0.0);
}

#[test]
fn of_two_jobs_the_one_that_ends_last_is_critical() {
    let mut script = Script::command(130);
    script.start(10, MAIN, 0);
    script.start(20, MAIN, 0);
    script.sleep(20, "short", 0, 30);
    script.wait_for(MAIN, "waitpid", 0, 30, 20);
    script.exit(20, 30, 0);
    script.sleep(10, "long", 0, 90);
    script.wait_for(MAIN, "waitpid", 30, 90, 10);
    script.exit(10, 90, 0);
    script.run(MAIN, "link", 90, 130);
    script.exit(MAIN, 130, 40);
    let expected = [("long", 90), ("link", 40)];
    assert_time(&script.finish(), wall::CRITICAL, &expected);
}

#[test]
fn a_descendant_that_works_on_after_the_command_ends_the_path() {
    let mut script =
        Script::command(100).with(|run| run.command_elapsed = Some(Duration::from_millis(20)));
    script.run(MAIN, "launch", 0, 10);
    script.start(10, MAIN, 10);
    script.run(MAIN, "leave", 10, 20);
    script.exit(MAIN, 20, 20);
    script.run(10, "daemon", 10, 100);
    script.exit(10, 100, 90);
    let expected = [("launch", 10), ("daemon", 90)];
    assert_time(&script.finish(), wall::CRITICAL, &expected);
}

#[test]
fn an_idle_descendant_is_not_counted_past_the_end_of_the_run() {
    let mut script = Script::command(100).with(|run| run.has_survivors = true);
    script.start(10, MAIN, 0);
    script.run(MAIN, "work", 0, 100);
    script.exit(MAIN, 100, 100);
    script.sleep(10, "idle", 0, 350);
    let profile = script.finish();
    assert_time(&profile, "blocked_ns", &[("idle", 100)]);
    assert_time(&profile, wall::CRITICAL, &[("work", 100)]);
}

#[test]
fn the_path_of_a_command_that_has_not_ended_is_that_of_its_busiest_thread() {
    let mut script = Script::command(100).with(|run| run.ending = None);
    script.start(2, MAIN, 0);
    script.sleep(MAIN, "join", 0, 100);
    script.run(2, "work", 0, 60);
    script.sleep(2, "read", 60, 100);
    script.survive(2, 100, 60);
    script.survive(MAIN, 100, 0);
    let profile = script.finish();
    assert_time(&profile, wall::CRITICAL, &[("work", 60), ("read", 40)]);
    assert!(profile.runs[0].warnings[0].starts_with("the command had not ended"));
}

#[test]
fn lost_time_is_counted_as_lost_and_warned_of() {
    let mut script = Script::attached(100);
    script.emit(1, 0, EventKind::LostRunningTime(4 * MILLISECOND));
    let lost = OffCpuTime::runqueue(3 * MILLISECOND);
    script.emit_wait(1, 50, Wait::measured(CallStack::at(Place::Lost), lost));
    let profile = script.finish();
    assert_time(&profile, "wall_ns", &[("Lost", 7)]);
    assert!(profile.runs[0].warnings[0].starts_with("7.0ms of the threads' time was lost"));
}

#[test]
fn a_lost_sample_has_the_mean_weight_of_the_others() {
    let cycles = Metric {
        accuracy: Accuracy::Weighted {
            samples: 0,
            events: 0,
        },
        ..ticks()
    };
    let mut script = Script::attached(1);
    script.example = Example::of(&[cycles]);
    script.sinks = Sinks::for_profile(&script.example.builder.profile);
    let stack = CallStack::at(Place::Stack(script.stack("f")));
    script.emit(1, 0, EventKind::Sample(Sample::new(0, stack, 100)));
    let summed = Sample {
        count: 3,
        ..Sample::new(0, stack, 700)
    };
    script.emit(1, 0, EventKind::Counts(summed));
    let lost = EventKind::LostSamples {
        column: 0,
        count: 2,
    };
    script.emit(1, 0, lost);
    hits::scale_up_multiplexed(&mut script.example.builder, 0, 0.5);
    let profile = script.finish();
    assert_eq!(profile.runs[0].samples.values, [1600, 800]);
    assert_eq!(hits::sample_count(&profile, 0), 6);
}

#[test]
fn the_kernels_frames_tell_a_page_fault_from_an_interrupt_or_are_dropped() {
    let mut script = Script::attached(3);
    let user_stack = script.stack("touch");
    let entry_points = [Some("exc_page_fault"), Some("common_interrupt"), None];
    for (time, name) in (1..).zip(entry_points) {
        let builder = &mut script.example.builder;
        let module = builder.module(&Module {
            kind: ModuleKind::Kernel,
            ..Module::new("cd".to_owned(), false, Module::KERNEL.into())
        });
        let location = builder.location(module, FileOffset(time), None);
        let profile = &mut builder.profile;
        let function = name.map(|name| Names::of(profile).function_named(profile, name));
        profile.locations[location].frames = vec![Frame {
            function,
            ..Frame::default()
        }];
        let stack = builder.stack(Some(user_stack), location);
        script.tick(1, stack, time, Some(FAULT_OR_INTERRUPT));
    }
    let profile = script.finish();
    let describe = |key: Key| {
        let reason = &profile.labels[key.labels.unwrap()][1].value;
        format!("{} {reason:?}", name_of(&profile, key))
    };
    let expected = [
        (r#"exc_page_fault Text("page fault")"#, 1),
        (r#"common_interrupt Text("interrupt")"#, 1),
        (r#"touch Text("page fault or interrupt")"#, 1),
    ];
    assert_eq!(
        sums_by(&profile, "kernel_ns", describe),
        in_milliseconds(&expected)
    );
}

#[test]
fn a_long_run_coarsens_its_log_and_keeps_exact_totals() {
    const ROUNDS: u64 = 30_000;
    let mut script = Script::command(ROUNDS * 4);
    let ping = script.stack("ping");
    let pong = script.stack("pong");
    let mut ping_wait = script.wait("ping_wait", OffCpuTime::blocked(MILLISECOND));
    ping_wait.on_path = OffCpuTime::default();
    for start in (0..ROUNDS).map(|round| round * 4) {
        for time in start + 1..=start + 3 {
            script.tick(MAIN, ping, time, None);
        }
        script.inherit_path(2, MAIN);
        script.tick(2, pong, start + 4, None);
        script.inherit_path(MAIN, 2);
        script.emit_wait(MAIN, start + 4, ping_wait);
        if script.sinks.want_pruning() {
            script
                .sinks
                .prune(&script.path_ends.values().copied().collect());
        }
    }
    script.exit(MAIN, ROUNDS * 4, ROUNDS * 3);
    let profile = script.finish();
    let expected = [("ping", ROUNDS * 3), ("pong", ROUNDS)];
    assert_time(&profile, wall::CRITICAL, &expected);
    assert_time(&profile, "blocked_ns", &[("ping_wait", ROUNDS)]);

    let log = profile.runs[0].event_log.as_ref().unwrap();
    assert!(log.step.is_some() && log.truncated_at.is_none());
    assert!(log.events.len() <= MAX_EVENTS);
    assert!(replay(&profile, &profile.runs[0]).is_none());
    let mut samples = 0;
    let mut blocked = 0;
    for event in &log.events {
        match event.kind {
            EventKind::Sample(sample) => samples += sample.count,
            EventKind::Wait(wait) => blocked += wait.own.blocked,
            _ => {}
        }
    }
    assert_eq!((samples, blocked), (ROUNDS * 4, ROUNDS * MILLISECOND));
}

#[test]
fn a_log_of_too_many_threads_stops_at_its_limit() {
    let mut script = Script::attached(1000);
    for tid in 10..10 + 2 * MAX_EVENTS as u32 {
        script.start(tid, MAIN, u64::from(tid) / 1000);
    }
    let profile = script.finish();
    let log = profile.runs[0].event_log.as_ref().unwrap();
    assert_eq!(log.events.len(), MAX_EVENTS);
    assert_eq!(log.truncated_at, Some(65 * MILLISECOND));
}

/// Joins the waiters' stacks to those of `/lib`, and returns the critical time of each stack.
fn critical_stacks(mut profile: Profile) -> BTreeMap<String, u64> {
    for file in profile.files.iter_mut() {
        file.is_own = Some(file.path == "/a.c");
    }
    let focus = Focus::on_own_code(&profile);
    on_behalf::join_stacks(&mut profile, &focus);
    assert_eq!(profile.validate(), Ok(()));
    sums_by(&profile, wall::CRITICAL, |key| {
        let nodes = key
            .place
            .stack()
            .into_iter()
            .flat_map(|stack| profile.nodes(stack));
        Vec::from_iter(nodes.map(|node| name_of(&profile, Key::of(Place::Stack(node), None))))
            .join(" < ")
    })
}

#[test]
fn a_librarys_thread_works_for_the_innermost_line_that_waited_for_it() {
    let mut script = Script::command(30);
    let library = script.example.stack("sort@/lib/s.c:1");
    script.start(2, MAIN, 0);
    script.run(2, "prepare", 0, 10);
    script.start(3, 2, 10);
    for time in 11..=30 {
        script.tick(3, library, time, None);
    }
    script.wait_for(2, "parallel_sort", 10, 30, 3);
    script.wait_for(MAIN, "join", 0, 30, 2);
    script.exit(MAIN, 30, 0);
    assert_eq!(
        critical_stacks(script.finish()),
        in_milliseconds(&[("prepare", 10), ("sort < parallel_sort", 20)])
    );
}

/// The run is long enough for the tree of paths to be compacted several times.
#[test]
fn a_pools_work_is_divided_among_its_callers_however_long_the_run() {
    const ROUNDS: u64 = 12_000;
    let mut script = Script::command(4 * ROUNDS);
    let library = script.example.stack("pool@/lib/s.c:1");
    for round in 0..ROUNDS {
        let mut time = 4 * round;
        for (caller, ticks) in [("short_job", 1), ("long_job", 3)] {
            script.inherit_path(2, MAIN);
            for _ in 0..ticks {
                time += 1;
                script.tick(2, library, time, None);
                if script.sinks.want_pruning() {
                    script
                        .sinks
                        .prune(&script.path_ends.values().copied().collect());
                }
            }
            script.wait_for(MAIN, caller, time - ticks, time, 2);
        }
    }
    script.exit(MAIN, 4 * ROUNDS, 0);
    assert_eq!(
        critical_stacks(script.finish()),
        in_milliseconds(&[
            ("pool < short_job", ROUNDS),
            ("pool < long_job", 3 * ROUNDS)
        ])
    );
}

#[test]
fn waiting_for_a_cpu_does_not_make_an_idle_thread_active() {
    let mut script = Script::attached(100);
    script.run(MAIN, "work", 0, 100);
    let starved = OffCpuTime {
        blocked: 80 * MILLISECOND,
        runqueue: 20 * MILLISECOND,
    };
    let wait = script.wait("idle", starved);
    script.emit_wait(2, 100, wait);
    script.survive(MAIN, 100, 100);
    script.survive(2, 100, 0);
    assert_time(&script.finish(), wall::ACTIVE, &[("work", 100)]);
}
