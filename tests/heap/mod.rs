//! `lineheat heap`. Every target runs on copies of its loader, C library and
//! allocator, so that no probe goes on a file that other processes use.

mod attached;
mod bypasses;
mod confined;
mod preloading;
mod summary;

// The tests in `each/` are compiled twice, once for each collector. They run it as `HEAP`.
#[path = "each"]
mod preload {
    const HEAP: &str =
        "setpriv --reuid=65534 --regid=65534 --clear-groups lineheat heap --collector preload";

    mod exactness;
    mod hazards;
    mod load;
    mod processes;
    mod saved;
}

#[allow(clippy::duplicate_mod, reason = "this copy has another collector")]
#[path = "each"]
mod uprobe {
    const HEAP: &str = "lineheat heap --collector uprobe";

    mod exactness;
    mod hazards;
    mod load;
    mod processes;
    mod saved;
}

use crate::support::{Json, Running, Sandbox};
use rustix::process::Signal;
use serde_json::Value;

/// Linker flags for the copies that [`sandbox`] makes.
const PRIVATE: &str = "-Wl,-rpath,$PWD/lib -Wl,--dynamic-linker,$PWD/lib/ld.so";
const PYTHON: &str = "lib/ld.so --library-path lib /usr/bin/python3 rounds.py";
/// The metrics of the four numbers in a mark such as `// = 1 70 0 1` in a program's source.
const MARKED: [&str; 4] = [
    "allocations",
    "allocated_bytes",
    "leaked_bytes",
    "temporary",
];

/// Makes a sandbox with the programs, and with copies of the loader and the C library in `lib/`.
fn sandbox(programs: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(programs);
    sandbox.sh("mkdir lib; cp -L $(cc -print-file-name=libc.so.6) lib; cp -L $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') lib/ld.so");
    sandbox
}

/// Makes a sandbox with `app`, built from a C `program`.
fn built(program: &str) -> Sandbox {
    let sandbox = sandbox(&[program]);
    sandbox.sh(&format!("cc -g -O2 -pthread {program} -o app {PRIVATE}"));
    sandbox
}

fn perils() -> Sandbox {
    let sandbox = sandbox(&["perils.cpp"]);
    sandbox.sh(&format!(
        "g++ -std=c++17 -g -O2 perils.cpp -o app {PRIVATE}"
    ));
    sandbox
}

/// Copies `library` into `lib/`, and returns flags that link the copy ahead of the C library.
fn linking(sandbox: &Sandbox, library: &str) -> String {
    sandbox.sh(&format!("cp -L $(cc -print-file-name={library}) lib"));
    format!("-Wl,--no-as-needed lib/{library} {PRIVATE}")
}

fn attach(sandbox: &Sandbox, target: &Running, flags: &str) -> Running {
    sandbox
        .start(&format!(
            "lineheat heap --json out.json --max-overhead 0 -x {} {flags}",
            target.pid()
        ))
        .once_it_prints("lineheat: recording ")
}

/// Attaches to `app` once it waits, and lets it run until it kills itself.
fn attached_midway(sandbox: &Sandbox) -> Json {
    let target = sandbox.start("./app wait").once_it_prints("ready");
    let lineheat = attach(sandbox, &target, "");
    target.signal(Signal::USR1);
    target.finish().exits_with(128 + 9);
    sandbox.profile_of(lineheat)
}

fn on_marked(sandbox: &Sandbox, json: &Json, metric: &str, file: &str, marker: &str) -> u64 {
    json.sum_on(metric, file, sandbox.line_of(file, marker))
}

fn metric<'a>(json: &'a Json, name: &str) -> &'a Value {
    json.value["metrics"]
        .as_array()
        .unwrap()
        .iter()
        .find(|metric| metric["name"] == name)
        .unwrap()
}

fn total(json: &Json, name: &str) -> u64 {
    metric(json, name)["total"].as_u64().unwrap()
}

/// Returns the numbers in the mark on a line of source. A line without a mark allocates nothing.
fn marked_values(source_line: &str, is_attached: bool) -> Vec<u64> {
    let mut mark = source_line.split_once("// = ");
    if mark.is_none() && is_attached {
        mark = source_line.split_once("// when attached: ");
    }
    let Some((_, numbers)) = mark else {
        return vec![0; MARKED.len()];
    };
    let numbers = numbers.split(' ').take(MARKED.len());
    numbers.map(|number| number.parse().unwrap()).collect()
}

/// Asserts that each line of `file` has the values in its mark, times `runs`.
#[track_caller]
fn assert_marks(sandbox: &Sandbox, json: &Json, file: &str, runs: u64) {
    let is_attached = json.outcome.to_string().contains(" -x ");
    for (line, text) in (1..).zip(sandbox.read(file).lines()) {
        if text.contains("// unchecked") {
            continue;
        }
        for (metric, marked) in MARKED.into_iter().zip(marked_values(text, is_attached)) {
            assert_eq!(
                json.sum_on(metric, file, line),
                marked * runs,
                "{metric} on {file}:{line}: {text}\n{json}"
            );
        }
    }
    assert_eq!(json.unattributed("lost"), 0, "{json}");
    assert_eq!(json.unattributed("unknown"), 0, "{json}");
    assert_complete(json);
}

#[track_caller]
fn assert_complete(json: &Json) {
    assert_ne!(json.value["incomplete"], true, "{json}");
    json.outcome.never_says("warning");
}

#[track_caller]
fn assert_incomplete(json: &Json, reason: &str) {
    assert_eq!(json.value["incomplete"], true, "{json}");
    assert!(
        json.outcome
            .stderr
            .lines()
            .any(|line| line.contains("warning") && line.contains(reason)),
        "{json}"
    );
}
