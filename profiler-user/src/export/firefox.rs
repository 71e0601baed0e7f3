//! The Firefox Profiler's processed format. A sample has only one weight there, so it gets the ranked metric.

use super::{FrameNames, TRUNCATED};
use crate::console::printable;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo,
    ProcessHandle, ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle, Timestamp,
    WeightType,
};
use lineheat_analysis::query::{AttributedSample, Selection, Site, View};
use lineheat_model::profile::{Accuracy, Period, Profile, Shares, ThreadId, Unit};
use rustc_hash::FxHashMap;
use std::{
    io::{self, Write},
    time::Duration,
};

const MILLISECOND: u64 = 1_000_000;

/// The part of a sample's amount that was counted at one time.
struct TimedAmount {
    /// Nanoseconds since the start of the first run.
    time: u64,
    amount: u64,
}

/// The categories that colour the frames.
struct Categories {
    own_code: CategoryHandle,
    libraries: CategoryHandle,
    kernel: CategoryHandle,
}

struct Converter<'a> {
    from: &'a Profile,
    view: &'a View,
    names: FrameNames<'a>,
    to: firefox::Profile,
    categories: Categories,
    /// The handle of each pid.
    processes: FxHashMap<u32, ProcessHandle>,
    threads: FxHashMap<ThreadId, ThreadHandle>,
    weight_type: WeightType,
    /// Turns amounts into whole weights. It carries the remainders over, so that the weights have the right sum.
    weights: Shares,
    /// The CPU time that an amount of 1 stands for, if the metric counts timer samples.
    timer_period: Option<u64>,
}

pub fn write(
    out: &mut dyn Write,
    from: &Profile,
    view: &View,
    selection: &Selection,
) -> io::Result<()> {
    let mut converter = Converter::new(from, view);
    for (sample, parts) in view
        .samples
        .iter()
        .zip(timed_amounts(from, view, selection))
    {
        if !parts.is_empty() {
            converter.add_sample(sample, parts);
        }
    }
    Ok(serde_json::to_writer(out, &converter.to)?)
}

/// Divides the amount of each of the view's samples over time. The runs are laid end to end, and an amount that has no
/// time is put at the start of its run.
fn timed_amounts(from: &Profile, view: &View, selection: &Selection) -> Vec<Vec<TimedAmount>> {
    let mut by_run_and_row = FxHashMap::<(u32, u32), Vec<TimedAmount>>::default();
    let mut run_starts = Vec::new();
    let mut run_start = 0u64;
    for (index, whole_run) in (0..).zip(&from.runs) {
        let run = selection.apply(from, whole_run);
        if let Some(timeline) = &run.timeline
            && let Some(column) = run.column_of(view.ranked)
        {
            let columns = run.metrics.len() as u32;
            for row in timeline
                .rows
                .iter()
                .filter(|row| row.cell % columns == column as u32)
            {
                let parts = by_run_and_row
                    .entry((index, row.cell / columns))
                    .or_default();
                parts.push(TimedAmount {
                    time: run_start.saturating_add(timeline.time_of(row.step)),
                    amount: row.amount,
                });
            }
        }
        run_starts.push(run_start);
        run_start = run_start.saturating_add(run.elapsed.unwrap_or_default().as_nanos() as u64);
    }

    let parts_of = |sample: &AttributedSample| {
        let amount = sample.amounts[view.ranked];
        if amount == 0 {
            return Vec::new();
        }
        let mut parts = by_run_and_row
            .remove(&(sample.run, sample.row))
            .unwrap_or_default();
        let untimed = amount.saturating_sub(parts.iter().map(|part| part.amount).sum());
        if untimed != 0 {
            parts.push(TimedAmount {
                time: run_starts[sample.run as usize],
                amount: untimed,
            });
        }
        parts
    };
    view.samples.iter().map(parts_of).collect()
}

