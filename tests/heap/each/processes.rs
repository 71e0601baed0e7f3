//! Fork and exec, coming and going, and targets that cannot be profiled.

use super::{
    super::{PRIVATE, PYTHON, assert_marks, built, linking, sandbox, total},
    HEAP,
};

#[test]
fn children_and_new_programs_are_followed() {
    let sandbox = sandbox(&["family.c", "blocks.c"]);
    let jemalloc = linking(&sandbox, "libjemalloc.so.2");
    sandbox.sh(&format!("cc -g -O2 family.c -o app {PRIVATE}; cc -g -O2 blocks.c -o one {PRIVATE}; cc -g -O2 blocks.c -o other {jemalloc}"));
    let json = sandbox.profile(&format!("{HEAP} $JSON -- ./app ./one ./other"));
    assert_marks(&sandbox, &json, "family.c", 1);
    assert_marks(&sandbox, &json, "blocks.c", 2);
}

#[test]
fn a_child_of_vfork_is_counted() {
    let sandbox = sandbox(&[]);
    sandbox.sh(&format!(
        "printf '#include <stdlib.h>\n#include <unistd.h>\nint main(void) {{ for (int i = 0; i < 5; i++) if (!vfork())\n_exit(!malloc(8)); }}' > v.c
         cc -g -fno-builtin v.c -o app {PRIVATE}"
    ));
    assert_eq!(
        sandbox
            .profile(&format!("{HEAP} $JSON -- ./app"))
            .sum_on("allocations", "v.c", 4),
        5
    );
}

#[test]
fn a_delay_leaves_out_what_came_before() {
    let sandbox = sandbox(&[]);
    sandbox.sh(&format!(
        "printf '#include <stdlib.h>\n#include <unistd.h>\nint main(void) {{ malloc(1); sleep(4); return !malloc(20); }}' > d.c
         cc -g -w -fno-builtin d.c -o app {PRIVATE}"
    ));
    assert_eq!(
        total(
            &sandbox.profile(&format!("{HEAP} --delay 2 $JSON -- ./app")),
            "allocated_bytes"
        ),
        20
    );
}

#[test]
fn processes_that_have_ended_are_no_part_of_the_peak() {
    let sandbox = built("family.c");
    assert_eq!(
        total(
            &sandbox.profile(&format!("{HEAP} $JSON -- ./app")),
            "peak_bytes"
        ),
        1000 + 20_000 + 3
    );
}

#[test]
fn a_command_that_is_killed_leaves_a_whole_result() {
    let sandbox = built("blocks.c");
    // The signal waits, blocked, until the program asks for it.
    let outcome = sandbox.run(&format!(
        "{HEAP} --json out.json -- ./app wait > log & until grep -q ready log; do sleep 0.05; done
         kill -USR1 $(cat /proc/$!/task/*/children); wait $!"
    ));
    outcome.exits_with(128 + 9);
    let json = crate::support::Json::parse(&sandbox.read("out.json"), outcome);
    assert_eq!(
        json.sum_on(
            "leaked_bytes",
            "blocks.c",
            sandbox.line_of("blocks.c", "calloc(5, 8)")
        ),
        16_000
    );
}

#[test]
fn totals_agree_with_heaptrack() {
    let sandbox = sandbox(&["rounds.py"]);
    let environment = "PYTHONMALLOC=malloc PYTHONHASHSEED=0";
    let json = sandbox.profile(&format!("{environment} {HEAP} $JSON -- {PYTHON}"));
    let report = sandbox.sh(&format!(
        "{environment} heaptrack -o trace {PYTHON} > /dev/null; heaptrack_print -p0 -a0 -T0 -H sizes trace.*"
    ));
    let figure = |label: &str| -> f64 {
        let text = report
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .unwrap_or_else(|| panic!("{report}"));
        let word = text.split_whitespace().next().unwrap();
        word.strip_suffix('M').map_or_else(
            || word.parse().unwrap(),
            |millions| millions.parse::<f64>().unwrap() * 1e6,
        )
    };
    let product = |line: &str| {
        line.split_whitespace()
            .map(|number| number.parse::<f64>().unwrap())
            .product::<f64>()
    };
    for (metric, theirs) in [
        ("allocations", figure("calls to allocation functions:")),
        (
            "allocated_bytes",
            sandbox.read("sizes").lines().map(product).sum(),
        ),
        ("peak_bytes", figure("peak heap memory consumption:")),
    ] {
        let ours = total(&json, metric) as f64;
        println!("{metric}: {ours} beside {theirs}");
        assert!(
            (ours / theirs - 1.0).abs() < 0.01,
            "{metric}: {ours} beside {theirs}"
        );
    }
}
