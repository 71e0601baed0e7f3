//! tokio's tasks, with version 1.32 and the latest, on both of its runtimes.

use super::*;
use crate::support::tests_path;

const RUNTIMES: [&str; 2] = ["current", "multi"];

/// Builds `tasks.rs` in one of the packages under `tests/programs`, and returns it for each runtime.
fn built(package: &str, profile: &str) -> [Program; 2] {
    let programs = tests_path("programs").canonicalize().unwrap();
    let programs = programs.display();
    // The library's own tests build in the same directory, so tokio is compiled only once for each profile.
    let target = tests_path("../target").join(package);
    let target = target.display();
    let directory = profile.replace("dev", "debug");
    RUNTIMES.map(|runtime| Program {
        sandbox: Sandbox::built(
            "tasks.rs",
            &format!(
                "(cd '{programs}/{package}'
                  CARGO_TARGET_DIR='{target}' cargo build --quiet --locked --profile {profile} --bin tasks)
                 cp '{target}/{directory}/tasks' p"
            ),
        ),
        source: "tasks.rs",
        command: format!("./p {runtime}"),
        focus: programs.to_string(),
    })
}

fn latest() -> [Program; 2] {
    built("tokio-latest", "release")
}

fn both_versions() -> impl Iterator<Item = Program> {
    latest().into_iter().chain(built("tokio-old", "release"))
}

#[test]
fn an_await_of_the_root_future_leads_and_a_bystander_does_not() {
    for program in both_versions().chain(built("tokio-latest", "dev")) {
        assert_sleep_leads(&program, "bystander sleep");
    }
}

#[test]
fn an_await_of_a_spawned_task_leads() {
    for program in both_versions() {
        assert_sleep_leads(&program, "bystander spawned");
    }
}

#[test]
fn idle_tasks_do_not_hide_a_sleep() {
    for program in latest() {
        assert_sleep_leads(&program, "idlers sleep");
    }
}

#[test]
fn the_path_goes_through_channels_mutexes_join_sets_and_sockets() {
    for program in both_versions() {
        for handover in [CHANNEL, MUTEX, JOIN, NETWORK] {
            assert_path_follows(&program, &handover);
        }
    }
}

#[test]
fn the_path_goes_into_the_blocking_pool() {
    for program in latest() {
        let _alone = alone();
        program
            .record("bystander pool")
            .has_most("critical_ns", "pooled line");
    }
}

#[test]
fn the_line_that_blocks_the_executor_is_named() {
    for [program, _] in [latest(), built("tokio-old", "release")] {
        let _alone = alone();
        let recorded = program.record("blocked");
        recorded.leads_with("blocking line");
        recorded.has_waker("delayed line", "blocking line");
        let screen = program.sandbox.sh("COLUMNS=300 lineheat report --summary");
        screen.prints(&format!(
            "{}blocked the executor",
            program.place("blocking line")
        ));
    }
}

#[test]
fn a_gain_is_predicted_through_tasks() {
    for program in latest() {
        assert_gain_is_limited_by_other_job(&program);
    }
}

#[test]
fn tasks_that_switch_too_often_are_polled() {
    for program in latest() {
        assert_busy_tasks_are_polled(&program);
    }
}

#[test]
fn an_ordinary_user_sees_waits_without_wakers() {
    // The old multi-thread runtime is left out, because without BPF its root is not always found. docs/tasks.md has that limit.
    let [old_current_thread, _] = built("tokio-old", "release");
    for program in latest().into_iter().chain([old_current_thread]) {
        assert_ordinary_user_sees_waits(&program);
    }
}

#[test]
fn a_slow_request_leads_in_a_running_server() {
    for program in latest() {
        assert_slow_request_leads_when_attached(&program);
    }
}

#[test]
fn killing_lineheat_does_no_harm() {
    for program in latest() {
        assert_killing_lineheat_does_no_harm(&program);
    }
}

#[test]
fn with_only_line_tables_a_wait_is_on_its_tasks_function() {
    for program in built("tokio-latest", "lines") {
        let _alone = alone();
        let recorded = program.record("bystander spawned");
        recorded.has_most("critical_ns", "async fn naps");
        recorded.json.outcome.says("debug = true");
    }
}

#[test]
fn a_stripped_program_is_ranked_by_running_time() {
    let [program, _] = latest();
    let outcome = program
        .sandbox
        .sh("strip p; COLUMNS=300 lineheat record -- ./p current bystander sleep");
    outcome
        .says("the waits of p's tasks are missing")
        .says("ranked by user_ns");
}
