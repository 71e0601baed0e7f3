//! `report`, and the summary.

use super::callers;
use crate::{
    sampling::phases,
    support::{Outcome, Sandbox},
};

/// The words of the table's first row.
fn first_row(report: &Outcome) -> Vec<&str> {
    report
        .stdout
        .split("\n\n")
        .nth(1)
        .unwrap()
        .lines()
        .nth(1)
        .unwrap()
        .split_whitespace()
        .collect()
}

#[test]
fn reports_rank_each_kind_of_thing() {
    let sandbox = callers();
    sandbox.sh("lineheat -g --save saved -- ./callers split");
    let line = format!("callers.c:{}", sandbox.line_of("callers.c", "leaf line"));
    for (by, first) in [
        ("line", &*line),
        ("function", " leaf "),
        ("file", "/callers.c"),
        ("module", "/callers "),
        ("thread", "callers"),
    ] {
        let report = sandbox.sh(&format!("lineheat report saved --by {by} --top 1"));
        let rows: Vec<&str> = report
            .stdout
            .split("\n\n")
            .nth(1)
            .unwrap()
            .lines()
            .collect();
        assert!(rows.len() == 2 && rows[1].contains(first), "{report}");
    }
}

#[test]
fn ticks_and_faults_are_not_added_up() {
    let sandbox = phases();
    // The faults far outnumber the ticks, and fall on another line.
    let events = "timer.profile,page-faults.sample(10)";
    let live = sandbox.sh(&format!(
        "lineheat -e '{events}' --summary --save saved -c './phases faults; ./phases time'"
    ));
    live.prints("Binaries, by share of all timer.profile");
    for (flags, metric, column) in [
        ("", "timer.profile", 1),
        (
            "--metric 'page-faults.sample(10)'",
            "page-faults.sample(10)",
            2,
        ),
    ] {
        let report = sandbox.sh(&format!("lineheat report saved --top 0 {flags}"));
        let rows = report
            .prints(&format!("Ranked by {metric};"))
            .stdout
            .split("\n\n")
            .nth(1)
            .unwrap()
            .lines()
            .skip(1);
        let value = |row: &str| {
            row.split_whitespace()
                .nth(column)
                .unwrap()
                .replace(',', "")
                .parse::<u64>()
                .unwrap()
        };
        let values: Vec<u64> = rows.map(value).collect();
        assert!(
            values.len() > 2 && values.is_sorted_by(|a, b| a >= b && *b != 0),
            "{report}"
        );
        let folded = sandbox
            .sh(&format!(
                "lineheat export saved --format folded -o - {flags}"
            ))
            .stdout;
        let counts = folded
            .lines()
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(counts.sum::<u64>(), values.iter().sum::<u64>());
    }
}

#[test]
fn a_ranking_by_total_shows_totals() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g --save saved -- ./callers split");
    let report = sandbox.sh("lineheat report saved --by module --total");
    let total: u64 = first_row(&report)[2].replace(',', "").parse().unwrap();
    assert!(
        total * 10 > json.sum("timer.profile", |_| true) * 9,
        "{report}"
    );
    let report = sandbox.sh("lineheat report saved --by function --total | grep '%.* split '");
    let words: Vec<&str> = report.stdout.split_whitespace().collect();
    assert!(
        words[2].replace(',', "").parse::<u64>().unwrap() * 10 > total * 9,
        "{report}"
    );
}

#[test]
fn a_time_that_is_too_short_to_tell_keeps_its_mark() {
    let sandbox = Sandbox::built("branches.c", "gcc -g branches.c -o p -pthread");
    let json = sandbox.profile("lineheat times -f classify $JSON --save saved -- ./p 300");
    let report = sandbox.sh("lineheat report saved --top 0");
    assert!(
        json.rows().any(|row| row["below_resolution"] == true),
        "{json}"
    );
    for row in json
        .rows()
        .filter(|row| row["file"].to_string().contains("branches.c"))
    {
        let shown = report
            .stdout
            .lines()
            .find(|line| line.contains(&format!(" branches.c:{} ", row["line"])))
            .unwrap();
        let time = shown.split_whitespace().nth(2).unwrap();
        assert_eq!(
            row["below_resolution"],
            time.starts_with(['<', '-']),
            "{shown} in {report}"
        );
    }
    report.prints("A time marked < is too short to tell");
}
