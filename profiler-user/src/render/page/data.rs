//! The data of one profile's page. `Data` in `viewer/data.d.ts` mirrors it.

use super::{
    hot_lines::{self, InstructionNumbers},
    metrics::{self, MetricData},
    samples::{LIMITS, Limits, Samples},
    sources::Sources,
    tree::STAND_INS,
};
use crate::{
    console::printable,
    locate::Finder,
    render::{
        advice::{self, StaleSource},
        flow,
    },
    symbolize::assembly::{Assembly, Hit},
};
use lineheat_analysis::query::{
    Focus, NamingRule, QueryEngine, Selection, Unplaced, View, short_paths,
};
use lineheat_model::{
    numbers::grouped,
    profile::{
        FileId, Id, ModuleId, Profile, SourceFile, Table,
        flow::{LineFlow, SourceLine},
        wall::ThreadState,
    },
};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

pub struct Page<'a> {
    profile: &'a Profile,
    selection: &'a Selection,
    /// The view's focus is the page's scope of the user's code.
    view: View,
    limits: Limits,
}

/// The facts that a page can have besides the profile.
#[derive(Default)]
pub struct Extras<'a> {
    /// The finder gives the fixes for missing sources and debuginfo.
    pub finder: Option<&'a Finder>,
    /// The instructions around the page's [hits](Page::hits).
    pub assembly: Assembly,
}

/// The index of a file, and the number of a line in it.
type LineData = (usize, u32);

fn line_data((file, line): SourceLine) -> LineData {
    (file.index(), line)
}

#[derive(Serialize)]
struct Data<'a> {
    title: String,
    warnings: Vec<String>,
    notes: Vec<String>,
    /// Whether the page opens on all code, and not on the user's. It opens as every other reader shows the profile.
    opens_on_everything: bool,
    metrics: Vec<MetricData<'a>>,
    ranked: usize,
    vocabulary: Vocabulary,
    threads: Vec<ThreadData>,
    modules: Vec<ModuleData>,
    functions: Vec<String>,
    brief_names: Vec<String>,
    /// The functions that the compiler wrote into the user's files, which do not count as the user's code.
    compiler_made: Vec<usize>,
    files: Vec<FileData>,
    texts: Sources,
    #[serde(flatten)]
    samples: Samples,
    /// The start and the end of the selected time, in nanoseconds.
    span: (u64, Option<u64>),
    assembly: Vec<LineAssembly>,
    timings: Vec<Timing>,
    heap: Option<HeapData<'a>>,
}

/// The words and thresholds that the page shares with the other outputs.
#[derive(Serialize)]
struct Vocabulary {
    thread_states: [&'static str; ThreadState::ALL.len()],
    unplaced: [&'static str; Unplaced::ALL.len()],
    // The fields of the `NamingRule`.
    min_share: f64,
    whole_share: f64,
    max_parts: usize,
}

impl Vocabulary {
    fn new() -> Self {
        let NamingRule {
            min_share,
            whole_share,
            max_parts,
        } = NamingRule::DEFAULT;
        Self {
            thread_states: ThreadState::ALL.map(ThreadState::words),
            unplaced: Unplaced::ALL.map(Unplaced::words),
            min_share,
            whole_share,
            max_parts,
        }
    }
}

#[derive(Serialize)]
struct ThreadData {
    name: String,
    process: String,
    pid: u32,
    tid: u32,
}

#[derive(Serialize)]
struct ModuleData {
    name: String,
    is_kernel: bool,
    passes_cost_to_caller: bool,
    /// How to get lines for the module's code that has none.
    advice: Option<String>,
}

#[derive(Serialize)]
struct FileData {
    path: String,
    short: String,
    is_own: bool,
    /// The index of the copy that stands for this source in all binaries.
    canonical: usize,
    /// An index into the page's texts.
    text: Option<usize>,
    /// Why the file's text is missing or in doubt, with the fix.
    fault: Option<String>,
}

/// The instructions of one line in one binary.
#[derive(Serialize)]
struct LineAssembly {
    line: LineData,
    instructions: Vec<String>,
}

/// The measurements of one line by `times`, in nanoseconds.
#[derive(Serialize)]
struct Timing {
    line: LineData,
    average: Option<u64>,
    median: Option<u64>,
    p99: Option<u64>,
    longest: u64,
    /// Whether `median`, `p99` and `longest` are lower bounds.
    is_in_pieces: bool,
    /// Whether the line's count is in doubt.
    is_doubtful: bool,
    /// The shortest time of one run that can be told from the probes' cost.
    resolution: u64,
    /// The shortest time of all runs together that can be told from the probes' cost.
    bound: u64,
    untimed: u64,
    /// The lines that ran next, each with its count.
    next: Vec<(LineData, u64)>,
}

impl Timing {
    fn of(line: SourceLine, flow: &LineFlow) -> Self {
        Self {
            line: line_data(line),
            average: flow.average(),
            median: flow.percentile(50),
            p99: flow.percentile(99),
            longest: flow.longest(),
            is_in_pieces: flow.is_in_pieces(),
            is_doubtful: flow.is_doubtful,
            resolution: flow.resolution(),
            bound: flow.bound,
            untimed: flow.untimed,
            next: flow
                .successors
                .iter()
                .map(|(&next, &count)| (line_data(next), count))
                .collect(),
        }
    }
}

/// A heap's history, which is always of all threads and all the time.
#[derive(Serialize)]
struct HeapData<'a> {
    live_bytes: &'a [(u64, u64)],
    sizes: &'a [u64],
    /// Whether the page's samples are of only some threads.
    has_some_threads: bool,
    /// Whether the page's samples are of only a part of the time.
    has_part_of_time: bool,
}

impl<'a> Page<'a> {
    pub fn new(profile: &'a Profile, selection: &'a Selection) -> Self {
        let view = View {
            focus: Focus::by_rules_or_on_own_code(profile),
            ..View::with_every_peak(profile, selection)
        };
        Self {
            profile,
            selection,
            view,
            limits: LIMITS,
        }
    }

