//! pprof's files.

use super::{PPROF, assert_survives_damage, report};
use crate::{
    saved::callers,
    support::{Json, Sandbox, assert_share},
};
use std::collections::BTreeMap;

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
    let row = |text: &str| {
        let mut words = text
            .split(':')
            .next()?
            .split_whitespace()
            .map(|word| word.parse().unwrap_or(0));
        let [own, total, line]: [u64; 3] = [words.next()?, words.next()?, words.next()?];
        (total != 0 && line != 0 && text.starts_with(' ')).then_some((line, [own, total]))
    };
    let theirs = BTreeMap::from_iter(listing.lines().filter_map(row));
    let json = sandbox.profile("lineheat annotate cpu.pprof $JSON -p");
    let own = json
        .rows()
        .filter(|row| row["file"].to_string().contains("profiled.go"));
    let ours = own.map(|row| {
        (
            row["line"].as_u64().unwrap(),
            ["values", "totals"].map(|kind| row[kind]["samples"].as_u64().unwrap()),
        )
    });
    assert_eq!(BTreeMap::from_iter(ours), theirs, "{listing}");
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
    assert_share(
        &json,
        json.share_on("callers.c", sandbox.line_of("callers.c", "leaf line")),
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
    let counts = |json: Json| {
        let row = |row: &serde_json::Value| {
            ["module", "file", "line", "function", "values", "totals"]
                .map(|field| row[field].to_string())
        };
        let mut rows = Vec::from_iter(json.rows().map(row));
        rows.sort();
        let metrics = json.value["metrics"].as_array().unwrap().iter();
        (
            rows,
            Vec::from_iter(metrics.map(|metric| {
                ["name", "total", "unattributed", "estimated"]
                    .map(|field| metric[field].to_string())
            })),
        )
    };
    for how in ["-g -e timer.profile,page-faults", "--wall", "heap -g"] {
        let before = sandbox.profile(&format!(
            "lineheat {how} $JSON --save saved -- ./callers thread"
        ));
        let after = sandbox
            .profile("lineheat export saved --format pprof -o out; lineheat annotate out $JSON");
        assert_eq!(counts(before), counts(after), "{how}");
    }
}

#[test]
fn a_bomb_is_refused() {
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
