//! Building a [`View`] from the runs of a profile.

use super::{
    Amounts, AttributedSample, Attributor, Focus, LiveBytesChange, Part, Selection,
    StacklessSample, Suffix, Unplaced, View,
};
use lineheat_model::profile::{
    Accuracy, Attribution, Combine, Place, Profile, Run, Sample, Shares, StackId,
};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// Which runs count in a metric that combines by its maximum.
#[derive(Clone, Copy, PartialEq)]
pub enum Peaks {
    OfHighestRun,
    OfEveryRun,
}

/// One rule of attribution, made ready for a profile.
struct Rule {
    attribution: Attribution,
    /// Applies the rule together with `--skip`. It is `None` if nothing is skipped.
    with_skips: Option<Attributor>,
    /// Applies the rule alone. It is `None` if the rule takes the innermost frame.
    without_skips: Option<Attributor>,
}

impl Rule {
    /// Returns the rules that the profile's metrics use.
    fn all(profile: &Profile, skip: &[String]) -> Vec<Self> {
        let mut rules = Vec::new();
        for attribution in [Attribution::Leaf, Attribution::AllocationSite] {
            if profile
                .metrics
                .iter()
                .any(|metric| metric.attribution == attribution)
            {
                let attributor = |skip: &[String]| Attributor::of(profile, attribution, skip);
                rules.push(Self {
                    attribution,
                    with_skips: (!skip.is_empty()).then(|| attributor(skip)),
                    without_skips: (attribution != Attribution::Leaf).then(|| attributor(&[])),
                });
            }
        }
        rules
    }
}

/// A column of a run's samples, with the index of its metric in the profile.
#[derive(Clone, Copy)]
struct Column {
    index: usize,
    metric: usize,
}

/// Where a sample is among the selected ones.
#[derive(Clone, Copy)]
struct Position {
    run: u32,
    row: u32,
}

pub struct ViewBuilder<'a> {
    profile: &'a Profile,
    view: View,
    /// For each metric, the index of the only run that counts. It is `None` if all runs count.
    only_run: Vec<Option<usize>>,
}

impl<'a> ViewBuilder<'a> {
    pub fn build(
        profile: &'a Profile,
        selection: &Selection,
        skip: &[String],
        peaks: Peaks,
    ) -> View {
        let runs: Vec<Cow<Run>> = profile
            .runs
            .iter()
            .map(|run| selection.apply(profile, run))
            .collect();
        let mut builder = Self {
            profile,
            view: empty_view(profile),
            only_run: only_runs(profile, &runs, peaks),
        };
        let rules = Rule::all(profile, skip);
        let has_one_heap = runs.iter().filter(|run| has_live_bytes(run)).count() == 1;
        for (index, run) in runs.iter().enumerate() {
            let first_sample = builder.view.samples.len();
            builder.add_run(index, run, &rules);
            if has_one_heap && has_live_bytes(run) {
                builder.set_live_bytes(run, first_sample);
                builder.view.span = selection.span(run);
            }
        }
        for &metric in &profile.margin {
            builder.add_to_margin(metric);
        }
        let mut view = builder.view;
        for sample in &view.samples {
            view.located += &sample.amounts;
        }
        view
    }

    fn add_run(&mut self, index: usize, run: &Run, rules: &[Rule]) {
        let columns_by_rule: Vec<Vec<Column>> = rules
            .iter()
            .map(|rule| self.columns(index, run, rule))
            .collect();
        for (row, sample) in run.samples.iter().enumerate() {
            let position = Position {
                run: index as u32,
                row: row as u32,
            };
            // A sample whose metrics have different rules is attributed in two parts.
            for (rule, columns) in rules.iter().zip(&columns_by_rule) {
                if columns
                    .iter()
                    .any(|column| sample.values[column.index] != 0)
                {
                    self.add_sample(position, sample, columns, rule);
                }
            }
        }
    }

    /// Returns the run's columns that count, and that `rule` attributes.
    fn columns(&self, run_index: usize, run: &Run, rule: &Rule) -> Vec<Column> {
        let mut columns = Vec::new();
        for (index, &metric) in run.metrics.iter().enumerate() {
            let counts = self.only_run[metric].is_none_or(|only| only == run_index);
            if counts && self.profile.metrics[metric].attribution == rule.attribution {
                columns.push(Column { index, metric });
            }
        }
        columns
    }

    fn add_sample(&mut self, position: Position, sample: Sample, columns: &[Column], rule: &Rule) {
        let profile = self.profile;
        let key = sample.key;
        let mut amounts = Amounts::zero(profile);
        for column in columns {
            amounts.values[column.metric] = sample.values[column.index];
        }
        let variances = self.add_variances(sample, columns);
        let part = Part {
            run: position.run,
            labels: key.labels,
            is_kernel: key.place == Place::Kernel,
        };
        *self
            .view
            .parts
            .entry(part)
            .or_insert_with(|| Amounts::zero(profile)) += &amounts;

        match (key.place, key.thread) {
            (Place::Stack(whole_stack), Some(thread)) => {
                let user_stack = self.profile.without_kernel_frames(whole_stack);
                let run_has_callers = profile.runs[position.run as usize].has_callers;
                let attributed = self.attribute(user_stack, rule, run_has_callers);
                // A heap without `-g` keeps callers only to find the allocation site, so they are not shown. Its stack
                // is complete once it reaches that site.
                let has_callers = run_has_callers || rule.attribution == Attribution::Leaf;
                let is_complete = !has_callers && attributed.is_some();
                self.view.samples.push(AttributedSample {
                    frames: Suffix {
                        has_callers,
                        ..attributed.unwrap_or(Suffix::whole(user_stack))
                    },
                    in_kernel: (user_stack != whole_stack).then_some(whole_stack),
                    run: position.run,
                    row: position.row,
                    thread,
                    truncation: if is_complete { None } else { key.truncation },
                    labels: key.labels,
                    amounts,
                    variances,
                });
            }
            (place, thread) => {
                let kind = match place {
                    Place::Kernel => Unplaced::Kernel,
                    Place::Lost => Unplaced::Lost,
                    _ => Unplaced::Unknown,
                };
                *self.view.without_stack_mut(kind) += &amounts;
                self.view.stackless.push(StacklessSample {
                    kind,
                    run: position.run,
                    thread,
                    labels: key.labels,
                    amounts,
                });
            }
        }
    }