impl<'a> Converter<'a> {
    fn new(from: &'a Profile, view: &'a View) -> Self {
        let metric = &from.metrics[view.ranked];
        let timer_period = match metric.accuracy {
            Accuracy::Sampled(Period::Nanoseconds(period)) => Some(period),
            _ => None,
        };
        let (weight_type, amount_per_weight) = match metric.unit {
            Unit::Nanoseconds => (WeightType::TracingMs, MILLISECOND),
            Unit::Bytes => (WeightType::Bytes, 1),
            Unit::Count(_) => (WeightType::Samples, 1),
        };
        let mut to = firefox::Profile::new(
            &printable(format!("{} ({})", from.title(), metric.name)),
            ReferenceTimestamp::from_duration_since_unix_epoch(
                from.runs[0].start.unwrap_or_default(),
            ),
            SamplingInterval::from_nanos(timer_period.unwrap_or(MILLISECOND)),
        );
        to.set_symbolicated(true);
        let categories = Categories {
            own_code: to.add_category("Own code", CategoryColor::Yellow),
            libraries: to.add_category("Libraries", CategoryColor::Blue),
            kernel: to.add_category("Kernel", CategoryColor::Orange),
        };
        Self {
            from,
            view,
            names: FrameNames::of(from),
            to,
            categories,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            weight_type,
            weights: Shares::new(amount_per_weight, 1),
            timer_period,
        }
    }

    fn add_sample(&mut self, sample: &AttributedSample, parts: Vec<TimedAmount>) {
        let thread = self.thread(sample.thread);
        let stack = self.stack(thread, sample);
        for TimedAmount { time, amount } in parts {
            let time = Timestamp::from_nanos_since_reference(time);
            let mut cpu_time =
                Duration::from_nanos(self.timer_period.unwrap_or(0).saturating_mul(amount));
            // A weight has 32 bits, so a larger one is spread over several samples. The first has the CPU time.
            let mut remaining = self.weights.next(amount);
            while remaining != 0 {
                let weight = i32::try_from(remaining).unwrap_or(i32::MAX);
                self.to
                    .add_sample(thread, time, stack, CpuDelta::from(cpu_time), weight);
                cpu_time = Duration::ZERO;
                remaining -= weight as u64;
            }
        }
    }

    /// Returns the thread's handle. The first call adds the thread, and its process if that is new too.
    fn thread(&mut self, id: ThreadId) -> ThreadHandle {
        if let Some(&handle) = self.threads.get(&id) {
            return handle;
        }
        let thread = &self.from.threads[id];
        let start = Timestamp::from_nanos_since_reference(0);
        let process = *self.processes.entry(thread.pid).or_insert_with(|| {
            self.to
                .add_process(&printable(&thread.process), thread.pid, start)
        });
        let is_main = thread.tid == thread.pid;
        let handle = self.to.add_thread(process, thread.tid, start, is_main);
        self.to.set_thread_name(handle, &printable(&thread.name));
        self.to
            .set_thread_samples_weight_type(handle, self.weight_type.clone());
        self.threads.insert(id, handle);
        handle
    }

    fn stack(&mut self, thread: ThreadHandle, sample: &AttributedSample) -> Option<StackHandle> {
        let mut frames = Vec::new();
        for site in self.view.sites_with_kernel(self.from, sample) {
            frames.push(self.frame(&self.names.name(site), self.category(site)));
        }
        if sample.truncation.is_some() {
            frames.push(self.frame(TRUNCATED, self.categories.libraries));
        }
        self.to
            .intern_stack_frames(thread, frames.into_iter().rev())
    }

    fn category(&self, site: Site) -> CategoryHandle {
        let is_own = |file| self.from.files[file].is_own == Some(true);
        if self.from.modules[site.module].is_kernel() {
            self.categories.kernel
        } else if site.frame.file.is_some_and(is_own) {
            self.categories.own_code
        } else {
            self.categories.libraries
        }
    }

    fn frame(&mut self, name: &str, category: CategoryHandle) -> FrameInfo {
        FrameInfo {
            frame: Frame::Label(self.to.intern_string(name)),
            category_pair: category.into(),
            flags: FrameFlags::empty(),
        }
    }
}