    /// Returns the instructions that the samples of the hot lines are on.
    pub fn hits(&self) -> BTreeMap<ModuleId, Vec<Hit>> {
        hot_lines::hits(self.profile, &self.view)
    }

    pub fn write(&self, out: &mut dyn Write, extras: &Extras) -> io::Result<()> {
        super::write(out, super::PROFILE, &self.data(extras))
    }

    fn data(&self, extras: &Extras) -> Data<'a> {
        let Self {
            profile, selection, ..
        } = *self;
        let engine = QueryEngine::new(profile, &self.view);
        let instructions = InstructionNumbers::new(profile, &self.view, &extras.assembly);
        let samples = Samples::of(&engine, selection, self.limits, &instructions);
        let mut texts = Sources::default();
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let labels = profile
            .functions
            .iter()
            .map(|function| printable(function.label()));
        Data {
            title: printable(profile.title()),
            warnings: profile.warnings().into_iter().map(printable).collect(),
            notes: self.notes(&samples).into_iter().map(printable).collect(),
            opens_on_everything: Focus::of(profile, &profile.focus).is_empty(),
            metrics: metrics::of(profile),
            ranked: self.view.ranked,
            vocabulary: Vocabulary::new(),
            threads: threads(profile),
            modules: modules(profile, extras.finder),
            functions: labels.chain(STAND_INS.map(str::to_owned)).collect(),
            brief_names: profile
                .functions
                .iter()
                .map(|function| printable(function.brief_label()))
                .collect(),
            compiler_made: profile
                .functions
                .entries()
                .filter(|&(id, _)| self.view.focus.is_compiler_made(id))
                .map(|(id, _)| id.index())
                .collect(),
            files: self.files(&engine, &mut texts, extras.finder),
            texts,
            samples,
            span: (
                selection.from.map_or(0, nanoseconds),
                selection.to.map(nanoseconds),
            ),
            assembly: assembly(&engine, &extras.assembly),
            timings: engine
                .flow_by_line()
                .iter()
                .map(|(&line, flow)| Timing::of(line, flow))
                .collect(),
            heap: profile.heap.as_ref().map(|heap| HeapData {
                live_bytes: &heap.live_bytes,
                sizes: &heap.sizes,
                has_some_threads: selection.has_tasks(),
                has_part_of_time: selection.has_times(),
            }),
        }
    }

    fn notes(&self, samples: &Samples) -> Vec<String> {
        let Self {
            profile, selection, ..
        } = *self;
        let mut notes = Vec::new();
        if let Some(share) = samples.share_without_callers {
            notes.push(format!(
                "a page holds {} frames, so the smallest stacks ({share:.1}% of the cost) have their lines but no callers; \
                 --thread, --from and --to choose a part that fits",
                grouped(self.limits.nodes as u64)
            ));
        }
        if selection.has_tasks() {
            let names = [&selection.threads[..], &selection.processes[..]].concat();
            notes.push(format!(
                "this page holds only the threads of {}",
                names.join(", ")
            ));
        }
        if selection.has_times() {
            notes.push("this page holds only the time that --from and --to chose".to_owned());
        }
        notes.extend(advice::estimates(profile));
        notes.extend(advice::unseen_time(profile));
        notes.extend(advice::truncated_stacks(profile, &self.view));
        notes.extend(flow::remarks(profile));
        notes
    }

