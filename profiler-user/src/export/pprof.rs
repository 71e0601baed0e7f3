//! pprof's format: a gzipped protocol buffer.

use super::{comments, name_of, path_of};
use crate::{
    console::printable,
    pprof::{CPU, Comment, Function, Label, Line, Location, Mapping, Profile, Sample, ValueType},
};
use bstr::ByteSlice;
use flate2::{Compression, write::GzEncoder};
use indexmap::{IndexMap, IndexSet};
use lineheat_analysis::query::{AttributedSample, Site, View};
use lineheat_model::profile::{
    self, Accuracy, ElfAddr, FileOffset, Id, LabelValue, LocationId, ModuleId, ModuleKind, Period,
};
use prost::Message;
use std::{
    cmp::Reverse,
    io::{self, Write},
};

/// Each library is given this much room, above the program.
const LIBRARY_BYTES: u64 = 1 << 40;

/// Where the executable segment of a module's file starts, if the file is at hand.
pub type TextOf<'a> = &'a dyn Fn(&profile::Module) -> Option<(FileOffset, ElfAddr)>;

#[derive(Clone, Copy)]
pub enum Reader<'a> {
    /// Someone who may disassemble.
    Person(TextOf<'a>),
    /// One that expects the sample types of Go, and keeps a series for each set of labels. With the name of this host.
    Server(&'a str),
}

struct Tables<'a> {
    from: &'a profile::Profile,
    reader: Reader<'a>,
    strings: IndexSet<String>,
    /// Each with the number of inlined frames that charging passed over.
    locations: IndexSet<(LocationId, usize)>,
    /// By name, file and start line.
    functions: IndexMap<(u64, u64, u32), ()>,
    /// The metric of CPU time, with its period.
    timer: Option<(usize, u64)>,
}

