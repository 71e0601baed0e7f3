//! Exact tests of the replay, on event logs whose true gains can be worked out by hand. Times are in milliseconds.

use super::{
    Obstacle,
    what_if::{self, Code, Cut},
};
use crate::{
    query::{
        GroupBy, Query, QueryEngine, Subject,
        examples::{focused, with_own_code, with_source},
    },
    script::{MAIN, SECOND_THREAD_OF_10, Script},
};
use lineheat_model::{
    event::MAX_EVENTS,
    profile::{Profile, Role, Throttling, example::MILLISECOND},
};
use proptest::prelude::*;

const FIRST: &str = "first@/app/a.c:10";
const SECOND: &str = "second@/app/a.c:20";
const SERIAL: &str = "main@/app/a.c:30";
const JOIN: &str = "main@/app/a.c:31";
const LONG_JOB: &str = "worker@/app/a.c:40";
const SHORT_JOB: &str = "worker@/app/a.c:41";
const IDLE: &str = "worker@/app/a.c:42";
const NAP: &str = "watch@/app/a.c:50";

/// Returns the script of a command that had `cpus` CPUs, and whose main thread has started `threads`.
fn command(elapsed: u64, cpus: u32, threads: &[u32]) -> Script {
    let mut script = Script::command(elapsed).with(|run| run.usage.cpus = Some(cpus));
    for &thread in threads {
        script.start(thread, MAIN, 0);
    }
    script
}

/// Ends the command at the end of its run.
fn finish(mut script: Script) -> Profile {
    let elapsed = script.example.builder.run().elapsed_ns() / MILLISECOND;
    script.exit(MAIN, elapsed, 0);
    let mut profile = with_own_code(script.finish());
    profile.ranked = profile.metric_with_role(Role::CriticalPath);
    profile
}

/// A prediction in whole milliseconds.
#[derive(Debug)]
struct Predicted {
    gain: u64,
    low: u64,
    high: u64,
    obstacle: Option<Obstacle>,
    first_limit: Option<u32>,
}

fn predict(profile: &Profile, cuts: &[&str]) -> Predicted {
    let view = focused(profile);
    let cuts = Vec::from_iter(cuts.iter().map(|cut| cut.parse::<Cut>().unwrap()));
    let answer = what_if::answer(&QueryEngine::new(profile, &view), &cuts).unwrap();
    let milliseconds =
        |fraction: f64| (fraction * (answer.elapsed / MILLISECOND) as f64).round() as u64;
    Predicted {
        gain: milliseconds(answer.gain.estimate),
        low: milliseconds(answer.gain.low),
        high: milliseconds(answer.gain.high),
        obstacle: answer.obstacle,
        first_limit: answer
            .limits
            .first()
            .and_then(|limit| limit.site)
            .map(|site| site.frame.line),
    }
}

#[track_caller]
fn assert_gain(profile: &Profile, cuts: &[&str], expected: u64) {
    let predicted = predict(profile, cuts);
    assert_eq!(
        (predicted.gain, predicted.obstacle),
        (expected, None),
        "{cuts:?}: {predicted:?}"
    );
    assert!(
        (predicted.low..=predicted.high).contains(&expected),
        "{predicted:?}"
    );
}

/// Returns the milliseconds of the critical path that are on a line.
fn critical(profile: &Profile, line: u32) -> u64 {
    let view = focused(profile);
    let table = QueryEngine::new(profile, &view).run(Query::new(&view, GroupBy::Line));
    let on_line = table
        .rows
        .iter()
        .filter(|row| matches!(row.subject, Subject::Line(key) if key.frame.line == line));
    on_line.map(|row| row.breakdown.amount).sum::<u64>() / MILLISECOND
}

#[test]
fn a_branch_gains_only_until_the_next_one_limits_the_run() {
    let mut script = command(700, 2, &[2, 3]);
    script.run(2, FIRST, 0, 600);
    script.run(3, SECOND, 0, 570);
    script.exit(3, 570, 570);
    script.exit(2, 600, 600);
    script.block(MAIN, JOIN, "futex", 0..600, Some(2));
    script.run(MAIN, SERIAL, 600, 700);
    let profile = finish(script);
    assert_gain(&profile, &["a.c:10"], 30);
    assert_gain(&profile, &["a.c:10=2"], 12);
    assert_gain(&profile, &["second"], 0);
    assert_gain(&profile, &["first", "second=50"], 315);
    assert_gain(&profile, &["a.c:30=50"], 50);
    assert_eq!(predict(&profile, &["first"]).first_limit, Some(20));
}

