//! `lineheat probes` and `lineheat times`.

mod bad_input;
mod calls;
mod counts;
mod doubt;
mod loops;
mod output;
mod probes;
mod several;
mod targets;
mod tasks;
mod transformed;

use crate::support::{Json, Sandbox, number};
use serde_json::Value;
use std::{collections::BTreeMap, fmt};

pub const MILLISECOND: u64 = 1_000_000;
/// The arguments that time every function of `branches.c`.
const EVERY_FUNCTION: &str = "-f classify -f twice -f tangle -f work -f main -- ./p 700";

/// A program that can fork gets probes in its C library, so it is linked with [`PRIVATE`] to this copy.
const COPY_LIBC: &str = "mkdir lib; cp -L $(cc -print-file-name=libc.so.6) lib";
const PRIVATE: &str = "-Wl,-rpath,$PWD/lib";

/// The result of `lineheat times`, whose lines a test names by the comments on them.
pub struct Timed<'a> {
    sandbox: &'a Sandbox,
    source: &'a str,
    pub json: Json,
}

impl<'a> Timed<'a> {
    pub fn of(sandbox: &'a Sandbox, source: &'a str, json: Json) -> Self {
        Self {
            sandbox,
            source,
            json,
        }
    }

    pub fn run(sandbox: &'a Sandbox, source: &'a str, arguments: &str) -> Self {
        Self::of(
            sandbox,
            source,
            sandbox.profile(&format!("lineheat times $JSON {arguments}")),
        )
    }

    fn line(&self, marker: &str) -> u64 {
        self.sandbox.line_of(self.source, &format!("// {marker}"))
    }

    pub fn row(&self, marker: &str) -> &Value {
        let line = self.line(marker);
        self.json
            .rows()
            .find(|row| row["line"] == line)
            .unwrap_or_else(|| panic!("no {marker} in {}", self.json))
    }

    /// Returns each line's count, by line number.
    fn counts(&self) -> BTreeMap<u64, u64> {
        self.json
            .rows()
            .map(|row| (number(&row["line"]), number(&row["values"]["count"])))
            .collect()
    }

    /// Returns how often control passed from one line to another, by the two line numbers.
    fn edges(&self) -> BTreeMap<(u64, u64), u64> {
        let mut counts = BTreeMap::new();
        for edge in self.json.value["edges"].as_array().unwrap() {
            let lines = (number(&edge["from"]), number(&edge["to"]));
            counts.insert(lines, number(&edge["count"]));
        }
        counts
    }

    /// Returns the average time of a run of the marked line, in nanoseconds.
    pub fn average(&self, marker: &str) -> u64 {
        let values = &self.row(marker)["values"];
        number(&values["time_ns"]) / number(&values["count"])
    }

    /// Asserts the number of calls, and the count of each marked line.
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

impl fmt::Display for Timed<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.json.fmt(formatter)
    }
}

/// Makes a sandbox with `source` in `file`, and runs the script `build` in it.
pub fn built(file: &str, source: &str, build: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(file, format!("{source}\n"));
    sandbox.sh(build);
    sandbox
}

/// Returns gcov's count of each line of `branches.c`, for a run with the argument 700.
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

pub fn calls(compiler: &str) -> Sandbox {
    Sandbox::built(
        "calls.c",
        &format!("{COPY_LIBC}; {compiler} -g calls.c -o p {PRIVATE}"),
    )
}
