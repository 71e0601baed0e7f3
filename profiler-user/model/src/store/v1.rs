//! Format 1, which is only read.
//!
//! The format stored numbers and left their meaning to the reader. This module works that meaning out from the metrics'
//! names, the collector and the title, so that no other code needs to know that a profile is old.

use super::records::{Flow, Frame, HeapHistory, Period, SourceFile, Truncation, id};
use crate::profile::{
    self as model, Accuracy, Attribution, Combine, ElfAddr, FileOffset, Key, Place, Unit,
};
use bstr::BString;
use rustc_hash::FxHashMap;
use serde::Deserialize;

const ALLOCATIONS: &str = "allocations";
const ALLOCATED_BYTES: &str = "allocated_bytes";
const PEAK_BYTES: &str = "peak_bytes";
/// The metrics that `heap` recorded.
const HEAP_METRICS: [&str; 5] = [
    ALLOCATIONS,
    ALLOCATED_BYTES,
    "leaked_bytes",
    PEAK_BYTES,
    "temporary",
];

#[derive(Deserialize)]
pub struct Profile {
    collector: String,
    title: String,
    has_callers: bool,
    metrics: Vec<Metric>,
    modules: Vec<Module>,
    functions: Vec<String>,
    files: Vec<SourceFile<'static>>,
    locations: Vec<Location>,
    stacks: Vec<StackNode>,
    threads: Vec<Thread>,
    samples: Vec<Sample>,
    #[serde(default)]
    flow: Option<Flow>,
    #[serde(default)]
    heap: Option<HeapHistory>,
}

#[derive(Deserialize)]
struct Metric {
    name: String,
    unit: String,
    in_margin: bool,
    period: Option<Period>,
    kernel: u64,
    unknown: u64,
    lost: u64,
}

#[derive(Deserialize)]
struct Module {
    id: String,
    has_build_id: bool,
    path: BString,
}

#[derive(Deserialize)]
struct Location {
    module: u32,
    offset: u64,
    address: Option<u64>,
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct StackNode {
    location: u32,
    caller: Option<u32>,
}

#[derive(Deserialize)]
struct Thread {
    pid: u32,
    tid: u32,
    name: String,
}

#[derive(Deserialize)]
struct Sample {
    stack: u32,
    thread: u32,
    #[serde(rename = "cut")]
    truncation: Option<Truncation>,
    values: Vec<u64>,
}

impl Profile {
    /// Converts the file to a profile with one run, since the file does not say how many runs were merged into it.
    pub fn into_model(self) -> Result<model::Profile, &'static str> {
        let sample_bytes = sample_bytes(&self.title);
        let metrics: Vec<_> = self
            .metrics
            .iter()
            .map(|metric| metric.to_model(sample_bytes))
            .collect();
        let mut samples = self.samples()?;
        if let Some(sample_bytes) = sample_bytes {
            samples.variances = variances(&samples, &metrics, sample_bytes);
        }
        let run = model::Run {
            // Plain perf events saw the kernel only where they were allowed to.
            sees_kernel: self.collector != "perf"
                || self.metrics.iter().any(|metric| metric.kernel != 0),
            has_callers: self.has_callers,
            sums_threads: self.flow.is_some(),
            warnings: self.warnings(&samples),
            title: self.title,
            collector: self.collector,
            samples,
            ..model::Run::default()
        };
        let margin = (0..metrics.len())
            .filter(|&metric| self.metrics[metric].in_margin)
            .collect();
        let module =
            |module: Module| model::Module::new(module.id, module.has_build_id, module.path);
        let node = |node: StackNode| model::StackNode {
            location: id(node.location),
            caller: node.caller.map(id),
        };
        Ok(model::Profile {
            modules: self.modules.into_iter().map(module).collect(),
            functions: self
                .functions
                .iter()
                .map(|name| model::Function::named(name))
                .collect(),
            files: self.files.into_iter().map(Into::into).collect(),
            locations: self
                .locations
                .into_iter()
                .map(Location::into_model)
                .collect(),
            stacks: self.stacks.into_iter().map(node).collect(),
            threads: threads(&self.threads),
            flow: self.flow.map(Into::into),
            heap: self.heap.map(Into::into),
            ..model::Profile::of_run(run, metrics, margin)
        })
    }