#[test]
fn a_join_that_never_blocked_comes_where_the_parallel_part_ends() {
    let mut script = command(800, 2, &[2]);
    script.run(2, SECOND, 0, 400);
    script.exit(2, 400, 400);
    script.run(MAIN, FIRST, 0, 600);
    script.run(MAIN, SERIAL, 600, 800);
    let profile = finish(script);
    assert_gain(&profile, &["first"], 200);
    assert_gain(&profile, &["first=25"], 150);
}

/// The main thread and a thread that never ends take turns on one CPU.
fn beside_a_hog() -> Profile {
    let mut script = command(400, 1, &[2]);
    for start in (0..400).step_by(8) {
        script.run(2, SECOND, start, start + 4);
        script.queue(MAIN, FIRST, start, start + 4);
        script.run(MAIN, FIRST, start + 4, start + 8);
        script.queue(2, SECOND, start + 4, start + 8);
    }
    script.survive(2, 400, 200);
    finish(script)
}

#[test]
fn work_off_the_path_gains_by_freeing_a_cpu_but_an_endless_loop_only_by_going() {
    let profile = beside_a_hog();
    assert_eq!(critical(&profile, 20), 0);
    assert_gain(&profile, &["second"], 200);
    assert_gain(&profile, &["second=50"], 0);
}

#[test]
fn a_poll_hands_the_path_to_its_cause_and_wakes_only_at_its_checks() {
    let mut script = command(400, 2, &[2]);
    script.run(2, FIRST, 0, 395);
    script.exit(2, 395, 395);
    script.naps(MAIN, NAP, 0..400, 10);
    let profile = finish(script);
    assert_eq!([critical(&profile, 10), critical(&profile, 50)], [395, 5]);
    assert_gain(&profile, &["first=50"], 200);
    assert_gain(&profile, &["watch"], 5);
}

#[test]
fn a_poll_sees_what_happened_while_it_waited_for_a_cpu() {
    let mut script = command(410, 1, &[2]);
    script.run(2, FIRST, 0, 406);
    script.exit(2, 406, 406);
    script.naps(MAIN, NAP, 0..400, 10);
    script.queue(MAIN, NAP, 400, 410);
    assert!(critical(&finish(script), 10) >= 400);
}

#[test]
fn a_progress_thread_stops_at_the_tick_after_the_work() {
    let mut script = command(800, 2, &[2]);
    script.run(MAIN, FIRST, 0, 730);
    script.naps(2, NAP, 0..800, 100);
    script.exit(2, 800, 0);
    script.block(MAIN, JOIN, "futex", 730..800, Some(2));
    let profile = finish(script);
    assert_eq!([critical(&profile, 10), critical(&profile, 50)], [730, 70]);
    assert_gain(&profile, &["first=50"], 400);
}

#[test]
fn a_progress_thread_polls_even_if_its_join_is_timed_before_its_last_check() {
    let mut script = command(800, 2, &[2]);
    script.run(MAIN, FIRST, 0, 730);
    script.naps(2, NAP, 0..800, 100);
    script.exit(2, 800, 0);
    script.block(MAIN, JOIN, "futex", 730..799, Some(2));
    // The main thread runs for 730 ms before the join and for 1 ms after it.
    assert_eq!(critical(&finish(script), 10), 731);
}

#[test]
fn a_fixed_number_of_sleeps_is_no_poll() {
    // In the first case the other thread ends long before, and in the second it sleeps in the same rhythm.
    for (other_end, sleeps_too) in [(200, false), (395, true)] {
        let mut script = command(400, 2, &[2]);
        if sleeps_too {
            script.run(2, FIRST, 0, 5);
            script.naps(2, FIRST, 5..other_end, 10);
        } else {
            script.run(2, FIRST, 0, other_end);
        }
        script.exit(2, other_end, 0);
        script.naps(MAIN, NAP, 0..400, 10);
        let profile = finish(script);
        assert_eq!(critical(&profile, 50), 400);
        assert_gain(&profile, &["first"], 0);
        assert_gain(&profile, &["watch"], 400 - other_end);
    }
}

#[test]
fn workers_that_sleep_alike_and_are_joined_in_turn_do_not_poll_for_each_other() {
    let mut script = command(400, 2, &[2, 3]);
    script.run(2, LONG_JOB, 0, 295);
    script.naps(2, SHORT_JOB, 295..395, 10);
    script.exit(2, 395, 295);
    script.block(MAIN, JOIN, "futex", 0..395, Some(2));
    script.naps(3, SHORT_JOB, 0..400, 10);
    script.exit(3, 400, 0);
    script.block(MAIN, SERIAL, "futex", 395..400, Some(3));
    assert_eq!(critical(&finish(script), 41), 400);
}

#[test]
fn sleeps_beside_work_that_goes_on_have_a_wide_range() {
    let mut script = command(400, 2, &[2]);
    script.run(2, FIRST, 0, 400);
    script.naps(MAIN, NAP, 0..400, 10);
    script.survive(2, 400, 400);
    let predicted = predict(&finish(script), &["first"]);
    assert!(predicted.gain == 0 && predicted.high > 350, "{predicted:?}");
}

