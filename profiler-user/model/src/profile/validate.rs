//! Checks a profile that was read from a file, so that no later code can panic on it.

use super::{Accuracy, Id, LabelValue, Period, Profile, Run, Samples, Timeline};
use crate::event::{EventKind, EventLog, MAX_EVENTS};
use rustc_hash::FxHashSet;
use std::cell::Cell;

/// No source records a stack that is nearly this deep.
const MAX_STACK_DEPTH: u32 = 1 << 16;

/// The error says what is wrong, in words that follow "it is damaged".
type Checked = Result<(), &'static str>;

fn require(holds: bool, fault: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(fault) }
}

impl Profile {
    /// Checks that every id refers to a row, and that no sum can overflow. The error says what is
    /// wrong.
    pub fn validate(&self) -> Checked {
        self.validate_metrics()?;
        self.validate_code()?;
        self.validate_processes()?;
        let mut values = self.labels.iter().flatten().map(|label| &label.value);
        let is_dangling =
            |value: &LabelValue| matches!(*value, LabelValue::Stack(id) if !self.stacks.holds(id));
        require(!values.any(is_dangling), "a label has no stack")?;
        require(!self.runs.is_empty(), "it has no run")?;
        for run in &self.runs {
            self.validate_run(run)?;
        }
        require(
            self.flow.as_ref().is_none_or(|flow| flow.fits(self)),
            "its control flow is malformed",
        )?;
        require(
            self.grand_total() <= i64::MAX as u128,
            "its values are too large to add up",
        )
    }

    fn validate_metrics(&self) -> Checked {
        let names: FxHashSet<&String> = self.metrics.iter().map(|metric| &metric.name).collect();
        require(
            !names.is_empty() && names.len() == self.metrics.len(),
            "its metrics are missing or repeated",
        )?;
        let is_zero = |accuracy| {
            matches!(
                accuracy,
                Accuracy::Sampled(Period::Nanoseconds(0) | Period::Events(0) | Period::Hertz(0))
            )
        };
        require(
            !self.metrics.iter().any(|metric| is_zero(metric.accuracy)),
            "a period is zero",
        )?;
        require(
            self.are_distinct_metrics(&self.margin)
                && self.are_distinct_metrics(self.ranked.as_slice()),
            "its margin is malformed",
        )
    }

    /// Returns whether each index is that of a metric, and none is repeated.
    fn are_distinct_metrics(&self, metrics: &[usize]) -> bool {
        metrics
            .iter()
            .filter(|&&metric| metric < self.metrics.len())
            .collect::<FxHashSet<_>>()
            .len()
            == metrics.len()
    }

    fn validate_code(&self) -> Checked {
        let is_hex = |id: &str| !id.is_empty() && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        require(
            self.modules.iter().all(|module| is_hex(&module.id)),
            "a module's id is not in hex",
        )?;
        require(
            self.files
                .iter()
                .all(|file| self.modules.holds(file.module)),
            "a file has no module",
        )?;
        for location in self.locations.iter() {
            require(
                self.modules.holds(location.module) && !location.frames.is_empty(),
                "a location is incomplete",
            )?;
            for frame in &location.frames {
                require(
                    frame.function.is_none_or(|id| self.functions.holds(id)),
                    "a frame has no function",
                )?;
                require(
                    frame.file.is_none_or(|id| self.files.holds(id)),
                    "a frame has no file",
                )?;
            }
        }
        let mut depths: Vec<u32> = Vec::with_capacity(self.stacks.len());
        for node in self.stacks.iter() {
            // A caller must come before its callee, so its depth is already known.
            let callers_depth = match node.caller {
                Some(caller) => *depths.get(caller.index()).ok_or("a stack loops")?,
                None => 0,
            };
            let depth = callers_depth + 1;
            require(
                self.locations.holds(node.location) && depth <= MAX_STACK_DEPTH,
                "a stack is malformed",
            )?;
            depths.push(depth);
        }
        Ok(())
    }

