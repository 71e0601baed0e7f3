//! The profile as the viewer's script reads it; `viewer/data.d.ts` has the same
//! shape. Large tables are stored by column, and -1 stands for none.

use crate::{
    analysis::{View, heap::live_by, short_paths},
    console::printable,
    profile::{Accuracy, Cut, FIRST_STEP, Frame, Id, LocationId, ModuleId, Origin, Profile, function::brief},
    render::{advice, listing::shown},
};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

#[derive(Serialize)]
pub struct Data<'a> {
    title: String,
    warnings: Vec<String>,
    metrics: Vec<Metric<'a>>,
    threads: Vec<String>,
    modules: Vec<String>,
    functions: Vec<String>,
    brief_names: Vec<String>,
    files: Vec<File>,
    frames: Frames,
    nodes: Nodes,
    samples: Samples,
    /// From a frame, to a frame, and how often.
    edges: Vec<(i32, i32, u64)>,
    heap: Option<HeapHistory<'a>>,
}

#[derive(Serialize)]
struct Metric<'a> {
    name: &'a str,
    unit: &'a str,
    in_margin: bool,
    is_estimate: bool,
    /// Whether shares are also of what has no stack.
    is_wall_time: bool,
    kernel: u64,
    unknown: u64,
    lost: u64,
}

#[derive(Serialize)]
struct HeapHistory<'a> {
    live_bytes: &'a [(u64, u64)],
    sizes: &'a [u64],
    /// The time that `lines` divide evenly, and the largest lines with their live bytes.
    span: (u64, u64),
    lines: Vec<(String, Vec<u64>)>,
}

#[derive(Serialize)]
struct File {
    path: String,
    short: String,
    is_stale: bool,
    text: Option<String>,
}

#[derive(Default, Serialize)]
struct Frames {
    module: Vec<i32>,
    name: Vec<i32>,
    file: Vec<i32>,
    line: Vec<u32>,
}

/// The call tree, inlined frames included. A parent comes before its children.
#[derive(Serialize)]
struct Nodes {
    parent: Vec<i32>,
    frame: Vec<i32>,
}

#[derive(Serialize)]
struct Samples {
    node: Vec<i32>,
    thread: Vec<i32>,
    /// A column for each metric.
    values: Vec<Vec<u64>>,
}

#[derive(Hash, PartialEq, Eq)]
enum Shown {
    Frame(ModuleId, Frame),
    /// Stands where the outer frames of a cut stack would.
    Cut(Cut),
}

/// In the order of [`Cut`].
const CUT_NAMES: [&str; 4] = [
    "[cut: deeper than the stack copy]",
    "[cut: no unwind information]",
    "[cut: unreadable page]",
    "[cut: another stack]",
];

fn index_of(id: Option<impl Id>) -> i32 {
    id.map_or(-1, |id| id.index() as i32)
}

impl<'a> Data<'a> {
    pub fn of(profile: &'a Profile, view: &View) -> Self {
        let mut frames = IndexSet::<Shown, FxBuildHasher>::default();
        let mut frame_index = |shown| frames.insert_full(shown).0 as i32;
        let mut nodes = IndexSet::<(i32, i32), FxBuildHasher>::default();
        let leaves = view.samples.iter().map(|sample| {
            let sites = view.sites(profile, sample).map(|site| Shown::Frame(site.module, site.frame));
            let stack: Vec<i32> = sites.chain(sample.cut.map(Shown::Cut)).map(&mut frame_index).collect();
            stack.into_iter().rev().fold(-1, |parent, frame| nodes.insert_full((parent, frame)).0 as i32)
        });
        let samples = Samples {
            node: leaves.collect(),
            thread: view.samples.iter().map(|sample| index_of(Some(sample.thread))).collect(),
            values: (0..profile.metrics.len())
                .map(|metric| view.samples.iter().map(|sample| sample.amounts[metric]).collect())
                .collect(),
        };
        let mut at =
            |id: LocationId| frame_index(Shown::Frame(profile.locations[id].module, profile.locations[id].frames[0]));
        let edges = profile
            .flow
            .iter()
            .flat_map(|flow| &flow.edges)
            .map(|edge| (at(edge.from), at(edge.to), edge.count))
            .collect();
        let (parent, frame) = nodes.into_iter().unzip();
        Self {
            title: printable(profile.title()),
            warnings: advice::saved_warnings(profile).into_iter().map(printable).collect(),
            metrics: metrics(profile, view),
            threads: profile
                .threads
                .iter()
                .map(|thread| format!("{} ({})", printable(&thread.name), thread.tid))
                .collect(),
            modules: profile.modules.iter().map(|module| printable(module.name())).collect(),
            functions: profile.functions.iter().map(printable).chain(CUT_NAMES.map(str::to_owned)).collect(),
            brief_names: profile.functions.iter().map(|name| printable(brief(name))).collect(),
            files: files(profile),
            frames: columns(profile, frames),
            nodes: Nodes { parent, frame },
            samples,
            edges,
            heap: profile.heap.as_ref().map(|heap| HeapHistory {
                live_bytes: &heap.live_bytes,
                sizes: &heap.sizes,
                span: (view.span.start, view.span.end),
                lines: live_lines(profile, view),
            }),
        }
    }
}

fn live_lines(profile: &Profile, view: &View) -> Vec<(String, Vec<u64>)> {
    const LINES: usize = 5;
    const MOST_PARTS: u64 = 200;
    let (paths, parts) =
        (short_paths(profile), (view.span.end - view.span.start).div_ceil(FIRST_STEP).clamp(1, MOST_PARTS));
    let name = |frame: Frame| match frame.source_line() {
        Some((file, line)) => format!("{}:{line}", printable(&paths[file])),
        None => printable(brief(profile.function_name(frame.function))),
    };
    let lines = live_by(profile, view, parts as usize, |site| site.frame).into_iter();
    lines.take(LINES).map(|(frame, live)| (name(frame), live)).collect()
}

fn metrics<'a>(profile: &'a Profile, view: &View) -> Vec<Metric<'a>> {
    let metrics = profile.metrics.iter().enumerate().map(|(index, metric)| Metric {
        name: &metric.name,
        unit: metric.unit.name(),
        in_margin: index == view.ranked,
        is_estimate: metric.accuracy.has_variances(),
        is_wall_time: metric.accuracy == Accuracy::Apportioned,
        kernel: view.kernel[index],
        unknown: view.unknown[index],
        lost: view.lost[index],
    });
    metrics.collect()
}

fn files(profile: &Profile) -> Vec<File> {
    let short_paths = short_paths(profile);
    let files = profile.files.entries().map(|(id, file)| File {
        path: printable(&file.path),
        short: printable(&short_paths[id]),
        is_stale: file.origin == Origin::Stale,
        text: file.text.as_ref().map(|_| file.lines().into_iter().map(shown).collect::<Vec<_>>().join("\n")),
    });
    files.collect()
}

fn columns(profile: &Profile, frames: impl IntoIterator<Item = Shown>) -> Frames {
    let mut columns = Frames::default();
    for shown in frames {
        let (module, name, Frame { file, line, .. }) = match shown {
            Shown::Frame(module, frame) => (Some(module), index_of(frame.function), frame),
            Shown::Cut(cut) => (None, profile.functions.len() as i32 + cut as i32, Frame::default()),
        };
        columns.module.push(index_of(module));
        columns.name.push(name);
        columns.file.push(index_of(file));
        columns.line.push(line);
    }
    columns
}
