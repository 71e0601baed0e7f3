//! How far the line times and counts of `times` can be trusted, for each row of a table.
//!
//! A probe costs time itself. That cost is subtracted, but not exactly, so each probed location has a *resolution*: the
//! shortest time that can be told from the error. A row's resolution is the sum of those of its locations.

use super::{AttributedSample, Site, View};
use lineheat_model::profile::{LocationId, Profile, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;

/// How a row's value should be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certainty {
    /// The value can be taken as it is.
    Measured,
    /// The row ran, but no probe around it measured any time.
    NotTimed,
    /// The time is only known to be below this many nanoseconds.
    Below(u64),
    /// The count may not be that of the source line, because the code is optimised.
    DoubtfulCount,
}

/// The resolution of each row of a table whose rows have keys of type `K`.
pub struct RowResolutions<K> {
    time_metric: Option<usize>,
    count_metric: Option<usize>,
    by_row: FxHashMap<K, u64>,
    /// The rows that hold a line whose count is in doubt.
    doubtful_rows: FxHashSet<K>,
}

impl<K: Hash + Eq> RowResolutions<K> {
    /// Sums the resolutions by row. `row_of` gives the row of a sample and its attributed frame.
    pub fn of(
        profile: &Profile,
        view: &View,
        row_of: impl Fn(&AttributedSample, Site) -> K,
    ) -> Self {
        let mut rows = Self {
            time_metric: None,
            count_metric: None,
            by_row: FxHashMap::default(),
            doubtful_rows: FxHashSet::default(),
        };
        let Some(flow) = &profile.flow else {
            return rows;
        };
        rows.time_metric = profile.metric_with_role(Role::LineTime);
        rows.count_metric = profile.metric_with_role(Role::LineCount);

        let mut by_location = FxHashMap::<LocationId, u64>::default();
        for &(location, resolution) in &flow.resolution {
            let sum = by_location.entry(location).or_default();
            *sum = sum.saturating_add(resolution);
        }
        let doubtful_locations = FxHashSet::from_iter(&flow.doubtful);
        for sample in &view.samples {
            // Removing the location makes it count once, however many samples it has.
            if let Some(site) = view.sites(profile, sample).next()
                && let Some(resolution) = by_location.remove(&site.location)
            {
                let sum = rows.by_row.entry(row_of(sample, site)).or_default();
                *sum = sum.saturating_add(resolution);
                if doubtful_locations.contains(&site.location) {
                    rows.doubtful_rows.insert(row_of(sample, site));
                }
            }
        }
        rows
    }

    /// Whether the row holds a line whose count is in doubt.
    pub fn is_doubtful(&self, row: &K) -> bool {
        self.doubtful_rows.contains(row)
    }

    /// Says how to read `value`, which is the row's value of `metric`.
    pub fn certainty(&self, row: &K, metric: usize, value: u64) -> Certainty {
        if self.count_metric == Some(metric) && self.is_doubtful(row) {
            return Certainty::DoubtfulCount;
        }
        if self.time_metric != Some(metric) {
            return Certainty::Measured;
        }
        match self.by_row.get(row) {
            Some(0) if value == 0 => Certainty::NotTimed,
            Some(&resolution) if value <= resolution => Certainty::Below(resolution),
            _ => Certainty::Measured,
        }
    }
}
