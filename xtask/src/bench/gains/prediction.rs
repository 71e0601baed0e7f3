//! Asks `lineheat report` about the marked line of a recording.

use super::target::Line;
use crate::{
    bench::{Bench, RECORDING},
    shell,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// What lineheat says about a line, in percent of the recording's elapsed time.
pub struct Prediction {
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    /// The line's share of the critical path, with all that it calls.
    pub critical: f64,
}

#[derive(Deserialize)]
struct WhatIf {
    elapsed_ns: f64,
    /// This is missing if the report has only bounds.
    gain_ns: Option<f64>,
    low_ns: f64,
    high_ns: f64,
}

#[derive(Deserialize)]
struct Ranking {
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    file: Option<PathBuf>,
    line: Option<usize>,
    totals: Totals,
}

#[derive(Deserialize)]
struct Totals {
    #[serde(default)]
    critical_ns: f64,
}

/// Predicts the gain from the recording in `results`, where the reports also stay.
pub fn predict(bench: &Bench, results: &Path, line: &Line, cut: u8) -> Result<Prediction> {
    let change = format!("{}:{}={cut}", line.file.display(), line.number);
    let what_if: WhatIf = report(bench, results, &["--what-if", &change], "what-if.json")?;
    let ranking: Ranking = report(bench, results, &["--top", "0"], "lines.json")?;
    ensure!(what_if.elapsed_ns > 0.0, "the report has no elapsed time");
    let percent = |nanoseconds: f64| 100.0 * nanoseconds / what_if.elapsed_ns;
    Ok(Prediction {
        gain: percent(
            what_if
                .gain_ns
                .unwrap_or(what_if.low_ns.midpoint(what_if.high_ns)),
        ),
        low: percent(what_if.low_ns),
        high: percent(what_if.high_ns),
        critical: percent(ranking.critical_ns(line)),
    })
}

fn report<T: DeserializeOwned>(
    bench: &Bench,
    results: &Path,
    flags: &[&str],
    file_name: &str,
) -> Result<T> {
    let mut lineheat = bench.lineheat();
    lineheat.args(["report", "--format", "json"]).args(flags);
    let json = shell::read(lineheat.arg(results.join(RECORDING)))?;
    let path = results.join(file_name);
    fs::write(&path, &json)?;
    serde_json::from_str(&json).with_context(|| format!("cannot parse {}", path.display()))
}

impl Ranking {
    fn critical_ns(&self, line: &Line) -> f64 {
        self.rows
            .iter()
            .filter(|row| row.line == Some(line.number))
            .filter(|row| {
                row.file
                    .as_ref()
                    .is_some_and(|file| line.file.ends_with(file))
            })
            .fold(0.0, |sum, row| sum + row.totals.critical_ns)
    }
}
