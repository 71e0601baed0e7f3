//! The lines that get their instructions in the page, and the instruction that each sample is on.
//!
//! The page's switch has two *scopes*: all code, and the user's code. A sample can be on a different line in each.

use crate::symbolize::assembly::{Assembly, CountedInstruction, Hit};
use indexmap::IndexMap;
use lineheat_analysis::query::{AttributedSample, Focus, Site, View, percent};
use lineheat_model::profile::{ModuleId, Profile, flow::SourceLine};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// In each scope, at most this many lines get their instructions.
const MAX_LINES: usize = 100;
/// A line with a smaller [`weight`] gets no instructions.
const MIN_WEIGHT: f64 = 0.1;

/// One value for the scope of all code, and one for the scope of the user's code.
pub type ByScope<T> = [T; 2];

/// Returns a sample's greatest share of any metric, in percent. The page can rank by any metric, so this decides what
/// is worth its room.
pub fn weight(view: &View, sample: &AttributedSample) -> f64 {
    let metrics = 0..sample.amounts.values.len();
    metrics
        .map(|metric| percent(sample.amounts[metric], view.located[metric]))
        .fold(0.0, f64::max)
}

/// Returns the frame that a sample is attributed to in each scope.
pub fn attributed_sites(
    profile: &Profile,
    view: &View,
    sample: &AttributedSample,
) -> ByScope<Option<Site>> {
    [&Focus::default(), &view.focus]
        .map(|focus| Some(focus.attribute(profile, sample.frames)?.site))
}

/// Returns the instruction that a sample is attributed to in each scope.
fn hits_of(profile: &Profile, view: &View, sample: &AttributedSample) -> ByScope<Option<Hit>> {
    // `times` measures a line as a whole, so its time belongs to none of the line's instructions.
    if profile.runs[sample.run as usize].sums_threads {
        return [None, None];
    }
    attributed_sites(profile, view, sample).map(|site| {
        let site = site?;
        Some(Hit {
            line: site.frame.source_line()?,
            address: profile.locations[site.location].address?.0,
            depth: site.depth,
            count: 0,
        })
    })
}

#[derive(Default)]
struct LineHits {
    weight: f64,
    /// The line's distinct hits, by their addresses and depths.
    hits: FxHashMap<(u64, usize), Hit>,
}

/// Returns the instructions of the hot lines that have samples.
pub fn hits(profile: &Profile, view: &View) -> BTreeMap<ModuleId, Vec<Hit>> {
    let mut lines_by_scope: ByScope<IndexMap<SourceLine, LineHits>> = Default::default();
    for sample in &view.samples {
        for (lines, hit) in lines_by_scope
            .iter_mut()
            .zip(hits_of(profile, view, sample))
        {
            if let Some(hit) = hit {
                let line = lines.entry(hit.line).or_default();
                line.weight += weight(view, sample);
                line.hits.insert((hit.address, hit.depth), hit);
            }
        }
    }
    let mut by_module = BTreeMap::<_, Vec<_>>::new();
    for mut lines in lines_by_scope {
        lines.sort_by(|_, one, _, other| other.weight.total_cmp(&one.weight));
        for ((file, _), line) in lines.into_iter().take(MAX_LINES) {
            if line.weight >= MIN_WEIGHT {
                by_module
                    .entry(profile.files[file].module)
                    .or_default()
                    .extend(line.hits.into_values());
            }
        }
    }
    by_module
}

/// Numbers all the page's instructions, from those of its first line on.
pub struct InstructionNumbers<'a> {
    profile: &'a Profile,
    view: &'a View,
    /// The number of each line's first instruction, with all the line's instructions.
    lines: FxHashMap<SourceLine, (usize, &'a [CountedInstruction])>,
    /// The line and the address of each of the [`hits`].
    hot: FxHashSet<(SourceLine, u64)>,
}

impl<'a> InstructionNumbers<'a> {
    pub fn new(profile: &'a Profile, view: &'a View, assembly: &'a Assembly) -> Self {
        let mut lines = FxHashMap::default();
        let mut next_number = 0;
        for (&line, instructions) in assembly {
            lines.insert(line, (next_number, &instructions[..]));
            next_number += instructions.len();
        }
        let hot = hits(profile, view)
            .into_values()
            .flatten()
            .map(|hit| (hit.line, hit.address))
            .collect();
        Self {
            profile,
            view,
            lines,
            hot,
        }
    }

    /// Returns the number of the instruction that a sample is attributed to in each scope, if the page has it.
    pub fn of(&self, sample: &AttributedSample) -> ByScope<Option<usize>> {
        hits_of(self.profile, self.view, sample).map(|hit| self.number_of(hit?))
    }

    fn number_of(&self, hit: Hit) -> Option<usize> {
        if !self.hot.contains(&(hit.line, hit.address)) {
            return None;
        }
        let &(first_number, instructions) = self.lines.get(&hit.line)?;
        // A caller's address lies inside its call instruction, so the hit is in the last one that starts no later.
        let started =
            instructions.partition_point(|instruction| instruction.address <= hit.address);
        Some(first_number + started.checked_sub(1)?)
    }
}
