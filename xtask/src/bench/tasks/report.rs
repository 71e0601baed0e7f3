//! Reads the JSON of `lineheat report`.

use super::programs;
use crate::{
    bench::{Bench, RECORDING},
    shell,
};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::{collections::BTreeMap, path::Path};

#[derive(Deserialize)]
pub struct Report {
    metrics: Vec<Metric>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
pub struct Metric {
    name: String,
    pub total: f64,
    /// The cost of the truncated stacks, by reason.
    pub cut_stacks: BTreeMap<String, f64>,
    /// The cost that has no line, by reason.
    pub unattributed: BTreeMap<String, f64>,
}

#[derive(Deserialize)]
struct Row {
    file: Option<String>,
    line: Option<usize>,
    values: BTreeMap<String, f64>,
}

impl Report {
    /// Reports on every line of a profile in the scratch directory.
    pub fn read(bench: &Bench, profile: &str, flags: &[&str]) -> Result<Self> {
        let mut lineheat = bench.lineheat();
        lineheat
            .args(["report", profile, "--format=json", "--top=0"])
            .arg("--source-dir")
            .arg(programs::sources())
            .args(flags);
        serde_json::from_str(&shell::read(&mut lineheat)?)
            .with_context(|| format!("cannot parse the output of {lineheat:?}"))
    }

    pub fn metric(&self, name: &str) -> Result<&Metric> {
        let metric = self.metrics.iter().find(|metric| metric.name == name);
        let metric = metric.with_context(|| format!("the profile has no {name}"))?;
        ensure!(metric.total > 0.0, "the profile's {name} is zero");
        Ok(metric)
    }

    /// Returns a metric's self cost by `FILE:LINE`. One line can have rows in several functions.
    pub fn by_line(&self, metric: &str) -> BTreeMap<String, f64> {
        let mut costs = BTreeMap::new();
        for row in &self.rows {
            if let Some(file) = &row.file
                && let Some(line) = row.line
                && let Some(cost) = row.values.get(metric)
            {
                *costs.entry(format!("{file}:{line}")).or_default() += cost;
            }
        }
        costs
    }
}

/// Returns the percentage of a metric that the latest recording has on a source's marked line.
pub fn share_of_waiting_line(bench: &Bench, file_name: &str, metric: &str) -> Result<f64> {
    let wanted = format!("{file_name}:{}", programs::waiting_line(file_name)?);
    let report = Report::read(bench, RECORDING, &["--metric", metric])?;
    let mut on_line = 0.0;
    for (line, cost) in report.by_line(metric) {
        if Path::new(&line).ends_with(&wanted) {
            on_line += cost;
        }
    }
    Ok(100.0 * on_line / report.metric(metric)?.total)
}
