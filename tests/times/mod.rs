//! `lineheat probes` and `lineheat times`.

mod bad_input;
mod calls;
mod counts;
mod doubt;
mod loops;
mod meant;
mod output;
mod probes;
mod several;
mod targets;

use crate::support::{Json, Sandbox};
use serde_json::Value;
use std::collections::BTreeMap;

const MILLISECOND: u64 = 1_000_000;
/// Of `branches.c`.
const EVERY_FUNCTION: &str = "-f classify -f twice -f tangle -f work -f main -- ./p 700";

/// A program that can fork gets probes in its C library, so it is linked with [`PRIVATE`] to this copy.
const COPY_LIBC: &str = "mkdir lib; cp -L $(cc -print-file-name=libc.so.6) lib";
const PRIVATE: &str = "-Wl,-rpath,$PWD/lib";

/// A result, whose lines are named by the comments on them.
struct Timed<'a> {
    sandbox: &'a Sandbox,
    source: &'a str,
    json: Json,
}

impl<'a> Timed<'a> {
    fn run(sandbox: &'a Sandbox, source: &'a str, arguments: &str) -> Self {
        Self {
            sandbox,
            source,
            json: sandbox.profile(&format!("lineheat times $JSON {arguments}")),
        }
    }

    fn line(&self, marker: &str) -> u64 {
        self.sandbox.line_of(self.source, &format!("// {marker}"))
    }

    fn row(&self, marker: &str) -> &Value {
        let line = self.line(marker);
        self.json
            .rows()
            .find(|row| row["line"] == line)
            .unwrap_or_else(|| panic!("no {marker} in {}", self.json))
    }

    fn counts(&self) -> BTreeMap<u64, u64> {
        self.json
            .rows()
            .map(|row| (number(&row["line"]), number(&row["values"]["count"])))
            .collect()
    }

    fn edges(&self) -> BTreeMap<(u64, u64), u64> {
        let edges = self.json.value["edges"].as_array().unwrap().iter();
        edges
            .map(|edge| {
                (
                    (number(&edge["from"]), number(&edge["to"])),
                    number(&edge["count"]),
                )
            })
            .collect()
    }

    /// In nanoseconds.
    fn average(&self, marker: &str) -> u64 {
        let values = &self.row(marker)["values"];
        number(&values["time_ns"]) / number(&values["count"])
    }

    #[track_caller]
    fn has(&self, calls: u64, expected: &[(&str, u64)]) -> &Self {
        assert_eq!(self.json.value["calls"], calls, "{}", self.json);
        let counts = self.counts();
        for &(marker, count) in expected {
            assert_eq!(
                counts.get(&self.line(marker)).copied().unwrap_or(0),
                count,
                "{marker} in {}",
                self.json
            );
        }
        self
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn built(file: &str, source: &str, build: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(&format!("cat > {file} <<'END'\n{source}\nEND\n{build}"));
    sandbox
}

/// Of `branches.c`, as `./p 700` runs it.
fn by_gcov(sandbox: &Sandbox) -> BTreeMap<u64, u64> {
    let report =
        sandbox.sh("gcc --coverage -fprofile-update=atomic -pthread branches.c -o q; ./q 700; gcov -t q-*.gcda");
    let row = |text: &str| {
        let mut fields = text
            .split(':')
            .map(|field| field.trim().trim_end_matches('*').parse::<u64>());
        let count = fields.next()?.ok()?;
        Some((fields.next()?.ok()?, count))
    };
    // A label has no code to probe.
    let with_code = report
        .stdout
        .lines()
        .filter(|text| !text.contains("case ") && !text.contains("default:"));
    with_code.filter_map(row).collect()
}

fn branches(compiler: &str) -> Sandbox {
    Sandbox::built(
        "branches.c",
        &format!("{compiler} -g -pthread branches.c -o p"),
    )
}

fn calls(compiler: &str) -> Sandbox {
    Sandbox::built(
        "calls.c",
        &format!("{COPY_LIBC}; {compiler} -g calls.c -o p {PRIVATE}"),
    )
}
