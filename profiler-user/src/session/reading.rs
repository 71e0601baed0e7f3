//! The user's choices of how a profile is read: its metric, its focus and its selection.

use crate::{locate::SearchPaths, status::Failure};
use anyhow::{Result, bail};
use lineheat_analysis::query::Selection;
use lineheat_model::profile::{FocusRules, Profile};
use std::path::PathBuf;

/// The options for reading a profile.
#[derive(Clone, Default)]
pub struct Reading {
    /// The metric for the margin and the rankings, in place of the profile's own choice.
    pub metric: Option<String>,
    /// The focus and the skips, which apply on top of those that the profile was saved with.
    pub rules: FocusRules,
    /// Whether the rules that the profile was saved with are dropped.
    pub is_unfocused: bool,
    /// The directory around which the user's code is looked for, in place of the working directory.
    pub project: Option<PathBuf>,
    /// Whether the output is meant to be shared, and so must not have arguments that could be secrets.
    pub hides_arguments: bool,
    pub selection: Selection,
    pub search: SearchPaths,
}

impl Reading {
    /// Returns the index in `names` of the metric that the user asked for, if there is one.
    pub fn metric_among(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some(wanted) = &self.metric else {
            return Ok(None);
        };
        match names.iter().position(|name| name == wanted) {
            None => bail!(Failure::usage(format!(
                "there is no metric {wanted}; choose from {}",
                names.join(", ")
            ))),
            found => Ok(found),
        }
    }

    /// Gives the profile the metric and the rules that the user asked for.
    pub fn apply(&self, profile: &mut Profile) -> Result<()> {
        let names: Vec<&str> = profile
            .metrics
            .iter()
            .map(|metric| metric.name.as_str())
            .collect();
        if let Some(chosen) = self.metric_among(&names)? {
            profile.margin = vec![chosen];
            profile.ranked = None;
        }
        profile.focus = if self.is_unfocused {
            self.rules.clone()
        } else {
            self.rules.over(&profile.focus)
        };
        Ok(())
    }

    /// Focuses on the user's own code, unless a flag chose another focus or none.
    pub fn default_to_own(&mut self) {
        self.rules.own |= !self.is_unfocused && !self.rules.has_files();
    }
}
