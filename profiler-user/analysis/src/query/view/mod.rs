//! A profile as it is read: the selected samples of all runs, each charged to a frame.
//!
//! The *margin* is the one number that stands beside a source line. It is the sum of some metrics, with
//! weighted ones scaled to hits. Every ranking goes by one metric alone, since a sum may mix ticks and faults.

mod attribution;
mod selection;
#[cfg(test)]
mod tests;

pub use attribution::{Attributor, Focus, Suffix};
pub use selection::Selection;

use super::Site;
use lineheat_model::profile::{
    Accuracy, Attribution, Combine, LabelsId, LiveChange, Metric, ModuleKind, Place, Profile, Run,
    Sample, Shares, StackId, ThreadId, Truncation,
};
use rustc_hash::FxHashMap;
use std::{borrow::Cow, cell::LazyCell, ops};

pub struct View {
    /// The metrics that the margin sums.
    pub margin: Vec<usize>,
    /// The metric that rankings go by.
    pub ranked: usize,
    pub focus: Focus,
    pub samples: Vec<AttributedSample>,
    /// The sum of `samples`.
    pub located: Amounts,
    pub kernel: Amounts,
    pub unknown: Amounts,
    pub lost: Amounts,
    /// The sum of all four, divided in another way.
    pub parts: FxHashMap<Part, Amounts>,
    /// The variances of `kernel`, and of all else, by metric.
    pub kernel_variances: Vec<f64>,
    pub other_variances: Vec<f64>,
    /// Whether some cost stays in a skipped function, since no caller was recorded.
    pub lacks_callers: bool,
    /// For one run of a heap: in order of time, changes in the live bytes of one of `samples`.
    pub live: Vec<(u64, usize, i64)>,
    /// The time that is selected of that run.
    pub span: ops::Range<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Part {
    /// Its index.
    pub run: u32,
    pub labels: Option<LabelsId>,
    /// Whether it is counted in [`View::kernel`].
    pub is_kernel: bool,
}

/// Who pays under one rule.
struct Payers<'a> {
    skipping: Option<&'a Attributor>,
    plain: Option<&'a Attributor>,
}

/// A sample with a stack, charged by its metrics' rule.
pub struct AttributedSample {
    pub frames: Suffix,
    /// Its whole stack, if that starts with kernel frames. Those have no lines, so they never pay.
    pub in_kernel: Option<StackId>,
    /// The index of its run.
    pub run: u32,
    /// Its index among the selected samples of that run.
    pub row: u32,
    pub thread: ThreadId,
    pub truncation: Option<Truncation>,
    pub labels: Option<LabelsId>,
    pub amounts: Amounts,
    /// By metric, or empty if its run has none.
    pub variances: Box<[f64]>,
}

/// A value for each metric, and what the margin shows of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Amounts {
    pub values: Box<[u64]>,
    pub margin: u64,
}

impl Amounts {
    pub fn zero(profile: &Profile) -> Self {
        Self {
            values: vec![0; profile.metrics.len()].into(),
            margin: 0,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.values.iter().all(|&value| value == 0)
    }
}

impl ops::Index<usize> for Amounts {
    type Output = u64;

    fn index(&self, metric: usize) -> &u64 {
        &self.values[metric]
    }
}

impl ops::AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        self.values
            .iter_mut()
            .zip(&other.values)
            .for_each(|(sum, value)| *sum += value);
        self.margin += other.margin;
    }
}

impl View {
    /// It has no focus yet, since that may depend on where sources are found.
    pub fn of(profile: &Profile, selection: &Selection) -> Self {
        Self::skipping(profile, selection, &[])
    }

    /// What the functions that match `skip` cost is charged to their callers.
    pub fn skipping(profile: &Profile, selection: &Selection, skip: &[String]) -> Self {
        Self::combining(profile, selection, skip, |metric| metric.combine)
    }

    /// It keeps the peak of every run, for a reader that selects further and then finds the highest.
    pub fn with_every_peak(profile: &Profile, selection: &Selection) -> Self {
        Self::combining(profile, selection, &profile.focus.skip, |_| Combine::Sum)
    }

