//! The JSON that lineheat writes for a profile, and shares of its samples.

use super::Outcome;
use serde_json::Value;
use std::{fmt, ops::RangeInclusive};

/// A share of fewer samples than this says nothing.
const MINIMUM_SAMPLES: u64 = 20;

pub struct Json {
    pub value: Value,
    /// The command that wrote the JSON.
    pub outcome: Outcome,
}

impl Json {
    /// Parses `text`, and checks that each metric's rows add up to its total.
    pub fn parse(text: &str, outcome: Outcome) -> Self {
        let json = Self {
            value: serde_json::from_str(text).unwrap(),
            outcome,
        };
        for metric in json.value["metrics"].as_array().unwrap() {
            let name = metric["name"].as_str().unwrap();
            let by_reason = metric["unattributed"].as_object().unwrap();
            let unattributed: u64 = by_reason.values().map(number).sum();
            let on_lines = json.sum(name, |row| !row["line"].is_null());
            assert_eq!(metric["total"], on_lines + unattributed, "{name} in {json}");
        }
        json
    }

    /// Returns the rows that have a line, and then the unresolved rows.
    pub fn rows(&self) -> impl Iterator<Item = &Value> {
        ["lines", "unresolved"]
            .into_iter()
            .flat_map(|list| self.value[list].as_array().unwrap())
    }

    /// Returns the self value of `metric`, summed over the wanted rows.
    pub fn sum(&self, metric: &str, is_wanted: impl Fn(&Value) -> bool) -> u64 {
        self.rows()
            .filter(|row| is_wanted(row))
            .map(|row| number(&row["values"][metric]))
            .sum()
    }

    /// Returns the self value of `metric` on one line.
    pub fn sum_on(&self, metric: &str, file: &str, line: u64) -> u64 {
        self.sum(metric, |row| is_on_line(row, file, line))
    }

    pub fn first_metric(&self) -> &str {
        self.value["metrics"][0]["name"].as_str().unwrap()
    }

    /// Returns the wanted rows' percentage of the first metric's samples in user code.
    #[track_caller]
    pub fn share(&self, is_wanted: impl Fn(&Value) -> bool) -> f64 {
        let metric = self.first_metric();
        let all = self.sum(metric, |_| true) + self.unattributed("unknown");
        assert!(all >= MINIMUM_SAMPLES, "too few samples in {self}");
        100.0 * self.sum(metric, is_wanted) as f64 / all as f64
    }

    /// Returns the share of the rows whose `field` ends with `text`.
    #[track_caller]
    pub fn share_in(&self, field: &str, text: &str) -> f64 {
        self.share(|row| ends_with(&row[field], text))
    }

    #[track_caller]
    pub fn share_on(&self, file: &str, line: u64) -> f64 {
        self.share(|row| is_on_line(row, file, line))
    }

    /// Asserts a range for the share of the wanted rows.
    #[track_caller]
    pub fn has_share(&self, is_wanted: impl Fn(&Value) -> bool, expected: RangeInclusive<u32>) {
        assert_share(self, self.share(is_wanted), expected);
    }

    /// Asserts a range for the share of the rows whose `field` ends with `text`.
    #[track_caller]
    pub fn has_share_in(&self, field: &str, text: &str, expected: RangeInclusive<u32>) {
        assert_share(self, self.share_in(field, text), expected);
    }

    /// Asserts a range for the share of one line.
    #[track_caller]
    pub fn has_share_on(&self, file: &str, line: u64, expected: RangeInclusive<u32>) {
        assert_share(self, self.share_on(file, line), expected);
    }

    /// Returns the total of the first metric.
    pub fn total(&self) -> u64 {
        number(&self.value["metrics"][0]["total"])
    }

    /// Returns how much of the first metric is on no line for `reason`.
    pub fn unattributed(&self, reason: &str) -> u64 {
        number(&self.value["metrics"][0]["unattributed"][reason])
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = self.value.to_string();
        write!(formatter, "{}\n--- JSON\n{text:.4000}", self.outcome)
    }
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    match value.as_u64() {
        Some(number) => number,
        None => panic!("{value} is not a whole number"),
    }
}

fn ends_with(value: &Value, text: &str) -> bool {
    value.as_str().is_some_and(|value| value.ends_with(text))
}

pub fn is_in_file(row: &Value, file: &str) -> bool {
    ends_with(&row["file"], file)
}

pub fn is_on_line(row: &Value, file: &str, line: u64) -> bool {
    row["line"] == line && is_in_file(row, file)
}

#[track_caller]
pub fn assert_share(json: &Json, share: f64, expected: RangeInclusive<u32>) {
    let range = f64::from(*expected.start())..=f64::from(*expected.end());
    assert!(
        range.contains(&share),
        "a share of {share:.1}% is not in {expected:?}: {json}"
    );
}
