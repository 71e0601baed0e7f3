//! What a command printed, and what lineheat wrote as JSON.

use serde_json::Value;
use std::{fmt, os::unix::process::ExitStatusExt, process::Output};

pub struct Outcome {
    script: String,
    /// As a shell gives it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(
        script: &str,
        Output {
            status,
            stdout,
            stderr,
        }: Output,
    ) -> Self {
        let [stdout, stderr] =
            [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if let Some(line) = stderr
            .lines()
            .find(|line| line.ends_with(": command not found"))
        {
            panic!("missing prerequisite: {line}; run `cargo xtask test`");
        }
        assert!(!stderr.contains("panicked at"), "{script}: {stderr}");
        Self {
            script: script.to_owned(),
            status: status
                .code()
                .unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{self}");
        self
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} on stdout of {self}"
        );
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} on stderr of {self}"
        );
        self
    }

    /// Standard error's lines, but for the notes that any run can get by chance: the split of the time
    /// on a busy machine, and those on a few hits in the system's libraries.
    pub fn messages(&self) -> Vec<&str> {
        let by_chance = ["--wall puts all of it on lines", "ld-linux", "libc.so"];
        let is_by_chance = |line: &str| {
            line.contains("note: ") && by_chance.iter().any(|text| line.contains(text))
        };
        self.stderr
            .lines()
            .filter(|line| !is_by_chance(line))
            .collect()
    }

    /// It ended with `status` and one line that holds `text`, before anything started.
    #[track_caller]
    pub fn refuses(&self, status: i32, text: &str) {
        self.says(text);
        assert_eq!(
            (self.status, self.stderr.lines().count(), &*self.stdout),
            (status, 1, ""),
            "{self}"
        );
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            script,
            status,
            stdout,
            stderr,
        } = self;
        write!(
            formatter,
            "`{script}`, status {status}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}"
        )
    }
}

pub struct Json {
    pub value: Value,
    pub outcome: Outcome,
}

impl Json {
    /// Checks that every total adds up.
    pub fn parse(text: &str, outcome: Outcome) -> Self {
        let json = Self {
            value: serde_json::from_str(text).unwrap(),
            outcome,
        };
        for metric in json.value["metrics"].as_array().unwrap() {
            let name = metric["name"].as_str().unwrap();
            let unattributed: u64 = metric["unattributed"]
                .as_object()
                .unwrap()
                .values()
                .map(|n| n.as_u64().unwrap())
                .sum();
            assert_eq!(
                metric["total"],
                json.sum(name, |row| !row["line"].is_null()) + unattributed,
                "{name} in {json}"
            );
        }
        json
    }

    /// Those with a line, then those without.
    pub fn rows(&self) -> impl Iterator<Item = &Value> {
        ["lines", "unresolved"]
            .into_iter()
            .flat_map(|list| self.value[list].as_array().unwrap())
    }

    pub fn sum(&self, metric: &str, is_wanted: impl Fn(&Value) -> bool) -> u64 {
        self.rows()
            .filter(|row| is_wanted(row))
            .map(|row| row["values"][metric].as_u64().unwrap())
            .sum()
    }

    /// The percentage of the first metric's hits in user code that the wanted rows have.
    pub fn share(&self, is_wanted: impl Fn(&Value) -> bool) -> f64 {
        let metric = self.value["metrics"][0]["name"].as_str().unwrap();
        let all = self.sum(metric, |_| true) + self.unattributed("unknown");
        assert!(all >= 20, "too few hits in {self}");
        100.0 * self.sum(metric, is_wanted) as f64 / all as f64
    }

    /// The share of the rows whose `field` ends with `text`.
    pub fn share_in(&self, field: &str, text: &str) -> f64 {
        self.share(|row| {
            row[field]
                .as_str()
                .is_some_and(|value| value.ends_with(text))
        })
    }

    pub fn share_on(&self, file: &str, line: u64) -> f64 {
        self.share(|row| {
            row["line"] == line
                && row["file"]
                    .as_str()
                    .is_some_and(|path| path.ends_with(file))
        })
    }

    /// Of the first metric.
    pub fn total(&self) -> u64 {
        self.value["metrics"][0]["total"].as_u64().unwrap()
    }

    pub fn unattributed(&self, reason: &str) -> u64 {
        self.value["metrics"][0]["unattributed"][reason]
            .as_u64()
            .unwrap()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}\n--- JSON\n{:.4000}",
            self.outcome,
            self.value.to_string()
        )
    }
}

#[track_caller]
pub fn assert_share(json: &Json, share: f64, expected: std::ops::RangeInclusive<u32>) {
    let range = f64::from(*expected.start())..=f64::from(*expected.end());
    assert!(
        range.contains(&share),
        "a share of {share:.1}% is not in {expected:?}: {json}"
    );
}
