//! Costs by line, by file and by module.

use super::{Amounts, Cost, View, costs_by};
use lineheat_model::profile::{ElfAddr, FileId, Frame, LocationId, Miss, ModuleId, Profile};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap};

/// The cost of one function on one line. Where the frame has no line or no
/// file, it is the cost that could not be put on a line.
pub struct Row {
    pub module: ModuleId,
    pub frame: Frame,
    pub cost: Cost,
    /// The locations that were charged, each with its margin.
    pub charged: BTreeMap<LocationId, u64>,
}

impl Row {
    pub fn addresses(&self, profile: &Profile) -> Vec<ElfAddr> {
        let mut addresses: Vec<ElfAddr> = self
            .charged
            .keys()
            .filter_map(|&id| profile.locations[id].address)
            .collect();
        addresses.sort_unstable();
        addresses
    }

    /// Why the row has no file, where more is known than that.
    pub fn miss(&self, profile: &Profile) -> Option<Miss> {
        let misses = self
            .charged
            .keys()
            .filter_map(|&id| profile.locations[id].miss);
        misses.max().filter(|&miss| miss != Miss::NoDebuginfo)
    }

    /// Whether the row's line can be shown with its text.
    pub fn has_text(&self, profile: &Profile) -> bool {
        self.frame
            .source_line()
            .is_some_and(|(file, _)| profile.files[file].text.is_some())
    }
}

pub struct FileCosts {
    pub file: FileId,
    /// The margin's sum of what was charged to these lines.
    pub own: u64,
    pub lines: BTreeMap<u32, Cost>,
}

/// How much of what was charged to a module got how far.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub all: u64,
    pub with_debuginfo: u64,
    pub with_line: u64,
    pub with_text: u64,
}

/// Each list comes hottest first.
pub struct Lines {
    pub rows: Vec<Row>,
    pub files: Vec<FileCosts>,
    /// By the margin.
    pub modules: Vec<(ModuleId, Coverage)>,
}

impl Lines {
    pub fn of(profile: &Profile, view: &View) -> Self {
        let mut charged = FxHashMap::<_, BTreeMap<_, u64>>::default();
        for sample in &view.samples {
            if let Some(site) = view.sites(profile, sample).next() {
                let locations = charged.entry((site.module, site.frame)).or_default();
                *locations.entry(site.location).or_default() += sample.amounts.margin;
            }
        }
        let row = |((module, frame), cost)| Row {
            module,
            frame,
            cost,
            charged: charged.remove(&(module, frame)).unwrap_or_default(),
        };
        crate::workers::prepare();
        let by_row = || {
            costs_by(profile, view, &view.focus, |_, site| {
                Some((site.module, site.frame))
            })
        };
        let (rows, files) = rayon::join(by_row, || by_file(profile, view));
        let rows: Vec<Row> = rows.into_iter().map(row).collect();
        Self {
            files,
            modules: by_module(profile, &rows, |amounts| amounts.margin),
            rows,
        }
    }

    /// As `modules`, by one metric.
    pub fn modules_by(&self, profile: &Profile, metric: usize) -> Vec<(ModuleId, Coverage)> {
        by_module(profile, &self.rows, |amounts| amounts[metric])
    }
}

fn by_file(profile: &Profile, view: &View) -> Vec<FileCosts> {
    let mut files = BTreeMap::new();
    for ((file, line), cost) in costs_by(profile, view, &view.focus, |_, site| {
        site.frame.source_line()
    }) {
        let costs = files.entry(file).or_insert_with(|| FileCosts {
            file,
            own: 0,
            lines: BTreeMap::new(),
        });
        costs.own += cost.own.margin;
        costs.lines.insert(line, cost);
    }
    let mut files: Vec<FileCosts> = files.into_values().collect();
    files.sort_by_key(|costs| (Reverse(costs.own), &profile.files[costs.file].path));
    files
}

fn by_module(
    profile: &Profile,
    rows: &[Row],
    amount: impl Fn(&Amounts) -> u64,
) -> Vec<(ModuleId, Coverage)> {
    let mut modules = BTreeMap::<ModuleId, Coverage>::new();
    for row in rows.iter().filter(|row| row.cost.has_own()) {
        let coverage = modules.entry(row.module).or_default();
        let own = amount(&row.cost.own);
        let if_it = |holds: bool| if holds { own } else { 0 };
        coverage.all += own;
        coverage.with_debuginfo += if_it(row.frame.file.is_some());
        coverage.with_line += if_it(row.frame.source_line().is_some());
        coverage.with_text += if_it(row.has_text(profile));
    }
    let mut modules: Vec<_> = modules.into_iter().collect();
    modules.sort_by_key(|(_, coverage)| Reverse(coverage.all));
    modules
}
