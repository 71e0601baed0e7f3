//! `report`, and the summary.

use crate::support::{Outcome, Sandbox, is_in_file};

/// Returns the rows under the header of a report's table, each split into words.
fn table(report: &Outcome) -> Vec<Vec<&str>> {
    let table = report.stdout.split("\n\n").nth(1).unwrap();
    let rows = table.lines().skip(1);
    rows.map(|row| row.split_whitespace().collect()).collect()
}

#[test]
fn reports_rank_each_kind_of_thing() {
    let sandbox = Sandbox::with_recorded(&["callers"]);
    for (kind, expected) in [
        ("line", "99.8% 99.8% 500 callers.c:14 leaf "),
        ("function", "99.8% 99.8% 500 leaf callers"),
        ("file", "99.8% 100.0% 500 /tmp/recorded/callers.c "),
        ("module", "99.8% 100.0% 500 /tmp/recorded/callers "),
        ("thread", "100.0% 501 callers "),
    ] {
        let report = sandbox.sh(&format!("lineheat report callers --by {kind} --top 1"));
        let rows = table(&report);
        assert_eq!(rows.len(), 1, "{report}");
        assert!(rows[0].join(" ").starts_with(expected), "{report}");
    }
}

/// The faults far outnumber the timer's samples, and fall on another line.
#[test]
fn timer_samples_and_faults_are_not_added_up() {
    let sandbox = Sandbox::with_recorded(&["two-events"]);
    sandbox
        .sh("lineheat annotate two-events --summary")
        .prints("Binaries, by share of all timer.profile");
    for (flags, metric, column, total) in [
        ("", "timer.profile", 1, 930),
        (
            "--metric 'page-faults.sample(10)'",
            "page-faults.sample(10)",
            2,
            26_141,
        ),
    ] {
        let report = sandbox.sh(&format!("lineheat report two-events --top 0 {flags}"));
        report.prints(&format!("Ranked by {metric};"));
        let mut values: Vec<u64> = Vec::new();
        for row in table(&report) {
            values.push(row[column].replace(',', "").parse().unwrap());
        }
        assert!(values.iter().rev().is_sorted(), "{report}");
        assert!(!values.contains(&0), "{report}");
        assert_eq!(values.iter().sum::<u64>(), total, "{report}");

        let folded = sandbox.sh(&format!(
            "lineheat export two-events --format folded -o - {flags}"
        ));
        let exported: u64 = super::folded_stacks(&folded.stdout)
            .iter()
            .map(|stack| stack.count)
            .sum();
        assert_eq!(exported, total, "{folded}");
    }
}

#[test]
fn a_ranking_by_total_shows_inclusive_values() {
    let sandbox = Sandbox::with_recorded(&["callers"]);
    let modules = sandbox.sh("lineheat report callers --by module --total");
    assert_eq!(table(&modules)[0][..3], ["99.8%", "100.0%", "501"]);
    let functions = sandbox.sh("lineheat report callers --by function --total");
    assert!(
        table(&functions).contains(&vec!["0.0%", "99.8%", "500", "split", "callers"]),
        "{functions}"
    );
}

#[test]
fn a_time_below_the_resolution_keeps_its_mark() {
    let sandbox = Sandbox::with_recorded(&["short-times"]);
    let json = sandbox.profile("lineheat annotate short-times $JSON");
    let report = sandbox.sh("lineheat report short-times --top 0");
    report.prints("A time marked < is too short to tell");
    let shown = table(&report);
    assert_eq!(shown.len(), 9, "{report}");
    assert_eq!(shown[0][1..5], ["3,000", "<5.0", "ms", "branches.c:14"]);
    for row in shown {
        assert!(row[2].starts_with('<'), "{report}");
    }
    let is_marked =
        |row: &&serde_json::Value| is_in_file(row, "branches.c") && row["below_resolution"] == true;
    assert_eq!(json.rows().filter(is_marked).count(), 9, "{json}");
}
