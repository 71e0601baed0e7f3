//! `--from`, `--to`, `--thread`, `--process` and `--delay`.

use crate::{
    sampling::{phases, plain},
    support::{AS_USER, Json, Sandbox, number},
};

/// Returns the samples on the three busy lines of `phases time`: the early line, the worker's and the helper's.
fn samples_by_phase(sandbox: &Sandbox, json: &Json) -> [u64; 3] {
    ["early line", "worker's line", "helper's line"].map(|marker| {
        json.sum_on(
            "timer.profile",
            "phases.c",
            sandbox.line_of("phases.c", marker),
        )
    })
}

fn phases_in(sandbox: &Sandbox, json: &Json) -> [bool; 3] {
    samples_by_phase(sandbox, json).map(|samples| samples != 0)
}

/// Makes a sandbox with the profile `phases`.
fn recorded() -> Sandbox {
    Sandbox::with_recorded(&["phases"])
}

#[test]
fn a_saved_profile_divides_by_time_thread_and_process() {
    let sandbox = recorded();
    let part = |flags: &str| sandbox.profile(&format!("lineheat annotate phases $JSON {flags}"));
    // These are the early line, the worker's and the helper's, in the source that the profile holds.
    let busy_lines = [41, 33, 49];
    for (flags, expected, total) in [
        ("", [90, 95, 87], 288),
        ("--to 2.5", [90, 0, 0], 97),
        ("--from 2.5", [0, 95, 87], 191),
        ("--thread worker", [0, 95, 0], 98),
        ("--thread worker --thread helper", [0, 95, 87], 188),
        ("--process phases", [90, 95, 0], 198),
        ("--process phases --from 2.5", [0, 95, 0], 101),
        ("--to 0.05", [9, 0, 0], 10),
        ("--from 0.05 --to 3.1", [81, 33, 0], 123),
        ("--from 3.1", [0, 62, 87], 155),
    ] {
        let json = part(flags);
        let found = busy_lines.map(|line| json.sum_on("timer.profile", "phases.c", line));
        assert_eq!(found, expected, "{flags}");
        assert_eq!(json.total(), total, "{flags}");
    }
}

/// Records `phases time` with `lineheat`, and asserts that each sample has its time, its thread and its process.
fn assert_selects_and_saves_all(lineheat: &str) {
    let sandbox = phases();
    let selection = "--from 2.5 --thread worker";
    let live = sandbox.profile(&format!(
        "{lineheat} $JSON --save saved {selection} -- ./phases time"
    ));
    assert_eq!(phases_in(&sandbox, &live), [false, true, false]);
    let part = |flags: &str| sandbox.profile(&format!("lineheat annotate saved $JSON {flags}"));
    assert_eq!(part(selection).total(), live.total());
    for (flags, expected) in [
        ("", [true, true, true]),
        ("--to 2.5", [true, false, false]),
        ("--process phases", [true, true, false]),
        ("--thread helper", [false, false, true]),
    ] {
        assert_eq!(phases_in(&sandbox, &part(flags)), expected, "{flags}");
    }
    assert!(number(&live.value["elapsed_ns"]) > 3_200_000_000, "{live}");
}

#[test]
fn a_recording_shows_its_selection_and_saves_everything() {
    assert_selects_and_saves_all("lineheat");
}

#[test]
fn a_recording_with_stacks_can_be_divided() {
    assert_selects_and_saves_all("lineheat -g");
}

#[test]
fn an_ordinary_users_recording_can_be_divided() {
    assert_selects_and_saves_all(&format!("{AS_USER} lineheat"));
}

#[test]
fn every_reader_selects_alike() {
    let sandbox = recorded();
    let flags = "--from 2.5 --thread worker";
    let selected = sandbox.profile(&format!("lineheat annotate phases $JSON {flags}"));
    assert_eq!(selected.total(), 98);
    let in_user_code = selected.sum("timer.profile", |_| true);
    sandbox
        .sh(&format!("lineheat report phases {flags}"))
        .prints(&format!("timer.profile: {in_user_code} in user code"));
    sandbox
        .sh(&format!(
            "lineheat export phases {flags} --format callgrind -o -"
        ))
        .prints(&format!("summary: {in_user_code}\n"));
    let merged = sandbox.profile(&format!(
        "lineheat merge phases phases {flags} -o two; lineheat annotate two $JSON"
    ));
    assert_eq!(merged.total(), 2 * 98);
    sandbox
        .sh(&format!("lineheat diff phases two {flags}"))
        .prints("(+0.0%)");

    let values_in_page = |arguments: &str| {
        sandbox
            .sh(&format!(
                r#"lineheat view {arguments} -o - | grep -o '"values":[^}}]*'"#
            ))
            .stdout
    };
    sandbox.sh(&format!("lineheat merge phases {flags} -o part"));
    let of_selection = values_in_page(&format!("phases {flags}"));
    assert_eq!(of_selection, values_in_page("part"));
    assert_ne!(of_selection, values_in_page("phases"));
}

#[test]
fn a_delay_starts_the_count_and_its_clock_later() {
    let sandbox = phases();
    let json = sandbox.profile("lineheat $JSON --delay 2.5 -- ./phases time");
    assert_eq!(phases_in(&sandbox, &json), [false, true, true]);
    let json = sandbox.profile("lineheat $JSON --delay 60 -- ./phases naps");
    assert_eq!(json.total(), 0);
    assert_eq!(json.value["elapsed_ns"], 0);
    json.outcome.says("ended before --delay did");
}

#[test]
fn a_selection_that_cannot_be_made_is_refused() {
    let sandbox = plain();
    sandbox.copy_in("recorded/spin-600.lineheat", "saved");
    sandbox.copy_in("saved/format-1.lineheat", "old");
    sandbox.copy_in("saved/format-1-times.lineheat", "times");
    for (arguments, status, message) in [
        (
            "report saved --thread q",
            1,
            "there is no thread q; choose from p",
        ),
        ("merge saved -o out --process 0", 1, "there is no process 0"),
        ("report saved --from 600", 1, "give an earlier --from"),
        ("report saved --from 2 --to 1", 2, "--to must be later"),
        ("report old --to 1", 1, "drop --from and --to"),
        ("report times --thread 1", 1, "summed over all threads"),
        (
            "memtrace --to 1 -- ./p",
            2,
            "record a part with --delay and -T",
        ),
        (
            "times -f hot --process p -- ./p",
            2,
            "summed over all threads",
        ),
    ] {
        sandbox
            .run(&format!("lineheat {arguments}"))
            .refuses(status, message);
    }
}
