//! Saving, opening again, and joining profiles.

use super::callers;
use crate::{
    sampling::{assert_baseline, plain},
    support::{Sandbox, assert_share, tests_path},
};
use std::fs;

/// Files that released versions saved must open, whole, for ever.
#[test]
fn format_1_opens() {
    let (sandbox, saved) = (Sandbox::with(&[]), tests_path("saved/format-1.lineheat"));
    let json = sandbox.profile(&format!("lineheat annotate '{}' $JSON -p", saved.display()));
    let expected: serde_json::Value = serde_json::from_slice(&fs::read(saved.with_extension("json")).unwrap()).unwrap();
    assert_holds(&json.value, &expected);
    json.outcome.prints("/* leaf line */");
}

/// Later versions may add fields.
fn assert_holds(actual: &serde_json::Value, expected: &serde_json::Value) {
    use serde_json::Value::{Array, Object};
    match (actual, expected) {
        (Object(_), Object(fields)) => fields.iter().for_each(|(name, field)| assert_holds(&actual[name], field)),
        (Array(all), Array(items)) if all.len() == items.len() => {
            all.iter().zip(items).for_each(|(a, b)| assert_holds(a, b))
        }
        _ => assert_eq!(actual, expected),
    }
}

#[test]
fn a_profile_opens_without_its_binary_and_source() {
    let sandbox = callers();
    let live = sandbox.profile("lineheat $JSON -g --save saved -o live -- ./callers split");
    let later = sandbox.profile("rm callers callers.c; lineheat annotate saved $JSON -o later");
    assert_eq!(live.value, later.value);
    sandbox.sh("diff -r live later; lineheat annotate saved --asm").says("cannot show the instructions");
}

#[test]
fn what_was_unresolved_is_resolved_later() {
    let sandbox = plain();
    let json =
        sandbox.profile("mkdir d; objcopy --only-keep-debug p d/p.debug; strip p; lineheat $JSON --save saved -- ./p");
    assert_share(&json, json.share_in("file", "a.c"), 0..=0);
    assert_baseline(&sandbox, &sandbox.profile("rm p; lineheat annotate saved $JSON --debug-dir d"));
}

#[test]
fn without_sources_the_same_text_is_known_again() {
    let sandbox = plain();
    sandbox.sh("lineheat --save saved --no-sources -- ./p; mv a.c away; ! lineheat annotate saved -p | grep 'hot line' || exit 1; mv away a.c");
    assert_baseline(&sandbox, &sandbox.profile("lineheat annotate saved $JSON"));
    sandbox.sh("sed -i '1i /* new */' a.c; lineheat annotate saved").says("a.c is stale");
}

#[test]
fn other_files_are_told_apart() {
    let sandbox = plain();
    sandbox.sh("lineheat --save saved --json json -- ./p; head -c 100 saved > cut; head -c 10 saved > stub; : > empty; gzip -k saved
                cp saved newer; printf '\\143' | dd of=newer bs=1 seek=16 conv=notrunc
                cp saved damaged; printf xxxx | dd of=damaged bs=1 seek=200 conv=notrunc; perf record -o perf.data true");
    for (file, message) in [
        ("cut", "cut short"),
        ("stub", "cut short"),
        ("empty", "is empty"),
        ("newer", "a newer lineheat saved it, in format 99"),
        ("damaged", "is damaged"),
        ("perf.data", "perf's data file"),
        ("saved.gz", "gzip"),
        ("json", "JSON"),
        ("a.c", "not a lineheat profile"),
        ("absent", "No such file"),
    ] {
        sandbox.run(&format!("lineheat report {file}")).refuses(1, message);
    }
}

#[test]
fn merging_joins_by_build_id_and_keeps_every_count() {
    let sandbox = plain();
    sandbox.sh("mkdir elsewhere; strip p -o elsewhere/p");
    let stripped = sandbox.profile("lineheat $JSON --save one -- elsewhere/p");
    let whole = sandbox.profile("lineheat $JSON --save two -e timer.profile,page-faults -- ./p");
    let merged = sandbox.profile("lineheat merge one two -o both; lineheat annotate both $JSON --metric timer.profile");
    assert_eq!(merged.total(), stripped.total() + whole.total());
    assert_eq!(merged.value["metrics"][1]["total"], whole.value["metrics"][1]["total"]);
    assert_share(&merged, merged.share_in("file", "a.c"), 85..=100);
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
        let rows: Vec<&str> = report.stdout.split("\n\n").nth(1).unwrap().lines().collect();
        assert!(rows.len() == 2 && rows[1].contains(first), "{report}");
    }
}

#[test]
fn instructions_have_their_own_counts_which_add_up_to_their_line() {
    let sandbox = plain();
    for focus in ["", "--focus ."] {
        let listing =
            sandbox.sh(&format!("lineheat --save saved -- ./p > log; lineheat annotate saved -p -w0 --asm {focus}"));
        let mut lines = listing.stdout.lines().skip_while(|line| !line.contains("hot line"));
        let hits: u64 = lines.next().unwrap()[..7].parse().unwrap();
        let instructions: Vec<&str> = lines.map_while(|line| line.strip_prefix("        //  ")).collect();
        assert_eq!(instructions.iter().map(|line| line[..7].parse().unwrap_or(0)).sum::<u64>(), hits, "{listing}");
        assert!(instructions.iter().any(|line| line.contains("mul")), "{listing}");
    }
}
