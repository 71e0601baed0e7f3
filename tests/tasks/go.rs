//! Goroutines, with Debian's Go and a current one.

use super::*;
use crate::support::go_builds;

fn programs_with(flags: &str) -> [Program; 2] {
    let build = format!("CGO_ENABLED=0 $GO build {flags} -o p tasks.go");
    go_builds(&["tasks.go"], &build).map(|sandbox| Program {
        sandbox,
        source: "tasks.go",
        command: "./p".to_owned(),
        focus: ".".to_owned(),
    })
}

fn programs() -> [Program; 2] {
    programs_with("")
}

#[test]
fn a_sleep_leads_and_a_bystander_does_not() {
    for program in programs() {
        assert_sleep_leads(&program, "bystander sleep");
    }
}

#[test]
fn a_stripped_program_under_a_shell_is_followed_too() {
    for mut program in programs_with("-ldflags='-s -w'") {
        program.command = "sh -c './p \"$@\"; true' sh".to_owned();
        assert_sleep_leads(&program, "bystander sleep");
    }
}

#[test]
fn idle_goroutines_do_not_hide_a_sleep() {
    for program in programs() {
        assert_sleep_leads(&program, "idlers sleep");
    }
}

#[test]
fn the_path_goes_through_channels_mutexes_wait_groups_and_sockets() {
    for program in programs() {
        for handover in [CHANNEL, MUTEX, JOIN, NETWORK] {
            assert_path_follows(&program, &handover);
        }
    }
}

#[test]
fn the_path_goes_into_a_child_process() {
    for program in programs() {
        let _alone = alone();
        program.record("child");
        let screen = program
            .sandbox
            .sh("lineheat annotate --process sleep --json out.json -o listing");
        let metrics = program.sandbox.read_json("out.json")["metrics"].take();
        let mut metrics = metrics.as_array().unwrap().iter();
        let critical = metrics
            .find(|metric| metric["name"] == "critical_ns")
            .unwrap();
        assert!(number(&critical["total"]) > 450 * MILLISECOND, "{screen}");
    }
}

#[test]
fn a_crowd_of_goroutines_waits_for_the_code_that_runs() {
    for program in programs() {
        let _alone = alone();
        let recorded = program.record("crowd");
        let is_in_compute = |row: &Value| row["function"] == "main.compute";
        let on_path = recorded.json.sum("critical_ns", is_in_compute);
        assert!(on_path > 450 * MILLISECOND, "{}", recorded.json);
    }
}

#[test]
fn a_gain_is_predicted_through_goroutines() {
    for program in programs() {
        assert_gain_is_limited_by_other_job(&program);
    }
}

#[test]
fn goroutines_that_switch_too_often_are_polled() {
    for program in programs() {
        assert_busy_tasks_are_polled(&program);
    }
}

#[test]
fn an_ordinary_user_sees_waits_without_wakers() {
    for program in programs() {
        assert_ordinary_user_sees_waits(&program);
    }
}

#[test]
fn a_slow_request_leads_in_a_running_server() {
    for program in programs() {
        assert_slow_request_leads_when_attached(&program);
    }
}

#[test]
fn killing_lineheat_does_no_harm() {
    for program in programs() {
        assert_killing_lineheat_does_no_harm(&program);
    }
}

#[test]
fn no_runtimes_shows_threads() {
    let [program, _] = programs();
    let recorded = program.record_with("lineheat record --no-runtimes", "-- ./p sleep");
    let line = program.line("sleeping line");
    assert!(recorded.json.sum_on("blocked_ns", "tasks.go", line) < 100 * MILLISECOND);
    program
        .sandbox
        .sh("lineheat report --by thread")
        .never_prints("runtime.");
}

#[test]
fn a_runtime_that_is_not_understood_is_ranked_by_running_time() {
    let [program, _] = programs();
    // Without the name of this type, the fields of a goroutine cannot be found.
    program
        .sandbox
        .sh(r"LC_ALL=C sed -i 's/\*runtime\.g/*runtime.x/g' p");
    let outcome = program
        .sandbox
        .sh("COLUMNS=300 lineheat record -- ./p bystander sleep");
    outcome
        .says("the waits of p's tasks are missing")
        .says("ranked by user_ns");
}
