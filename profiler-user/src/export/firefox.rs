//! The Firefox Profiler's processed format. It has one weight for a sample, which is the ranked metric.

use super::name_of;
use crate::console::printable;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo,
    ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use lineheat_analysis::query::{AttributedSample, Selection, View};
use lineheat_model::profile::{Accuracy, Module, Period, Profile, Shares, Unit};
use rustc_hash::FxHashMap;
use std::{
    io::{self, Write},
    time::Duration,
};

const MILLISECOND: u64 = 1_000_000;

struct Writer<'a> {
    from: &'a Profile,
    view: &'a View,
    to: firefox::Profile,
    /// Of the user's code, other code, and the kernel.
    categories: [CategoryHandle; 3],
}

pub fn write(
    out: &mut dyn Write,
    from: &Profile,
    view: &View,
    selection: &Selection,
) -> io::Result<()> {
    let metric = &from.metrics[view.ranked];
    let period = if let Accuracy::Sampled(Period::Nanoseconds(period)) = metric.accuracy {
        Some(period)
    } else {
        None
    };
    let (weight_type, unit) = match metric.unit {
        Unit::Nanoseconds => (WeightType::TracingMs, MILLISECOND),
        Unit::Bytes => (WeightType::Bytes, 1),
        Unit::Count(_) => (WeightType::Samples, 1),
    };
    let start =
        ReferenceTimestamp::from_duration_since_unix_epoch(from.runs[0].start.unwrap_or_default());
    let title = printable(format!("{} ({})", from.title(), metric.name));
    let mut to = firefox::Profile::new(
        &title,
        start,
        SamplingInterval::from_nanos(period.unwrap_or(MILLISECOND)),
    );
    to.set_symbolicated(true);
    let categories = [
        ("Own code", CategoryColor::Yellow),
        ("Libraries", CategoryColor::Blue),
        ("Kernel", CategoryColor::Orange),
    ];
    let mut writer = Writer {
        from,
        view,
        categories: categories.map(|(name, color)| to.add_category(name, color)),
        to,
    };
    let mut processes = FxHashMap::default();
    let mut threads = FxHashMap::default();
    // Whole milliseconds are given out so that their sum is right.
    let mut weights = Shares::new(unit, 1);
    let zero = Timestamp::from_nanos_since_reference(0);
    for (sample, times) in view
        .samples
        .iter()
        .zip(times(from, view, selection))
        .filter(|(_, times)| !times.is_empty())
    {
        let to = &mut writer.to;
        let thread = &from.threads[sample.thread];
        let handle = *threads.entry(sample.thread).or_insert_with(|| {
            let process = *processes
                .entry(thread.pid)
                .or_insert_with(|| to.add_process(&printable(&thread.process), thread.pid, zero));
            let handle = to.add_thread(process, thread.tid, zero, thread.tid == thread.pid);
            to.set_thread_name(handle, &printable(&thread.name));
            to.set_thread_samples_weight_type(handle, weight_type.clone());
            handle
        });
        let stack = writer.stack(handle, sample);
        for (time, amount) in times {
            let time = Timestamp::from_nanos_since_reference(time);
            let mut weight = weights.next(amount);
            let mut cpu = Duration::from_nanos(period.unwrap_or(0).saturating_mul(amount));
            while weight != 0 {
                let part = i32::try_from(weight).unwrap_or(i32::MAX);
                writer.to.add_sample(
                    handle,
                    time,
                    stack,
                    CpuDelta::from(std::mem::take(&mut cpu)),
                    part,
                );
                weight -= part as u64;
            }
        }
    }
    Ok(serde_json::to_writer(out, &writer.to)?)
}

/// For each of the view's samples, when it had how much. Runs follow one another, and what has no time is at the start.
fn times(from: &Profile, view: &View, selection: &Selection) -> Vec<Vec<(u64, u64)>> {
    let mut by_row = FxHashMap::<(u32, u32), Vec<_>>::default();
    let mut starts = vec![0u64];
    for (index, whole) in (0..).zip(&from.runs) {
        let run = selection.apply(from, whole);
        let start = starts[index as usize];
        let columns = run.metrics.len() as u32;
        if let Some((timeline, column)) = run.timeline.as_ref().zip(run.column_of(view.ranked)) {
            for row in timeline
                .rows
                .iter()
                .filter(|row| row.cell % columns == column as u32)
            {
                by_row
                    .entry((index, row.cell / columns))
                    .or_default()
                    .push((start.saturating_add(timeline.time_of(row.step)), row.amount));
            }
        }
        starts.push(start.saturating_add(run.elapsed.unwrap_or_default().as_nanos() as u64));
    }
    let times_of = |sample: &AttributedSample| {
        let amount = sample.amounts[view.ranked];
        let mut times = (amount != 0)
            .then(|| by_row.remove(&(sample.run, sample.row)))
            .flatten()
            .unwrap_or_default();
        let untimed = amount.saturating_sub(times.iter().map(|(_, amount)| amount).sum());
        times.extend((untimed != 0).then_some((starts[sample.run as usize], untimed)));
        times
    };
    view.samples.iter().map(times_of).collect()
}

impl Writer<'_> {
    fn stack(&mut self, thread: ThreadHandle, sample: &AttributedSample) -> Option<StackHandle> {
        let from = self.from;
        let [own, other, kernel] = self.categories;
        let mut frames = Vec::new();
        for site in self.view.sites_with_kernel(from, sample) {
            let module = &from.modules[site.module];
            let category = match site.frame.file {
                _ if module.path == Module::KERNEL => kernel,
                Some(file) if from.files[file].is_own == Some(true) => own,
                _ => other,
            };
            frames.push((self.to.intern_string(&name_of(from, site)), category));
        }
        frames.extend(
            sample
                .truncation
                .map(|_| (self.to.intern_string("[cut]"), other)),
        );
        let frame = |(name, category): (_, CategoryHandle)| FrameInfo {
            frame: Frame::Label(name),
            category_pair: category.into(),
            flags: FrameFlags::empty(),
        };
        self.to
            .intern_stack_frames(thread, frames.into_iter().rev().map(frame))
    }
}
