//! Questions about a profile. Nothing here reads or writes anything.

pub mod cache_rates;
pub mod call_tree;
pub mod callers;
mod causes;
pub mod diff;
pub mod heap;
pub mod hit_counts;
pub mod hotspots;
mod lines;
mod merge;
mod names;
pub mod namesakes;
pub mod resolution;
pub mod slices;
mod view;

pub use causes::{Causes, causes_by};
pub use lines::{Coverage, FileCosts, Lines, Row};
pub use merge::Merger;
pub use names::short_paths;
pub use view::{Amounts, AttributedSample, Attributor, Focus, Selection, Suffix, View};

use indexmap::IndexMap;
use lineheat_model::profile::{Frame, LocationId, ModuleId, Profile};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{cmp::Reverse, hash::Hash};

/// One frame of a stack, real or inlined.
#[derive(Clone, Copy)]
pub struct Site {
    pub location: LocationId,
    /// The frame's index among its location's.
    pub depth: usize,
    pub module: ModuleId,
    pub frame: Frame,
}

impl Site {
    /// Functions that share a line count as one; cost without a line goes by function.
    pub fn line(self) -> (ModuleId, Frame) {
        let function = self
            .frame
            .function
            .filter(|_| self.frame.source_line().is_none());
        (
            self.module,
            Frame {
                function,
                ..self.frame
            },
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cost {
    /// What was charged here.
    pub own: Amounts,
    /// With what was called or inlined from here. Recursion counts once.
    pub total: Amounts,
}

impl Cost {
    pub fn has_own(&self) -> bool {
        !self.own.is_zero()
    }
}

/// Costs grouped by `key`, which is asked about each frame from the one that pays under `focus`
/// outward. They come in the order of their margins, highest first.
pub fn costs_by<K: Hash + Ord>(
    profile: &Profile,
    view: &View,
    focus: &Focus,
    key: impl Fn(&AttributedSample, Site) -> Option<K>,
) -> Vec<(K, Cost)> {
    let mut costs = FxHashMap::<K, (Cost, usize)>::default();
    let zero = || {
        (
            Cost {
                own: Amounts::zero(profile),
                total: Amounts::zero(profile),
            },
            usize::MAX,
        )
    };
    for (index, sample) in view.samples.iter().enumerate() {
        for (distance, site) in focus.sites(profile, sample.frames).enumerate() {
            let Some(key) = key(sample, site) else {
                continue;
            };
            let (cost, last_sample) = costs.entry(key).or_insert_with(zero);
            if distance == 0 {
                cost.own += &sample.amounts;
            }
            if std::mem::replace(last_sample, index) != index {
                cost.total += &sample.amounts;
            }
        }
    }
    let mut costs: Vec<(K, Cost)> = costs
        .into_iter()
        .map(|(key, (cost, _))| (key, cost))
        .collect();
    let heat = |cost: &Cost| (cost.own.margin, cost.total.margin);
    costs.sort_unstable_by(|(a, a_cost), (b, b_cost)| {
        heat(b_cost).cmp(&heat(a_cost)).then_with(|| a.cmp(b))
    });
    costs
}

/// Amounts summed by key.
pub struct Tally<K>(IndexMap<K, u64, FxBuildHasher>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq> Tally<K> {
    pub fn add(&mut self, key: K, amount: u64) {
        *self.0.entry(key).or_default() += amount;
    }

    /// The largest first. Of equal sums, the one that was added first.
    pub fn ranked(mut self) -> Vec<(K, u64)> {
        self.0.sort_by_key(|_, &sum| Reverse(sum));
        self.0.into_iter().collect()
    }
}

impl<K: Hash + Eq> FromIterator<(K, u64)> for Tally<K> {
    fn from_iter<I: IntoIterator<Item = (K, u64)>>(amounts: I) -> Self {
        let mut tally = Self::default();
        amounts
            .into_iter()
            .for_each(|(key, amount)| tally.add(key, amount));
        tally
    }
}

/// `part` as a percentage of `whole`.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        100.0 * part as f64 / whole as f64
    }
}
