//! Questions about a profile. Nothing here reads or writes anything.

pub mod diff;
mod focus;
mod lines;
mod merge;
mod names;

pub use focus::Focus;
pub use lines::{Coverage, FileCosts, Lines, Row};
pub use merge::merge;
pub use names::short_paths;

use crate::profile::{Frame, LocationId, ModuleId, Profile, Sample, StackId};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// One frame of a stack, real or inlined.
#[derive(Clone, Copy)]
pub struct Site {
    pub location: LocationId,
    pub module: ModuleId,
    pub frame: Frame,
}

/// The frames of a stack, innermost first.
pub fn sites(profile: &Profile, stack: StackId) -> impl Iterator<Item = Site> {
    profile.walk(stack).flat_map(|id| {
        let location = &profile.locations[id];
        location.frames.iter().map(move |&frame| Site { location: id, module: location.module, frame })
    })
}

/// One value for each metric.
#[derive(Clone, Debug, PartialEq)]
pub struct Cost {
    /// What was charged here.
    pub own: Vec<u64>,
    /// With what was called or inlined from here. Recursion counts once.
    pub total: Vec<u64>,
}

impl Cost {
    pub fn zero(profile: &Profile) -> Self {
        Self { own: vec![0; profile.metrics.len()], total: vec![0; profile.metrics.len()] }
    }

    pub fn has_own(&self) -> bool {
        self.own.iter().any(|&value| value != 0)
    }
}

pub fn add(sums: &mut [u64], values: &[u64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// Costs grouped by `key`, which is asked about each frame from the charged one
/// outward. They come hottest first.
pub fn costs_by<K: Hash + Ord>(
    profile: &Profile,
    focus: &Focus,
    key: impl Fn(&Sample, Site) -> Option<K>,
) -> Vec<(K, Cost)> {
    let mut costs = FxHashMap::<K, (Cost, usize)>::default();
    for (index, sample) in profile.samples.iter().enumerate() {
        for (depth, site) in focus.sites(profile, sample.stack).enumerate() {
            let Some(key) = key(sample, site) else {
                continue;
            };
            let (cost, last_sample) = costs.entry(key).or_insert_with(|| (Cost::zero(profile), usize::MAX));
            if depth == 0 {
                add(&mut cost.own, &sample.values);
            }
            if std::mem::replace(last_sample, index) != index {
                add(&mut cost.total, &sample.values);
            }
        }
    }
    let mut costs: Vec<(K, Cost)> = costs.into_iter().map(|(key, (cost, _))| (key, cost)).collect();
    let heat = |cost: &Cost| (profile.margin(&cost.own), profile.margin(&cost.total));
    costs.sort_unstable_by(|(a, a_cost), (b, b_cost)| heat(b_cost).cmp(&heat(a_cost)).then_with(|| a.cmp(b)));
    costs
}

/// `part` as a percentage of `whole`.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
