//! pprof's format, which is a gzipped protocol buffer.

use super::{comments, module_as_function, path_of};
use crate::{
    console::printable,
    pprof::{self, CPU, Comment},
};
use bstr::ByteSlice;
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use lineheat_analysis::query::{AttributedSample, View};
use lineheat_model::profile::{
    Accuracy, ElfAddr, FileOffset, Frame, Id, LabelValue, LocationId, Metric, Module, ModuleId,
    ModuleKind, Period, Profile, wall,
};
use prost::Message;
use std::{
    cmp::Reverse,
    io::{self, Write},
    time::Duration,
};

/// A profile has no runtime addresses, so the export makes up an address space. The program is at the bottom of it, and
/// each other module gets a range of this size above.
const MODULE_RANGE_BYTES: u64 = 1 << 40;
/// Go's name for the count of timer samples.
const GO_SAMPLES: &str = "samples";

/// Finds where the executable segment of a module's file starts, if the file is at hand.
pub type FindTextSegment<'a> = &'a dyn Fn(&Module) -> Option<(FileOffset, ElfAddr)>;

/// Who will read the export.
#[derive(Clone, Copy)]
pub enum Audience<'a> {
    /// A person, who may disassemble and so needs the binaries' own addresses.
    Person(FindTextSegment<'a>),
    /// A profiling server. It expects Go's sample types, and keeps a series for each set of labels, so it is not given
    /// the labels of threads.
    Server { host: &'a str },
}

/// The metric that counts timer samples. The export has its CPU time too, as one more sample type.
#[derive(Clone, Copy)]
struct Timer {
    metric: usize,
    period_ns: u64,
}

/// A location, without the innermost inlined frames that attribution passed over.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LocationKey {
    location: LocationId,
    skipped_frames: usize,
}

/// The fields of a [`pprof::Function`] besides its id.
#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    name: u64,
    system_name: u64,
    file_name: u64,
    start_line: u32,
}

/// Builds the message. Its tables fill as the samples refer to their rows.
struct Encoder<'a> {
    from: &'a Profile,
    view: &'a View,
    audience: Audience<'a>,
    timer: Option<Timer>,
    strings: IndexSet<String>,
    locations: IndexSet<LocationKey>,
    functions: IndexSet<FunctionKey>,
}

