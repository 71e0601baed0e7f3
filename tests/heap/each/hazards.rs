//! Targets that a collector could kill, or miscount.

use super::{
    super::{PRIVATE, linking, on_marked, perils, sandbox, total},
    HEAP,
};
use crate::support::{Json, Sandbox};

const FILE: &str = "perils.cpp";

#[track_caller]
fn assert_counts(sandbox: &Sandbox, json: &Json, expected: &[(&str, u64)]) {
    for &(marker, count) in expected {
        assert_eq!(
            on_marked(sandbox, json, "allocations", FILE, marker),
            count,
            "{marker}: {json}"
        );
    }
    json.outcome.never_says("warning");
}

#[test]
fn a_handler_that_interrupts_the_allocator_is_counted_beside_it() {
    let sandbox = perils();
    for way in ["signals", "altstack"] {
        let json = sandbox.profile(&format!("{HEAP} -g $JSON -- ./app {way}"));
        let rounds = json
            .outcome
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("rounds ")?.parse().ok());
        assert_counts(
            &sandbox,
            &json,
            &[
                ("// in the handler", 300),
                ("// interrupted", rounds.unwrap()),
            ],
        );
    }
}

#[test]
fn the_allocator_may_be_left_by_a_switch_a_throw_or_a_jump() {
    let sandbox = sandbox(&[FILE]);
    for flags in [
        PRIVATE.to_owned(),
        linking(&sandbox, "libjemalloc.so.2"),
        linking(&sandbox, "libtcmalloc_minimal.so.4"),
    ] {
        sandbox.sh(&format!("g++ -std=c++17 -g -O2 {FILE} -o app {flags}"));
        let json = sandbox.profile(&format!("{HEAP} -g $JSON -- ./app switched"));
        assert_counts(
            &sandbox,
            &json,
            &[("// in the coroutine", 1), ("// beside the coroutine", 1)],
        );
        assert_counts(
            &sandbox,
            &sandbox.profile(&format!("{HEAP} $JSON -- ./app traced")),
            &[("// after the jump", 1)],
        );
    }
}

#[test]
fn the_memory_above_a_coroutines_stack_may_go_away() {
    let sandbox = perils();
    let json = sandbox.profile(&format!("{HEAP} -g $JSON -- ./app recycled"));
    assert_counts(&sandbox, &json, &[("// below the neighbour", 2)]);
}

#[test]
fn many_children_and_many_threads_lose_nothing() {
    let sandbox = perils();
    assert_counts(
        &sandbox,
        &sandbox.profile(&format!("{HEAP} $JSON -- ./app forked")),
        &[("// in a worker", 1600)],
    );
    let json = sandbox.profile(&format!("{HEAP} -g $JSON -- ./app crowded"));
    assert_counts(&sandbox, &json, &[("// in a thread", 100_000)]);
    assert_eq!(
        on_marked(&sandbox, &json, "temporary", FILE, "// in a thread"),
        100_000
    );
}

#[test]
fn only_the_programs_own_anonymous_memory_is_mapped() {
    let sandbox = sandbox(&[FILE]);
    for flags in [PRIVATE.to_owned(), linking(&sandbox, "libjemalloc.so.2")] {
        sandbox.sh(&format!("g++ -std=c++17 -g -O2 {FILE} -o app {flags}"));
        let json = sandbox.profile(&format!(
            "{HEAP} --sample-bytes 100000000 $JSON -- ./app mapped"
        ));
        assert_eq!(
            on_marked(&sandbox, &json, "mapped_bytes", FILE, "// mapped"),
            3 << 20,
            "{json}"
        );
        assert_eq!(total(&json, "mapped_bytes"), 3 << 20, "{json}");
    }
}

#[test]
fn a_library_at_an_unloaded_ones_address_has_its_own_lines_and_frames() {
    let sandbox = perils();
    // The calls lie at one offset, in frames of different sizes.
    sandbox.sh("for kind in even:136 odd:4008; do
             echo \"void *malloc(unsigned long); void *get(void) { volatile char room[${kind#*:}]; return (char *)malloc(8) + 0 * *room; }\" > ${kind%:*}.c
             cc -g -O1 -shared -fPIC ${kind%:*}.c -o ${kind%:*}.so
         done");
    let json = sandbox.profile(&format!("{HEAP} -g --save saved $JSON -- ./app reloaded"));
    assert_eq!(
        ["even.c", "odd.c"].map(|file| on_marked(&sandbox, &json, "allocations", file, "room")),
        [3, 3]
    );
    sandbox
        .sh("lineheat export saved --metric allocations --format folded -o -")
        .prints(";main;reloaded;get (even.c) 3\n")
        .prints(";main;reloaded;get (odd.c) 3\n");
}

#[test]
fn a_part_of_the_run_has_its_own_allocations_and_peak() {
    let sandbox = perils();
    sandbox.sh(&format!("{HEAP} --save saved -- ./app phases"));
    for (flags, metric, expected) in [
        ("--to 1.7", "allocated_bytes", [900_000, 0, 0]),
        ("--to 1.7", "peak_bytes", [900_000, 0, 0]),
        ("--from 1.7", "leaked_bytes", [0, 4000, 0]),
        ("--from 1.7", "peak_bytes", [0, 4000, 20_000]),
    ] {
        let json = sandbox.profile(&format!("lineheat annotate saved {flags} $JSON"));
        let found = ["// early", "// late", "// brief"]
            .map(|marker| on_marked(&sandbox, &json, metric, FILE, marker));
        assert_eq!(found, expected, "{metric} with {flags}");
        if flags.starts_with("--from") {
            json.outcome.says("peak_bytes is the most seen every 10 ms");
        }
    }
}