    fn combining(
        profile: &Profile,
        selection: &Selection,
        skip: &[String],
        combine: fn(&Metric) -> Combine,
    ) -> Self {
        let [located, kernel, unknown, lost] = [(); 4].map(|()| Amounts::zero(profile));
        let mut view = Self {
            margin: profile.margin.clone(),
            ranked: profile
                .ranked
                .or(profile.margin.first().copied())
                .unwrap_or(0),
            focus: Focus::default(),
            samples: Vec::new(),
            located,
            kernel,
            unknown,
            lost,
            parts: FxHashMap::default(),
            kernel_variances: vec![0.0; profile.metrics.len()],
            other_variances: vec![0.0; profile.metrics.len()],
            lacks_callers: false,
            live: Vec::new(),
            span: 0..0,
        };
        let runs: Vec<Cow<Run>> = profile
            .runs
            .iter()
            .map(|run| selection.apply(profile, run))
            .collect();
        // For a maximum, the one run that counts. Of equal runs it is the first.
        let highest = |(metric, facts): (usize, &Metric)| {
            let candidates = (0..runs.len())
                .rev()
                .filter(|_| combine(facts) == Combine::Maximum);
            candidates.max_by_key(|&run| runs[run].total(metric))
        };
        let highest: Vec<Option<usize>> = profile.metrics.iter().enumerate().map(highest).collect();
        const RULES: [Attribution; 2] = [Attribution::Leaf, Attribution::AllocationSite];
        let requesters =
            LazyCell::new(|| Attributor::of(profile, Attribution::AllocationSite, &skip[..0]));
        let skipping =
            RULES.map(|rule| (!skip.is_empty()).then(|| Attributor::of(profile, rule, skip)));
        let is_live = |run: &&Cow<Run>| {
            run.timeline
                .as_ref()
                .is_some_and(|timeline| !timeline.live.is_empty())
        };
        let has_one_history = runs.iter().filter(is_live).count() == 1;
        for (index, run) in runs.iter().enumerate() {
            let columns = RULES.map(|rule| {
                let counts = |metric: usize| {
                    profile.metrics[metric].attribution == rule
                        && highest[metric].is_none_or(|run| run == index)
                };
                (
                    rule,
                    Vec::from_iter(
                        run.metrics
                            .iter()
                            .copied()
                            .enumerate()
                            .filter(|&(_, metric)| counts(metric)),
                    ),
                )
            });
            let mut charged = Vec::new();
            for (row, sample) in (0..).zip(run.samples.iter()) {
                let before = view.samples.len();
                // A sample whose metrics have different rules is charged in two parts.
                for ((rule, columns), skipping) in columns.iter().zip(&skipping) {
                    if columns
                        .iter()
                        .any(|&(column, _)| sample.values[column] != 0)
                    {
                        let plain = (*rule == Attribution::AllocationSite).then(|| &*requesters);
                        view.add(
                            profile,
                            (index as u32, row),
                            sample,
                            columns,
                            Payers {
                                skipping: skipping.as_ref(),
                                plain,
                            },
                        );
                    }
                }
                charged.extend(has_one_history.then(|| (before..view.samples.len()).last()));
            }
            if let Some(timeline) = run
                .timeline
                .as_ref()
                .filter(|_| has_one_history && is_live(&run))
            {
                let place = |change: &LiveChange| {
                    Some((
                        timeline.time_of(change.step),
                        charged[change.sample as usize]?,
                        change.bytes,
                    ))
                };
                view.live = timeline.live.iter().filter_map(place).collect();
                view.span = selection.span(run);
            }
        }
        view.fill_margin(profile);
        view.samples
            .iter()
            .for_each(|sample| view.located += &sample.amounts);
        view
    }

