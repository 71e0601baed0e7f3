//! The marks on line times that are too short to tell from the probes' own cost, and on counts that are in doubt.

use super::Report;
use lineheat_analysis::query::{
    AttributedSample, Site,
    resolution::{Certainty, RowResolutions},
};
use std::hash::Hash;

pub const LEGEND: &str = "A time marked < is too short to tell from the probes' own cost.";

/// Formats the values of a table whose rows have keys of type `K`.
pub struct Resolutions<K>(RowResolutions<K>);

impl<K: Hash + Eq> Resolutions<K> {
    /// `row_of` gives the row of a sample and its attributed frame.
    pub fn by(report: &Report, row_of: impl Fn(&AttributedSample, Site) -> K) -> Self {
        Self(RowResolutions::of(report.profile, report.view, row_of))
    }

    pub fn is_doubtful(&self, row: &K) -> bool {
        self.0.is_doubtful(row)
    }

    /// Formats a row's value, with a mark if it cannot be taken as it is.
    pub fn amount(&self, report: &Report, row: &K, metric: usize, value: u64) -> String {
        match self.0.certainty(row, metric, value) {
            Certainty::Measured => report.amount(metric, value),
            Certainty::NotTimed => "-".to_owned(),
            Certainty::Below(bound) => format!("<{}", report.amount(metric, bound)),
            Certainty::DoubtfulCount => format!("~{}", report.amount(metric, value)),
        }
    }

    /// The upper bound that is shown in place of the value, if the value is below the row's resolution.
    pub fn bound(&self, row: &K, metric: usize, value: u64) -> Option<u64> {
        match self.0.certainty(row, metric, value) {
            Certainty::Below(bound) => Some(bound),
            _ => None,
        }
    }
}
