//! Format 1, which is only read. It left the meaning of its numbers to the reader, so that is worked out here.

use super::records::{Flow, Frame, HeapHistory, Period, SourceFile, Truncation, id};
use crate::profile::{
    self as model, Accuracy, Attribution, Combine, ElfAddr, FileOffset, Key, Place, Unit,
};
use bstr::BString;
use rustc_hash::FxHashMap;
use serde::Deserialize;

/// In the order in which `heap` recorded them.
const HEAP_METRICS: [&str; 5] = [
    "allocations",
    "allocated_bytes",
    "leaked_bytes",
    "peak_bytes",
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
    cut: Option<Truncation>,
    values: Vec<u64>,
}

impl Profile {
    /// The file is taken for one run, since it does not say how many were merged into it.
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
            warnings: self.losses(&samples),
            title: self.title,
            collector: self.collector,
            samples,
            ..model::Run::default()
        };
        let margin = (0..metrics.len())
            .filter(|&metric| self.metrics[metric].in_margin)
            .collect();
        let module = |Module {
                          id,
                          has_build_id,
                          path,
                      }| model::Module::new(id, has_build_id, path);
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
            threads: threads(&self.threads).collect(),
            flow: self.flow.map(Into::into),
            heap: self.heap.map(Into::into),
            ..model::Profile::of_run(run, metrics, margin)
        })
    }

    fn samples(&self) -> Result<model::Samples, &'static str> {
        let mut samples = model::Samples::default();
        for Sample {
            stack,
            thread,
            cut,
            values,
        } in &self.samples
        {
            if values.len() != self.metrics.len() {
                return Err("a sample is incomplete");
            }
            samples.keys.push(Key {
                truncation: cut.map(Into::into),
                ..Key::at(id(*stack), id(*thread))
            });
            samples.values.extend(values);
        }
        for (index, place) in [Place::Kernel, Place::Unknown, Place::Lost]
            .into_iter()
            .enumerate()
        {
            samples.keys.push(Key::of(place, None));
            samples.values.extend(
                self.metrics
                    .iter()
                    .map(|metric| [metric.kernel, metric.unknown, metric.lost][index]),
            );
        }
        Ok(samples)
    }

    /// The only warnings that can be told from the file.
    fn losses(&self, samples: &model::Samples) -> Vec<String> {
        let loss = |(
            column,
            Metric {
                name, period, lost, ..
            },
        ): (usize, &Metric)| {
            let all = samples.iter().fold(0u64, |sum, sample| {
                sum.saturating_add(sample.values[column])
            });
            match period {
                _ if *lost == 0 => None,
                Some(_) => Some(model::lost_samples(name, *lost, all)),
                None => (name == HEAP_METRICS[0]).then(|| model::lost_allocations(*lost, all)),
            }
        };
        self.metrics.iter().enumerate().filter_map(loss).collect()
    }
}

/// `heap --sample-bytes` said so in the title alone.
fn sample_bytes(title: &str) -> Option<u64> {
    let (_, rest) = title.rsplit_once(", estimated from one sample in ")?;
    rest.split_once(" bytes")?.0.replace(',', "").parse().ok()
}

/// Upper bounds: they take each block for smaller than `sample_bytes`, and so for sampled.
fn variances(samples: &model::Samples, metrics: &[model::Metric], sample_bytes: u64) -> Vec<f64> {
    let column_of = |name| metrics.iter().position(|metric| metric.name == name);
    let [allocations, bytes] = [HEAP_METRICS[0], HEAP_METRICS[1]].map(column_of);
    let mut variances = Vec::new();
    for sample in samples.iter() {
        let [allocations, bytes] =
            [allocations, bytes].map(|at| at.map_or(1, |at| sample.values[at].max(1)) as f64);
        variances.extend(metrics.iter().zip(sample.values).map(|(metric, &value)| {
            let each = if metric.unit == Unit::Bytes {
                1.0
            } else {
                allocations / bytes
            };
            value as f64 * each * sample_bytes as f64
        }));
    }
    variances
}

fn threads(threads: &[Thread]) -> impl Iterator<Item = model::Thread> {
    // A process's main thread comes first among its rows, and again after each exec.
    let is_main = |thread: &&Thread| thread.pid == thread.tid;
    let mut names: FxHashMap<u32, &str> = threads
        .iter()
        .rev()
        .filter(is_main)
        .map(|thread| (thread.pid, thread.name.as_str()))
        .collect();
    threads
        .iter()
        .map(move |thread @ &Thread { pid, tid, ref name }| {
            if is_main(&thread) {
                names.insert(pid, name);
            }
            model::Thread {
                pid,
                tid,
                name: name.clone(),
                process: names.get(&pid).copied().unwrap_or(name).to_owned(),
                process_id: None,
            }
        })
}

impl Metric {
    fn to_model(&self, sample_bytes: Option<u64>) -> model::Metric {
        let mut metric = model::Metric::exact(&self.name, Unit::named(&self.unit));
        if let Some(period) = self.period {
            metric.accuracy = Accuracy::Sampled(period.into());
        } else if HEAP_METRICS.contains(&self.name.as_str()) {
            metric.attribution = Attribution::AllocationSite;
            metric.combine = if self.name == "peak_bytes" {
                Combine::Maximum
            } else {
                Combine::Sum
            };
            metric.accuracy = sample_bytes.map_or(Accuracy::Exact, |sample_bytes| {
                Accuracy::Estimated { sample_bytes }
            });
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
