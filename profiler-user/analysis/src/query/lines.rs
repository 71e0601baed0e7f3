//! The costs of each binary's own lines and files.
//!
//! `annotate` writes a directory for each binary, with the margin's sum beside each line, and `--json` lists each
//! binary's addresses. So these costs keep binaries apart, where the rows of a [`Table`](super::Table) add them up.

use super::{Amounts, Cost, View, costs_by};
use lineheat_model::profile::{ElfAddr, FileId, Frame, LocationId, Miss, ModuleId, Profile};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap};

/// The cost of one function on one line of one binary. If the frame has no line or no file, the row holds the
/// function's cost that could not be put on a line.
pub struct Row {
    /// The binary.
    pub module: ModuleId,
    /// The function and the line.
    pub frame: Frame,
    /// The cost in every metric.
    pub cost: Cost,
    /// The locations that the self cost is attributed to, each with its margin.
    pub margins_by_location: BTreeMap<LocationId, u64>,
}

impl Row {
    /// Returns the addresses that the self cost is attributed to, in order.
    pub fn addresses(&self, profile: &Profile) -> Vec<ElfAddr> {
        let mut addresses: Vec<ElfAddr> = self
            .margins_by_location
            .keys()
            .filter_map(|&id| profile.locations[id].address)
            .collect();
        addresses.sort_unstable();
        addresses
    }

    /// Returns why the row has no file, if there is more to say than that debuginfo is missing.
    pub fn miss(&self, profile: &Profile) -> Option<Miss> {
        let misses = self
            .margins_by_location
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

/// The costs of the lines of one binary's source file.
pub struct FileCosts {
    /// The file.
    pub file: FileId,
    /// The sum of the margins of the lines' self costs.
    pub self_cost: u64,
    /// The cost of each line, by its number.
    pub lines: BTreeMap<u32, Cost>,
}

/// How much of a module's self cost could be resolved. Each amount includes the next.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// All of the module's self cost.
    pub all: u64,
    /// The part whose source file is known.
    pub with_debuginfo: u64,
    /// The part whose line is known.
    pub with_line: u64,
    /// The part whose source text was found.
    pub with_text: u64,
}

/// The costs of a view, by binary. Each list comes in the order of its margins, highest first.
pub struct Lines {
    /// The cost of each function on each line.
    pub rows: Vec<Row>,
    /// The costs of each file.
    pub files: Vec<FileCosts>,
    /// The coverage of each module, counted in the margin's sum.
    pub modules: Vec<(ModuleId, Coverage)>,
}

impl Lines {
    /// Sums the view's samples under the view's focus.
    pub fn of(profile: &Profile, view: &View) -> Self {
        crate::workers::prepare();
        let (rows, files) = rayon::join(|| by_frame(profile, view), || by_file(profile, view));
        let modules = by_module(profile, &rows, |amounts| amounts.margin);
        Self {
            rows,
            files,
            modules,
        }
    }

    /// Returns the coverage of each module in one metric, highest first.
    pub fn modules_by(&self, profile: &Profile, metric: usize) -> Vec<(ModuleId, Coverage)> {
        by_module(profile, &self.rows, |amounts| amounts[metric])
    }
}

fn by_frame(profile: &Profile, view: &View) -> Vec<Row> {
    let mut locations_by_frame = FxHashMap::<_, BTreeMap<LocationId, u64>>::default();
    for sample in &view.samples {
        if let Some(site) = view.sites(profile, sample).next() {
            let locations = locations_by_frame
                .entry((site.module, site.frame))
                .or_default();
            *locations.entry(site.location).or_default() += sample.amounts.margin;
        }
    }
    let costs = costs_by(profile, view, &view.focus, |_, site| {
        Some((site.module, site.frame))
    });
    let mut rows = Vec::with_capacity(costs.len());
    for ((module, frame), cost) in costs {
        let margins_by_location = locations_by_frame
            .remove(&(module, frame))
            .unwrap_or_default();
        rows.push(Row {
            module,
            frame,
            cost,
            margins_by_location,
        });
    }
    rows
}

fn by_file(profile: &Profile, view: &View) -> Vec<FileCosts> {
    let costs_by_line = costs_by(profile, view, &view.focus, |_, site| {
        site.frame.source_line()
    });
    let mut files = BTreeMap::new();
    for ((file, line), cost) in costs_by_line {
        let costs = files.entry(file).or_insert_with(|| FileCosts {
            file,
            self_cost: 0,
            lines: BTreeMap::new(),
        });
        costs.self_cost += cost.self_cost.margin;
        costs.lines.insert(line, cost);
    }
    let mut files: Vec<FileCosts> = files.into_values().collect();
    files.sort_by_key(|costs| (Reverse(costs.self_cost), &profile.files[costs.file].path));
    files
}

fn by_module(
    profile: &Profile,
    rows: &[Row],
    amount: impl Fn(&Amounts) -> u64,
) -> Vec<(ModuleId, Coverage)> {
    let mut modules = BTreeMap::<ModuleId, Coverage>::new();
    for row in rows.iter().filter(|row| row.cost.has_self_cost()) {
        let coverage = modules.entry(row.module).or_default();
        let self_cost = amount(&row.cost.self_cost);
        coverage.all += self_cost;
        if row.frame.file.is_some() {
            coverage.with_debuginfo += self_cost;
        }
        if row.frame.source_line().is_some() {
            coverage.with_line += self_cost;
        }
        if row.has_text(profile) {
            coverage.with_text += self_cost;
        }
    }
    let mut modules: Vec<_> = modules.into_iter().collect();
    modules.sort_by_key(|(_, coverage)| Reverse(coverage.all));
    modules
}
