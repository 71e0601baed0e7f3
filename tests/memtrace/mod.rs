//! `memtrace`, `cachesim` and `dump`, with the real Valgrind.

mod bad_input;
mod counts;
mod files;
mod physical;
mod stopping;

use crate::support::{Json, Sandbox};

/// Keeps the compiled tool in the sandbox.
const MEMTRACE: &str = "env XDG_CACHE_HOME=$PWD/tools lineheat memtrace";
/// Small enough for a short program to overflow every level.
const SMALL_CACHES: &str = "--l1i 1K,2 --l1d 1K,2 --l2 3K,4 --ll 8K,4";

/// Holds `accesses.c`, built as `p` and as `library.so`.
fn accesses() -> Sandbox {
    let build = "gcc -g -O1 -w accesses.c -o p -pthread -ldl; gcc -g -O1 -w -shared -fPIC accesses.c -o library.so";
    Sandbox::built("accesses.c", build)
}

/// Of the line of `file` that holds `marker`.
fn on_line<const N: usize>(
    sandbox: &Sandbox,
    json: &Json,
    (file, marker): (&str, &str),
    metrics: [&str; N],
) -> [u64; N] {
    let line = sandbox.line_of(file, marker);
    let is_line = |row: &serde_json::Value| {
        row["line"] == line
            && row["file"]
                .as_str()
                .is_some_and(|path| path.ends_with(file))
    };
    metrics.map(|metric| json.sum(metric, is_line))
}

fn total(json: &Json, metric: &str) -> u64 {
    json.sum(metric, |_| true)
}

#[derive(Clone, Debug, PartialEq)]
struct Row {
    thread: u64,
    icount: u64,
    is_write: bool,
    size: u64,
    pc: u64,
    vaddr: u64,
    paddr: Option<u64>,
    process: Option<u64>,
}

/// What `lineheat dump` prints, given `arguments`.
fn dump(sandbox: &Sandbox, arguments: &str) -> Vec<Row> {
    let text = sandbox.sh(&format!("lineheat dump {arguments}")).stdout;
    assert!(
        text.starts_with("thread,icount,op,size,pc,vaddr,paddr"),
        "{text:.200}"
    );
    let row = |line: &str| {
        let fields: Vec<&str> = line.split(',').collect();
        let number = |index: usize| fields[index].parse().unwrap();
        let address = |index: usize| {
            u64::from_str_radix(fields[index].strip_prefix("0x").unwrap(), 16).unwrap()
        };
        assert!(matches!(fields[2], "R" | "W"), "{line}");
        Row {
            thread: number(0),
            icount: number(1),
            is_write: fields[2] == "W",
            size: number(3),
            pc: address(4),
            vaddr: address(5),
            paddr: (!fields[6].is_empty()).then(|| address(6)),
            process: (fields.len() == 8).then(|| number(7)),
        }
    };
    text.lines().skip(1).map(row).collect()
}
