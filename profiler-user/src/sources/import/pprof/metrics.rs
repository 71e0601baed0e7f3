//! Turning the sample types of a pprof file into metrics.
//!
//! pprof has no field for how a value was measured. lineheat's own exports say so in comments. For
//! any other file, the accuracy is inferred from the file's period.

use super::decode::{PprofFile, TRUNCATED_BEFORE_NAMES};
use crate::{
    pprof::{CPU, Comment},
    sources::import::distinct,
};
use anyhow::{Context, Result, ensure};
use lineheat_model::profile::{Accuracy, Metric, Period, Unit};

/// The metrics of a file, and where their values come from.
pub struct ImportedMetrics {
    pub metrics: Vec<Metric>,
    /// The column of each metric.
    pub columns: Vec<Column>,
    /// The index of the metric to show by default.
    pub default: usize,
}

pub struct Column {
    /// The position among a sample's values.
    pub index: usize,
    /// The factor that converts a value to the metric's unit.
    pub scale: u64,
}

/// One of lineheat's units, and how many of them make one of the file's.
struct ScaledUnit {
    unit: Unit,
    scale: u64,
}

impl ScaledUnit {
    fn of(type_name: &str, unit_name: &str) -> Self {
        let scale = match unit_name {
            "microseconds" => 1_000,
            "milliseconds" => 1_000_000,
            "seconds" => 1_000_000_000,
            _ => 1,
        };
        let unit = match unit_name {
            "microseconds" | "milliseconds" | "seconds" => Unit::Nanoseconds,
            "count" if type_name == "samples" => Unit::named("samples"),
            "count" | "" => Unit::named("events"),
            other => Unit::named(other),
        };
        Self { unit, scale }
    }
}

pub fn import(file: &PprofFile, comments: &[Comment]) -> Result<ImportedMetrics> {
    // lineheat's export of a timer adds a column of CPU time, which only repeats the sample counts.
    let has_derived_cpu_time = comments
        .iter()
        .any(|comment| matches!(comment, Comment::Sampled(.., true)));
    let mut metrics = Vec::<Metric>::new();
    let mut columns = Vec::new();
    let mut default = None;
    for (index, sample_type) in file.message.sample_types.iter().enumerate() {
        let name = file.text(sample_type.name);
        ensure!(
            !name.is_empty() || !file.is_truncated,
            TRUNCATED_BEFORE_NAMES
        );
        if name == CPU && has_derived_cpu_time {
            continue;
        }
        if default.is_none() && sample_type.name == file.message.default_sample_type {
            default = Some(metrics.len());
        }
        let ScaledUnit { unit, scale } = ScaledUnit::of(&name, &file.text(sample_type.unit));
        let accuracy = stated_accuracy(comments, &name)
            .unwrap_or_else(|| inferred_accuracy(file, comments, index, &name));
        let unit = match accuracy {
            Accuracy::Sampled(_) => Unit::named("samples"),
            _ => unit,
        };
        let name = distinct(&name, |name| {
            metrics.iter().any(|metric| metric.name == name)
        });
        metrics.push(Metric {
            accuracy,
            ..Metric::exact(&name, unit)
        });
        columns.push(Column { index, scale });
    }
    // If the file names no default, pprof takes the last sample type.
    let last = metrics
        .len()
        .checked_sub(1)
        .context("it has no sample type")?;
    Ok(ImportedMetrics {
        metrics,
        columns,
        default: default.unwrap_or(last),
    })
}

/// Returns the accuracy that a comment of lineheat's gives for the metric.
fn stated_accuracy(comments: &[Comment], name: &str) -> Option<Accuracy> {
    comments.iter().find_map(|comment| match *comment {
        Comment::Sampled(ref metric, period, is_time) if metric == name => {
            let period = if is_time {
                Period::Nanoseconds(period)
            } else {
                Period::Events(period)
            };
            Some(Accuracy::Sampled(period))
        }
        Comment::ByBytes(ref metric, sample_bytes) if metric == name => {
            Some(Accuracy::Estimated { sample_bytes })
        }
        Comment::Estimated(ref metric) if metric == name => Some(Accuracy::Apportioned),
        _ => None,
    })
}

/// Infers the accuracy of a column from the file's period.
fn inferred_accuracy(
    file: &PprofFile,
    comments: &[Comment],
    column: usize,
    name: &str,
) -> Accuracy {
    let message = &file.message;
    // In lineheat's own export, the period belongs only to the metrics that comments call sampled.
    let is_own_export = comments
        .iter()
        .any(|comment| matches!(comment, Comment::Sampled(..)));
    let Some(period_type) = &message.period_type else {
        return Accuracy::Exact;
    };
    if message.period == 0 || is_own_export {
        return Accuracy::Exact;
    }
    let ScaledUnit { unit, scale } = ScaledUnit::of("", &file.text(period_type.unit));
    let period = message.period.saturating_mul(scale);
    match unit {
        Unit::Nanoseconds if name == "samples" => Accuracy::Sampled(Period::Nanoseconds(period)),
        Unit::Nanoseconds if name == CPU => {
            let events = column_total(file, column);
            Accuracy::Weighted {
                samples: events / period,
                events,
            }
        }
        _ if period == 1 => Accuracy::Exact,
        Unit::Bytes => Accuracy::Estimated {
            sample_bytes: period,
        },
        Unit::Count(_) if name == "samples" => Accuracy::Sampled(Period::Events(period)),
        _ => Accuracy::Apportioned,
    }
}

/// Sums the values of a column, without the negative ones.
fn column_total(file: &PprofFile, column: usize) -> u64 {
    file.message
        .samples
        .iter()
        .filter_map(|sample| u64::try_from(*sample.values.get(column)?).ok())
        .fold(0, u64::saturating_add)
}
