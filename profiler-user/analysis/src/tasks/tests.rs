//! The inputs are written by hand, and the results are read from the profile that the sinks fill. All times are in
//! milliseconds.

mod stage;

use super::{GroupKind, Observed};
use lineheat_model::{
    event::TaskWait::{Channel, Join, Lock, Network, Sleep},
    profile::wall::{ACTIVE, CRITICAL},
};
use stage::{MAIN_THREAD, Stage, WORKER};

const MAIN: u64 = 1;
const HELPER: u64 = 2;
const BYSTANDER: u64 = 3;

/// Starts a Go program whose main goroutine is running.
fn go_command(elapsed: u64) -> Stage {
    let mut stage = Stage::go(elapsed, true);
    stage.group(MAIN, GroupKind::Main);
    stage.create(MAIN_THREAD, MAIN, 0);
    stage.resume(MAIN_THREAD, MAIN, 0);
    stage
}

#[test]
fn a_sleep_is_on_its_line_and_a_bystander_is_off_the_path() {
    let mut stage = go_command(100);
    stage.create(MAIN_THREAD, BYSTANDER, 0);
    stage.run(MAIN_THREAD, "start", 0..10);
    stage.park(MAIN_THREAD, MAIN, 10, "nap", Sleep);
    stage.resume(MAIN_THREAD, BYSTANDER, 10);
    stage.run(MAIN_THREAD, "noise", 10..60);
    stage.park(MAIN_THREAD, BYSTANDER, 60, "rest", Sleep);
    stage.idle(MAIN_THREAD, 60..90);
    stage.wake(MAIN_THREAD, MAIN, 90, "timer");
    stage.resume(MAIN_THREAD, MAIN, 90);
    stage.run(MAIN_THREAD, "end", 90..100);
    let result = stage.exit(MAIN_THREAD, 100, 70);
    assert_eq!(result.by_function(CRITICAL), "end 10, nap 80, start 10");
    assert_eq!(result.by_function("blocked_ns"), "nap 80, park 30, rest 40");
    assert_eq!(result.by_reason("blocked_ns"), "idle 30, task sleep 120");
    assert_eq!(result.by_function("user_ns"), "end 10, noise 50, start 10");
}

#[test]
fn the_path_goes_on_in_the_task_that_ended_a_wait_on_another_thread() {
    let mut stage = go_command(100);
    stage.create(MAIN_THREAD, HELPER, 0);
    stage.park(MAIN_THREAD, MAIN, 0, "lock", Lock);
    stage.resume(WORKER, HELPER, 0);
    stage.run(WORKER, "hold", 0..90);
    stage.wake(WORKER, MAIN, 90, "unlock");
    stage.resume(MAIN_THREAD, MAIN, 90);
    stage.run(WORKER, "later", 90..100);
    stage.run(MAIN_THREAD, "end", 90..100);
    let result = stage.exit(MAIN_THREAD, 100, 110);
    assert_eq!(result.by_function(CRITICAL), "end 10, hold 90");
    assert_eq!(result.by_waker("blocked_ns"), "unlock 90");
}

#[test]
fn a_wait_that_the_runtimes_own_task_ends_stays_on_its_line() {
    let mut stage = go_command(100);
    stage.group(HELPER, GroupKind::Internal);
    stage.create(MAIN_THREAD, HELPER, 0);
    stage.park(MAIN_THREAD, MAIN, 0, "receive", Channel);
    stage.resume(WORKER, HELPER, 0);
    stage.run(WORKER, "sweep", 0..90);
    stage.wake(WORKER, MAIN, 90, "ready");
    stage.resume(MAIN_THREAD, MAIN, 90);
    stage.run(MAIN_THREAD, "end", 90..100);
    let result = stage.exit(MAIN_THREAD, 100, 100);
    assert_eq!(result.by_function(CRITICAL), "end 10, receive 90");
}

