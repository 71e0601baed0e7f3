//! Counts in optimised code: the source's where that can be known, and marked where not.

use super::{EVERY_FUNCTION, Timed, branches, built, by_gcov, calls, number};
use crate::support::Sandbox;

#[test]
fn a_count_that_is_shown_as_exact_equals_gcovs() {
    let by_gcov = by_gcov(&Sandbox::with(&["branches.c"]));
    for (compiler, minimum) in [
        ("gcc -O1", 2),
        ("gcc -O2", 2),
        ("gcc -O3", 2),
        ("gcc -Os", 2),
        ("clang-19 -O2", 0),
    ] {
        let sandbox = branches(compiler);
        let timed = Timed::run(
            &sandbox,
            "branches.c",
            "-f classify -f tangle -f work -f main -- ./p 700",
        );
        let mut checked = 0;
        for row in timed.json.rows() {
            if row["count_in_doubt"].is_null()
                && let Some(&count) = by_gcov.get(&number(&row["line"]))
            {
                assert_eq!(row["values"]["count"], count, "{compiler}: {row}");
                checked += 1;
            }
        }
        assert!(
            checked >= minimum,
            "{compiler}: {checked} exact in {}",
            timed.json
        );
    }
}

/// Checks that a line of `lost_marks.c` has the source's count, or else is marked. `sound` is another line of
/// the function, whose count must stay exact.
#[track_caller]
fn assert_right_or_marked(function: &str, marker: &str, count: u64, sound: Option<(&str, u64)>) {
    let sandbox = Sandbox::built("lost_marks.c", "gcc -g -O2 lost_marks.c -o p");
    let timed = Timed::run(&sandbox, "lost_marks.c", &format!("-f {function} -- ./p"));
    let row = timed.row(marker);
    assert!(
        row["count_in_doubt"] == true || row["values"]["count"] == count,
        "{row} in {}",
        timed.json
    );
    if let Some((marker, count)) = sound {
        let row = timed.row(marker);
        assert!(row["count_in_doubt"].is_null(), "{row} in {}", timed.json);
        assert!(row["values"]["count"] == count, "{row} in {}", timed.json);
    }
}

#[test]
fn a_test_that_an_earlier_test_decides_is_not_exact() {
    assert_right_or_marked("known_test", "known to fail", 30, Some(("first test", 30)));
}

#[test]
fn a_test_that_inlined_code_decides_is_not_exact() {
    assert_right_or_marked(
        "test_after_inlined_code",
        "after inlined code",
        30,
        Some(("inlines a test", 30)),
    );
}

#[test]
fn a_test_that_an_assignment_decides_is_not_exact() {
    assert_right_or_marked(
        "knows_the_argument",
        "call of the test",
        30,
        Some(("before the assignment", 10)),
    );
}

#[test]
fn a_test_that_a_caller_decides_is_not_exact() {
    assert_right_or_marked("release", "opening test", 30, None);
}

#[test]
fn a_line_that_shares_its_code_with_a_caller_is_not_exact() {
    assert_right_or_marked("load", "merged into the copy", 10, Some(("loads", 10)));
}

#[test]
fn a_line_that_one_copy_has_no_mark_for_is_not_exact() {
    assert_right_or_marked("choose", "merged with the caller", 20, None);
}

#[test]
fn a_call_that_spans_lines_runs_once_though_gcov_counts_it_twice() {
    let source = "volatile int sink;
        struct pair { int first, second; } pair = {1, 2}, *volatile given = &pair;
        __attribute__((noipa)) int add(int first, int second) { return first + second; }
        __attribute__((noipa)) void spans(struct pair *pair) {
            sink = add(pair->first, // opens the call
                       pair->second);
            sink += 1;
        }
        int main(void) { for (int i = 0; i < 10; i++) spans(given); }";
    for level in ["-O0", "-O2"] {
        let sandbox = built("p.c", source, &format!("gcc -g {level} p.c -o p"));
        Timed::run(&sandbox, "p.c", "-f spans -- ./p").has(10, &[("opens the call", 10)]);
    }
}

#[test]
fn optimised_code_that_follows_its_source_is_exact() {
    let sandbox = calls("gcc -O2");
    let timed = Timed::run(&sandbox, "calls.c", "-f nap -- ./p nap");
    for row in [
        timed.row("before the nap"),
        timed.row("one nap"),
        &timed.json.value["functions"][0],
    ] {
        assert!(row["count_in_doubt"].is_null(), "{timed}");
    }
}