    fn files(
        &self,
        engine: &QueryEngine,
        texts: &mut Sources,
        finder: Option<&Finder>,
    ) -> Vec<FileData> {
        let profile = self.profile;
        let short_paths = short_paths(profile);
        let text_indices = self.add_texts(texts);
        let files = profile.files.entries().map(|(id, file)| FileData {
            path: printable(&file.path),
            short: printable(&short_paths[id]),
            is_own: self.view.focus.holds(id),
            canonical: engine.sources.canonical(id).index(),
            text: text_indices[id],
            fault: self.fault_of(file, text_indices[id], finder).map(printable),
        });
        files.collect()
    }

    /// Adds the files' texts, costliest first, for as long as they fit. Returns the index of each.
    fn add_texts(&self, texts: &mut Sources) -> Table<FileId, Option<usize>> {
        let profile = self.profile;
        let mut weights = profile.files.map(|_| 0.0f64);
        for sample in &self.view.samples {
            for site in hot_lines::attributed_sites(profile, &self.view, sample)
                .into_iter()
                .flatten()
            {
                if let Some(file) = site.frame.file {
                    weights[file] += hot_lines::weight(&self.view, sample);
                }
            }
        }
        let mut costliest_first: Vec<_> = profile.files.entries().collect();
        costliest_first.sort_by(|&(one, _), &(other, _)| weights[other].total_cmp(&weights[one]));
        let mut indices = profile.files.map(|_| None);
        for (id, file) in costliest_first {
            indices[id] = texts.add(file);
        }
        indices
    }

    fn fault_of(
        &self,
        file: &SourceFile,
        text_index: Option<usize>,
        finder: Option<&Finder>,
    ) -> Option<String> {
        if file.text.is_none() {
            Some(match finder {
                Some(finder) => format!("the source {}", finder.source_fault(&file.path)),
                None => "the source was not found".to_owned(),
            })
        } else if text_index.is_none() {
            Some("the page had no room for this source; `lineheat annotate` shows it".to_owned())
        } else {
            StaleSource::of(self.profile, file).map(|stale| stale.message)
        }
    }
}

fn threads(profile: &Profile) -> Vec<ThreadData> {
    let threads = profile.threads.iter().map(|thread| ThreadData {
        name: printable(&thread.name),
        process: printable(&thread.process),
        pid: thread.pid,
        tid: thread.tid,
    });
    threads.collect()
}

fn modules(profile: &Profile, finder: Option<&Finder>) -> Vec<ModuleData> {
    let modules = profile.modules.entries().map(|(id, module)| ModuleData {
        name: printable(module.name()),
        is_kernel: module.is_kernel(),
        passes_cost_to_caller: module.passes_cost_to_caller(),
        advice: finder
            .and_then(|finder| advice::missing_debuginfo(profile, finder, id, "this code"))
            .map(printable),
    });
    modules.collect()
}

fn assembly(engine: &QueryEngine, assembly: &Assembly) -> Vec<LineAssembly> {
    let lines = assembly.iter().map(|(&line, instructions)| LineAssembly {
        line: line_data(engine.sources.canonical_line(line)),
        instructions: instructions
            .iter()
            .map(|instruction| printable(&instruction.text))
            .collect(),
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::example::{Example, ticks};

    #[test]
    fn past_its_size_a_page_keeps_the_costliest_callers_and_every_line_and_says_so() {
        let profile = Example::of(&[ticks()])
            .add("slow@/a.c:1 < first@/a.c:2 < main@/a.c:3", &[90])
            .add("quick@/a.c:4 < second@/a.c:5 < main@/a.c:6", &[10])
            .finish();
        let page_of = |nodes| {
            let selection = Selection::default();
            let page = Page {
                limits: Limits { nodes, ..LIMITS },
                ..Page::new(&profile, &selection)
            };
            serde_json::to_value(page.data(&Extras::default())).unwrap()
        };
        let whole = page_of(6);
        let cut = page_of(3);
        // A number below 32 is the character that many after `?`. The frame for the missing callers has line 0.
        assert_eq!(
            [&whole["frames"]["line"], &cut["frames"]["line"]],
            ["BA@EDC", "BA@?C"]
        );
        assert_eq!(whole["values"], cut["values"]);
        assert!(
            cut["notes"][0]
                .as_str()
                .unwrap()
                .contains("the smallest stacks (10.0% of the cost) have their lines")
        );
        assert!(!whole["notes"].to_string().contains("smallest stacks"));
    }
}
