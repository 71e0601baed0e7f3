//! The page of one profile.

use super::{
    metrics::{self, Metric},
    samples::{self, LIMITS, Limits, Samples},
    sources::Sources,
    tree::STAND_INS,
};
use crate::{
    console::printable,
    locate::Finder,
    render::advice,
    symbolize::assembly::{Assembly, Hit},
};
use indexmap::IndexMap;
use lineheat_analysis::query::{AttributedSample, Focus, Selection, Site, View, short_paths};
use lineheat_model::{
    numbers::grouped,
    profile::{
        FileId, Id, ModuleId, ModuleKind, Origin, Profile, Table,
        flow::{LineFlow, SourceLine},
    },
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// With the focus and without it, so many lines get their instructions if they have this share in percent.
const HOT_LINES: (usize, f64) = (100, 0.1);

pub struct Page<'a> {
    profile: &'a Profile,
    selection: &'a Selection,
    view: View,
    limits: Limits,
}

/// What is known beside the profile.
#[derive(Default)]
pub struct Extras<'a> {
    pub finder: Option<&'a Finder>,
    /// For the page's [hits](Page::hits).
    pub assembly: Assembly,
    pub opens_on_everything: bool,
}

#[derive(Serialize)]
struct Data<'a> {
    title: String,
    warnings: Vec<String>,
    notes: Vec<String>,
    opens_on_everything: bool,
    metrics: Vec<Metric<'a>>,
    ranked: usize,
    threads: Vec<Thread>,
    modules: Vec<Module>,
    functions: Vec<String>,
    brief_names: Vec<String>,
    files: Vec<File>,
    texts: Sources,
    #[serde(flatten)]
    samples: Samples,
    /// The time that was selected, in nanoseconds.
    span: (u64, Option<u64>),
    /// For each hot line: its file, its number and its instructions. Samples count these from the first line's on.
    assembly: Vec<(usize, u32, Vec<String>)>,
    timings: Vec<Timing>,
    heap: Option<Heap<'a>>,
}

#[derive(Serialize)]
struct Thread {
    name: String,
    process: String,
    pid: u32,
    tid: u32,
}

#[derive(Serialize)]
struct Module {
    name: String,
    is_kernel: bool,
    /// What to do about code that has no lines.
    advice: Option<String>,
}

#[derive(Serialize)]
struct File {
    path: String,
    short: String,
    is_own: bool,
    text: Option<usize>,
    /// Why its text is missing or in doubt, with the remedy.
    fault: Option<String>,
}

/// In nanoseconds.
#[derive(Serialize)]
struct Timing {
    line: (usize, u32),
    average: Option<u64>,
    median: Option<u64>,
    p99: Option<u64>,
    longest: u64,
    /// Whether those three are lower bounds.
    is_in_pieces: bool,
    /// Whether its count is.
    is_doubtful: bool,
    /// The least time that can be told, for one run and for all.
    resolution: u64,
    bound: u64,
    untimed: u64,
    next: Vec<((usize, u32), u64)>,
}

/// Both are of all threads and all the time.
#[derive(Serialize)]
struct Heap<'a> {
    live_bytes: &'a [(u64, u64)],
    sizes: &'a [u64],
    /// Whether the page has only some of the threads, and of the time.
    lacks: (bool, bool),
}

impl<'a> Page<'a> {
    pub fn new(profile: &'a Profile, selection: &'a Selection) -> Self {
        let view = View {
            focus: super::own_files(profile),
            ..View::with_every_peak(profile, selection)
        };
        Self {
            profile,
            selection,
            view,
            limits: LIMITS,
        }
    }

    /// The frames that pay for a sample: with everything shown, and under the focus.
    fn payers(&self, sample: &AttributedSample) -> [Option<Site>; 2] {
        [&Focus::default(), &self.view.focus]
            .map(|focus| focus.sites(self.profile, sample.frames).next())
    }

    fn hit(&self, sample: &AttributedSample, site: Site) -> Option<Hit> {
        // A line's time is measured as a whole, and belongs to none of its instructions.
        let address = self.profile.locations[site.location]
            .address
            .filter(|_| !self.profile.runs[sample.run as usize].sums_threads)?;
        Some(Hit {
            line: site.frame.source_line()?,
            address: address.0,
            depth: site.depth,
            count: 0,
        })
    }