#[test]
fn a_line_before_a_loop_counts_once_though_the_loop_has_its_instructions() {
    let source = r#"#include <map>
        #include <string>
        #include <vector>
        static std::vector<std::string> names(int n) {
            std::vector<std::string> out;
            for (int i = 0; i < n; i++) out.push_back("a-name-too-long-to-be-inline-" + std::to_string(i * 7919 % n));
            return out;
        }
        __attribute__((noipa)) size_t tally(int rounds) {
            auto *kept = new std::map<std::string, int>; // once
            for (int round = 0; round < rounds; round++)
                for (auto &name : names(200))
                    (*kept)[name] += round; // often
            return kept->size();
        }
        int main() { tally(2); }"#;
    let sandbox = built("p.cpp", source, "g++ -g -O2 p.cpp -o p");
    Timed::run(&sandbox, "p.cpp", "-f tally -- ./p").has(1, &[("once", 1), ("often", 400)]);
}

#[test]
fn calls_count_once_for_a_function_in_parts() {
    let source = r#"#include <stdio.h>
        volatile int level;
        static void report(int on, int n) {
            if (!on) return;
            for (int i = 0; i < n; i++) printf("%d %d %d\n", i, n, level), fflush(stdout), level = i * n; // rest
            printf("%d\n", level), fflush(stdout), puts("done"), fflush(stderr), printf("%d %d\n", n, level);
        }
        __attribute__((noipa)) void unknown(int on) { report(on, level + 1), level = 0; }
        __attribute__((noipa)) void last(int on) { report(on, level + 1); }
        __attribute__((noipa)) void known(void) { report(1, level + 1), level = 0; }
        int main(void) { for (int i = 0; i < 10; i++) unknown(i % 2), last(i % 2), known(); }"#;
    let sandbox = built(
        "p.c",
        source,
        "gcc -g -O2 p.c -o p; nm p | grep report.part",
    );
    Timed::run(&sandbox, "p.c", "-f report -- ./p").has(30, &[]);
}

#[test]
fn unoptimised_code_is_known_whatever_built_it() {
    let source = "fn main() {\n let n = std::hint::black_box(3);\n for _ in 0..n {\n std::thread::yield_now(); // body\n }\n}";
    for (flags, is_doubtful) in [("", false), ("-O", true)] {
        let sandbox = built("p.rs", source, &format!("rustc -g {flags} p.rs"));
        let timed = Timed::run(&sandbox, "p.rs", "-f p::main -- ./p");
        assert_eq!(
            timed.row("body")["count_in_doubt"] == true,
            is_doubtful,
            "{timed}"
        );
    }
    for compiler in ["clang-19", "gcc -gno-record-gcc-switches"] {
        let outcome = branches(compiler).sh(&format!("lineheat times {EVERY_FUNCTION}"));
        assert!(!outcome.stderr.contains('~'), "{outcome}");
    }
}

#[test]
fn doubt_is_shown_in_every_output() {
    let sandbox = branches("clang-19 -O2");
    let timed = Timed::run(
        &sandbox,
        "branches.c",
        "-f classify --save saved --dot flow.dot -- ./p 30",
    );
    timed
        .json
        .outcome
        .says(" ~60 ")
        .says("was called ~60 times")
        .says("A count marked ~ is of optimised code");
    assert_eq!(
        timed.json.value["functions"][0]["count_in_doubt"], true,
        "{timed}"
    );
    sandbox
        .sh("lineheat merge saved saved -o both; dot -Tsvg flow.dot")
        .prints("~60 runs");
    let words = "these lines' counts may not be the source's";
    sandbox
        .sh("lineheat annotate saved > log; cat profile-*/source/$PWD/branches.c")
        .prints(words);
    sandbox
        .sh("lineheat annotate both -p --color always")
        .prints(" ~120 ");
    sandbox
        .sh("lineheat report both")
        .prints(" ~120 ")
        .prints("A count marked ~");
    sandbox
        .sh("lineheat report both --by function --format json")
        .prints(r#""count_in_doubt":true"#);
    sandbox
        .sh("lineheat export both --format callgrind -o -")
        .prints(words);
    sandbox
        .sh("lineheat export both --format folded -o -")
        .says("the source's may differ");
    sandbox
        .sh("lineheat diff saved both --metric count")
        .says("the source's may differ");
}
