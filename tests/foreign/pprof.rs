//! Reading pprof's files, against what `go tool pprof` makes of them.

use super::{assert_survives_damage, report};
use crate::{
    saved::callers,
    support::{Json, PPROF, Sandbox, is_in_file, number},
};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
struct Samples {
    on_the_line: u64,
    inclusive: u64,
}

/// Parses `pprof -list`, whose rows start with `SELF INCLUSIVE LINE:` and have a dot for zero.
fn samples_by_line(listing: &str) -> BTreeMap<u64, Samples> {
    let mut lines = BTreeMap::new();
    for row in listing.lines().filter(|row| row.starts_with(' ')) {
        let figures = row.split(':').next().unwrap().split_whitespace();
        let figures: Vec<u64> = figures.map(|word| word.parse().unwrap_or(0)).collect();
        if let [on_the_line, inclusive, line] = figures[..]
            && inclusive != 0
            && line != 0
        {
            lines.insert(
                line,
                Samples {
                    on_the_line,
                    inclusive,
                },
            );
        }
    }
    lines
}

/// Returns some fields of each item, as sorted text.
fn fields_of<'a>(items: impl IntoIterator<Item = &'a Value>, fields: &[&str]) -> Vec<Vec<String>> {
    let mut rows: Vec<Vec<String>> = Vec::new();
    for item in items {
        rows.push(fields.iter().map(|field| item[field].to_string()).collect());
    }
    rows.sort();
    rows
}

#[test]
fn a_go_programs_profile_has_the_lines_that_pprof_lists() {
    let sandbox = Sandbox::built(
        "profiled.go",
        "GOCACHE=$PWD/.cache go build -o p profiled.go",
    );
    let listing = sandbox
        .sh(&format!(
            "./p; {PPROF} -sample_index=samples -list '^main\\.' cpu.pprof"
        ))
        .stdout;
    let theirs = samples_by_line(&listing);
    let json = sandbox.profile("lineheat annotate cpu.pprof $JSON -p");
    let mut ours = BTreeMap::new();
    for row in json.rows().filter(|row| is_in_file(row, "profiled.go")) {
        let samples = Samples {
            on_the_line: number(&row["values"]["samples"]),
            inclusive: number(&row["totals"]["samples"]),
        };
        ours.insert(number(&row["line"]), samples);
    }
    assert_eq!(ours, theirs, "{listing}");
    assert!(
        theirs.contains_key(&sandbox.line_of("profiled.go", "hot line")),
        "{listing}"
    );
    assert_eq!(json.value["metrics"][1]["estimated"], true, "{json}");

    sandbox.sh(
        "gunzip < cpu.pprof > bare; head -c -6 cpu.pprof > nearly; head -c 60 cpu.pprof > stub",
    );
    assert_eq!(
        report(&sandbox, "bare")["rows"],
        report(&sandbox, "cpu.pprof")["rows"]
    );
    sandbox
        .sh("lineheat report nearly")
        .prints("hot line")
        .says("cut short");
    sandbox.run("lineheat report stub").refuses(1, "cut short");
    assert_survives_damage(&sandbox, "bare");
}

#[test]
fn addresses_alone_are_given_their_lines() {
    let sandbox = callers();
    // gperftools writes only addresses, and pprof converts its file.
    sandbox.sh(&format!(
        "LD_PRELOAD=libprofiler.so.0 CPUPROFILE=legacy CPUPROFILE_FREQUENCY=250 ./callers split; {PPROF} -symbolize=none -proto -output bare legacy"
    ));
    let json = sandbox.profile("lineheat annotate bare $JSON --metric samples");
    json.has_share_on(
        "callers.c",
        sandbox.line_of("callers.c", "leaf line"),
        80..=100,
    );
    sandbox
        .sh("lineheat report bare --callers leaf")
        .prints(&format!(
            "callers.c:{}",
            sandbox.line_of("callers.c", "three quarters")
        ));
}

#[test]
fn an_export_comes_back_with_every_count() {
    let sandbox = callers();
    let rows = |json: &Json| {
        fields_of(
            json.rows(),
            &["module", "file", "line", "function", "values", "totals"],
        )
    };
    let metrics = |json: &Json| {
        fields_of(
            json.value["metrics"].as_array().unwrap(),
            &["name", "total", "unattributed", "estimated"],
        )
    };
    for how in ["-g -e timer.profile,page-faults", "--wall", "heap -g"] {
        let before = sandbox.profile(&format!(
            "lineheat {how} $JSON --save saved -- ./callers thread"
        ));
        let after = sandbox
            .profile("lineheat export saved --format pprof -o out; lineheat annotate out $JSON");
        assert_eq!(rows(&before), rows(&after), "{how}");
        assert_eq!(metrics(&before), metrics(&after), "{how}");
    }
}

#[test]
fn a_decompression_bomb_is_refused() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(
        "head -c 30M /dev/zero | gzip -1 > one; cat one one one one one one one one one > bomb",
    );
    sandbox
        .run("lineheat report bomb")
        .refuses(1, "more than the limit of 256 MiB");
}

#[test]
fn merge_saves_the_sources_of_a_file_whose_binary_is_gone() {
    let sandbox = callers();
    sandbox.sh("lineheat --save saved -- ./callers split; lineheat export saved --format pprof -o theirs; rm callers");
    sandbox
        .sh("lineheat merge theirs -o merged; rm callers.c; lineheat annotate merged -p")
        .prints("leaf line");
}