    /// The charged addresses of the hot lines.
    pub fn hits(&self) -> BTreeMap<ModuleId, Vec<Hit>> {
        let mut lines = [(); 2].map(|()| IndexMap::<SourceLine, (f64, FxHashMap<_, Hit>)>::new());
        for sample in &self.view.samples {
            for (lines, site) in lines.iter_mut().zip(self.payers(sample)) {
                if let Some(hit) = site.and_then(|site| self.hit(sample, site)) {
                    let (weight, hits) = lines.entry(hit.line).or_default();
                    *weight += samples::weight(&self.view, sample);
                    hits.insert((hit.address, hit.depth), hit);
                }
            }
        }
        let mut by_module = BTreeMap::<_, Vec<_>>::new();
        for mut lines in lines {
            lines.sort_by(|_, (one, _), _, (other, _)| other.total_cmp(one));
            for ((file, _), (_, hits)) in lines
                .into_iter()
                .take(HOT_LINES.0)
                .filter(|(_, (weight, _))| *weight >= HOT_LINES.1)
            {
                by_module
                    .entry(self.profile.files[file].module)
                    .or_default()
                    .extend(hits.into_values());
            }
        }
        by_module
    }

    pub fn write(&self, out: &mut dyn Write, extras: &Extras) -> io::Result<()> {
        super::write(out, super::PROFILE, &self.data(extras))
    }

    fn samples(&self, assembly: &Assembly) -> Samples {
        let mut next = 0;
        let firsts = FxHashMap::from_iter(assembly.iter().map(|(line, listed)| {
            next += listed.len();
            (line, (next - listed.len(), listed))
        }));
        let hot = FxHashSet::from_iter(
            self.hits()
                .into_values()
                .flatten()
                .map(|hit| (hit.line, hit.address)),
        );
        let instruction = |sample: &AttributedSample, site: Option<Site>| {
            let Hit { line, address, .. } = self
                .hit(sample, site?)
                .filter(|hit| hot.contains(&(hit.line, hit.address)))?;
            let (first, listed) = firsts.get(&line)?;
            Some(
                first
                    + listed
                        .partition_point(|counted| counted.address <= address)
                        .checked_sub(1)?,
            )
        };
        let of_sample =
            |sample: &AttributedSample| self.payers(sample).map(|site| instruction(sample, site));
        Samples::of(
            (self.profile, self.selection, &self.view),
            self.limits,
            of_sample,
        )
    }

