//! Importing a pprof file, which may have source lines or only addresses.
//!
//! `decode` reads the file, `metrics` and `locations` convert its tables, and this module adds its
//! samples.

mod decode;
mod locations;
mod metrics;

pub use decode::may_start;

use super::{Source, damaged};
use crate::{
    pprof::{self, Comment},
    recording::Recording,
    stacks::Recorder,
};
use anyhow::Result;
use decode::PprofFile;
use lineheat_model::{
    numbers::grouped,
    profile::{
        Accuracy, Count, Key, Label, LabelValue, LocationId, Place, Profile, Run, Thread, ThreadId,
    },
};
use metrics::{Column, ImportedMetrics};
use rustc_hash::FxHashMap;
use std::{io::Read, time::Duration};

/// Imports `input`, whose first bytes are `start`. Returns `None` if it is not a pprof file.
pub fn read(start: &[u8], input: impl Read, source: &Source) -> Result<Option<Recording>> {
    let Some(file) = PprofFile::decode(start, input)? else {
        return Ok(None);
    };
    let comments: Vec<Comment> = file
        .message
        .comments
        .iter()
        .filter_map(|&index| Comment::parse(&file.text(index)))
        .collect();
    let ImportedMetrics {
        metrics,
        columns,
        default,
    } = metrics::import(&file, &comments)?;
    let run = describe_run(&file, &comments, source);
    let mut recorder = Recorder::without_sinks(Profile::of_run(run, metrics, vec![default]));
    let locations = locations::import(&file, source, &mut recorder);
    let mut importer = SampleImporter {
        file: &file,
        recorder,
        threads: FxHashMap::default(),
    };
    importer.add_samples(&columns, &locations)?;
    importer.add_unplaced(&comments);
    Ok(Some(importer.recorder.finish()))
}

fn describe_run(file: &PprofFile, comments: &[Comment], source: &Source) -> Run {
    let message = &file.message;
    let mut warnings = Vec::new();
    let mut is_incomplete = file.is_truncated;
    for comment in comments {
        match comment {
            Comment::Warning(text) => warnings.push(text.clone()),
            Comment::Incomplete => is_incomplete = true,
            _ => {}
        }
    }
    if file.is_truncated {
        let warning =
            "the file is cut short, so some names or samples may be missing; copy it again";
        warnings.push(warning.to_owned());
    }
    // By pprof's convention, the first mapping is the main program.
    let program = message
        .mappings
        .first()
        .map(|mapping| file.text(mapping.file_name))
        .filter(|path| !path.is_empty());
    let unless_zero =
        |nanoseconds: u64| (nanoseconds != 0).then(|| Duration::from_nanos(nanoseconds));
    Run {
        title: program.unwrap_or_else(|| source.name.clone()),
        collector: Run::BY_PPROF.to_owned(),
        is_incomplete,
        start: unless_zero(message.time_nanos),
        elapsed: unless_zero(message.duration_nanos),
        has_callers: message
            .samples
            .iter()
            .any(|sample| sample.locations.len() > 1),
        warnings,
        ..Run::default()
    }
}

struct SampleImporter<'a> {
    file: &'a PprofFile,
    recorder: Recorder,
    threads: FxHashMap<ThreadLabels, ThreadId>,
}

/// The labels of a sample that identify its thread. A missing label is 0 or empty.
#[derive(Default, PartialEq, Eq, Hash)]
struct ThreadLabels {
    pid: u32,
    tid: u32,
    thread: String,
    process: String,
}

impl ThreadLabels {
    fn to_thread(&self) -> Thread {
        let name = if !self.thread.is_empty() {
            &self.thread
        } else if !self.process.is_empty() {
            &self.process
        } else {
            "all threads"
        };
        Thread {
            pid: self.pid,
            tid: self.tid,
            name: name.to_owned(),
            process: self.process.clone(),
            process_id: None,
        }
    }
}

impl SampleImporter<'_> {
    fn add_samples(
        &mut self,
        columns: &[Column],
        locations: &FxHashMap<u64, LocationId>,
    ) -> Result<()> {
        let mut negative_values = 0;
        let mut stack = Vec::new();
        for sample in &self.file.message.samples {
            // A stack ends at the first location that a truncated file has lost.
            stack.clear();
            stack.extend(sample.locations.iter().map_while(|id| locations.get(id)));
            let place = self
                .recorder
                .stack(&stack)
                .map_or(Place::Unknown, Place::Stack);
            let key = self.key(place, &sample.labels);
            for (metric, column) in columns.iter().enumerate() {
                let Some(&value) = sample.values.get(column.index) else {
                    return Err(damaged("a sample is incomplete"));
                };
                negative_values += u64::from(value < 0);
                let amount = u64::try_from(value).unwrap_or(0);
                self.add_amount(key, metric, amount.saturating_mul(column.scale));
            }
        }
        if negative_values != 0 {
            self.recorder.builder.run().warnings.push(format!(
                "{} values are negative, as in a difference, and are left out; `lineheat diff` compares two profiles",
                grouped(negative_values)
            ));
        }
        Ok(())
    }

    fn add_amount(&mut self, key: Key, metric: usize, amount: u64) {
        let builder = &mut self.recorder.builder;
        let variance = match builder.profile.metrics[metric].accuracy {
            // The file does not give each sample's weight, so every sample is taken to have the
            // mean weight.
            Accuracy::Weighted { samples, events } => {
                amount as f64 * events as f64 / samples.max(1) as f64
            }
            _ => 0.0,
        };
        builder.add(
            key,
            metric,
            Count {
                amount,
                variance,
                time: None,
            },
        );
    }

    /// Restores the amounts without a stack, which lineheat's export keeps in comments.
    fn add_unplaced(&mut self, comments: &[Comment]) {
        let builder = &mut self.recorder.builder;
        for comment in comments {
            if let Comment::Unplaced(name, [kernel, unknown, lost]) = comment
                && let Some(metric) = builder.profile.metric_named(name)
            {
                builder.run().sees_kernel |= *kernel != 0;
                builder.add(Key::of(Place::Kernel, None), metric, Count::of(*kernel));
                builder.add(Key::of(Place::Unknown, None), metric, Count::of(*unknown));
                builder.add(Key::of(Place::Lost, None), metric, Count::of(*lost));
            }
        }
    }

    /// Makes the key of a sample. The labels that identify a thread become that thread, and the
    /// others stay labels.
    fn key(&mut self, place: Place, sample_labels: &[pprof::Label]) -> Key {
        let mut thread = ThreadLabels::default();
        let mut labels = Vec::new();
        for label in sample_labels {
            let name = self.file.text(label.key);
            let text = self.file.text(label.text);
            // Some profilers write an id as text, and others as a number.
            let id = || text.parse().unwrap_or(label.number as u32);
            match name.as_str() {
                "pid" => thread.pid = id(),
                "tid" => thread.tid = id(),
                "thread" => thread.thread = text,
                "process" => thread.process = text,
                _ => {
                    let value = if label.text == 0 {
                        LabelValue::Number(label.number)
                    } else {
                        LabelValue::Text(text)
                    };
                    labels.push(Label { name, value });
                }
            }
        }
        let builder = &mut self.recorder.builder;
        let thread = *self
            .threads
            .entry(thread)
            .or_insert_with_key(|thread| builder.profile.threads.push(thread.to_thread()));
        let mut key = Key::of(place, Some(thread));
        if !labels.is_empty() {
            key.labels = Some(builder.labels(labels));
        }
        key
    }
}