#[test]
fn spinning_is_a_wait_whether_it_is_brief_or_long() {
    for period in [4, 200] {
        let mut script = command(400, 2, &[2]);
        script.run(2, FIRST, 0, 400);
        for start in (0..400).step_by(period as usize) {
            script.run(MAIN, SECOND, start, start + period / 4);
            script.spin(MAIN, JOIN, start + period / 4, start + period);
        }
        script.survive(2, 400, 400);
        let profile = finish(script);
        assert_eq!(critical(&profile, 10), 400, "{period}");
        assert_gain(&profile, &["first=50"], 200);
        assert_gain(&profile, &["first"], 300);
        assert_gain(&profile, &["second"], 0);
    }
}

#[test]
fn workers_that_end_together_share_what_one_of_them_saves() {
    let mut script = command(560, 2, &[2, 3]);
    script.run(2, LONG_JOB, 0, 500);
    script.run(2, SHORT_JOB, 500, 550);
    script.exit(2, 550, 550);
    script.run(3, SHORT_JOB, 0, 560);
    script.exit(3, 560, 560);
    script.block(MAIN, JOIN, "futex", 0..560, Some(3));
    let profile = finish(script);
    assert_eq!(critical(&profile, 40), 0);
    assert_gain(&profile, &["a.c:40"], 255);
    // The long job cannot be split.
    assert_gain(&profile, &["a.c:41"], 60);
}

#[test]
fn any_idle_worker_takes_the_next_job() {
    // The producer is so slow that one worker gets all the jobs, and the other is woken only to exit.
    let mut script = command(440, 4, &[2, 3]);
    let mut idle_since = 0;
    for start in (0..400).step_by(50) {
        script.run(MAIN, FIRST, start, start + 50);
        script.block(2, IDLE, "futex", idle_since..start + 50, Some(MAIN));
        script.run(2, SHORT_JOB, start + 50, start + 90);
        idle_since = start + 90;
    }
    script.block(3, IDLE, "futex", 0..400, Some(MAIN));
    script.exit(3, 400, 0);
    script.exit(2, 440, 320);
    script.block(MAIN, JOIN, "futex", 400..440, Some(2));
    // Two workers would need 160 for the eight jobs, and the replay keeps a worker's last job after its others.
    assert_gain(&finish(script), &["first"], 440 - 200);
}

#[test]
fn any_childs_exit_frees_a_slot_for_the_next() {
    let mut script = command(400, 2, &[10, 11]);
    script.run(10, FIRST, 0, 390);
    for (child, start) in (11..15).zip((0..400).step_by(100)) {
        if child != 11 {
            script.start(child, MAIN, start);
        }
        script.run(child, SECOND, start, start + 100);
        if child == 14 {
            script.exit(10, 390, 390);
            script.block(MAIN, JOIN, "wait4", 300..390, Some(10));
        }
        script.exit(child, start + 100, 100);
        script.block(
            MAIN,
            JOIN,
            "wait4",
            if child == 14 { 390 } else { start }..start + 100,
            Some(child),
        );
    }
    assert_gain(&finish(script), &["first"], 200);
}

#[test]
fn a_lock_that_was_never_contended_is_found_in_the_source() {
    let inside = "update@/app/a.c:3";
    let mut script = command(500, 2, &[2, 3]);
    script.run(2, inside, 0, 200);
    script.exit(2, 200, 200);
    script.run(3, FIRST, 0, 300);
    script.run(3, inside, 300, 500);
    script.exit(3, 500, 500);
    script.block(MAIN, JOIN, "futex", 0..500, Some(3));
    let profile = finish(script);
    let without_lock = with_source(
        profile.clone(),
        "update() {\n    check();\n    work();\n}\n",
    );
    assert_gain(&without_lock, &["first"], 300);
    let with_lock = with_source(
        profile,
        "update() {\n    std::lock_guard guard(mutex);\n    work();\n}\n",
    );
    assert_gain(&with_lock, &["first"], 100);
}

#[test]
fn brief_waits_keep_two_threads_taking_turns() {
    let mut script = command(400, 2, &[2]);
    for start in (0..400).step_by(4) {
        script.run(2, FIRST, start, start + 2);
        script.block(MAIN, JOIN, "read", start..start + 2, Some(2));
        script.run(MAIN, SECOND, start + 2, start + 4);
        script.block(2, IDLE, "read", start + 2..start + 4, Some(MAIN));
    }
    script.survive(2, 400, 200);
    let profile = finish(script);
    assert_gain(&profile, &["first=50"], 100);
    assert_gain(&profile, &["second"], 200);
}

