//! `memtrace`, `cachesim` and `dump`, with the real Valgrind.

mod bad_input;
mod counts;
mod files;
mod physical;
mod stopping;

use crate::support::{Json, Sandbox};

/// The command, set to keep its compiled tool in the sandbox.
const MEMTRACE: &str = "env XDG_CACHE_HOME=$PWD/tools lineheat memtrace";
/// Caches that are small enough for a short program to overflow every level.
const SMALL_CACHES: &str = "--l1i 1K,2 --l1d 1K,2 --l2 3K,4 --ll 8K,4";

/// Makes a sandbox with `accesses.c`, built as `p` and as `library.so`.
fn accesses() -> Sandbox {
    let build = "gcc -g -O1 -w accesses.c -o p -pthread -ldl; gcc -g -O1 -w -shared -fPIC accesses.c -o library.so";
    Sandbox::built("accesses.c", build)
}

/// Returns the values of `metrics` on the line of `file` that contains `marker`.
fn on_line<const N: usize>(
    sandbox: &Sandbox,
    json: &Json,
    file: &str,
    marker: &str,
    metrics: [&str; N],
) -> [u64; N] {
    let line = sandbox.line_of(file, marker);
    metrics.map(|metric| json.sum_on(metric, file, line))
}

fn total(json: &Json, metric: &str) -> u64 {
    json.sum(metric, |_| true)
}

/// One access in the output of `lineheat dump`.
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

/// Returns the rows that `lineheat dump ARGUMENTS` prints.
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
