//! pprof's format: a gzipped protocol buffer. Ids count from 1.

use super::{comments, name_of, path_of};
use crate::{
    analysis::{Charged, Site, View},
    console::printable,
    profile::{self, Accuracy, Id, LabelValue, LocationId, Period},
};
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;
use std::io::{self, Write};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
    #[prost(int64, tag = "3")]
    number: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(uint64, tag = "5")]
    file_name: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_file_names: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file_name: u64,
}

struct Tables {
    strings: IndexSet<String>,
    /// Each with the number of inlined frames that charging passed over.
    locations: IndexSet<(LocationId, usize)>,
    /// Name and file.
    functions: IndexSet<(u64, u64)>,
}

impl Tables {
    fn string(&mut self, text: impl Into<String>) -> u64 {
        self.strings.insert_full(text.into()).0 as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        let unit = if matches!(unit, "bytes" | "nanoseconds") { unit } else { "count" };
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn sample(&mut self, from: &profile::Profile, view: &View, sample: &Charged) -> Sample {
        let starts =
            view.sites_with_kernel(from, sample).enumerate().filter(|(index, site)| *index == 0 || site.depth == 0);
        let locations = starts.map(|(_, site)| self.locations.insert_full((site.location, site.depth)).0 as u64 + 1);
        let (locations, thread) = (locations.collect(), &from.threads[sample.thread]);
        let labels =
            [("thread", thread.name.clone()), ("pid", thread.pid.to_string()), ("tid", thread.tid.to_string())];
        let mut labels: Vec<Label> = labels.into_iter().map(|(key, text)| self.label(key, text, 0)).collect();
        for profile::Label { name, value } in sample.labels.iter().flat_map(|&id| &from.labels[id]) {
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
        Sample { locations, values: sample.amounts.values.to_vec(), labels }
    }

    fn label(&mut self, key: &str, text: String, number: i64) -> Label {
        Label { key: self.string(key), text: self.string(text), number }
    }

    /// Its address is a file offset, since its mapping starts at 0 in both memory and file.
    fn location(&mut self, from: &profile::Profile, index: usize) -> Location {
        let (id, skipped) = self.locations[index];
        let location = &from.locations[id];
        let lines = location.frames.iter().enumerate().skip(skipped).map(|(depth, &frame)| {
            let name = self.string(name_of(from, Site { location: id, depth, module: location.module, frame }));
            let file = self.string(frame.file.map(|file| path_of(from, file)).unwrap_or_default());
            Line { function: self.functions.insert_full((name, file)).0 as u64 + 1, line: frame.line.into() }
        });
        Location {
            id: index as u64 + 1,
            mapping: location.module.index() as u64 + 1,
            address: location.offset.map_or(0, |offset| offset.0),
            lines: lines.collect(),
        }
    }
}

pub fn write(out: &mut dyn Write, from: &profile::Profile, view: &View) -> io::Result<()> {
    let mut tables = Tables { strings: [String::new()].into(), locations: IndexSet::new(), functions: IndexSet::new() };
    let main_metric = &from.metrics[view.ranked];
    let (period_type, period) = match main_metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(period)) => (Some(tables.value_type("cpu", "nanoseconds")), period),
        Accuracy::Sampled(Period::Events(period)) => (Some(tables.value_type(&main_metric.name, "count")), period),
        _ => (None, 0),
    };
    let mapping = |(id, module): (profile::ModuleId, &profile::Module)| Mapping {
        id: id.index() as u64 + 1,
        memory_limit: 1 << 57,
        file_name: tables.string(printable(&module.path)),
        build_id: if module.has_build_id { tables.string(&module.id) } else { 0 },
        has_functions: true,
        has_file_names: true,
        has_line_numbers: true,
        has_inline_frames: true,
    };
    let profile = Profile {
        mappings: from.modules.entries().map(mapping).collect(),
        sample_types: from.metrics.iter().map(|metric| tables.value_type(&metric.name, metric.unit.name())).collect(),
        samples: view.samples.iter().map(|sample| tables.sample(from, view, sample)).collect(),
        locations: (0..tables.locations.len()).map(|index| tables.location(from, index)).collect(),
        functions: (1..)
            .zip(&tables.functions)
            .map(|(id, &(name, file_name))| Function { id, name, file_name })
            .collect(),
        period_type,
        period,
        comments: comments(from, view).into_iter().map(|comment| tables.string(comment)).collect(),
        default_sample_type: tables.string(&main_metric.name),
        strings: tables.strings.into_iter().collect(),
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}
