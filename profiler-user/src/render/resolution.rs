//! Marking sums of line times that are too short to tell from the probes' own cost, and counts that are in doubt.

use super::Report;
use lineheat_analysis::query::{AttributedSample, Site};
use lineheat_model::profile::{
    LocationId,
    flow::{COUNT, METRICS, TIME},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;

pub const LEGEND: &str = "A time marked < is too short to tell from the probes' own cost.";

/// The least time that could be told, for each row of a table.
pub struct Resolutions<K> {
    /// The metric of line times, if there is one.
    metric: Option<usize>,
    by_row: FxHashMap<K, u64>,
    /// The rows that hold a line whose count is in doubt.
    doubtful: FxHashSet<K>,
}

impl<K: Hash + Eq> Resolutions<K> {
    pub fn by(report: &Report, row_of: impl Fn(&AttributedSample, Site) -> K) -> Self {
        let Report { profile, view, .. } = *report;
        let mut by_location = FxHashMap::<LocationId, u64>::default();
        let add = |sum: &mut u64, time: u64| *sum = sum.saturating_add(time);
        for &(location, time) in profile.flow.iter().flat_map(|flow| &flow.resolution) {
            add(by_location.entry(location).or_default(), time);
        }
        let in_doubt = FxHashSet::from_iter(profile.flow.iter().flat_map(|flow| &flow.doubtful));
        let mut by_row = FxHashMap::default();
        let mut doubtful = FxHashSet::default();
        for sample in view.samples.iter().take_while(|_| profile.flow.is_some()) {
            if let Some(site) = view.sites(profile, sample).next()
                && let Some(time) = by_location.remove(&site.location)
            {
                add(by_row.entry(row_of(sample, site)).or_default(), time);
                doubtful.extend(
                    in_doubt
                        .contains(&site.location)
                        .then(|| row_of(sample, site)),
                );
            }
        }
        Self {
            metric: profile
                .flow
                .as_ref()
                .and(profile.metric_named(METRICS[TIME])),
            by_row,
            doubtful,
        }
    }

    pub fn is_doubtful(&self, row: &K) -> bool {
        self.doubtful.contains(row)
    }

    /// A row's value, or the bound that stands for it.
    pub fn amount(&self, report: &Report, row: &K, metric: usize, value: u64) -> String {
        match self.bound(row, metric, value) {
            // Nothing around the line was timed.
            None if self.metric == Some(metric) && value == 0 && self.by_row.contains_key(row) => {
                "-".to_owned()
            }
            Some(bound) => format!("<{}", report.amount(metric, bound)),
            None if self.is_doubtful(row)
                && report.profile.metrics[metric].name == METRICS[COUNT] =>
            {
                format!("~{}", report.amount(metric, value))
            }
            None => report.amount(metric, value),
        }
    }

    pub fn bound(&self, row: &K, metric: usize, value: u64) -> Option<u64> {
        self.by_row
            .get(row)
            .copied()
            .filter(|&bound| self.metric == Some(metric) && value <= bound && bound != 0)
    }
}
