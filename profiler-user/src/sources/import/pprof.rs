//! pprof's files, with lines or with only addresses.

use super::{Source, Unidentified, damaged, distinct};
use crate::{
    elf::{self, FileOffset},
    pprof::{self, CPU, Comment},
    recording::{Binary, Recording},
    stacks::Recorder,
    symbolize::demangle::{demangle, linkage_name, parameters},
};
use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use flate2::read::MultiGzDecoder;
use lineheat_model::{
    limits::{self, IMPORTED_METRICS, PPROF_BYTES, PPROF_ROWS, mebibytes},
    numbers::grouped,
    profile::{
        Accuracy, Count, Frame, Function, Key, Label, LabelValue, LocationId, Metric, Module,
        ModuleId, ModuleKind, Names, Period, Place, Profile, Run, Thread, ThreadId, Unit, path,
        wall,
    },
};
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    io::{ErrorKind, Read},
    time::Duration,
};

const GZIP: &[u8] = b"\x1f\x8b";
/// The format's last field.
const LAST_TAG: u32 = 15;
/// The most memory that decoding takes for each entry of the file, and for each byte within the entries.
const MEMORY_PER_ENTRY: u64 = 144;
const MEMORY_PER_BYTE: u64 = 12;
const CUT: &str = "it is cut short before its names; copy or record it again";

/// A file that is not compressed has no magic, and starts with any field.
pub fn may_start(start: &[u8]) -> bool {
    start.starts_with(GZIP)
        || matches!(
            start.first(),
            Some(0x0a | 0x12 | 0x1a | 0x22 | 0x2a | 0x32 | 0x48 | 0x50 | 0x5a)
        )
}

pub fn read(start: &[u8], input: impl Read, source: &Source) -> Result<Option<Recording>> {
    let mut bytes = Vec::new();
    let is_packed = start.starts_with(GZIP);
    let input: Box<dyn Read> = if is_packed {
        Box::new(MultiGzDecoder::new(input))
    } else {
        Box::new(input)
    };
    let is_cut = match input.take(PPROF_BYTES + 1).read_to_end(&mut bytes) {
        Ok(_) => false,
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
        Err(error) => return Err(damaged(error)),
    };
    ensure!(
        bytes.len() as u64 <= PPROF_BYTES,
        "it unpacks to more than the limit of {}",
        mebibytes(PPROF_BYTES)
    );
    let whole = whole_fields(&bytes)?;
    let message = pprof::Profile::decode(whole)
        .ok()
        .filter(|message| !message.sample_types.is_empty());
    let Some(message) =
        message.filter(|message| message.strings.first().is_some_and(Vec::is_empty))
    else {
        ensure!(!is_cut, CUT);
        return Ok(None);
    };
    ensure!(
        message.sample_types.len() <= IMPORTED_METRICS,
        "it has more than the limit of {IMPORTED_METRICS} sample types"
    );
    Importer::new(&message, source, is_cut || whole.len() < bytes.len())?
        .finish()
        .map(Some)
}

/// As far as the bytes are the format's fields. It fails if they are too many to decode.
fn whole_fields(bytes: &[u8]) -> Result<&[u8]> {
    let mut rest = bytes;
    let mut length = 0;
    for entries in 0..PPROF_ROWS as u64 {
        let key = decode_key(&mut rest)
            .ok()
            .filter(|&(tag, _)| tag <= LAST_TAG);
        if key.is_none_or(|(tag, kind)| {
            skip_field(kind, tag, &mut rest, DecodeContext::default()).is_err()
        }) {
            limits::check_memory(entries * MEMORY_PER_ENTRY + length as u64 * MEMORY_PER_BYTE)?;
            return Ok(&bytes[..length]);
        }
        length = bytes.len() - rest.len();
    }
    anyhow::bail!(
        "it has more than the limit of {} entries",
        grouped(PPROF_ROWS as u64)
    )
}

struct Importer<'a> {
    message: &'a pprof::Profile,
    source: &'a Source,
    recorder: Recorder,
    names: Names,
    comments: Vec<Comment>,
    /// For each metric, its sample type and how much of the metric's unit one of that is.
    columns: Vec<(usize, u64)>,
    threads: FxHashMap<(u32, u32, String, String), ThreadId>,
}

fn string(message: &pprof::Profile, index: u64) -> &[u8] {
    message
        .strings
        .get(index as usize)
        .map_or(&[], Vec::as_slice)
}

fn text(message: &pprof::Profile, index: u64) -> String {
    string(message, index).to_str_lossy().into_owned()
}

