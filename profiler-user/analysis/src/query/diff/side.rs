//! One profile's costs by file and line, each with its part in every run.

use super::{
    load::RunqueueNormalisation,
    measure::{Measure, Sum},
};
use crate::query::{Site, View};
use bstr::{BStr, ByteSlice};
use lineheat_model::profile::{Origin, SourceFile, function::is_stand_in};
use std::collections::BTreeMap;

/// One version of one file. Modules that share it are summed.
#[derive(Default)]
pub struct Version<'a> {
    pub source: Option<&'a SourceFile>,
    pub counts: BTreeMap<u32, Sum>,
}

#[derive(Default)]
pub struct Side<'a> {
    pub total: Sum,
    /// What was put down to other load, and is in no other sum.
    pub levelled: u64,
    pub files: BTreeMap<&'a BStr, Version<'a>>,
    /// By the names of module and function.
    pub unresolved: BTreeMap<(&'a BStr, &'a str), Sum>,
}

impl<'a> Side<'a> {
    pub fn of(
        measure: Measure<'a>,
        view: &View,
        levelling: &RunqueueNormalisation,
        with_kernel: bool,
    ) -> Self {
        let Measure {
            profile,
            index: metric,
            ..
        } = measure;
        let mut side = Self::default();
        let mut parts = Vec::from_iter(
            view.parts
                .iter()
                .filter(|(part, _)| with_kernel || !part.is_kernel),
        );
        parts.sort_by_key(|(part, _)| part.run);
        for (part, amounts) in parts
            .into_iter()
            .filter(|(_, amounts)| amounts[metric] != 0)
        {
            let counted = levelling.apply(profile, part.run, part.labels, amounts[metric]);
            side.total.add(part.run, counted, 0.0);
            side.levelled += amounts[metric].saturating_sub(counted);
        }
        side.total.variance = view.other_variances[metric]
            + if with_kernel {
                view.kernel_variances[metric]
            } else {
                0.0
            };

        for sample in &view.samples {
            let amount = sample.amounts[metric];
            let mut sites = view.sites(profile, sample);
            if let Some(sum) = sites
                .next()
                .and_then(|payer| side.sum_at(measure, payer, amount))
                .filter(|_| amount != 0)
            {
                let variance = sample.variances.get(metric).copied().unwrap_or(0.0);
                sum.add(
                    sample.run,
                    levelling.apply(profile, sample.run, sample.labels, amount),
                    variance,
                );
            }
            // A file that only calls on one side is still the other side's file.
            sites.for_each(|caller| _ = side.sum_at(measure, caller, 0));
        }
        side
    }

    fn sum_at(
        &mut self,
        Measure { profile, .. }: Measure<'a>,
        site: Site,
        amount: u64,
    ) -> Option<&mut Sum> {
        let Some((file, line)) = site.frame.source_line() else {
            let module = &profile.modules[site.module];
            // A stripped function goes by its address, which any edit moves.
            let function = site
                .frame
                .function
                .filter(|&id| amount != 0 && !is_stand_in(module, &profile.functions[id].name));
            let place = (module.name(), profile.function_name(function));
            return (amount != 0).then(|| self.unresolved.entry(place).or_default());
        };
        let file = &profile.files[file];
        let version = self.files.entry(file.path.as_bstr()).or_default();
        version.source = version
            .source
            .or(Some(file).filter(|file| file.text.is_some() && file.origin != Origin::Stale));
        Some(version.counts.entry(line).or_default())
    }

    /// Makes the total that of the runs' elapsed times, with as much taken off as was levelled.
    pub fn total_by_elapsed(
        &mut self,
        Measure {
            profile,
            index: metric,
            ..
        }: Measure,
    ) {
        let counted = std::mem::take(&mut self.total).by_run;
        for (index, run) in (0..).zip(&profile.runs) {
            let elapsed = run.elapsed.unwrap_or_default().as_nanos() as u64;
            let all = run.total(metric);
            let levelled = counted
                .iter()
                .find(|(of, _)| *of == index)
                .map_or(0, |(_, kept)| all.saturating_sub(*kept));
            // Threads wait side by side.
            let delay = levelled as f64 * (elapsed as f64 / all.max(1) as f64).min(1.0);
            self.total
                .add(index, elapsed.saturating_sub(delay as u64), 0.0);
        }
    }
}
