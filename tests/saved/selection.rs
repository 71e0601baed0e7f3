//! `--from`, `--to`, `--thread`, `--process` and `--delay`.

use crate::{
    sampling::{phases, plain},
    support::{AS_USER, Json, Sandbox, tests_path},
};

/// Which of the early line, the worker's and the helper's have hits.
fn phases_in(sandbox: &Sandbox, json: &Json) -> [bool; 3] {
    ["early line", "worker's line", "helper's line"].map(|marker| {
        let line = sandbox.line_of("phases.c", marker);
        json.sum("timer.profile", |row| {
            row["line"] == line && row["file"].to_string().contains("phases.c")
        }) != 0
    })
}

#[test]
fn a_saved_profile_divides_by_time_thread_and_process() {
    for lineheat in ["lineheat", "lineheat -g", &format!("{AS_USER} lineheat")] {
        let sandbox = phases();
        let whole = sandbox.profile(&format!("{lineheat} $JSON --save saved -- ./phases time"));
        let part = |flags: &str| sandbox.profile(&format!("lineheat annotate saved $JSON {flags}"));
        for (flags, expected) in [
            ("--to 2.5", [true, false, false]),
            ("--from 2.5", [false, true, true]),
            ("--thread worker", [false, true, false]),
            ("--thread worker --thread helper", [false, true, true]),
            ("--process phases", [true, true, false]),
            ("--process phases --from 2.5", [false, true, false]),
        ] {
            assert_eq!(
                phases_in(&sandbox, &part(flags)),
                expected,
                "{lineheat}: {flags}"
            );
        }
        let parts =
            ["--to 0.05", "--from 0.05 --to 3.1", "--from 3.1"].map(|flags| part(flags).total());
        assert_eq!(
            parts.iter().sum::<u64>(),
            whole.total(),
            "{lineheat}: {parts:?}"
        );
        assert!(
            whole.value["elapsed_ns"].as_u64().unwrap() > 3_200_000_000,
            "{whole}"
        );
    }
}

#[test]
fn every_reader_and_a_recording_select_alike() {
    let sandbox = phases();
    let live =
        sandbox.profile("lineheat $JSON --save saved --from 2.5 --thread worker -- ./phases time");
    assert_eq!(phases_in(&sandbox, &live), [false, true, false]);
    assert_eq!(
        phases_in(&sandbox, &sandbox.profile("lineheat annotate saved $JSON")),
        [true; 3]
    );

    let flags = "--from 2.5 --thread worker";
    let hits = live.sum("timer.profile", |_| true);
    sandbox
        .sh(&format!("lineheat report saved {flags}"))
        .prints(&format!("timer.profile: {hits} in user code"));
    sandbox
        .sh(&format!(
            "lineheat export saved {flags} --format callgrind -o -"
        ))
        .prints(&format!("summary: {hits}\n"));
    let merged = sandbox.profile(&format!(
        "lineheat merge saved saved {flags} -o two; lineheat annotate two $JSON"
    ));
    assert_eq!(merged.total(), 2 * live.total());
    sandbox
        .sh(&format!("lineheat diff saved two {flags}"))
        .prints("(+0.0%)");
    sandbox.sh(&format!(
        "lineheat view saved {flags} -o one.html; lineheat merge saved {flags} -o part"
    ));
    let values = |page: &str| {
        sandbox
            .sh(&format!(r#"grep -o '"values":[^}}]*' {page}"#))
            .stdout
    };
    sandbox.sh("lineheat view part -o other.html; lineheat view saved -o whole.html");
    assert!(
        values("one.html") == values("other.html") && values("one.html") != values("whole.html")
    );
}

#[test]
fn a_delay_starts_the_count_and_its_clock_later() {
    let sandbox = phases();
    let json = sandbox.profile("lineheat $JSON --delay 2.5 -- ./phases time");
    assert_eq!(phases_in(&sandbox, &json), [false, true, true]);
    let json = sandbox.profile("lineheat $JSON --delay 60 -- ./phases naps");
    assert_eq!((json.total(), &json.value["elapsed_ns"]), (0, &0.into()));
    json.outcome.says("ended before --delay did");
}

#[test]
fn a_selection_that_cannot_be_made_is_refused() {
    let sandbox = plain();
    let [old, times] =
        ["format-1", "format-1-times"].map(|name| tests_path(&format!("saved/{name}.lineheat")));
    sandbox.sh(&format!(
        "lineheat --save saved -- ./p; cp '{}' old; cp '{}' times",
        old.display(),
        times.display()
    ));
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
