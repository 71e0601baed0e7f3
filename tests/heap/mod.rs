//! `lineheat heap`. Every target runs on copies of its loader, C library and
//! allocator, so that no probe goes on a file that other processes use.

mod attached;
mod bypasses;
mod confined;
mod preloading;
mod summary;

/// The tests that hold for both collectors, which they call as `HEAP`.
macro_rules! each {
    ($($collector:ident: $command:expr),*) => {$(
        #[allow(clippy::duplicate_mod, reason = "each copy has another collector")]
        #[path = "each"]
        mod $collector {
            const HEAP: &str = $command;
            mod exactness;
            mod load;
            mod perils;
            mod processes;
            mod saved;
        }
    )*};
}

each!(
    preload: "setpriv --reuid=65534 --regid=65534 --clear-groups lineheat heap --collector preload",
    uprobe: "lineheat heap --collector uprobe"
);

use crate::support::{Json, Outcome, Running, Sandbox};
use rustix::process::Signal;
use serde_json::Value;

/// Linker flags for the copies that [`sandbox`] makes.
const PRIVATE: &str = "-Wl,-rpath,$PWD/lib -Wl,--dynamic-linker,$PWD/lib/ld.so";
const PYTHON: &str = "lib/ld.so --library-path lib /usr/bin/python3 rounds.py";
/// What a line's mark gives, in order.
const MARKED: [&str; 4] = [
    "allocations",
    "allocated_bytes",
    "leaked_bytes",
    "temporary",
];

fn sandbox(programs: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(programs);
    sandbox.sh("mkdir lib; cp -L $(cc -print-file-name=libc.so.6) lib; cp -L $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') lib/ld.so");
    sandbox
}

/// Holds `app`, built from a C `program`.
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

/// Flags that link a copy of the library ahead of the C library.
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

fn result(sandbox: &Sandbox, lineheat: Running) -> Json {
    let outcome = lineheat.finish().succeeded();
    Json::parse(&sandbox.read("out.json"), outcome)
}

/// Attaches to `app` once it waits, and lets it run until it kills itself.
fn attached_midway(sandbox: &Sandbox) -> Json {
    let target = sandbox.start("./app wait").once_it_prints("ready");
    let lineheat = attach(sandbox, &target, "");
    target.signal(Signal::USR1);
    assert_eq!(target.finish().status, 128 + 9);
    result(sandbox, lineheat)
}

fn on_line(json: &Json, metric: &str, file: &str, line: u64) -> u64 {
    json.sum(metric, |row| {
        row["line"] == line
            && row["file"]
                .as_str()
                .is_some_and(|path| path.ends_with(file))
    })
}

fn on_marked(sandbox: &Sandbox, json: &Json, metric: &str, file: &str, marker: &str) -> u64 {
    on_line(json, metric, file, sandbox.line_of(file, marker))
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

/// Each line of `file` has what its mark says, times `runs`, and nothing if it has none.
#[track_caller]
fn assert_marks(sandbox: &Sandbox, json: &Json, file: &str, runs: u64) {
    let is_attached = json.outcome.to_string().contains(" -x ");
    for (line, text) in (1..)
        .zip(sandbox.read(file).lines())
        .filter(|(_, text)| !text.contains("// unchecked"))
    {
        let mark = text.split_once("// = ").or(text
            .split_once("// when attached: ")
            .filter(|_| is_attached));
        let numbers = mark
            .map_or("0 0 0 0", |(_, mark)| mark)
            .split(' ')
            .take(MARKED.len());
        let expected: Vec<u64> = numbers
            .map(|number| number.parse::<u64>().unwrap() * runs)
            .collect();
        assert_eq!(
            MARKED.map(|metric| on_line(json, metric, file, line)),
            *expected,
            "{file}:{line}: {text}\n{json}"
        );
    }
    assert_eq!(
        (json.unattributed("lost"), json.unattributed("unknown")),
        (0, 0),
        "{json}"
    );
    assert_complete(json);
}

#[track_caller]
fn assert_complete(json: &Json) {
    assert_ne!(json.value["incomplete"], true, "{json}");
    assert_calm(&json.outcome);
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

#[track_caller]
fn assert_calm(outcome: &Outcome) {
    assert!(!outcome.stderr.contains("warning"), "{outcome}");
}