    fn samples(&self) -> Result<model::Samples, &'static str> {
        let mut samples = model::Samples::default();
        for sample in &self.samples {
            if sample.values.len() != self.metrics.len() {
                return Err("a sample is incomplete");
            }
            samples.keys.push(Key {
                truncation: sample.truncation.map(Into::into),
                ..Key::at(id(sample.stack), id(sample.thread))
            });
            samples.values.extend(&sample.values);
        }
        // The format kept the amounts that have no stack in the metrics. The model has a row for each kind.
        let mut add_row = |place: Place, amount_of: fn(&Metric) -> u64| {
            samples.keys.push(Key::of(place, None));
            samples.values.extend(self.metrics.iter().map(amount_of));
        };
        add_row(Place::Kernel, |metric| metric.kernel);
        add_row(Place::Unknown, |metric| metric.unknown);
        add_row(Place::Lost, |metric| metric.lost);
        Ok(samples)
    }

    /// The format stored no warnings. These are the ones that its contents imply.
    fn warnings(&self, samples: &model::Samples) -> Vec<String> {
        let mut warnings = Vec::new();
        for (column, metric) in self.metrics.iter().enumerate() {
            let name = &metric.name;
            if metric.lost != 0 {
                // The file has not been validated yet, so its sums may overflow.
                let values = samples.iter().map(|sample| sample.values[column]);
                let total = values.fold(0, u64::saturating_add);
                if metric.period.is_some() {
                    warnings.push(model::lost_samples(name, metric.lost, total));
                } else if name == ALLOCATIONS {
                    warnings.push(model::lost_allocations(metric.lost, total));
                }
            }
            // At a fixed rate the kernel varies the period, and the format did not store each sample's period.
            if matches!(metric.period, Some(Period::Hertz(_))) {
                warnings.push(format!(
                    "{name} was saved without its samples' weights, so its counts follow time; record it again"
                ));
            }
        }
        warnings
    }
}

/// Reads the value of `heap --sample-bytes` from the title, which is the only place that has it.
fn sample_bytes(title: &str) -> Option<u64> {
    let (_, rest) = title.rsplit_once(", estimated from one sample in ")?;
    let (number, _) = rest.split_once(" bytes")?;
    number.replace(',', "").parse().ok()
}

/// Estimates the variance of each value of a sampled heap profile.
///
/// The estimates are upper bounds. They assume that every block was smaller than `sample_bytes`, and so was sampled.
fn variances(samples: &model::Samples, metrics: &[model::Metric], sample_bytes: u64) -> Vec<f64> {
    let column_of = |name| metrics.iter().position(|metric| metric.name == name);
    let allocations_column = column_of(ALLOCATIONS);
    let bytes_column = column_of(ALLOCATED_BYTES);
    let mut variances = Vec::new();
    for sample in samples.iter() {
        let value_at =
            |column: Option<usize>| column.map_or(1, |column| sample.values[column].max(1)) as f64;
        let allocations_per_byte = value_at(allocations_column) / value_at(bytes_column);
        for (metric, &value) in metrics.iter().zip(sample.values) {
            let units_per_byte = if metric.unit == Unit::Bytes {
                1.0
            } else {
                allocations_per_byte
            };
            variances.push(value as f64 * units_per_byte * sample_bytes as f64);
        }
    }
    variances
}

/// Gives each thread the name of its process, which is the name that its main thread had at the time.
fn threads(threads: &[Thread]) -> model::Table<model::ThreadId, model::Thread> {
    let is_main = |thread: &Thread| thread.pid == thread.tid;
    // A main thread has a new row after each exec. Threads that are listed before its first row get that first name.
    let mut process_names = FxHashMap::<u32, &str>::default();
    for thread in threads.iter().filter(|thread| is_main(thread)) {
        process_names.entry(thread.pid).or_insert(&thread.name);
    }
    let mut table = model::Table::default();
    for thread in threads {
        if is_main(thread) {
            process_names.insert(thread.pid, &thread.name);
        }
        let process = process_names
            .get(&thread.pid)
            .copied()
            .unwrap_or(&thread.name);
        table.push(model::Thread {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            process: process.to_owned(),
            process_id: None,
        });
    }
    table
}

impl Metric {
    fn to_model(&self, sample_bytes: Option<u64>) -> model::Metric {
        let mut metric = model::Metric::exact(&self.name, Unit::named(&self.unit));
        if let Some(period) = self.period {
            metric.accuracy = Accuracy::Sampled(period.into());
        } else if HEAP_METRICS.contains(&self.name.as_str()) {
            metric.attribution = Attribution::AllocationSite;
            if self.name == PEAK_BYTES {
                metric.combine = Combine::Maximum;
            }
            if let Some(sample_bytes) = sample_bytes {
                metric.accuracy = Accuracy::Estimated { sample_bytes };
            }
        }
        metric
    }
}

impl Location {
    fn into_model(self) -> model::Location {
        model::Location {
            module: id(self.module),
            offset: Some(FileOffset(self.offset)),
            address: self.address.map(ElfAddr),
            frames: self.frames.iter().map(Into::into).collect(),
            miss: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_by_rate_come_with_a_warning() {
        let metric = |name: &str, period| Metric {
            name: name.to_owned(),
            unit: "samples".to_owned(),
            in_margin: true,
            period: Some(period),
            kernel: 0,
            unknown: 0,
            lost: 0,
        };
        let file = Profile {
            collector: "perf".to_owned(),
            title: "./app".to_owned(),
            has_callers: false,
            metrics: vec![
                metric("faults", Period::Events(10)),
                metric("cycles", Period::Hertz(999)),
            ],
            modules: Vec::new(),
            functions: Vec::new(),
            files: Vec::new(),
            locations: Vec::new(),
            stacks: Vec::new(),
            threads: Vec::new(),
            samples: Vec::new(),
            flow: None,
            heap: None,
        };
        let warnings = &file.into_model().unwrap().runs[0].warnings;
        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].starts_with("cycles was saved without its samples' weights"));
    }
}
