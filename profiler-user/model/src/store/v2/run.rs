//! One run, with its samples and its timeline by column.

use super::caches::CacheTotals;
use crate::{
    profile::{self as model, Key, TimeRow},
    store::records::{Truncation, id, index, stored_enum},
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub struct Run {
    title: String,
    collector: String,
    start_ns: Option<u64>,
    elapsed_ns: Option<u64>,
    ending: Option<Ending>,
    sees_kernel: bool,
    has_callers: bool,
    sums_threads: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    older_frees: Option<u64>,
    #[serde(default)]
    shareable_title: Option<String>,
    #[serde(default)]
    command_elapsed_ns: Option<u64>,
    #[serde(default)]
    has_survivors: bool,
    #[serde(default)]
    is_incomplete: bool,
    #[serde(default)]
    missing_capabilities: Option<String>,
    #[serde(default)]
    caches: Option<CacheTotals>,
    warnings: Vec<String>,
    metrics: Vec<usize>,
    samples: Samples,
    timeline: Option<Timeline>,
}

stored_enum!(Ending { Exited(status: u8), Killed(signal: u8) });

#[derive(Serialize, Deserialize)]
struct Samples {
    place: Vec<Place>,
    thread: Vec<Option<u32>>,
    cut: Vec<Option<Truncation>>,
    labels: Vec<Option<u32>>,
    values: Vec<u64>,
    variances: Vec<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Stack(u32),
    Kernel,
    Unknown,
    Lost,
}

#[derive(Serialize, Deserialize)]
struct Timeline {
    step_ns: u64,
    step: Vec<u32>,
    cell: Vec<u32>,
    amount: Vec<u64>,
    /// A step, a sample and a change in its live bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    live: Vec<(u32, u32, i64)>,
}

impl From<&model::Run> for Run {
    fn from(run: &model::Run) -> Self {
        let [start_ns, elapsed_ns] =
            [run.start, run.elapsed].map(|time| time.map(|time| time.as_nanos() as u64));
        Self {
            title: run.title.clone(),
            collector: run.collector.clone(),
            start_ns,
            elapsed_ns,
            ending: run.ending.map(Into::into),
            sees_kernel: run.sees_kernel,
            has_callers: run.has_callers,
            sums_threads: run.sums_threads,
            older_frees: run.older_frees,
            shareable_title: run.shareable_title.clone(),
            command_elapsed_ns: run.command_elapsed.map(|elapsed| elapsed.as_nanos() as u64),
            has_survivors: run.has_survivors,
            is_incomplete: run.is_incomplete,
            missing_capabilities: run.missing_capabilities.clone(),
            caches: run.caches.clone().map(Into::into),
            warnings: run.warnings.clone(),
            metrics: run.metrics.clone(),
            samples: (&run.samples).into(),
            timeline: run.timeline.as_ref().map(Into::into),
        }
    }
}

impl Run {
    pub fn into_model(self) -> Result<model::Run, &'static str> {
        Ok(model::Run {
            title: self.title,
            collector: self.collector,
            start: self.start_ns.map(Duration::from_nanos),
            elapsed: self.elapsed_ns.map(Duration::from_nanos),
            ending: self.ending.map(Into::into),
            sees_kernel: self.sees_kernel,
            has_callers: self.has_callers,
            sums_threads: self.sums_threads,
            older_frees: self.older_frees,
            shareable_title: self.shareable_title,
            command_elapsed: self.command_elapsed_ns.map(Duration::from_nanos),
            has_survivors: self.has_survivors,
            is_incomplete: self.is_incomplete,
            missing_capabilities: self.missing_capabilities,
            caches: self.caches.map(Into::into),
            warnings: self.warnings,
            metrics: self.metrics,
            samples: self.samples.into_model().ok_or("a sample is incomplete")?,
            timeline: self
                .timeline
                .map(|time| time.into_model().ok_or("its timeline is malformed"))
                .transpose()?,
        })
    }
}

impl From<&model::Samples> for Samples {
    fn from(
        model::Samples {
            keys,
            values,
            variances,
        }: &model::Samples,
    ) -> Self {
        let place = |key: &Key| match key.place {
            model::Place::Stack(stack) => Place::Stack(index(stack)),
            model::Place::Kernel => Place::Kernel,
            model::Place::Unknown => Place::Unknown,
            model::Place::Lost => Place::Lost,
        };
        Self {
            place: keys.iter().map(place).collect(),
            thread: keys.iter().map(|key| key.thread.map(index)).collect(),
            cut: keys
                .iter()
                .map(|key| key.truncation.map(Into::into))
                .collect(),
            labels: keys.iter().map(|key| key.labels.map(index)).collect(),
            values: values.clone(),
            variances: variances.clone(),
        }
    }
}

impl Samples {
    fn into_model(self) -> Option<model::Samples> {
        let Self {
            place,
            thread,
            cut,
            labels,
            mut values,
            variances,
        } = self;
        let key = |row: usize| Key {
            place: match place[row] {
                Place::Stack(stack) => model::Place::Stack(id(stack)),
                Place::Kernel => model::Place::Kernel,
                Place::Unknown => model::Place::Unknown,
                Place::Lost => model::Place::Lost,
            },
            thread: thread[row].map(id),
            truncation: cut[row].map(Into::into),
            labels: labels[row].map(id),
        };
        values.shrink_to_fit();
        let is_even = [thread.len(), cut.len(), labels.len()] == [place.len(); 3];
        is_even.then(|| model::Samples {
            keys: (0..place.len()).map(key).collect(),
            values,
            variances,
        })
    }
}

impl From<&model::Timeline> for Timeline {
    fn from(timeline: &model::Timeline) -> Self {
        let (step, cell, amount) = timeline
            .rows
            .iter()
            .map(|row| (row.step, row.cell, row.amount))
            .collect();
        let live = timeline
            .live
            .iter()
            .map(|change| (change.step, change.sample, change.bytes))
            .collect();
        Self {
            step_ns: timeline.step,
            step,
            cell,
            amount,
            live,
        }
    }
}

impl Timeline {
    fn into_model(self) -> Option<model::Timeline> {
        let Self {
            step_ns,
            step,
            cell,
            amount,
            live,
        } = self;
        let live = live
            .into_iter()
            .map(|(step, sample, bytes)| model::LiveChange {
                step,
                sample,
                bytes,
            })
            .collect();
        let row = |row: usize| TimeRow {
            step: step[row],
            cell: cell[row],
            amount: amount[row],
        };
        let is_even = [cell.len(), amount.len()] == [step.len(); 2];
        is_even.then(|| model::Timeline {
            step: step_ns,
            rows: (0..step.len()).map(row).collect(),
            live,
        })
    }
}
