//! pprof's format: a gzipped protocol buffer. Ids count from 1.

use super::{comments, name_of, path_of};
use crate::{
    analysis::{Focus, Site, sites},
    console::printable,
    profile::{self, Id, LocationId, Period},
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
    /// Each with the number of inlined frames that `--focus` took off it.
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

    fn sample(&mut self, from: &profile::Profile, focus: &Focus, sample: &profile::Sample) -> Sample {
        let mut skipped = sites(from, sample.stack).count() - focus.sites(from, sample.stack).count();
        let mut locations = Vec::new();
        for id in from.walk(sample.stack) {
            let frames = from.locations[id].frames.len();
            if skipped < frames {
                locations.push(self.locations.insert_full((id, skipped)).0 as u64 + 1);
            }
            skipped = skipped.saturating_sub(frames);
        }
        let thread = &from.threads[sample.thread];
        let labels =
            [("thread", thread.name.clone()), ("pid", thread.pid.to_string()), ("tid", thread.tid.to_string())];
        let labels =
            labels.into_iter().map(|(key, text)| Label { key: self.string(key), text: self.string(text) }).collect();
        Sample { locations, values: sample.values.clone(), labels }
    }

    /// Its address is a file offset, since its mapping starts at 0 in both memory and file.
    fn location(&mut self, from: &profile::Profile, index: usize) -> Location {
        let (id, skipped) = self.locations[index];
        let location = &from.locations[id];
        let lines = location.frames[skipped..].iter().map(|&frame| {
            let name = self.string(name_of(from, Site { location: id, module: location.module, frame }));
            let file = self.string(frame.file.map(|file| path_of(from, file)).unwrap_or_default());
            Line { function: self.functions.insert_full((name, file)).0 as u64 + 1, line: frame.line.into() }
        });
        Location {
            id: index as u64 + 1,
            mapping: location.module.index() as u64 + 1,
            address: location.offset.0,
            lines: lines.collect(),
        }
    }
}

pub fn write(out: &mut dyn Write, from: &profile::Profile, focus: &Focus) -> io::Result<()> {
    let mut tables = Tables { strings: [String::new()].into(), locations: IndexSet::new(), functions: IndexSet::new() };
    let main_metric = from.metrics.iter().find(|metric| metric.in_margin);
    let (period_type, period) = match main_metric.and_then(|metric| Some((metric, metric.period?))) {
        Some((_, Period::Nanoseconds(period))) => (Some(tables.value_type("cpu", "nanoseconds")), period),
        Some((metric, Period::Events(period))) => (Some(tables.value_type(&metric.name, "count")), period),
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
        sample_types: from.metrics.iter().map(|metric| tables.value_type(&metric.name, &metric.unit)).collect(),
        samples: from.samples.iter().map(|sample| tables.sample(from, focus, sample)).collect(),
        locations: (0..tables.locations.len()).map(|index| tables.location(from, index)).collect(),
        functions: (1..)
            .zip(&tables.functions)
            .map(|(id, &(name, file_name))| Function { id, name, file_name })
            .collect(),
        period_type,
        period,
        comments: comments(from).map(|comment| tables.string(comment)).collect(),
        default_sample_type: main_metric.map_or(0, |metric| tables.string(&metric.name)),
        strings: tables.strings.into_iter().collect(),
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish().map(drop)
}
