//! Summing one profile's costs by source line, with each run's part kept for the significance test.

use super::{
    functions::MatchedId,
    measure::{Measure, Sum},
    runqueue::RunqueueNormalisation,
};
use crate::query::Site;
use bstr::{BStr, ByteSlice};
use lineheat_model::profile::{FileId, FunctionId, Origin, Profile, SourceFile, Table};
use std::{collections::BTreeMap, mem};

/// One side's version of a source file. The costs of all the modules that were built from it are summed.
#[derive(Default)]
pub struct FileVersion<'a> {
    /// The file, if its text is known and is the text that was compiled.
    pub source: Option<&'a SourceFile>,
    /// The self cost of each line that is on a stack, by line number.
    pub lines: BTreeMap<u32, Sum>,
}

/// Code that has no source line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct UnresolvedKey<'a> {
    /// The module's file name. Its build-id would differ between the sides.
    pub module: &'a BStr,
    pub function: Option<MatchedId>,
}

/// The source files by path.
pub type FileCosts<'a> = BTreeMap<&'a BStr, FileVersion<'a>>;
pub type UnresolvedCosts<'a> = BTreeMap<UnresolvedKey<'a>, Sum>;

/// The costs of one side of a comparison.
#[derive(Default)]
pub struct SideCosts<'a> {
    pub total: Sum,
    /// The run-queue time of all runs that was put down to other load. No other sum includes it.
    pub discounted: u64,
    pub files: FileCosts<'a>,
    pub unresolved: UnresolvedCosts<'a>,
}

impl<'a> SideCosts<'a> {
    /// Sums the costs. `with_kernel` says whether the total includes the cost in the kernel.
    pub fn of(
        measure: Measure<'a>,
        normalisation: &RunqueueNormalisation,
        functions: &Table<FunctionId, MatchedId>,
        with_kernel: bool,
    ) -> Self {
        let Measure { profile, view, .. } = measure;
        let mut costs = Self::default();
        costs.sum_total(measure, normalisation, with_kernel);
        for sample in &view.samples {
            let mut sites = view.sites(profile, sample);
            let amount = sample.amounts[measure.index];
            if amount != 0
                && let Some(attributed) = sites.next()
            {
                let counted = normalisation.apply(profile, sample.run, sample.labels, amount);
                let sum = costs.sum_at(profile, functions, attributed);
                sum.add(sample.run, counted, measure.variance_of(sample));
            }
            // The other frames' files are listed too. A file that only makes calls here may have cost on the other side,
            // and its text is then needed to match the lines.
            for site in sites {
                if let Some((file, line)) = site.frame.source_line() {
                    costs.sum_at_line(profile, file, line);
                }
            }
        }
        // An edit can make all of a file too fast to be sampled, and the edit must still be found.
        for (file, _) in profile
            .files
            .entries()
            .filter(|(_, file)| file.is_own == Some(true))
        {
            costs.version_of(profile, file);
        }
        costs
    }

    fn sum_total(
        &mut self,
        measure: Measure,
        normalisation: &RunqueueNormalisation,
        with_kernel: bool,
    ) {
        let Measure {
            profile,
            view,
            index: metric,
            ..
        } = measure;
        let mut parts = Vec::from_iter(&view.parts);
        parts.sort_by_key(|(part, _)| part.run);
        for (part, amounts) in parts {
            let amount = amounts[metric];
            if amount != 0 && (with_kernel || !part.is_kernel) {
                let counted = normalisation.apply(profile, part.run, part.labels, amount);
                self.total.add(part.run, counted, 0.0);
                self.discounted += amount.saturating_sub(counted);
            }
        }
        self.total.variance = view.other_variances[metric];
        if with_kernel {
            self.total.variance += view.kernel_variances[metric];
        }
    }

    /// Returns the sum for the frame's line, or for its function if it has no line.
    fn sum_at(
        &mut self,
        profile: &'a Profile,
        functions: &Table<FunctionId, MatchedId>,
        site: Site,
    ) -> &mut Sum {
        if let Some((file, line)) = site.frame.source_line() {
            return self.sum_at_line(profile, file, line);
        }
        let key = UnresolvedKey {
            module: profile.modules[site.module].name(),
            // Any edit can move the address that a stripped function is named after.
            function: profile
                .named_function(site.module, site.frame)
                .map(|id| functions[id]),
        };
        self.unresolved.entry(key).or_default()
    }

    fn sum_at_line(&mut self, profile: &'a Profile, file: FileId, line: u32) -> &mut Sum {
        self.version_of(profile, file)
            .lines
            .entry(line)
            .or_default()
    }

    fn version_of(&mut self, profile: &'a Profile, file: FileId) -> &mut FileVersion<'a> {
        let file = &profile.files[file];
        let version = self.files.entry(file.path.as_bstr()).or_default();
        if version.source.is_none() && file.text.is_some() && file.origin != Origin::Stale {
            version.source = Some(file);
        }
        version
    }

    /// Replaces the total with the runs' elapsed times, less the delay that other load caused.
    pub fn use_elapsed_as_total(&mut self, measure: Measure) {
        let counted_by_run = mem::take(&mut self.total).by_run;
        for (index, run) in (0..).zip(&measure.profile.runs) {
            let elapsed = run.elapsed.unwrap_or_default().as_nanos() as u64;
            let thread_time = run.total(measure.index);
            let discounted = match counted_by_run.iter().find(|part| part.run == index) {
                Some(counted) => thread_time.saturating_sub(counted.value),
                None => 0,
            };
            // Threads wait at the same time, so their summed waits delay the run by only a fraction of that sum.
            let fraction = (elapsed as f64 / thread_time.max(1) as f64).min(1.0);
            let delay = (discounted as f64 * fraction) as u64;
            self.total.add(index, elapsed.saturating_sub(delay), 0.0);
        }
    }
}
