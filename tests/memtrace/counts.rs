//! Programs whose accesses and misses are known.

use super::{MEMTRACE, accesses, dump, on_line, total};
use crate::support::Sandbox;
use std::collections::HashMap;

#[test]
fn a_matrix_misses_once_a_line_by_rows_and_always_by_columns() {
    let sandbox = Sandbox::built("matrix.c", "gcc -g -O1 matrix.c -o p");
    let json = sandbox.profile(&format!("{MEMTRACE} $JSON --l1d 32K,8 --save saved -- ./p"));
    let counts = |marker| {
        on_line(
            &sandbox,
            &json,
            "matrix.c",
            marker,
            ["reads", "writes", "l1d_misses"],
        )
    };
    assert_eq!(counts("// by rows"), [1 << 20, 0, 1 << 16], "{json}");
    assert_eq!(counts("// by columns"), [1 << 20, 0, 1 << 20], "{json}");
    assert_eq!(json.value["collector"], "trace");
    json.outcome.says("L1D        32K,8");
    sandbox
        .sh("lineheat annotate saved -p -w 0")
        .prints("0065536             sum += matrix[row][column]; // by rows");
}

#[test]
fn clang_builds_the_tool_and_its_programs_get_lines() {
    let sandbox = accesses();
    sandbox.sh("clang-19 -g -O1 -w -shared -fPIC accesses.c -o library.so");
    let json = sandbox.profile(&format!("CC=clang-19 {MEMTRACE} -v $JSON -- ./p library"));
    json.outcome.says("clang-19");
    assert_eq!(
        on_line(&sandbox, &json, "accesses.c", "// work", ["writes"]),
        [3000],
        "{json}"
    );
}

#[test]
fn threads_forks_new_programs_and_loaded_libraries_are_told_apart() {
    let sandbox = accesses();
    let json = sandbox.profile(&format!("{MEMTRACE} $JSON --trace trace -- ./p family"));
    let line = sandbox.line_of("accesses.c", "// work");
    let writes_in = |module: &str| {
        json.sum("writes", |row| {
            row["line"] == line && row["module"].as_str().unwrap().ends_with(module)
        })
    };
    assert_eq!(
        [writes_in("/p"), writes_in("/library.so")],
        [306_003, 3000],
        "{json}"
    );

    let rows = dump(&sandbox, "--process trace");
    assert_eq!(
        rows.len() as u64,
        total(&json, "reads") + total(&json, "writes")
    );
    let mut writes = HashMap::<_, u64>::new();
    let mut icounts = HashMap::new();
    for row in &rows {
        let previous = icounts.insert(row.thread, row.icount).unwrap_or(1);
        assert!(previous <= row.icount, "{row:?}");
        assert_eq!(row.paddr, None);
        *writes
            .entry((row.process.unwrap(), row.thread, row.pc))
            .or_default() += u64::from(row.is_write);
    }
    let found: Vec<_> = writes
        .iter()
        .map(|((pid, tid, _), count)| format!("worked {pid} {tid} {count}"))
        .collect();
    let reported: Vec<_> = json
        .outcome
        .stdout
        .lines()
        .filter(|line| line.starts_with("worked"))
        .collect();
    assert_eq!(reported.len(), 6, "{json}");
    assert_eq!(icounts.len(), 5, "{json}");
    for line in reported {
        assert!(
            found.iter().any(|found| found == line),
            "no `{line}` in the trace"
        );
    }
}

#[test]
fn atomic_unused_faulting_and_masked_accesses_count_as_they_happen() {
    let sandbox = accesses();
    let json = sandbox.profile(&format!("{MEMTRACE} $JSON -- ./p oddities"));
    let counts = |marker| on_line(&sandbox, &json, "accesses.c", marker, ["reads", "writes"]);
    assert_eq!(counts("// atomic"), [100, 100], "{json}");
    assert_eq!(counts("// unused"), [100, 0], "{json}");
    assert_eq!(
        [counts("// before the fault"), counts("// the fault")],
        [[0, 100], [0, 0]],
        "{json}"
    );
    if cfg!(target_arch = "x86_64") {
        assert_eq!(
            json.sum("writes", |row| row["function"] == "_mm256_maskstore_epi32"),
            3,
            "{json}"
        );
    }
}

#[test]
fn gzip_agrees_with_cachegrind() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("seq 5000 > input");
    let json = sandbox.profile(&format!(
        "{MEMTRACE} $JSON --l1d 32K,8 --trace trace -- gzip -kf input"
    ));
    sandbox
        .sh("valgrind -q --tool=cachegrind --cache-sim=yes --D1=32768,8,64 --LL=1048576,16,64 --cachegrind-out-file=peer gzip -kf input");
    let peer = sandbox.read("peer");
    let fields = |start: &str| {
        peer.lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .split_whitespace()
            .skip(1)
    };
    let peer: HashMap<&str, u64> = fields("events:")
        .zip(fields("summary:").map(|n| n.parse().unwrap()))
        .collect();

    // Cachegrind counts an instruction that reads and writes one place as a read alone.
    let rows = dump(&sandbox, "trace");
    let updates = rows.array_windows().filter(|[read, write]| {
        !read.is_write && write.is_write && (read.icount, read.vaddr) == (write.icount, write.vaddr)
    });
    for (ours, theirs) in [
        (total(&json, "reads"), peer["Dr"]),
        (total(&json, "writes") - updates.count() as u64, peer["Dw"]),
        (total(&json, "l1d_misses"), peer["D1mr"] + peer["D1mw"]),
    ] {
        assert!(
            ours.abs_diff(theirs) * 100 <= theirs,
            "{ours} is not within 1% of {theirs}"
        );
    }
}