    fn validate_processes(&self) -> Checked {
        for thread in self.threads.iter() {
            require(
                thread.process_id.is_none_or(|id| self.processes.holds(id)),
                "a thread has no process",
            )?;
        }
        for (id, process) in self.processes.entries() {
            require(
                process.parent.is_none_or(|parent| parent < id),
                "a process comes before its parent",
            )?;
        }
        Ok(())
    }

    fn validate_run(&self, run: &Run) -> Checked {
        let Samples {
            keys,
            values,
            variances,
        } = &run.samples;
        require(
            self.are_distinct_metrics(&run.metrics),
            "a run's metrics are malformed",
        )?;
        require(
            values.len() == keys.len() * run.metrics.len(),
            "a sample is incomplete",
        )?;
        let are_numbers = variances
            .iter()
            .all(|variance| variance.is_finite() && *variance >= 0.0);
        require(
            [0, values.len()].contains(&variances.len()) && are_numbers,
            "its variances are malformed",
        )?;
        for key in keys {
            let is_placed = key
                .place
                .stack()
                .is_none_or(|id| self.stacks.holds(id) && key.thread.is_some());
            let has_thread = key.thread.is_none_or(|id| self.threads.holds(id));
            let has_labels = key.labels.is_none_or(|id| self.labels.holds(id));
            require(
                is_placed && has_thread && has_labels,
                "a sample is incomplete",
            )?;
        }
        if let Some(log) = &run.event_log {
            require(self.fits_event_log(run, log), "its event log is malformed")?;
        }
        match &run.timeline {
            Some(timeline) => Self::validate_timeline(&run.samples, timeline),
            None => Ok(()),
        }
    }

    /// Returns whether the log is within its limit, and refers only to rows and columns that exist.
    fn fits_event_log(&self, run: &Run, log: &EventLog) -> bool {
        let are_ids_valid = Cell::new(true);
        let check = |is_valid: bool| are_ids_valid.set(are_ids_valid.get() && is_valid);
        let has_column = |column: u32| (column as usize) < run.metrics.len();
        for mut event in log.events.iter().copied() {
            event.map_ids(
                |thread| {
                    check(self.threads.holds(thread));
                    thread
                },
                |stack| {
                    check(self.stacks.holds(stack));
                    stack
                },
                |labels| {
                    check(self.labels.holds(labels));
                    labels
                },
            );
            match event.kind {
                EventKind::Sample(sample) | EventKind::Counts(sample) => {
                    check(sample.column.is_none_or(has_column));
                }
                EventKind::LostSamples { column, .. } => check(has_column(column)),
                _ => {}
            }
        }
        are_ids_valid.get() && log.events.len() <= MAX_EVENTS && log.step != Some(0)
    }

    fn validate_timeline(samples: &Samples, timeline: &Timeline) -> Checked {
        const MALFORMED: &str = "its timeline is malformed";
        // No cell may have more in the timeline than it has in all.
        let mut untimed = samples.values.clone();
        for row in &timeline.rows {
            let rest = untimed.get_mut(row.cell as usize).ok_or(MALFORMED)?;
            *rest = rest.checked_sub(row.amount).ok_or(MALFORMED)?;
        }
        let moved: u128 = timeline
            .live
            .iter()
            .map(|change| u128::from(change.bytes.unsigned_abs()))
            .sum();
        let are_placed = timeline
            .live
            .iter()
            .all(|change| (change.sample as usize) < samples.keys.len());
        let are_in_order = timeline.live.is_sorted_by_key(|change| change.step);
        require(
            timeline.step != 0 && are_placed && are_in_order && moved <= i64::MAX as u128,
            MALFORMED,
        )
    }

    /// Returns the sum of all values of all metrics, which no other sum can exceed.
    pub fn grand_total(&self) -> u128 {
        self.runs
            .iter()
            .flat_map(|run| &run.samples.values)
            .copied()
            .map(u128::from)
            .sum()
    }
}