/// With how much of the metric's unit one of the file's is.
fn unit(name: &str, unit: &str) -> (Unit, u64) {
    match unit {
        "microseconds" => (Unit::Nanoseconds, 1_000),
        "milliseconds" => (Unit::Nanoseconds, 1_000_000),
        "seconds" => (Unit::Nanoseconds, 1_000_000_000),
        "count" if name == "samples" => (Unit::named(name), 1),
        "count" | "" => (Unit::named("events"), 1),
        other => (Unit::named(other), 1),
    }
}

fn accuracy(message: &pprof::Profile, comments: &[Comment], column: usize, name: &str) -> Accuracy {
    let told = comments.iter().find_map(|comment| match *comment {
        Comment::Sampled(ref of, period, true) if of == name => {
            Some(Accuracy::Sampled(Period::Nanoseconds(period)))
        }
        Comment::Sampled(ref of, period, false) if of == name => {
            Some(Accuracy::Sampled(Period::Events(period)))
        }
        Comment::ByBytes(ref of, sample_bytes) if of == name => {
            Some(Accuracy::Estimated { sample_bytes })
        }
        Comment::Estimated(ref of) if of == name => Some(Accuracy::Apportioned),
        _ => None,
    });
    let is_own = comments
        .iter()
        .any(|comment| matches!(comment, Comment::Sampled(..)));
    let period_type = message
        .period_type
        .as_ref()
        .filter(|_| message.period != 0 && !is_own);
    let period = period_type.map(|kind| unit("", &text(message, kind.unit)));
    told.unwrap_or_else(|| {
        match period.map(|(unit, scale)| (unit, message.period.saturating_mul(scale))) {
            Some((Unit::Nanoseconds, period)) if name == "samples" => {
                Accuracy::Sampled(Period::Nanoseconds(period))
            }
            Some((Unit::Nanoseconds, period)) if name == CPU => {
                let values = message
                    .samples
                    .iter()
                    .filter_map(|sample| u64::try_from(*sample.values.get(column)?).ok());
                let events = values.fold(0, u64::saturating_add);
                Accuracy::Weighted {
                    samples: events / period,
                    events,
                }
            }
            Some((Unit::Bytes, sample_bytes @ 2..)) => Accuracy::Estimated { sample_bytes },
            Some((Unit::Count(_), period @ 2..)) if name == "samples" => {
                Accuracy::Sampled(Period::Events(period))
            }
            Some((_, 2..)) => Accuracy::Apportioned,
            _ => Accuracy::Exact,
        }
    })
}

impl<'a> Importer<'a> {
    fn new(message: &'a pprof::Profile, source: &'a Source, is_cut: bool) -> Result<Self> {
        let comments = Vec::from_iter(
            message
                .comments
                .iter()
                .filter_map(|&index| Comment::parse(&text(message, index))),
        );
        // lineheat's own export adds CPU time to the counts that it follows from.
        let is_derived = |name: &str| {
            name == CPU
                && comments
                    .iter()
                    .any(|comment| matches!(comment, Comment::Sampled(.., true)))
        };
        let mut metrics = Vec::<Metric>::new();
        let mut columns = Vec::new();
        let mut margin = None;
        for (column, kind) in message.sample_types.iter().enumerate() {
            let name = text(message, kind.name);
            ensure!(!name.is_empty() || !is_cut, CUT);
            if is_derived(&name) {
                continue;
            }
            let (unit, scale) = unit(&name, &text(message, kind.unit));
            let accuracy = accuracy(message, &comments, column, &name);
            let unit = if matches!(accuracy, Accuracy::Sampled(_)) {
                Unit::named("samples")
            } else {
                unit
            };
            margin = margin.or((kind.name == message.default_sample_type).then_some(metrics.len()));
            let name = distinct(&name, |name| {
                metrics.iter().any(|metric| metric.name == name)
            });
            metrics.push(Metric {
                accuracy,
                ..Metric::exact(&name, unit)
            });
            columns.push((column, scale));
        }
        let margin = margin
            .or(metrics.len().checked_sub(1))
            .context("it has no sample type")?;
        let told = comments.iter().filter_map(|comment| {
            if let Comment::Warning(text) = comment {
                Some(text.clone())
            } else {
                None
            }
        });
        let cut = is_cut.then(|| {
            "the file is cut short, so some names or samples may be missing; copy it again"
                .to_owned()
        });
        let known =
            |nanoseconds: u64| (nanoseconds != 0).then(|| Duration::from_nanos(nanoseconds));
        let program = message
            .mappings
            .first()
            .map(|mapping| text(message, mapping.file_name))
            .filter(|path| !path.is_empty());
        let run = Run {
            title: program.unwrap_or_else(|| source.name.clone()),
            collector: Run::BY_PPROF.to_owned(),
            is_incomplete: is_cut
                || comments
                    .iter()
                    .any(|comment| matches!(comment, Comment::Incomplete)),
            start: known(message.time_nanos),
            elapsed: known(message.duration_nanos),
            has_callers: message
                .samples
                .iter()
                .any(|sample| sample.locations.len() > 1),
            warnings: told.chain(cut).collect(),
            ..Run::default()
        };
        let profile = Profile::of_run(run, metrics, vec![margin]);
        let names = Names::of(&profile);
        let threads = FxHashMap::default();
        Ok(Self {
            message,
            source,
            recorder: Recorder::new(profile),
            names,
            comments,
            columns,
            threads,
        })
    }