impl Tables<'_> {
    fn string(&mut self, text: impl Into<String>) -> u64 {
        self.strings.insert_full(text.into()).0 as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        let unit = if matches!(unit, "bytes" | "nanoseconds") {
            unit
        } else {
            "count"
        };
        ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    fn sample_types(&mut self) -> Vec<ValueType> {
        let mut types = Vec::new();
        for (index, metric) in self.from.metrics.iter().enumerate() {
            let is_renamed = matches!((self.reader, self.timer), (Reader::Server(_), Some((timer, _))) if timer == index);
            types.push(self.value_type(
                if is_renamed { "samples" } else { &metric.name },
                metric.unit.name(),
            ));
        }
        types.extend(self.timer.map(|_| self.value_type(CPU, "nanoseconds")));
        types
    }

    fn sample(&mut self, view: &View, sample: &AttributedSample) -> Sample {
        let from = self.from;
        let starts = view
            .sites_with_kernel(from, sample)
            .enumerate()
            .filter(|(index, site)| *index == 0 || site.depth == 0);
        let locations = starts
            .map(|(_, site)| self.locations.insert_full((site.location, site.depth)).0 as u64 + 1);
        let locations = locations.collect();
        let thread = &from.threads[sample.thread];
        let mut labels = vec![("process", thread.process.clone())];
        match self.reader {
            Reader::Server(host) => labels.push(("host", host.to_owned())),
            Reader::Person(_) => labels.extend([
                ("thread", thread.name.clone()),
                ("pid", thread.pid.to_string()),
                ("tid", thread.tid.to_string()),
            ]),
        }
        labels.retain(|(_, text)| !text.is_empty());
        let mut labels: Vec<Label> = labels
            .into_iter()
            .map(|(key, text)| self.label(key, text, 0))
            .collect();
        for profile::Label { name, value } in sample.labels.iter().flat_map(|&id| &from.labels[id])
        {
            labels.push(match *value {
                LabelValue::Text(ref text) => self.label(name, text.clone(), 0),
                LabelValue::Number(number) => self.label(name, String::new(), number),
                // A label cannot hold a stack, so its innermost function stands for it.
                LabelValue::Stack(stack) => {
                    let frame = from.locations[from.stacks[stack].location].frames[0];
                    self.label(name, printable(from.function_name(frame.function)), 0)
                }
            });
        }
        let time = self
            .timer
            .map(|(timer, period)| sample.amounts[timer].saturating_mul(period));
        let values = sample
            .amounts
            .values
            .iter()
            .copied()
            .chain(time)
            .map(|value| value.try_into().unwrap_or(i64::MAX));
        Sample {
            locations,
            values: values.collect(),
            labels,
        }
    }

    fn label(&mut self, key: &str, text: String, number: i64) -> Label {
        Label {
            key: self.string(key),
            text: self.string(text),
            number,
        }
    }

    /// The program keeps the addresses of its file, since tools that disassemble expect those.
    fn mappings(&mut self, program: Option<ModuleId>) -> Vec<Mapping> {
        let modules = self.from.modules.entries();
        let mapping = |(id, module): (ModuleId, &profile::Module)| {
            let text = match self.reader {
                Reader::Person(text_of) if module.kind == ModuleKind::File => text_of(module),
                _ => None,
            };
            let (offset, address) = text.map_or((0, 0), |(offset, address)| {
                (offset.0, address.0 % LIBRARY_BYTES)
            });
            let base = if Some(id) == program {
                0
            } else {
                (id.index() as u64 + 1).wrapping_mul(LIBRARY_BYTES)
            };
            Mapping {
                id: id.index() as u64 + 1,
                memory_start: base + address,
                memory_limit: base + (LIBRARY_BYTES - 1),
                file_offset: offset,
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
        };
        modules.map(mapping).collect()
    }

    fn location(&mut self, index: usize, mappings: &[Mapping]) -> Location {
        let from = self.from;
        let (id, skipped) = self.locations[index];
        let location = &from.locations[id];
        let mapping = &mappings[from.locations[id].module.index()];
        let lines = location
            .frames
            .iter()
            .enumerate()
            .skip(skipped)
            .map(|(depth, &frame)| {
                let name = self.string(name_of(
                    from,
                    Site {
                        location: id,
                        depth,
                        module: location.module,
                        frame,
                    },
                ));
                let file = self.string(
                    frame
                        .file
                        .map(|file| path_of(from, file))
                        .unwrap_or_default(),
                );
                let start = frame
                    .function
                    .map_or(0, |function| from.functions[function].start_line);
                let function = self.functions.entry((name, file, start));
                let line = Line {
                    function: function.index() as u64 + 1,
                    line: frame.line.into(),
                };
                function.or_default();
                line
            });
        let address = location.offset.map(|offset| {
            offset
                .0
                .wrapping_sub(mapping.file_offset)
                .wrapping_add(mapping.memory_start)
        });
        Location {
            id: index as u64 + 1,
            mapping: mapping.id,
            address: address.unwrap_or(0),
            lines: lines.collect(),
        }
    }
}

/// The costliest module that is no library.
fn program(from: &profile::Profile, view: &View) -> Option<ModuleId> {
    let mut costs = from.modules.map(|_| (0u64, usize::MAX));
    for (index, sample) in view.samples.iter().enumerate() {
        for site in sample.frames.sites(from) {
            let (cost, last_sample) = &mut costs[site.module];
            *cost += if std::mem::replace(last_sample, index) == index {
                0
            } else {
                sample.amounts[view.ranked]
            };
        }
    }
    let files = from
        .modules
        .entries()
        .filter(|(_, module)| module.kind == ModuleKind::File);
    files
        .min_by_key(|(id, module)| (module.name().contains_str(".so"), Reverse(costs[*id].0)))
        .map(|(id, _)| id)
}

/// How a metric's values came about, where the comments that all formats have do not say.
fn accuracy(metric: &profile::Metric) -> Option<Comment> {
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

pub fn write(
    out: &mut dyn Write,
    from: &profile::Profile,
    view: &View,
    reader: Reader,
) -> io::Result<()> {
    let timer = from
        .metrics
        .iter()
        .enumerate()
        .find_map(|(index, metric)| match metric.accuracy {
            Accuracy::Sampled(Period::Nanoseconds(period)) if from.metric_named(CPU).is_none() => {
                Some((index, period))
            }
            _ => None,
        });
    let (locations, functions) = Default::default();
    let mut tables = Tables {
        from,
        reader,
        strings: [String::new()].into(),
        locations,
        functions,
        timer,
    };
    let main_metric = &from.metrics[view.ranked];
    let (period_type, period) = match main_metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(period)) => {
            (Some(tables.value_type(CPU, "nanoseconds")), period)
        }
        Accuracy::Sampled(Period::Events(period)) => {
            (Some(tables.value_type(&main_metric.name, "count")), period)
        }
        _ => (None, 0),
    };
    let mut comments = comments(from, view);
    let default_type = match (reader, timer) {
        (Reader::Server(_), Some((timer, _))) => {
            let name = &from.metrics[timer].name;
            comments
                .iter_mut()
                .filter(|text| text.starts_with(name))
                .for_each(|text| text.replace_range(..name.len(), "samples"));
            CPU
        }
        _ => {
            comments.extend(
                from.metrics
                    .iter()
                    .filter_map(accuracy)
                    .map(|comment| comment.to_string()),
            );
            &main_metric.name
        }
    };
    let program = program(from, view);
    let mappings = tables.mappings(program);
    let nanoseconds = |all: u128| all.try_into().unwrap_or(0);
    let mut profile = Profile {
        sample_types: tables.sample_types(),
        samples: view
            .samples
            .iter()
            .map(|sample| tables.sample(view, sample))
            .collect(),
        locations: (0..tables.locations.len())
            .map(|index| tables.location(index, &mappings))
            .collect(),
        mappings,
        functions: (1..)
            .zip(&tables.functions)
            .map(|(id, (&(name, file_name, start), _))| Function {
                id,
                name,
                file_name,
                start_line: start.into(),
            })
            .collect(),
        time_nanos: nanoseconds(
            from.runs
                .iter()
                .filter_map(|run| run.start)
                .min()
                .unwrap_or_default()
                .as_nanos(),
        ),
        duration_nanos: nanoseconds(
            from.runs
                .iter()
                .filter_map(|run| run.elapsed)
                .map(|time| time.as_nanos())
                .sum(),
        ),
        period_type,
        period,
        comments: comments
            .into_iter()
            .map(|comment| tables.string(comment))
            .collect(),
        default_sample_type: tables.string(default_type),
        strings: tables.strings.into_iter().map(String::into_bytes).collect(),
    };
    program.inspect(|program| profile.mappings[..=program.index()].rotate_right(1));
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}
