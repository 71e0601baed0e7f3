//! Counts and edges, against arithmetic, gcov and a program's own tally.

use super::{EVERY_FUNCTION, Timed, branches, by_gcov};
use crate::support::Sandbox;
use std::collections::BTreeMap;

#[test]
fn two_threads_give_exact_counts_and_edges() {
    for (compiler, flags) in [
        ("gcc", ""),
        ("gcc", "--every-line"),
        ("gcc -fcf-protection -static", ""),
    ] {
        let sandbox = branches(compiler);
        let timed = Timed::run(
            &sandbox,
            "branches.c",
            &format!("{flags} -f classify -- ./p 3000"),
        );
        timed.has(
            6000,
            &[
                ("start", 6000),
                ("third!", 2000),
                ("not third", 4000),
                ("loop", 30000),
                ("body", 24000),
            ],
        );
        let edges = [
            ("entry", "start", 6000),
            ("start", "third?", 6000),
            ("third?", "third!", 2000),
            ("third?", "not third", 4000),
            ("third!", "loop", 2000),
            ("not third", "loop", 4000),
            ("loop", "body", 24000),
            ("body", "loop", 24000),
            ("loop", "result", 6000),
            ("result", "exit", 6000),
        ];
        let edges = edges.map(|(from, to, count)| ((timed.line(from), timed.line(to)), count));
        assert_eq!(timed.edges(), edges.into(), "{timed}");
        timed.json.outcome.prints(&sandbox.sh("./p 3000").stdout);
    }
}

#[test]
fn counts_match_gcov_without_optimisation() {
    let sandbox = branches("gcc");
    let by_gcov = by_gcov(&sandbox);
    let timed = Timed::run(&sandbox, "branches.c", EVERY_FUNCTION);
    assert!(
        !timed.json.value.to_string().contains("count_in_doubt"),
        "{timed}"
    );
    let mut ours = timed.counts();
    // gcov gives a function's closing brace no count.
    ours.retain(|line, _| by_gcov.contains_key(line));
    assert!(by_gcov.len() > 40, "{by_gcov:?}");
    assert_eq!(ours, by_gcov);
}

#[test]
fn each_arm_of_an_optimised_interpreter_has_its_own_tally() {
    let sandbox = Sandbox::built("interpreter.rs", "rustc -g -O interpreter.rs -o p");
    let timed = Timed::run(&sandbox, "interpreter.rs", "-f Cpu::run -- ./p");
    let counts = timed.counts();
    let alone = sandbox.sh("./p").stdout;
    timed.json.outcome.prints(&alone);
    let pair = |line: &str| {
        line.split_once(' ')
            .and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)))
    };
    let tally: BTreeMap<u64, u64> = alone.lines().filter_map(pair).collect();
    let count_of = |text: &str| {
        counts
            .get(&sandbox.line_of("interpreter.rs", text))
            .copied()
            .unwrap_or(0)
    };
    let arms: BTreeMap<u64, u64> = tally
        .keys()
        .map(|&opcode| (opcode, count_of(&format!(" {opcode} =>"))))
        .collect();
    assert_eq!(arms.len(), 120);
    assert_eq!(&arms, &tally);
    assert_eq!(count_of("match opcode"), tally.values().sum::<u64>());

    // Every tenth arm has a copy of this inlined.
    let pops = tally
        .iter()
        .filter(|(opcode, _)| *opcode % 10 == 3)
        .map(|(_, count)| count)
        .sum();
    Timed::run(&sandbox, "interpreter.rs", "-f Cpu::pop -- ./p").has(pops, &[]);
}

#[test]
fn arms_that_jump_straight_to_one_another_are_counted_once() {
    for compiler in [
        "gcc -O0",
        "gcc -O2",
        "gcc -O2 -fcf-protection -no-pie -fno-pie",
        "clang-19 -O2",
    ] {
        let sandbox = Sandbox::built("threaded.c", &format!("{compiler} -g threaded.c -o p"));
        let timed = Timed::run(&sandbox, "threaded.c", "-f run -- ./p");
        let arms =
            [0, 1, 2, 3].map(|arm| timed.counts()[&timed.line(&format!("arm {arm}"))].to_string());
        timed
            .json
            .outcome
            .prints(&format!("tally {}\n", arms.join(" ")));
    }
}

#[test]
fn any_kind_of_debuginfo_will_do() {
    let separate =
        "objcopy --only-keep-debug p p.debug; strip p; objcopy --add-gnu-debuglink=p.debug p";
    for (compiler, afterwards) in [
        ("clang-19", ""),
        ("gcc -gdwarf-4 -no-pie", ""),
        ("gcc -gsplit-dwarf", ""),
        ("gcc -gz", separate),
    ] {
        let sandbox = branches(compiler);
        sandbox.sh(afterwards);
        Timed::run(&sandbox, "branches.c", "-f classify@branches.c -- ./p 30")
            .has(60, &[("third!", 20), ("loop", 300), ("body", 240)]);
    }
}

#[test]
fn hits_that_find_no_room_are_reported() {
    let sandbox = branches("gcc");
    let timed = Timed::run(
        &sandbox,
        "branches.c",
        "--map-entries 2 -f tangle -- ./p 50",
    );
    assert!(timed.json.unattributed("lost") > 0, "{timed}");
    timed.json.outcome.says("counts are too low");
}