    fn finish(mut self) -> Result<Recording> {
        let message = self.message;
        let locations = self.locations();
        let mut negative = 0;
        let mut stack = Vec::new();
        for sample in &message.samples {
            stack.clear();
            stack.extend(sample.locations.iter().map_while(|id| locations.get(id)));
            let place = self
                .recorder
                .stack(&stack)
                .map_or(Place::Unknown, Place::Stack);
            let key = self.key(place, &sample.labels);
            for (metric, &(column, scale)) in self.columns.iter().enumerate() {
                let value = *sample
                    .values
                    .get(column)
                    .ok_or_else(|| damaged("a sample is incomplete"))?;
                negative += u64::from(value < 0);
                let amount = u64::try_from(value).unwrap_or(0).saturating_mul(scale);
                let variance = match self.recorder.builder.profile.metrics[metric].accuracy {
                    Accuracy::Weighted { samples, events } => {
                        amount as f64 * events as f64 / samples.max(1) as f64
                    }
                    _ => 0.0,
                };
                self.recorder.builder.add(
                    key,
                    metric,
                    Count {
                        amount,
                        variance,
                        time: None,
                    },
                );
            }
        }
        let builder = &mut self.recorder.builder;
        for comment in &self.comments {
            if let Comment::Unplaced(name, amounts) = comment
                && let Some(metric) = builder.profile.metric_named(name)
            {
                builder.run().sees_kernel |= amounts[0] != 0;
                for (place, &amount) in [Place::Kernel, Place::Unknown, Place::Lost]
                    .into_iter()
                    .zip(amounts)
                {
                    builder.add(Key::of(place, None), metric, Count::of(amount));
                }
            }
        }
        let left_out = format!(
            "{} values are negative, as in a difference, and are left out; `lineheat diff` compares two profiles",
            grouped(negative)
        );
        builder
            .run()
            .warnings
            .extend((negative != 0).then_some(left_out));
        Ok(self.recorder.finish())
    }

    fn key(&mut self, place: Place, given: &[pprof::Label]) -> Key {
        let message = self.message;
        let builder = &mut self.recorder.builder;
        let mut thread = (0, 0, String::new(), String::new());
        let mut labels = Vec::new();
        for label in given {
            let name = text(message, label.key);
            let value = text(message, label.text);
            let id = || value.parse().unwrap_or(label.number as u32);
            match &*name {
                "pid" => thread.0 = id(),
                "tid" => thread.1 = id(),
                "thread" => thread.2 = value,
                "process" => thread.3 = value,
                _ if label.text == 0 => labels.push(Label {
                    name,
                    value: LabelValue::Number(label.number),
                }),
                _ => labels.push(Label {
                    name,
                    value: LabelValue::Text(value),
                }),
            }
        }
        let thread = *self
            .threads
            .entry(thread)
            .or_insert_with_key(|(pid, tid, name, process)| {
                let name = [name, process, "all threads"]
                    .into_iter()
                    .find(|name| !name.is_empty())
                    .unwrap_or_default()
                    .to_owned();
                builder.profile.threads.push(Thread {
                    pid: *pid,
                    tid: *tid,
                    name,
                    process: process.clone(),
                    process_id: None,
                })
            });
        Key {
            labels: (!labels.is_empty()).then(|| builder.labels(labels)),
            ..Key::of(place, Some(thread))
        }
    }

