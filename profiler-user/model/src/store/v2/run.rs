//! One run as it is stored. Its samples and its timeline are stored by column.

use super::{caches::CacheTotals, events::EventLog, usage::Usage};
use crate::{
    event,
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
    tasks: Option<TaskCoverage>,
    #[serde(default)]
    task_notes: Vec<String>,
    #[serde(default)]
    usage: Usage,
    #[serde(default)]
    caches: Option<CacheTotals>,
    warnings: Vec<String>,
    metrics: Vec<usize>,
    samples: Samples,
    timeline: Option<Timeline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    event_log: Option<EventLog>,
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
pub enum Place {
    Stack(u32),
    Kernel,
    Unknown,
    Lost,
}

impl From<model::Place> for Place {
    fn from(place: model::Place) -> Self {
        match place {
            model::Place::Stack(stack) => Self::Stack(index(stack)),
            model::Place::Kernel => Self::Kernel,
            model::Place::Unknown => Self::Unknown,
            model::Place::Lost => Self::Lost,
        }
    }
}

impl From<Place> for model::Place {
    fn from(place: Place) -> Self {
        match place {
            Place::Stack(stack) => Self::Stack(id(stack)),
            Place::Kernel => Self::Kernel,
            Place::Unknown => Self::Unknown,
            Place::Lost => Self::Lost,
        }
    }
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
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        Self {
            title: run.title.clone(),
            collector: run.collector.clone(),
            start_ns: run.start.map(nanoseconds),
            elapsed_ns: run.elapsed.map(nanoseconds),
            ending: run.ending.map(Into::into),
            sees_kernel: run.sees_kernel,
            has_callers: run.has_callers,
            sums_threads: run.sums_threads,
            older_frees: run.older_frees,
            shareable_title: run.shareable_title.clone(),
            command_elapsed_ns: run.command_elapsed.map(nanoseconds),
            has_survivors: run.has_survivors,
            is_incomplete: run.is_incomplete,
            missing_capabilities: run.missing_capabilities.clone(),
            tasks: TaskCoverage::of(run.task_coverage),
            task_notes: run.task_notes.clone(),
            usage: run.usage.into(),
            caches: run.caches.clone().map(Into::into),
            warnings: run.warnings.clone(),
            metrics: run.metrics.clone(),
            samples: (&run.samples).into(),
            timeline: run.timeline.as_ref().map(Into::into),
            event_log: run.event_log.as_ref().map(Into::into),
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
            task_coverage: self.tasks.map(Into::into).unwrap_or_default(),
            task_notes: self.task_notes,
            usage: self.usage.into(),
            caches: self.caches.map(Into::into),
            warnings: self.warnings,
            metrics: self.metrics,
            samples: self.samples.into_model().ok_or("a sample is incomplete")?,
            timeline: self
                .timeline
                .map(|time| time.into_model().ok_or("its timeline is malformed"))
                .transpose()?,
            event_log: self
                .event_log
                .map(|log| log.into_model().ok_or("its event log is malformed"))
                .transpose()?,
        })
    }
}

impl From<&model::Samples> for Samples {
    fn from(samples: &model::Samples) -> Self {
        let keys = &samples.keys;
        Self {
            place: keys.iter().map(|key| key.place.into()).collect(),
            thread: keys.iter().map(|key| key.thread.map(index)).collect(),
            cut: keys
                .iter()
                .map(|key| key.truncation.map(Into::into))
                .collect(),
            labels: keys.iter().map(|key| key.labels.map(index)).collect(),
            values: samples.values.clone(),
            variances: samples.variances.clone(),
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
            place: place[row].into(),
            thread: thread[row].map(id),
            truncation: cut[row].map(Into::into),
            labels: labels[row].map(id),
        };
        values.shrink_to_fit();
        let are_columns_equally_long = [thread.len(), cut.len(), labels.len()] == [place.len(); 3];
        are_columns_equally_long.then(|| model::Samples {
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
        let are_columns_equally_long = [cell.len(), amount.len()] == [step.len(); 2];
        are_columns_equally_long.then(|| model::Timeline {
            step: step_ns,
            rows: (0..step.len()).map(row).collect(),
            live,
        })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TaskCoverage {
    Probed,
    Polled,
    Missing,
}

impl TaskCoverage {
    fn of(coverage: event::TaskCoverage) -> Option<Self> {
        match coverage {
            event::TaskCoverage::NoTasks => None,
            event::TaskCoverage::Probed => Some(Self::Probed),
            event::TaskCoverage::Polled => Some(Self::Polled),
            event::TaskCoverage::Missing => Some(Self::Missing),
        }
    }
}

impl From<TaskCoverage> for event::TaskCoverage {
    fn from(coverage: TaskCoverage) -> Self {
        match coverage {
            TaskCoverage::Probed => Self::Probed,
            TaskCoverage::Polled => Self::Polled,
            TaskCoverage::Missing => Self::Missing,
        }
    }
}
