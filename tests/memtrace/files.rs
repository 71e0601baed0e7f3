//! Stored traces: replaying, printing, truncating and damaging them.

use super::{MEMTRACE, Row, SMALL_CACHES, accesses, dump, total};
use crate::support::{Sandbox, tests_path};
use std::{collections::HashSet, fs};

#[test]
fn a_replay_equals_the_live_run() {
    let sandbox = accesses();
    // Both must see that the source is stale.
    sandbox.sh("touch -d yesterday p library.so");
    for physical in ["", "--physical"] {
        let flags = format!("$JSON {SMALL_CACHES} --line-size 32");
        let live = sandbox.profile(&format!(
            "{MEMTRACE} {flags} {physical} --trace trace --misses live -- ./p family"
        ));
        let replayed = sandbox.profile(&format!(
            "lineheat cachesim trace {flags} --misses replayed.csv"
        ));
        // A trace does not keep how long its run took, or how it ended.
        for field in ["collector", "metrics", "lines", "unresolved"] {
            assert!(
                live.value[field] == replayed.value[field],
                "{live}\n{replayed}"
            );
        }
        let table = replayed.outcome.stdout.split("Consumed").next().unwrap();
        assert!(table.contains("L1D"), "{replayed}");
        live.outcome.says(table).says("accesses.c may be stale");
        sandbox.sh("lineheat dump live | cmp - replayed.csv");
        let larger = sandbox.profile("lineheat cachesim trace $JSON --l1d 64K,8");
        assert!(
            total(&larger, "l1d_misses") < total(&live, "l1d_misses"),
            "{larger}"
        );
    }
}

#[test]
fn misses_are_the_fills_and_write_backs_of_the_last_level() {
    let sandbox = Sandbox::with(&[]);
    let json = sandbox.profile(&format!(
        "{MEMTRACE} $JSON {SMALL_CACHES} --physical --misses misses -- true"
    ));
    let rows = dump(&sandbox, "misses");
    let (write_backs, fills): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.is_write);
    assert_eq!(fills.len() as u64, total(&json, "ll_misses"));
    let last_level = json
        .outcome
        .stderr
        .lines()
        .find(|line| line.starts_with("  LL "))
        .unwrap()
        .replace(',', "");
    assert!(!write_backs.is_empty(), "{json}");
    assert!(
        last_level.ends_with(&format!(" {}", write_backs.len())),
        "{json}"
    );
    assert!(rows.is_sorted_by_key(|row| row.icount));
    for row in &rows {
        assert!(row.size == 64, "{row:?}");
        assert!(row.vaddr % 64 == 0, "{row:?}");
    }
    let filled: HashSet<_> = fills
        .iter()
        .map(|row| (row.vaddr, row.paddr.unwrap()))
        .collect();
    assert!(
        write_backs
            .iter()
            .all(|row| filled.contains(&(row.vaddr, row.paddr.unwrap())))
    );
    sandbox
        .run("lineheat cachesim misses")
        .refuses(1, "holds only misses");
    sandbox
        .run("lineheat dump misses --skip 1")
        .refuses(2, "no instructions to count");
}

#[test]
fn a_window_holds_exactly_its_instructions() {
    let sandbox = Sandbox::with(&[]);
    let window = "--skip 20001 --limit 30002";
    sandbox.sh(&format!("{MEMTRACE} --trace whole -- true"));
    sandbox
        .sh(&format!("{MEMTRACE} --trace part {window} -- true"))
        .says("Traced 30,002 instructions");
    sandbox
        .sh(&format!("lineheat cachesim whole {window}"))
        .prints("Traced 30,002 instructions");
    let both = sandbox.sh(&format!("lineheat cachesim whole {window} --skip nothing"));
    both.prints("Traced 30,002 instructions")
        .says("--skip nothing matches no function");
    sandbox
        .run("lineheat cachesim whole --skip 1e6")
        .exits_with(2);
    let mut expected = dump(&sandbox, "whole");
    expected.retain(|row| (20_002..=50_003).contains(&row.icount));
    assert!(expected.len() > 1000);
    assert!(dump(&sandbox, &format!("whole {window}")) == expected);
    let moments = |rows: &[Row]| {
        rows.iter()
            .map(|row| (row.icount, row.pc))
            .collect::<Vec<_>>()
    };
    assert!(moments(&dump(&sandbox, "part")) == moments(&expected));
    sandbox
        .sh("lineheat dump whole --skip 999999999")
        .says("--skip 999999999 left nothing");
    assert_eq!(sandbox.sh("lineheat dump whole | head -1").stderr, "");
}

#[test]
fn a_trace_of_format_1_still_opens() {
    let sandbox = Sandbox::with(&[]);
    fs::copy(tests_path("memtrace/format-1.trace"), sandbox.path("trace")).unwrap();
    let outcome = sandbox.sh("lineheat dump trace");
    assert_eq!(
        outcome.stdout,
        fs::read_to_string(tests_path("memtrace/format-1.csv")).unwrap()
    );
    assert_eq!(outcome.stderr, "");
    let json = sandbox.profile("lineheat cachesim trace $JSON --l1d 32K,8");
    assert_eq!(
        ["reads", "writes", "l1d_misses"].map(|metric| total(&json, metric)),
        [16, 16, 18],
        "{json}"
    );
}

#[test]
fn a_truncated_trace_opens_up_to_its_last_whole_block_and_a_damaged_one_says_so() {
    let sandbox = Sandbox::built("matrix.c", "gcc -g -O1 matrix.c -o p");
    sandbox.sh(&format!(
        "{MEMTRACE} --limit 8000000 --trace whole -- ./p; head -c -1 whole > part"
    ));
    let json = sandbox.profile("lineheat cachesim part $JSON");
    json.outcome.says("part is cut short");
    assert!(
        (100_000..1_200_000).contains(&total(&json, "reads")),
        "{json}"
    );

    let mut bytes = fs::read(sandbox.path("whole")).unwrap();
    bytes[1000] ^= 1;
    sandbox.write("damaged", bytes);
    sandbox
        .run("lineheat cachesim damaged")
        .refuses(1, "it is damaged");
}