#[test]
fn the_end_of_a_process_does_not_depend_on_a_thread_that_it_killed() {
    let mut script = command(300, 2, &[10]);
    script.start(SECOND_THREAD_OF_10, 10, 0);
    script.run(10, FIRST, 0, 300);
    script.run(SECOND_THREAD_OF_10, SECOND, 0, 300);
    script.exit(10, 300, 300);
    script.exit(SECOND_THREAD_OF_10, 300, 300);
    script.block(MAIN, JOIN, "wait4", 0..300, Some(SECOND_THREAD_OF_10));
    let profile = finish(script);
    assert_eq!([critical(&profile, 10), critical(&profile, 20)], [300, 0]);
    assert_gain(&profile, &["first=50"], 150);
}

#[test]
fn a_long_run_is_thinned_and_can_still_be_replayed() {
    let length = MAX_EVENTS as u64;
    let mut script = command(length, 2, &[2, 3]);
    for start in (0..length).step_by(64) {
        script.run(2, FIRST, start, start + 64);
        if start < length / 2 {
            script.run(3, SECOND, start, start + 64);
        }
    }
    script.exit(3, length / 2, length / 2);
    script.exit(2, length, length);
    script.block(MAIN, JOIN, "futex", 0..length, Some(2));
    let profile = finish(script);
    assert!(
        profile.runs[0]
            .event_log
            .as_ref()
            .unwrap()
            .thinned_to
            .is_some()
    );
    assert_gain(&profile, &["first"], length / 2);
}

#[test]
fn a_coarsened_log_and_a_replay_that_misses_give_only_bounds() {
    let mut coarsened = beside_a_hog();
    coarsened.runs[0].event_log.as_mut().unwrap().step = Some(MILLISECOND);
    let predicted = predict(&coarsened, &["second=50"]);
    assert_eq!(
        (predicted.obstacle, predicted.low),
        (Some(Obstacle::MissingEvents), 0)
    );
    assert!(predicted.high >= 200, "{predicted:?}");

    // With a quota that the threads plainly did not have, the replay takes twice as long.
    let mut misfit = beside_a_hog();
    misfit.runs[0].usage.throttling = Some(Throttling {
        millicores: 500,
        time: 400 * MILLISECOND,
    });
    assert!(
        matches!(predict(&misfit, &["first"]).obstacle, Some(Obstacle::Mismatch(ratio)) if ratio > 1.9)
    );
}

#[test]
fn a_cut_is_a_line_or_a_function_with_a_percentage() {
    let line = |file: &str, line| Code::Line(file.to_owned(), line);
    let function = |name: &str| Code::Function(name.to_owned());
    for (text, code, percent) in [
        ("src/a.c:12", line("src/a.c", 12), 100.0),
        (" a.c:12 = 12.5% ", line("a.c", 12), 12.5),
        ("pkg@v1/a.go:3=0", line("pkg@v1/a.go", 3), 0.0),
        ("Parser::parse=50", function("Parser::parse"), 50.0),
        ("run@src/a.c:2", function("run@src/a.c:2"), 100.0),
        ("Key::operator==", function("Key::operator=="), 100.0),
        ("Key::operator===30", function("Key::operator=="), 30.0),
    ] {
        assert_eq!(text.parse(), Ok(Cut { code, percent }), "{text}");
    }
    for text in ["", "=50", "f=", "f=-1", "f=100.1", "f=NaN", "f=half"] {
        assert!(text.parse::<Cut>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..crate::seeded() })]

    /// A saved log can hold any events in any order, and its waits can form circles.
    #[test]
    fn any_log_gives_an_ordered_range(moves in prop::collection::vec((0..7u8, 1..5u32, 1..5u32, 0..120u64, 1..30u64), 0..60)) {
        let mut script = command(100, 2, &[2, 3, 4]);
        script.run(MAIN, FIRST, 0, 1);
        for (kind, thread, other, start, length) in moves {
            let end = start + length;
            match kind {
                0 => script.run(thread, [FIRST, LONG_JOB][other as usize % 2], start, end),
                1 => script.spin(thread, SECOND, start, end),
                2 => script.naps(thread, NAP, start..end, u64::from(other)),
                3 => script.block(thread, IDLE, "futex", start..end, Some(other)),
                4 => script.queue(thread, FIRST, start, end),
                5 if thread != MAIN => script.exit(thread, start, length),
                6 if thread != MAIN => script.start(thread, other, start),
                _ => {}
            }
        }
        let predicted = predict(&finish(script), &["first=70"]);
        prop_assert!(predicted.low <= predicted.high && predicted.high <= 100, "{predicted:?}");
        prop_assert!(predicted.obstacle.is_some() || (predicted.low..=predicted.high).contains(&predicted.gain), "{predicted:?}");
    }
}