    /// Adds the sample's variances to the view's sums, and returns them by metric.
    fn add_variances(&mut self, sample: Sample, columns: &[Column]) -> Box<[f64]> {
        if sample.variances.is_empty() {
            return Box::default();
        }
        let sums = if sample.key.place == Place::Kernel {
            &mut self.view.kernel_variances
        } else {
            &mut self.view.other_variances
        };
        let mut variances = vec![0.0; self.profile.metrics.len()];
        for column in columns {
            variances[column.metric] = sample.variances[column.index];
            sums[column.metric] += sample.variances[column.index];
        }
        variances.into()
    }

    /// Returns `None` if the cost stays on the innermost frame because the rule names no other.
    fn attribute(&mut self, stack: StackId, rule: &Rule, run_has_callers: bool) -> Option<Suffix> {
        if let Some(attributor) = &rule.with_skips {
            if let Some(frames) = attributor.find(self.profile, stack) {
                return Some(frames);
            }
            self.view.has_missing_callers |= !run_has_callers;
        }
        rule.without_skips.as_ref()?.find(self.profile, stack)
    }

    /// `first_sample` is the index of the first of the view's samples that came from `run`.
    fn set_live_bytes(&mut self, run: &Run, first_sample: usize) {
        let Some(timeline) = &run.timeline else {
            return;
        };
        // A row that was attributed in two parts has its memory in the second.
        let mut sample_of_row = vec![None; run.samples.keys.len()];
        for (index, sample) in self.view.samples.iter().enumerate().skip(first_sample) {
            sample_of_row[sample.row as usize] = Some(index);
        }
        for change in &timeline.live {
            if let Some(sample) = sample_of_row[change.sample as usize] {
                let time = timeline.time_of(change.step);
                self.view.live.push(LiveBytesChange {
                    time,
                    sample,
                    bytes: change.bytes,
                });
            }
        }
    }

    /// Adds a metric to every margin. A weighted metric is scaled from events down to hits.
    fn add_to_margin(&mut self, metric: usize) {
        let profile = self.profile;
        let view = &mut self.view;
        let (hits, events) = match profile.metrics[metric].accuracy {
            Accuracy::Weighted { samples, events } if samples < events => (samples, events),
            _ => (1, 1),
        };
        let mut samples: Vec<&mut AttributedSample> = view.samples.iter_mut().collect();
        if hits != events {
            // `Shares` rounds a running sum. With a line's samples side by side, the line is off by less than one hit.
            samples.sort_by_cached_key(|sample| {
                let site = sample.frames.sites(profile).next()?;
                Some((site.frame.source_line(), site.location))
            });
        }
        let mut shares = Shares::new(events, hits);
        for sample in samples {
            sample.amounts.margin += shares.next(sample.amounts[metric]);
        }
        for amounts in [&mut view.kernel, &mut view.unknown, &mut view.lost] {
            amounts.margin += Shares::new(events, hits).next(amounts[metric]);
        }
    }
}

fn empty_view(profile: &Profile) -> View {
    View {
        margin: profile.margin.clone(),
        ranked: profile.ranked_metric(),
        focus: Focus::default(),
        samples: Vec::new(),
        located: Amounts::zero(profile),
        stackless: Vec::new(),
        kernel: Amounts::zero(profile),
        unknown: Amounts::zero(profile),
        lost: Amounts::zero(profile),
        parts: FxHashMap::default(),
        kernel_variances: vec![0.0; profile.metrics.len()],
        other_variances: vec![0.0; profile.metrics.len()],
        has_missing_callers: false,
        live: Vec::new(),
        span: 0..0,
    }
}

/// Finds the run with the highest total for each metric that combines by its maximum.
fn only_runs(profile: &Profile, runs: &[Cow<Run>], peaks: Peaks) -> Vec<Option<usize>> {
    let mut only_runs = vec![None; profile.metrics.len()];
    for (index, metric) in profile.metrics.iter().enumerate() {
        if metric.combine == Combine::Maximum && peaks == Peaks::OfHighestRun {
            // `max_by_key` returns the last of equal runs, so the reversal makes the first one count.
            only_runs[index] = (0..runs.len())
                .rev()
                .max_by_key(|&run| runs[run].total(index));
        }
    }
    only_runs
}

fn has_live_bytes(run: &Run) -> bool {
    run.timeline
        .as_ref()
        .is_some_and(|timeline| !timeline.live.is_empty())
}
