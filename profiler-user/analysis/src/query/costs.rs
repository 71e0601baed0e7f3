//! Self cost and inclusive cost.

use super::{Amounts, AttributedSample, Focus, Site, View};
use lineheat_model::profile::Profile;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The cost of a line, a function or any other group of frames.
#[derive(Clone, Debug, PartialEq)]
pub struct Cost {
    /// The self cost: the samples that are attributed to the group.
    pub self_cost: Amounts,
    /// The inclusive cost, which adds all that the group calls or inlines. Recursion counts once.
    pub inclusive: Amounts,
}

impl Cost {
    /// Whether any metric has a self cost.
    pub fn has_self_cost(&self) -> bool {
        !self.self_cost.is_zero()
    }
}

/// A [`Cost`] while it is being summed.
pub(super) struct CostSum {
    pub cost: Cost,
    /// The index of the last sample in the inclusive cost. A recursive stack meets its group again under that index.
    last_sample: Option<usize>,
}

impl CostSum {
    pub fn zero(profile: &Profile) -> Self {
        let cost = Cost {
            self_cost: Amounts::zero(profile),
            inclusive: Amounts::zero(profile),
        };
        Self {
            cost,
            last_sample: None,
        }
    }

    /// Adds the sample with this index to the inclusive cost. Returns false if the cost had the sample already.
    pub fn add_inclusive(&mut self, index: usize, amounts: &Amounts) -> bool {
        let is_new = self.last_sample != Some(index);
        if is_new {
            self.last_sample = Some(index);
            self.cost.inclusive += amounts;
        }
        is_new
    }
}

/// Sums costs by any key, and returns them in the order of their margins, highest first.
///
/// `key` is asked about each frame from the attributed one outward. Rows that a user sees come from a
/// [`Query`](super::Query) instead, which fixes their keys.
pub fn costs_by<K: Hash + Ord>(
    profile: &Profile,
    view: &View,
    focus: &Focus,
    key: impl Fn(&AttributedSample, Site) -> Option<K>,
) -> Vec<(K, Cost)> {
    let mut sums = FxHashMap::<K, CostSum>::default();
    for (index, sample) in view.samples.iter().enumerate() {
        for (distance, site) in focus.sites(profile, sample.frames).enumerate() {
            let Some(key) = key(sample, site) else {
                continue;
            };
            let sum = sums.entry(key).or_insert_with(|| CostSum::zero(profile));
            if distance == 0 {
                sum.cost.self_cost += &sample.amounts;
            }
            sum.add_inclusive(index, &sample.amounts);
        }
    }
    let mut costs: Vec<(K, Cost)> = sums.into_iter().map(|(key, sum)| (key, sum.cost)).collect();
    let margins = |cost: &Cost| (cost.self_cost.margin, cost.inclusive.margin);
    costs.sort_unstable_by(|(key, cost), (other_key, other_cost)| {
        margins(other_cost)
            .cmp(&margins(cost))
            .then_with(|| key.cmp(other_key))
    });
    costs
}

/// Returns `part` as a percentage of `whole`, or 0 if `whole` is 0.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        100.0 * part as f64 / whole as f64
    }
}