#[test]
fn a_wait_for_a_worker_goes_to_the_code_that_held_the_workers() {
    let mut stage = go_command(100);
    stage.create(MAIN_THREAD, BYSTANDER, 0);
    stage.create(MAIN_THREAD, HELPER, 0);
    stage.park(MAIN_THREAD, MAIN, 0, "wait", Join);
    stage.resume(MAIN_THREAD, BYSTANDER, 0);
    let entry = stage.place("helper", Channel);
    stage.observe_stopped(HELPER, 1, Observed::Ready(entry));
    stage.run(MAIN_THREAD, "first", 0..80);
    stage.end(MAIN_THREAD, 80);
    stage.resume(MAIN_THREAD, HELPER, 80);
    stage.run(MAIN_THREAD, "second", 80..100);
    stage.wake(MAIN_THREAD, MAIN, 100, "done");
    stage.end(MAIN_THREAD, 100);
    stage.resume(MAIN_THREAD, MAIN, 100);
    let result = stage.exit(MAIN_THREAD, 100, 100);
    assert_eq!(result.by_function(CRITICAL), "first 80, second 20");
    assert_eq!(result.by_function("runqueue_ns"), "helper 80");
}

#[test]
fn a_late_timer_is_put_down_to_the_task_that_blocked_the_executor() {
    let mut stage = Stage::tokio(100);
    stage.observe_root(0, "main", Sleep, Some(9));
    stage.resume(MAIN_THREAD, HELPER, 0);
    stage.observe_root(5, "main", Sleep, Some(9));
    stage.block(MAIN_THREAD, "read_file", 0..100);
    stage.park(MAIN_THREAD, HELPER, 100, "again", Sleep);
    stage.wake_root(MAIN_THREAD, 100);
    let result = stage.exit(MAIN_THREAD, 100, 0);
    assert_eq!(result.by_function(CRITICAL), "main 10, read_file 90");
    assert_eq!(result.by_function("runqueue_ns"), "main 90");
    assert_eq!(result.by_waker("runqueue_ns"), "read_file 90");
}

#[test]
fn a_parked_thread_waits_where_its_root_does() {
    let mut stage = Stage::tokio(100);
    stage.observe_root(10, "first_await", Sleep, None);
    stage.idle(MAIN_THREAD, 0..60);
    stage.observe_root(70, "second_await", Network, None);
    stage.idle(MAIN_THREAD, 60..100);
    let result = stage.exit(MAIN_THREAD, 100, 0);
    assert_eq!(
        result.by_function(CRITICAL),
        "first_await 60, second_await 40"
    );
    assert_eq!(
        result.by_reason("blocked_ns"),
        "task network 40, task sleep 60"
    );
}

#[test]
fn a_roots_wait_keeps_its_place_if_it_is_reported_several_observations_late() {
    let mut stage = Stage::tokio(100);
    stage.observe_root(10, "first_await", Sleep, None);
    for time in [61, 62, 63] {
        stage.observe_root(time, "second_await", Network, None);
    }
    stage.idle(MAIN_THREAD, 0..60);
    stage.idle(MAIN_THREAD, 60..100);
    let result = stage.exit(MAIN_THREAD, 100, 0);
    assert_eq!(
        result.by_function(CRITICAL),
        "first_await 60, second_await 40"
    );
}

#[test]
fn a_root_that_starts_after_its_wakers_poll_has_ended_follows_that_task() {
    let mut stage = Stage::tokio(100);
    stage.resume(WORKER, HELPER, 0);
    stage.park(WORKER, HELPER, 0, "nap", Sleep);
    stage.observe_root(10, "join", Join, None);
    stage.wake(WORKER, HELPER, 98, "timer");
    stage.resume(WORKER, HELPER, 98);
    stage.run(WORKER, "finish", 98..99);
    stage.stop(WORKER, HELPER, 99);
    stage.idle_until_woken(MAIN_THREAD, WORKER, 0..100);
    let result = stage.exit(MAIN_THREAD, 100, 0);
    // The millisecond in which the root's thread was starting has no event, and goes to the code that ran before it.
    assert_eq!(result.by_function(CRITICAL), "finish 2, nap 98");
}