pub fn write(
    out: &mut dyn Write,
    from: &Profile,
    view: &View,
    audience: Audience,
) -> io::Result<()> {
    let encoder = Encoder {
        from,
        view,
        audience,
        timer: find_timer(from),
        // The format requires the first string to be empty.
        strings: [String::new()].into(),
        locations: IndexSet::new(),
        functions: IndexSet::new(),
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&encoder.into_message().encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}

/// The id of the row at `index`. Ids count from 1, since 0 means that there is none.
fn id_at(index: usize) -> u64 {
    index as u64 + 1
}

impl Encoder<'_> {
    fn into_message(mut self) -> pprof::Profile {
        let Self { from, view, .. } = self;
        let mut message = pprof::Profile::default();
        self.set_period(&mut message);
        let program = main_program(from, view);
        for (id, _) in from.modules.entries() {
            message.mappings.push(self.mapping(id, program));
        }
        message.sample_types = self.sample_types();
        for sample in &view.samples {
            message.samples.push(self.sample(sample));
        }
        for index in 0..self.locations.len() {
            message
                .locations
                .push(self.location(index, &message.mappings));
        }
        for (index, key) in self.functions.iter().enumerate() {
            message.functions.push(pprof::Function {
                id: id_at(index),
                name: key.name,
                system_name: key.system_name,
                file_name: key.file_name,
                start_line: key.start_line.into(),
            });
        }
        // pprof takes the first mapping for the main program.
        if let Some(program) = program {
            message.mappings[..=program.index()].rotate_right(1);
        }

        let start = from.runs.iter().filter_map(|run| run.start).min();
        let elapsed = from.runs.iter().filter_map(|run| run.elapsed);
        let elapsed = elapsed.fold(Duration::ZERO, Duration::saturating_add);
        message.time_nanos = start.unwrap_or_default().as_nanos().try_into().unwrap_or(0);
        message.duration_nanos = elapsed.as_nanos().try_into().unwrap_or(0);
        for comment in self.comments() {
            message.comments.push(self.string(comment));
        }
        message.default_sample_type = match self.timer_under_go_name() {
            Some(_) => self.string(CPU),
            None => self.string(&from.metrics[view.ranked].name),
        };
        message.strings = self.strings.into_iter().map(String::into_bytes).collect();
        message
    }

    /// Returns the text's index in the string table.
    fn string(&mut self, text: impl Into<String>) -> u64 {
        let (index, _) = self.strings.insert_full(text.into());
        index as u64
    }

    /// The metric that is renamed to [`GO_SAMPLES`], if any is.
    fn timer_under_go_name(&self) -> Option<usize> {
        match self.audience {
            Audience::Server { .. } => self.timer.map(|timer| timer.metric),
            Audience::Person(_) => None,
        }
    }

    fn value_type(&mut self, name: &str, unit: &str) -> pprof::ValueType {
        let unit = if matches!(unit, "bytes" | "nanoseconds") {
            unit
        } else {
            "count"
        };
        pprof::ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    fn set_period(&mut self, message: &mut pprof::Profile) {
        let metric = &self.from.metrics[self.view.ranked];
        match metric.accuracy {
            Accuracy::Sampled(Period::Nanoseconds(period)) => {
                message.period_type = Some(self.value_type(CPU, "nanoseconds"));
                message.period = period;
            }
            Accuracy::Sampled(Period::Events(period)) => {
                message.period_type = Some(self.value_type(&metric.name, "count"));
                message.period = period;
            }
            _ => {}
        }
    }

    fn sample_types(&mut self) -> Vec<pprof::ValueType> {
        let mut types = Vec::new();
        for (index, metric) in self.from.metrics.iter().enumerate() {
            let name = if self.timer_under_go_name() == Some(index) {
                GO_SAMPLES
            } else {
                &metric.name
            };
            types.push(self.value_type(name, metric.unit.name()));
        }
        if self.timer.is_some() {
            types.push(self.value_type(CPU, "nanoseconds"));
        }
        types
    }

    fn comments(&self) -> Vec<String> {
        let mut comments = comments(self.from, self.view);
        if let Some(timer) = self.timer_under_go_name() {
            // A comment on a metric starts with the metric's name.
            let name = &self.from.metrics[timer].name;
            for comment in comments
                .iter_mut()
                .filter(|comment| comment.starts_with(name))
            {
                comment.replace_range(..name.len(), GO_SAMPLES);
            }
        } else {
            for comment in self.from.metrics.iter().filter_map(accuracy_comment) {
                comments.push(comment.to_string());
            }
        }
        comments
    }

    fn sample(&mut self, sample: &AttributedSample) -> pprof::Sample {
        let mut locations = Vec::new();
        for site in self.view.sites_with_kernel(self.from, sample) {
            // The frames of one location follow each other, and only the innermost one starts a new location.
            if locations.is_empty() || site.depth == 0 {
                let (index, _) = self.locations.insert_full(LocationKey {
                    location: site.location,
                    skipped_frames: site.depth,
                });
                locations.push(id_at(index));
            }
        }
        let cpu_time = self
            .timer
            .map(|timer| sample.amounts[timer.metric].saturating_mul(timer.period_ns));
        let values = sample.amounts.values.iter().copied().chain(cpu_time);
        pprof::Sample {
            locations,
            values: values
                .map(|value| value.try_into().unwrap_or(i64::MAX))
                .collect(),
            labels: self.labels(sample),
        }
    }

    fn labels(&mut self, sample: &AttributedSample) -> Vec<pprof::Label> {
        let from = self.from;
        let thread = &from.threads[sample.thread];
        let mut origin = vec![("process", thread.process.clone())];
        match self.audience {
            Audience::Server { host } => origin.push(("host", host.to_owned())),
            Audience::Person(_) => origin.extend([
                ("thread", thread.name.clone()),
                ("pid", thread.pid.to_string()),
                ("tid", thread.tid.to_string()),
            ]),
        }
        let mut labels = Vec::new();
        for (key, text) in origin {
            if !text.is_empty() {
                labels.push(self.text_label(key, text));
            }
        }
        for label in sample.labels.iter().flat_map(|&id| &from.labels[id]) {
            // A waiter's stack matters only as the callers of a sample's own, and is already part of that.
            if label.name == wall::WAITER {
                continue;
            }
            labels.push(match label.value {
                LabelValue::Text(ref text) => self.text_label(&label.name, text.clone()),
                LabelValue::Number(number) => pprof::Label {
                    key: self.string(&label.name),
                    text: 0,
                    number,
                },
                // A label cannot hold a stack, so the stack's innermost function stands for it.
                LabelValue::Stack(stack) => {
                    let frame = from.locations[from.stacks[stack].location].frames[0];
                    let function = match frame.function {
                        Some(id) => from.functions[id].label(),
                        None => from.function_name(None).to_owned(),
                    };
                    self.text_label(&label.name, printable(function))
                }
            });
        }
        labels
    }

    fn text_label(&mut self, key: &str, text: String) -> pprof::Label {
        pprof::Label {
            key: self.string(key),
            text: self.string(text),
            number: 0,
        }
    }

    fn mapping(&mut self, id: ModuleId, program: Option<ModuleId>) -> pprof::Mapping {
        let module = &self.from.modules[id];
        let text_segment = match self.audience {
            Audience::Person(find_text_segment) if module.kind == ModuleKind::File => {
                find_text_segment(module)
            }
            _ => None,
        };
        let (offset, address) = text_segment.unwrap_or((FileOffset(0), ElfAddr(0)));
        // The program keeps the addresses of its file, since tools that disassemble expect those.
        let base = if Some(id) == program {
            0
        } else {
            id_at(id.index()).wrapping_mul(MODULE_RANGE_BYTES)
        };
        pprof::Mapping {
            id: id_at(id.index()),
            memory_start: base + address.0 % MODULE_RANGE_BYTES,
            memory_limit: base + (MODULE_RANGE_BYTES - 1),
            file_offset: offset.0,
            file_name: self.string(printable(&module.path)),
            build_id: if module.has_build_id {
                self.string(&module.id)
            } else {
                0
            },
            has_functions: true,
            has_file_names: true,
            has_line_numbers: true,
            has_inline_frames: true,
        }
    }

    /// Encodes the location at `index` of the table. `mappings` are in the order of the profile's modules.
    fn location(&mut self, index: usize, mappings: &[pprof::Mapping]) -> pprof::Location {
        let key = self.locations[index];
        let location = &self.from.locations[key.location];
        let mut lines = Vec::new();
        for &frame in &location.frames[key.skipped_frames..] {
            lines.push(pprof::Line {
                function: self.function(location.module, frame),
                line: frame.line.into(),
            });
        }
        let mapping = &mappings[location.module.index()];
        let address = location.offset.map_or(0, |FileOffset(offset)| {
            offset
                .wrapping_sub(mapping.file_offset)
                .wrapping_add(mapping.memory_start)
        });
        pprof::Location {
            id: id_at(index),
            mapping: mapping.id,
            address,
            lines,
        }
    }

    /// Returns the id of the frame's function.
    ///
    /// A line in pprof has no file but its function's. A function whose lines are in several files is therefore listed
    /// once for each, and has its start line only with the file that declares it.
    fn function(&mut self, module: ModuleId, frame: Frame) -> u64 {
        let from = self.from;
        let function = frame.function.map(|id| &from.functions[id]);
        let name = match function {
            Some(function) => printable(function.label()),
            None => module_as_function(&from.modules[module]),
        };
        // pprof demangles and shortens a name that equals its system name, so only a real linkage name is given.
        let linkage_name = function.and_then(|function| function.linkage_name.as_ref());
        let declaring_file = function.and_then(|function| function.file.as_ref());
        let file_name = match frame.file {
            Some(file) => path_of(from, file),
            None => declaring_file.map(printable).unwrap_or_default(),
        };
        let is_in_other_file = match (frame.file, declaring_file) {
            (Some(file), Some(declaring_file)) => from.files[file].path != *declaring_file,
            _ => false,
        };
        let key = FunctionKey {
            name: self.string(name),
            system_name: self.string(linkage_name.map(printable).unwrap_or_default()),
            file_name: self.string(file_name),
            start_line: match function {
                Some(function) if !is_in_other_file => function.start_line,
                _ => 0,
            },
        };
        let (index, _) = self.functions.insert_full(key);
        id_at(index)
    }
}

/// Finds the first metric of timer samples, unless the profile has a metric of CPU time already.
fn find_timer(profile: &Profile) -> Option<Timer> {
    if profile.metric_named(CPU).is_some() {
        return None;
    }
    for (index, metric) in profile.metrics.iter().enumerate() {
        if let Accuracy::Sampled(Period::Nanoseconds(period_ns)) = metric.accuracy {
            return Some(Timer {
                metric: index,
                period_ns,
            });
        }
    }
    None
}

/// Guesses the main program: the file with the highest inclusive cost, preferring any file to a shared library.
fn main_program(profile: &Profile, view: &View) -> Option<ModuleId> {
    let mut costs = profile.modules.map(|_| 0u64);
    // A sample counts once for each module, however many frames it has there.
    let mut last_samples = profile.modules.map(|_| None);
    for (index, sample) in view.samples.iter().enumerate() {
        for site in sample.frames.sites(profile) {
            if last_samples[site.module] != Some(index) {
                last_samples[site.module] = Some(index);
                costs[site.module] += sample.amounts[view.ranked];
            }
        }
    }
    let files = profile
        .modules
        .entries()
        .filter(|(_, module)| module.kind == ModuleKind::File);
    let (program, _) = files.min_by_key(|&(id, module)| {
        let is_library = module.name().contains_str(".so");
        (is_library, Reverse(costs[id]))
    })?;
    Some(program)
}

/// Says how a metric was measured, where the comments that all formats share do not.
fn accuracy_comment(metric: &Metric) -> Option<Comment> {
    let name = printable(&metric.name);
    match metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(period)) => {
            Some(Comment::Sampled(name, period, true))
        }
        Accuracy::Sampled(Period::Events(period)) => Some(Comment::Sampled(name, period, false)),
        Accuracy::Weighted { .. } | Accuracy::Apportioned => Some(Comment::Estimated(name)),
        _ => None,
    }
}
