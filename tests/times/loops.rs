//! Probes stay out of loops whose rounds are no runs of the function's lines.

use super::{MILLISECOND, Timed, built, number};
use crate::support::Sandbox;

const COMPILERS: [&str; 3] = ["g++ -O0", "g++ -O2", "clang++-19 -O2"];
/// The loops here run 10,000 rounds in all, and a probe in one would be hit at least 1,000 times.
const MAXIMUM_HITS: u64 = 300;

fn loops(compiler: &str) -> Sandbox {
    Sandbox::built("loops.cpp", &format!("{compiler} -g loops.cpp -o p"))
}

/// Times `function`, and checks the number of hits that lineheat logs.
#[track_caller]
fn time_with_few_hits<'a>(sandbox: &'a Sandbox, source: &'a str, function: &str) -> Timed<'a> {
    let timed = Timed::run(sandbox, source, &format!("-v -f {function} -- ./p"));
    let logged = timed
        .json
        .outcome
        .stderr
        .lines()
        .find_map(|line| line.strip_suffix(" probe hits"));
    let hits: u64 = logged.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!(
        (1..=MAXIMUM_HITS).contains(&hits),
        "{hits} hits in {}",
        timed.json
    );
    timed
}

#[test]
fn an_inlined_loop_just_after_a_call_has_no_probe() {
    let source = "use std::{hint::black_box as keep, sync::{Arc, Mutex}};
        fn render(rounds: u64) -> String {
            for i in 0..rounds { keep(i * i / (keep(i) | 1)); }
            \"ok\".into()
        }
        #[inline(never)]
        fn handler(state: Arc<Mutex<u64>>) -> String {
            { let _guard = state.lock().unwrap(); } // locks
            render(1000) // loops
        }
        fn main() {
            let state = Arc::default();
            for _ in 0..10 { keep(handler(keep(Arc::clone(&state)))); }
        }";
    let sandbox = built("p.rs", source, "rustc --edition 2024 -g -O p.rs");
    let timed = time_with_few_hits(&sandbox, "p.rs", "p::handler");
    timed.has(10, &[("locks", 10), ("loops", 10)]);
    assert_eq!(
        timed.edges()[&(timed.line("locks"), timed.line("loops"))],
        10,
        "{timed}"
    );
}

#[test]
fn an_inlined_loop_with_calls_or_a_switch_has_no_probe() {
    for compiler in COMPILERS {
        let sandbox = loops(compiler);
        for (function, marker) in [
            ("with_calls", "calls in each round"),
            ("with_a_rare_call", "calls in one round"),
            ("with_a_switch", "jumps by a table"),
        ] {
            time_with_few_hits(&sandbox, "loops.cpp", function).has(10, &[(marker, 10)]);
        }
    }
}

#[test]
fn an_inlined_loop_that_an_exception_ends_is_counted() {
    for compiler in COMPILERS {
        let sandbox = loops(compiler);
        let timed = time_with_few_hits(&sandbox, "loops.cpp", "with_an_exception");
        timed.has(10, &[("throws every other time", 10), ("caught", 5)]);
        // Five of the ten runs sleep for 20 ms before they throw.
        assert!(
            timed.average("throws every other time") >= 9 * MILLISECOND,
            "{timed}"
        );

        let timed = time_with_few_hits(&sandbox, "loops.cpp", "left_by_an_exception");
        timed.has(10, &[("leaves every other time", 10)]);
        assert_eq!(
            number(&timed.row("leaves every other time")["untimed"]),
            5,
            "{timed}"
        );
    }
}

#[test]
fn a_copy_that_starts_with_an_inlined_loop_is_probed_before_it() {
    for compiler in ["g++ -O2", "clang++-19 -O2 -fno-unroll-loops"] {
        time_with_few_hits(&loops(compiler), "loops.cpp", "only_a_loop")
            .has(10, &[("starts the copy", 10)]);
    }
}

#[test]
fn a_loop_with_an_inlined_test_is_still_the_functions_own() {
    for compiler in COMPILERS {
        Timed::run(&loops(compiler), "loops.cpp", "-f with_its_own_loop -- ./p")
            .has(10, &[("own body", 9990)]);
    }
}

#[test]
fn a_loop_that_follows_the_function_has_no_probe() {
    let source = r#"#include <sched.h>
        volatile int sink, left;
        static inline __attribute__((always_inline)) void inlined(void) {
            sink += 1; // in the copy
        }
        __attribute__((noipa)) int hands_over(void) {
            return sched_yield(); // tail call
        }
        __attribute__((noipa)) void host(int rounds) {
            inlined();
            int i = 0;
            do asm volatile("host_loop: nop"); while (++i != rounds);
            asm volatile("host_end:");
        }
        __attribute__((noipa)) void caller(void) {
            hands_over();
            do asm volatile("caller_loop: nop"); while (--left > 0);
            asm volatile("caller_end:");
        }
        int main(void) { for (int i = 0; i < 10; i++) left = 1000, host(1000), caller(); }"#;
    let sandbox = built("p.c", source, "gcc -g -O2 -fno-align-loops p.c -o p");
    let hexadecimal = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
    let address = |label: String| {
        hexadecimal(
            sandbox
                .sh(&format!("nm p | grep ' {label}$' | cut -c-16"))
                .stdout
                .trim(),
        )
    };
    for (function, marker, outer) in [
        ("inlined", "in the copy", "host"),
        ("hands_over", "tail call", "caller"),
    ] {
        let timed = Timed::run(&sandbox, "p.c", &format!("-vv -f {function} -- ./p"));
        timed
            .has(10, &[(marker, 10)])
            .json
            .outcome
            .says("probe at 0x");
        let in_loop = address(format!("{outer}_loop"))..address(format!("{outer}_end"));
        for logged in timed.json.outcome.stderr.split("probe at 0x").skip(1) {
            let probe = hexadecimal(logged.split(':').next().unwrap());
            assert!(
                !in_loop.contains(&probe),
                "a probe in {in_loop:x?}: {}",
                timed.json
            );
        }
    }
}