#[test]
fn an_observation_from_after_a_wait_does_not_place_that_wait() {
    let mut stage = go_command(100);
    stage.stop(MAIN_THREAD, MAIN, 0);
    let second = stage.place("second", Sleep);
    stage.observe_stopped(MAIN, 60, Observed::Waiting(second));
    stage.wake(MAIN_THREAD, MAIN, 50, "timer");
    stage.resume(MAIN_THREAD, MAIN, 50);
    stage.stop(MAIN_THREAD, MAIN, 50);
    stage.wake(MAIN_THREAD, MAIN, 100, "timer");
    stage.resume(MAIN_THREAD, MAIN, 100);
    let result = stage.exit(MAIN_THREAD, 100, 0);
    assert_eq!(result.by_function("blocked_ns"), "? 50, second 50");
}

#[test]
fn a_polled_main_task_keeps_the_path_while_it_sleeps() {
    let mut stage = Stage::go(100, false);
    stage.group(MAIN, GroupKind::Main);
    stage.list(0, &[(MAIN, Some(("nap", Sleep))), (BYSTANDER, None)]);
    stage.run_task(WORKER, BYSTANDER, "noise", 0..78);
    stage.list(78, &[(MAIN, Some(("nap", Sleep))), (BYSTANDER, None)]);
    stage.list(82, &[(MAIN, Some(("wait", Join))), (BYSTANDER, None)]);
    // Two workers run side by side, and share the rest of the path.
    for time in 82..100 {
        stage.run_task(WORKER, BYSTANDER, "work", time..time + 1);
        stage.run_task(MAIN_THREAD, HELPER, "work", time..time + 1);
    }
    let result = stage.exit(MAIN_THREAD, 100, 114);
    assert_eq!(result.by_function(CRITICAL), "nap 80, work 20");
    assert_eq!(result.by_function("blocked_ns"), "nap 80, wait 20");
}

#[test]
fn a_sleep_is_whole_across_the_removal_and_the_return_of_the_probes() {
    let mut stage = go_command(100);
    stage.run(MAIN_THREAD, "start", 0..10);
    stage.park(MAIN_THREAD, MAIN, 10, "nap", Sleep);
    stage.set_probed(false, 30);
    stage.list(50, &[(MAIN, Some(("nap", Sleep)))]);
    stage.set_probed(true, 50);
    stage.wake(WORKER, MAIN, 90, "timer");
    stage.resume(WORKER, MAIN, 90);
    stage.run(WORKER, "end", 90..100);
    let result = stage.exit(WORKER, 100, 20);
    assert_eq!(result.by_function(CRITICAL), "end 10, nap 80, start 10");
}

#[test]
fn waiting_for_work_is_not_active_time_but_a_slow_request_is() {
    const TICKER: u64 = 4;
    let mut stage = Stage::attached_go(1000);
    for time in (0..1000).step_by(100) {
        let tick = ("tick", Sleep);
        let ticker = (TICKER, Some(tick));
        let stuck = (BYSTANDER, Some(("forever", Channel)));
        stage.list(time, &[(HELPER, Some(("read", Network))), ticker, stuck]);
        stage.list(
            time + 40,
            &[(HELPER, Some(("read", Network))), ticker, stuck],
        );
        let slow = (HELPER, Some(("query@/a.c:2 < handle@/a.c:1", Network)));
        stage.list(time + 60, &[slow, (TICKER, None), stuck]);
        stage.list(time + 99, &[slow, ticker, stuck]);
    }
    // A state changes midway between two listings, so nine queries take 49.5 ms and the last takes 50.
    assert_eq!(stage.close(1000).by_function(ACTIVE), "query 496");
}