    /// Takes these `columns` of the sample, each with its metric.
    fn add(
        &mut self,
        profile: &Profile,
        (run, row): (u32, u32),
        sample: Sample,
        columns: &[(usize, usize)],
        payers: Payers,
    ) {
        let Sample {
            key,
            values,
            variances: row_variances,
        } = sample;
        let mut amounts = Amounts::zero(profile);
        let mut variances = vec![
            0.0;
            if row_variances.is_empty() {
                0
            } else {
                profile.metrics.len()
            }
        ];
        let sums = if key.place == Place::Kernel {
            &mut self.kernel_variances
        } else {
            &mut self.other_variances
        };
        for &(column, metric) in columns {
            amounts.values[metric] = values[column];
            if let Some(&variance) = row_variances.get(column) {
                variances[metric] = variance;
                sums[metric] += variance;
            }
        }
        let part = Part {
            run,
            labels: key.labels,
            is_kernel: key.place == Place::Kernel,
        };
        *self
            .parts
            .entry(part)
            .or_insert_with(|| Amounts::zero(profile)) += &amounts;
        match (key.place, key.thread) {
            (Place::Stack(whole), Some(thread)) => {
                let is_users = |&node: &StackId| {
                    profile.modules[profile.locations[profile.stacks[node].location].module].kind
                        != ModuleKind::Kernel
                };
                let stack = profile.nodes(whole).find(is_users).unwrap_or(whole);
                let in_kernel = (stack != whole).then_some(whole);

                let skipped = payers
                    .skipping
                    .map(|requesters| requesters.find(profile, stack));
                let has_callers = profile.runs[run as usize].has_callers;
                self.lacks_callers |= matches!(skipped, Some(None)) && !has_callers;
                let requester = skipped
                    .flatten()
                    .or_else(|| payers.plain?.find(profile, stack));
                let has_callers = has_callers || payers.plain.is_none();
                let frames = Suffix {
                    has_callers,
                    ..requester.unwrap_or(Suffix::whole(stack))
                };
                // Where callers were not wanted, a stack is whole once it reaches the frame that pays.
                let truncation = key
                    .truncation
                    .filter(|_| has_callers || requester.is_none());
                let labels = key.labels;
                let variances = variances.into();
                self.samples.push(AttributedSample {
                    frames,
                    in_kernel,
                    run,
                    row,
                    thread,
                    truncation,
                    labels,
                    amounts,
                    variances,
                });
            }
            (Place::Kernel, _) => self.kernel += &amounts,
            (Place::Lost, _) => self.lost += &amounts,
            _ => self.unknown += &amounts,
        }
    }

    fn fill_margin(&mut self, profile: &Profile) {
        for &metric in &self.margin {
            let mut samples: Vec<&mut AttributedSample> = self.samples.iter_mut().collect();
            let (hits, events) = match profile.metrics[metric].accuracy {
                Accuracy::Weighted {
                    samples: hits,
                    events,
                } if hits < events => (hits, events),
                _ => (1, 1),
            };
            // In this order, each line is off by less than one hit.
            if hits != events {
                samples.sort_by_cached_key(|sample| {
                    sample
                        .frames
                        .sites(profile)
                        .next()
                        .map(|site| (site.frame.source_line(), site.location))
                });
            }
            let mut shares = Shares::new(events, hits);
            for AttributedSample { amounts, .. } in samples {
                amounts.margin += shares.next(amounts[metric]);
            }
            for amounts in [&mut self.kernel, &mut self.unknown, &mut self.lost] {
                amounts.margin += Shares::new(events, hits).next(amounts[metric]);
            }
        }
    }

    /// Everything counted under a metric, at a location or not.
    pub fn total(&self, metric: usize) -> u64 {
        self.located[metric] + self.kernel[metric] + self.unknown[metric] + self.lost[metric]
    }

    /// The part of `located` that is in no user code, but in the module that stands for `place`.
    pub fn standing_for(&self, profile: &Profile, place: Place) -> Amounts {
        let mut sum = Amounts::zero(profile);
        if profile
            .modules
            .iter()
            .any(|module| module.stands_for() == Some(place))
        {
            let is_there = |site: Site| profile.modules[site.module].stands_for() == Some(place);
            let samples = self
                .samples
                .iter()
                .filter(|sample| self.sites(profile, sample).next().is_some_and(is_there));
            samples.for_each(|sample| sum += &sample.amounts);
        }
        sum
    }

    /// What a metric's shares are of. Wall time is all of the time, so what has no stack counts too.
    pub fn whole(&self, profile: &Profile, metric: usize) -> u64 {
        if profile.metrics[metric].accuracy == Accuracy::Apportioned {
            self.total(metric)
        } else {
            self.located[metric]
        }
    }

    /// All of the sample's frames, whatever the focus, with the kernel's first.
    pub fn all_sites<'a>(
        profile: &'a Profile,
        sample: &AttributedSample,
    ) -> impl Iterator<Item = Site> + use<'a> {
        sample
            .in_kernel
            .map_or(sample.frames, Suffix::whole)
            .sites(profile)
    }

    /// As `sites`, with the kernel's frames first unless the focus has moved the cost.
    pub fn sites_with_kernel<'a>(
        &self,
        profile: &'a Profile,
        sample: &AttributedSample,
    ) -> impl Iterator<Item = Site> + use<'a> {
        self.focus.sites(
            profile,
            sample.in_kernel.map_or(sample.frames, Suffix::whole),
        )
    }

    /// The sample's frames from the one that pays outward. There is always one.
    pub fn sites<'a>(
        &self,
        profile: &'a Profile,
        sample: &AttributedSample,
    ) -> impl Iterator<Item = Site> + use<'a> {
        self.focus.sites(profile, sample.frames)
    }
}
