//! A heap profile is an ordinary one.

use super::{
    super::{PRIVATE, assert_marks, built, sandbox, total},
    HEAP,
};
use serde::Deserialize;
use serde_json::Value;

#[test]
fn the_allocation_site_survives_saving_and_merging() {
    let sandbox = sandbox(&["blocks.cpp"]);
    sandbox.sh(&format!(
        "g++ -g -O2 blocks.cpp -o app {PRIVATE}; {HEAP} -g --save one -- ./app"
    ));
    assert_marks(
        &sandbox,
        &sandbox.profile("lineheat annotate one $JSON"),
        "blocks.cpp",
        1,
    );
    assert_marks(
        &sandbox,
        &sandbox.profile("lineheat merge one one -o two; lineheat annotate two $JSON"),
        "blocks.cpp",
        2,
    );
    let folded = sandbox
        .sh("lineheat export one --metric allocations --format folded -o stacks; cat stacks");
    folded
        .prints(";main;containers 33\n")
        .prints(";main;operators 504\n");
}

#[test]
fn focus_moves_allocations_to_callers() {
    let sandbox = sandbox(&[]);
    sandbox.sh(&format!(
        "mkdir mine; printf '#include <stdlib.h>\nvoid *get(void) {{ return malloc(40); }}\n' > pool.c
         printf 'void *get(void);\nint main(void) {{\n  return !get();\n}}\n' > mine/main.c
         cc -g pool.c mine/main.c -o app {PRIVATE}"
    ));
    let bytes = |flags: &str| {
        let json = sandbox.profile(&format!("{HEAP} {flags} $JSON -- ./app"));
        [("pool.c", 2), ("main.c", 3)]
            .map(|(file, line)| json.sum_on("allocated_bytes", file, line))
    };
    assert_eq!([bytes("-g"), bytes("-g --focus mine")], [[40, 0], [0, 40]]);
}

#[test]
fn diff_shows_the_lines_that_grew() {
    let sandbox = built("blocks.c");
    sandbox.sh(&format!(
        "{HEAP} --save before -- ./app
         sed -i 's/i < 600/i < 100/; s/malloc(24)/malloc(48)/' blocks.c; cc -g -O2 blocks.c -o app {PRIVATE}
         {HEAP} --save after -- ./app"
    ));
    for (flags, marker, expected) in [
        ("", "malloc(48)", [24_000, 48_000]),
        ("--metric leaked_bytes", "calloc(5, 8)", [16_000, 36_000]),
    ] {
        sandbox
            .sh(&format!(
                "lineheat diff before after {flags} --json diff.json"
            ))
            .prints(marker);
        let diff: Value = serde_json::from_str(&sandbox.read("diff.json")).unwrap();
        let found = ["line_after", "before", "after"]
            .map(|field| diff["lines"][0][field].as_f64().unwrap() as u64);
        assert_eq!(
            found,
            [
                sandbox.line_of("blocks.c", marker),
                expected[0],
                expected[1]
            ],
            "{diff}"
        );
    }
}

#[test]
fn pprof_reads_the_heap_metrics() {
    let sandbox = built("blocks.c");
    sandbox.sh(&format!(
        "{HEAP} --save saved -- ./app; lineheat export saved --format pprof -o heap.pb.gz"
    ));
    for (metric, amount, marker) in [
        ("leaked_bytes", "16000B", "calloc(5, 8)"),
        ("temporary", "1000", "malloc(24)"),
    ] {
        let unit = if amount.ends_with('B') { "-unit=B" } else { "" };
        let top = sandbox.sh(&format!(
            "HOME=$PWD go tool pprof -top -lines {unit} -symbolize=none -sample_index={metric} heap.pb.gz"
        ));
        let place = format!("blocks.c:{}", sandbox.line_of("blocks.c", marker));
        assert!(
            top.stdout
                .lines()
                .any(|line| line.trim_start().starts_with(amount) && line.contains(&place)),
            "{top}"
        );
    }
}

#[test]
fn the_history_has_the_peak_and_the_sizes() {
    let sandbox = built("blocks.c");
    sandbox.sh(&format!("{HEAP} --save saved -- ./app"));
    #[derive(Deserialize)]
    struct Saved {
        heap: History,
    }
    #[derive(Deserialize)]
    struct History {
        live_bytes: Vec<(u64, u64)>,
        sizes: Vec<u64>,
    }
    let after_magic_and_version = &std::fs::read(sandbox.path("saved")).unwrap()[20..];
    let Saved { heap } =
        rmp_serde::from_slice(&zstd::decode_all(after_magic_and_version).unwrap()).unwrap();
    assert!(heap.live_bytes.len() <= 1000);
    assert!(heap.live_bytes.is_sorted_by_key(|&(time, _)| time));
    assert_eq!(
        heap.live_bytes.iter().map(|&(_, bytes)| bytes).max(),
        Some((1 << 20) + 40_000)
    );
    // The blocks of 24 bytes, of 40 and 50, and of exactly a mebibyte.
    assert_eq!(heap.sizes[5], 1000);
    assert_eq!(heap.sizes[6], 1001);
    assert_eq!(heap.sizes.len(), 21);
    assert_eq!(heap.sizes[20], 1);
}

#[test]
fn merging_with_a_cpu_profile_moves_nothing_in_either_order() {
    let sandbox = sandbox(&["blocks.cpp"]);
    sandbox.sh(&format!(
        "g++ -g -O2 blocks.cpp -o app {PRIVATE}; {HEAP} --save heap -- ./app"
    ));
    let cpu = sandbox.profile("lineheat -g -e page-faults --save cpu $JSON -- ./app");
    for order in ["cpu heap", "heap cpu"] {
        let merged = sandbox.profile(&format!(
            "lineheat merge {order} -o both; lineheat annotate both $JSON"
        ));
        assert_marks(&sandbox, &merged, "blocks.cpp", 1);
        for row in cpu.rows() {
            let is_same = |other: &Value| {
                ["module", "file", "line", "function"]
                    .iter()
                    .all(|key| row[key] == other[key])
            };
            assert_eq!(
                merged.sum("page-faults", is_same),
                cpu.sum("page-faults", is_same),
                "{row}"
            );
        }
    }
}

#[test]
fn a_merged_peak_is_the_highest_of_one_run() {
    let sandbox = built("churn.c");
    let larger = sandbox.profile(&format!(
        "{HEAP} --save small -- ./app 100 1; {HEAP} --save large $JSON -- ./app 9000 1"
    ));
    let merged =
        sandbox.profile("lineheat merge small large large -o all; lineheat annotate all $JSON");
    assert_eq!(total(&merged, "peak_bytes"), total(&larger, "peak_bytes"));
    assert!(total(&merged, "allocations") > 2 * total(&larger, "allocations"));
}

#[test]
fn the_source_of_the_allocation_site_is_found() {
    let sandbox = sandbox(&[]);
    // The file looks like a package's, and all its allocations are made by what it inlines.
    sandbox.sh(&format!(
        "mkdir -p pkg/mod; printf '#include <vector>\nint main() {{\n  static std::vector<int> kept(9);\n}}\n' > pkg/mod/a.cpp
         g++ -g -O2 pkg/mod/a.cpp -o app {PRIVATE}"
    ));
    sandbox
        .sh(&format!("{HEAP} -p -- ./app"))
        .prints("0000036   static std::vector");
}
