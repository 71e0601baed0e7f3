//! `lineheat probes` and `lineheat times`.

mod bad_input;
mod calls;
mod counts;
mod meant;
mod output;
mod probes;
mod targets;

use crate::support::{Json, Sandbox};
use serde_json::Value;
use std::collections::BTreeMap;

const MILLISECOND: u64 = 1_000_000;

/// A result, whose lines are named by the comments on them.
struct Timed<'a> {
    sandbox: &'a Sandbox,
    source: &'a str,
    json: Json,
}

impl<'a> Timed<'a> {
    fn run(sandbox: &'a Sandbox, source: &'a str, arguments: &str) -> Self {
        Self { sandbox, source, json: sandbox.profile(&format!("lineheat times $JSON {arguments}")) }
    }

    fn line(&self, marker: &str) -> u64 {
        self.sandbox.line_of(self.source, &format!("// {marker}"))
    }

    fn row(&self, marker: &str) -> &Value {
        let line = self.line(marker);
        self.json.rows().find(|row| row["line"] == line).unwrap_or_else(|| panic!("no {marker} in {}", self.json))
    }

    fn counts(&self) -> BTreeMap<u64, u64> {
        self.json.rows().map(|row| (number(&row["line"]), number(&row["values"]["count"]))).collect()
    }

    fn edges(&self) -> BTreeMap<(u64, u64), u64> {
        let edges = self.json.value["edges"].as_array().unwrap().iter();
        edges.map(|edge| ((number(&edge["from"]), number(&edge["to"])), number(&edge["count"]))).collect()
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
            assert_eq!(counts.get(&self.line(marker)).copied().unwrap_or(0), count, "{marker} in {}", self.json);
        }
        self
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn branches(compiler: &str) -> Sandbox {
    Sandbox::built("branches.c", &format!("{compiler} -g -pthread branches.c -o p"))
}

fn calls(compiler: &str) -> Sandbox {
    Sandbox::built("calls.c", &format!("{compiler} -g calls.c -o p"))
}
