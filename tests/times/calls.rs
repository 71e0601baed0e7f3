//! Times, and the ways in and out of a function.

use super::{MILLISECOND, Timed, built, calls, number};
use crate::support::Sandbox;

const COMPILERS: [&str; 3] = ["gcc -O0", "gcc -O2", "clang-19 -O2"];

#[test]
fn a_line_takes_the_time_of_what_it_calls() {
    for compiler in COMPILERS {
        let sandbox = calls(compiler);
        let timed = Timed::run(&sandbox, "calls.c", "-f nap -- ./p nap");
        timed.has(
            20,
            &[
                ("before the nap", 20),
                ("one nap", 20),
                ("two naps", 20),
                ("after the naps", 20),
            ],
        );
        for marker in ["one nap", "two naps"] {
            let average = timed.average(marker);
            let row = timed.row(marker);
            assert!(average >= 2 * MILLISECOND, "{timed}");
            assert!(number(&row["max_ns"]) > average, "{timed}");
            assert_eq!(row["below_resolution"], false);
        }
    }
}

#[test]
fn recursive_calls_are_kept_apart() {
    let sandbox = calls("gcc -O0");
    let timed = Timed::run(&sandbox, "calls.c", "-f descend -- ./p descend");
    timed.has(
        20020,
        &[
            ("bottom?", 20020),
            ("at the bottom", 20),
            ("deeper", 20000),
            ("back up", 20020),
        ],
    );
    assert_eq!(
        timed.edges()[&(timed.line("deeper"), timed.line("back up"))],
        20000
    );
    assert!(timed.edges().keys().all(|(from, to)| from < to), "{timed}");
    assert!(
        number(&timed.row("deeper")["max_ns"]) >= 2 * MILLISECOND,
        "{timed}"
    );
}

#[test]
fn longjmp_ends_the_calls_that_it_skips() {
    for compiler in COMPILERS {
        let sandbox = calls(compiler);
        let timed = Timed::run(&sandbox, "calls.c", "-f leap -- ./p leap");
        timed.has(
            80,
            &[("landed", 20), ("jump", 20), ("leap on", 60), ("never", 0)],
        );
        assert_eq!(
            timed.edges()[&(timed.line("leap on"), timed.line("landing?"))],
            20,
            "{timed}"
        );
        assert_eq!(
            [
                &timed.row("jump")["untimed"],
                &timed.row("leap on")["untimed"]
            ],
            [20, 40]
        );
    }
}

#[test]
fn a_tail_call_is_timed_until_it_returns() {
    for compiler in COMPILERS {
        let sandbox = calls(compiler);
        let timed = Timed::run(&sandbox, "calls.c", "-f hand_over -- ./p hand_over");
        timed.has(20, &[("odd?", 20), ("tail call", 10), ("plain return", 10)]);
        assert!(timed.average("tail call") >= 2 * MILLISECOND, "{timed}");
        assert!(timed.edges().keys().all(|(from, to)| from < to), "{timed}");
    }
}

#[test]
fn a_cold_part_belongs_to_its_function() {
    let sandbox = calls("gcc -O2");
    sandbox.sh("nm p").prints("mostly_fine.cold");
    Timed::run(&sandbox, "calls.c", "-f mostly_fine -- ./p x")
        .has(20, &[("rare?", 20), ("cold", 2), ("hot", 20)]);
}

/// Every tenth of the 1,000 calls takes a path that compilers move away from the rest.
const SPLIT: &str = "volatile long sink;
    __attribute__((cold, noinline)) void rare(int i) { sink += i; }
    LINKAGE void split(int i) {
        sink += 1; // first
        if (i % 10 == 0) {
            rare(i); // cold call
            sink *= 3; // cold store
            rare(i + 1);
            sink *= 5;
        }
        sink += 2; // last
    }
    int main(void) { for (int i = 0; i < 1000; i++) split(i); }";
const SPLIT_COUNTS: [(&str, u64); 4] = [
    ("first", 1000),
    ("cold call", 100),
    ("cold store", 100),
    ("last", 1000),
];

#[test]
fn a_function_in_basic_block_sections_is_entered_at_its_entry() {
    let compiler = "clang-19 -g -O2 -fbasic-block-sections=all '-DLINKAGE=static __attribute__((noinline))' p.c -o p";
    for build in [
        format!("{compiler}; nm p | grep split.__part"),
        format!(
            "{compiler} -gsplit-dwarf -funique-basic-block-section-names -Wl,--sort-section=name"
        ),
        // Without local symbols, only the line table tells where the function starts.
        format!("{compiler} -Wl,--discard-all; test -z \"$(nm p | grep split)\""),
    ] {
        let sandbox = built("p.c", SPLIT, &build);
        Timed::run(&sandbox, "p.c", "-f split -- ./p").has(1000, &SPLIT_COUNTS);
    }
}

#[test]
fn outlined_cold_code_belongs_to_its_function() {
    let build = "clang-19 -g -O2 -mllvm -hot-cold-split '-DLINKAGE=__attribute__((weak))' p.c -o p";
    let sandbox = built("p.c", SPLIT, &format!("{build}; nm p | grep split.cold.1"));
    Timed::run(&sandbox, "p.c", "-f split -- ./p").has(1000, &SPLIT_COUNTS);
}

#[test]
fn inlined_copies_add_up() {
    for compiler in ["gcc -O0", "gcc -O2", "clang-19 -O1"] {
        let sandbox = calls(compiler);
        Timed::run(&sandbox, "calls.c", "-f mix -- ./p mix")
            .has(60, &[("mixed", 60), ("stirring", 150), ("stirred", 90)]);
    }
}

#[test]
fn exceptions_are_caught_as_usual() {
    for compiler in ["g++ -O0", "g++ -O2", "clang++-19 -O2"] {
        let sandbox = Sandbox::built("throws.cpp", &format!("{compiler} -g throws.cpp -o p"));
        let run =
            |function: &str| Timed::run(&sandbox, "throws.cpp", &format!("-f {function} -- ./p"));
        let passing = run("deep::pass");
        passing
            .has(100, &[("before", 100), ("may throw", 100), ("after", 75)])
            .json
            .outcome
            .prints("caught 25");
        assert_eq!(passing.row("may throw")["untimed"], 25);
        run("guard").has(
            100,
            &[("guarded", 100), ("handled", 25), ("either way", 100)],
        );
        run("store").has(200, &[("stored", 200)]);
    }
}

#[test]
fn panics_are_caught_as_usual() {
    for flags in ["", "-O", "-O -Csymbol-mangling-version=v0"] {
        let sandbox = Sandbox::built("panics.rs", &format!("rustc -g {flags} panics.rs -o p"));
        let timed = Timed::run(&sandbox, "panics.rs", "-f panics::risky -- ./p");
        timed.has(
            100,
            &[
                ("every call", 100),
                ("panics", 25),
                ("long sum", 75),
                ("survives", 75),
            ],
        );
        timed.json.outcome.prints("caught 25");
        // One preemption can move an average, but not a median.
        let median = |marker| number(&timed.row(marker)["median_ns"]);
        assert!(median("long sum") > median("every call"), "{timed}");
    }
}