    fn data(&self, extras: &Extras) -> Data<'a> {
        let Self {
            profile,
            selection,
            ref view,
            ..
        } = *self;
        let samples = self.samples(&extras.assembly);
        let mut texts = Sources::default();
        let nanoseconds = |time: std::time::Duration| time.as_nanos() as u64;
        let threads = profile.threads.iter().map(|thread| Thread {
            name: printable(&thread.name),
            process: printable(&thread.process),
            pid: thread.pid,
            tid: thread.tid,
        });
        let modules = profile.modules.entries().map(|(id, module)| Module {
            name: printable(module.name()),
            is_kernel: module.kind == ModuleKind::Kernel,
            advice: extras
                .finder
                .and_then(|finder| advice::lacking_debuginfo(profile, finder, id, "this code"))
                .map(printable),
        });
        let assembly = extras.assembly.iter().map(|(&(file, line), listed)| {
            (
                file.index(),
                line,
                listed
                    .iter()
                    .map(|counted| printable(&counted.text))
                    .collect(),
            )
        });
        Data {
            title: printable(profile.title()),
            warnings: profile.warnings().into_iter().map(printable).collect(),
            notes: self
                .notes(&samples)
                .into_iter()
                .chain(crate::render::flow::remarks(profile))
                .map(printable)
                .collect(),
            opens_on_everything: extras.opens_on_everything,
            metrics: metrics::of(profile),
            ranked: view.ranked,
            threads: threads.collect(),
            modules: modules.collect(),
            functions: profile
                .functions
                .iter()
                .map(|function| printable(function.label()))
                .chain(STAND_INS.map(str::to_owned))
                .collect(),
            brief_names: profile
                .functions
                .iter()
                .map(|function| printable(function.brief_label()))
                .collect(),
            files: self.files(&mut texts, extras.finder),
            texts,
            samples,
            span: (
                selection.from.map_or(0, nanoseconds),
                selection.to.map(nanoseconds),
            ),
            assembly: assembly.collect(),
            timings: profile.flow_by_line().iter().map(timing).collect(),
            heap: profile.heap.as_ref().map(|heap| Heap {
                live_bytes: &heap.live_bytes,
                sizes: &heap.sizes,
                lacks: (selection.has_tasks(), selection.has_times()),
            }),
        }
    }

    fn notes(&self, samples: &Samples) -> Vec<String> {
        let Self {
            profile,
            selection,
            ref view,
            limits,
        } = *self;
        let tasks = selection.has_tasks().then(|| {
            let names = Vec::from_iter(
                selection
                    .threads
                    .iter()
                    .chain(&selection.processes)
                    .map(String::as_str),
            );
            format!("this page holds only the threads of {}", names.join(", "))
        });
        let times = selection
            .has_times()
            .then(|| "this page holds only the time that --from and --to chose".to_owned());
        let left_out = samples.left_out.map(|share| {
            format!(
                "a page holds {} frames, so the smallest stacks ({share:.1}% of the cost) have their lines but no callers; \
                 --thread, --from and --to choose a part that fits",
                grouped(limits.nodes as u64)
            )
        });
        let advice = [
            advice::estimates(profile),
            advice::unseen_time(profile),
            advice::cut_stacks(profile, view),
        ];
        [left_out, tasks, times]
            .into_iter()
            .chain(advice)
            .flatten()
            .collect()
    }

    fn files(&self, texts: &mut Sources, finder: Option<&Finder>) -> Vec<File> {
        let Self {
            profile, ref view, ..
        } = *self;
        let short_paths = short_paths(profile);
        let mut weights = profile.files.map(|_| 0.0f64);
        for sample in &view.samples {
            let files = self
                .payers(sample)
                .into_iter()
                .filter_map(|site| site?.frame.file);
            files.for_each(|file| weights[file] += samples::weight(view, sample));
        }
        let mut costliest = Vec::from_iter(profile.files.entries());
        costliest.sort_by(|&(one, _), &(other, _)| weights[other].total_cmp(&weights[one]));
        let mut held: Table<FileId, Option<usize>> = profile.files.map(|_| None);
        costliest
            .into_iter()
            .for_each(|(id, file)| held[id] = texts.add(file));

        let files = profile.files.entries().map(|(id, file)| {
            let fault = match (&file.text, held[id]) {
                (None, _) => {
                    let remedy =
                        finder.map(|finder| format!("; {}", finder.source_advice(&file.path)));
                    Some(format!(
                        "the source was not found{}",
                        remedy.unwrap_or_default()
                    ))
                }
                (_, None) => Some(
                    "the page had no room for this source; `lineheat annotate` shows it".to_owned(),
                ),
                _ => (file.origin == Origin::Stale).then(|| advice::stale_source(profile, file).1),
            };
            let path = printable(&file.path);
            let short = printable(&short_paths[id]);
            File {
                path,
                short,
                is_own: view.focus.holds(id),
                text: held[id],
                fault: fault.map(printable),
            }
        });
        files.collect()
    }
}

fn timing((&(file, line), flow): (&SourceLine, &LineFlow)) -> Timing {
    Timing {
        line: (file.index(), line),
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
            .map(|(&(file, line), &count)| ((file.index(), line), count))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::example::{Example, ticks};

    #[test]
    fn past_its_size_a_page_keeps_the_costliest_callers_and_every_line_and_says_so() {
        let costs = [
            ("slow@/a.c:1 < first@/a.c:2 < main@/a.c:3", 90),
            ("quick@/a.c:4 < second@/a.c:5 < main@/a.c:6", 10),
        ];
        let profile = costs
            .iter()
            .fold(Example::of(&[ticks()]), |example, (stack, cost)| {
                example.add(stack, &[*cost])
            })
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
