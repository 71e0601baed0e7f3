//! The counts that the status lines of stap-profile-annotate report.

use super::{Lines, View};
use lineheat_model::profile::{ModuleId, Profile};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// How widely the hits of a view are spread.
pub struct HitSpread {
    /// The number of distinct addresses that have hits.
    pub locations: usize,
    /// The number of modules that hold those addresses.
    pub modules: usize,
}

impl HitSpread {
    /// Counts the addresses and modules that add to the view's margin.
    pub fn of(profile: &Profile, view: &View) -> Self {
        let mut locations = FxHashSet::default();
        let mut modules = FxHashSet::default();
        for sample in view
            .samples
            .iter()
            .filter(|sample| sample.amounts.margin != 0)
        {
            let location = profile.stacks[sample.frames.stack].location;
            locations.insert(location);
            modules.insert(profile.locations[location].module);
        }
        Self {
            locations: locations.len(),
            modules: modules.len(),
        }
    }
}

/// Returns each module that has hits without source text, with the number of those hits. The most come first.
pub fn without_source(lines: &Lines) -> Vec<(ModuleId, u64)> {
    let mut modules = Vec::new();
    for (module, coverage) in &lines.modules {
        let hits = coverage.all - coverage.with_text;
        if hits != 0 {
            modules.push((*module, hits));
        }
    }
    modules.sort_by_key(|&(_, hits)| Reverse(hits));
    modules
}