    /// By their ids in the file.
    fn locations(&mut self) -> FxHashMap<u64, LocationId> {
        let message = self.message;
        let functions = FxHashMap::from_iter(
            message
                .functions
                .iter()
                .map(|function| (function.id, function)),
        );
        let has_file = |line: &pprof::Line| {
            functions
                .get(&line.function)
                .is_some_and(|function| !string(message, function.file_name).is_empty())
        };
        let with_lines = message
            .locations
            .iter()
            .filter(|location| location.lines.iter().any(has_file));
        let with_lines = FxHashSet::from_iter(with_lines.map(|location| location.mapping));
        let mappings =
            FxHashMap::from_iter(message.mappings.iter().map(|mapping| (mapping.id, mapping)));
        let mut modules = FxHashMap::default();
        let mut found = FxHashMap::default();
        for location in &message.locations {
            let mapping = mappings.get(&location.mapping).copied();
            let module = *modules
                .entry(location.mapping)
                .or_insert_with(|| self.module(mapping, with_lines.contains(&location.mapping)));
            let frame = |line: &pprof::Line| {
                self.frame(module, functions.get(&line.function).copied(), line.line)
            };
            let mut frames = Vec::from_iter(location.lines.iter().map(frame));
            frames.extend(frames.is_empty().then(Frame::default));
            let offset = mapping
                .filter(|_| location.address != 0 && !with_lines.contains(&location.mapping));
            let offset = offset.and_then(|mapping| {
                location
                    .address
                    .checked_sub(mapping.memory_start)?
                    .checked_add(mapping.file_offset)
            });
            let Recorder {
                builder, binaries, ..
            } = &mut self.recorder;
            let id = match offset.map(FileOffset) {
                Some(offset) => builder.location(
                    module,
                    offset,
                    binaries[module]
                        .elf
                        .as_ref()
                        .and_then(|elf| elf.segments.address_of(offset)),
                ),
                None => builder.location_of_frames(module, frames.clone()),
            };
            builder.profile.locations[id].frames = frames;
            found.insert(location.id, id);
        }
        found
    }

    fn module(&mut self, mapping: Option<&pprof::Mapping>, has_lines: bool) -> ModuleId {
        let [path, id] = mapping.map_or([&b""[..]; 2], |mapping| {
            [mapping.file_name, mapping.build_id].map(|index| string(self.message, index))
        });
        let path = if path.is_empty() {
            &b"[unmapped]"[..]
        } else {
            path
        };
        let by_path = || elf::content_hash(path);
        let (module, elf) = match hex::decode(id).ok().filter(|id| !id.is_empty()) {
            Some(id) => {
                let module = Module::new(hex::encode(id), true, path.into());
                let elf = self
                    .source
                    .finder
                    .executable(&module, &Binary::default(), false);
                (module, elf)
            }
            None => {
                let found = self.source.by_path(path);
                self.recorder
                    .builder
                    .run()
                    .warnings
                    .extend(found.warning(path).filter(|_| !has_lines));
                let elf = if let Unidentified::Found(elf) = found {
                    Some(elf)
                } else {
                    None
                };
                let build_id = elf
                    .as_ref()
                    .and_then(|elf| elf.build_id.as_ref())
                    .map(hex::encode);
                let id = build_id.clone().unwrap_or_else(|| {
                    elf.as_ref()
                        .map_or_else(by_path, |elf| elf::content_hash(elf.bytes()))
                });
                (Module::new(id, build_id.is_some(), path.into()), elf)
            }
        };
        // With wall time, the line that entered the kernel pays for its frames.
        let is_wall_time = self
            .recorder
            .builder
            .profile
            .metric_named(wall::METRICS[wall::WALL])
            .is_some();
        let module = if is_wall_time && module.path == Module::KERNEL {
            Module {
                kind: ModuleKind::Kernel,
                ..module
            }
        } else {
            module
        };
        self.recorder.add_module(
            &module,
            Binary {
                elf,
                ..Binary::default()
            },
        )
    }

    fn frame(&mut self, module: ModuleId, function: Option<&pprof::Function>, line: u64) -> Frame {
        let message = self.message;
        let profile = &mut self.recorder.builder.profile;
        let Some(function) = function else {
            return Frame::default();
        };
        let mut name = demangle(string(message, function.name));
        let linkage_name = linkage_name(string(message, function.system_name));
        // An export names an overload with its parameters, which are no part of a function's name.
        if let Some(parameters) = linkage_name.as_deref().and_then(parameters)
            && let Some(without_parameters) = name.strip_suffix(&parameters)
        {
            name = without_parameters.to_owned();
        }
        let path = string(message, function.file_name);
        // An export names a function that is not known after its module.
        let is_named = !name.is_empty() && name != format!("[{}]", profile.modules[module].name());
        let name = is_named.then(|| {
            let start_line = function.start_line.try_into().unwrap_or(0);
            // pprof repeats a function for each file that it has lines in. Only a start line shows a declaration.
            let file = (start_line != 0).then(|| path::normalize(path));
            self.names.function(
                profile,
                Function {
                    linkage_name,
                    file,
                    start_line,
                    ..Function::named(&name)
                },
            )
        });
        let file = (!path.is_empty()).then(|| self.names.file(profile, module, path, None));
        Frame {
            function: name,
            file,
            line: line.try_into().unwrap_or(0),
        }
    }
}
