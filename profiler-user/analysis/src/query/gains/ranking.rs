//! Ordering the screen's entries by what removing each would gain.
//!
//! In most programs an entry's gain is about its share of the critical path, and then nothing is added to the screen.

use super::{Gain, Limit, Obstacle, Options, Predictor, model::Model};
use crate::{
    history::{Certainty, State},
    query::{
        Focus, QueryEngine, RankedRow, Subject, evidence,
        hotspots::{Entry, Hotspots, Members},
    },
};
use indexmap::IndexMap;
use lineheat_model::profile::{FunctionId, Role, Run};
use rustc_hash::FxHashSet;

/// The screen has to come quickly, so only this many runs of a series are replayed.
const MAX_RUNS: usize = 3;
/// Gains are predicted for this many of the first entries.
const MAX_ENTRIES: usize = 6;
/// Gains are also predicted for this many places that are not among those entries.
const MAX_OTHER_PLACES: usize = 3;
/// An entry with a smaller share, and a place with less time, is not worth a replay. Both are fractions of the run.
const MIN_SHARE: f64 = 0.05;
const MIN_TIME: f64 = 0.10;
/// A gain differs from its share if they are apart by this fraction of the run, and by [`MIN_RELATIVE_DIFFERENCE`] of the larger.
const MIN_DIFFERENCE: f64 = 0.07;
const MIN_RELATIVE_DIFFERENCE: f64 = 0.25;
/// A gain is shown anyway if the assumptions move it by this fraction of the run.
const MIN_DOUBT: f64 = 0.25;
/// Lines pay off only together if they then gain this much more of the run than the sum of their own gains.
const MIN_SYNERGY: f64 = 0.10;
const MAX_PARTNERS: usize = 2;

/// What removing an entry would do.
pub struct Forecast<'a> {
    /// The gain from removing all of the entry's time.
    pub gain: Gain,
    /// How the gain relates to the share.
    pub verdict: Verdict<'a>,
}

/// How a predicted gain relates to the entry's share of the critical path.
pub enum Verdict<'a> {
    /// The gain is well below the share.
    Limited {
        /// The code that would limit the run next.
        next: Option<Limit<'a>>,
        /// The code that would have to go too for a much larger gain, and that gain.
        together: Option<(Vec<Limit<'a>>, Gain)>,
    },
    /// The gain is well above the share, because the code keeps a CPU from work on the critical path.
    TakesCpu,
    /// The gain is well above the share, because the code holds up work in some other way, as by occupying a worker.
    HoldsUpWork,
    /// The estimate is about the share, but the recording leaves much open.
    Doubtful,
    /// The gain is about the share. Such an entry has a forecast only if another entry has a more telling one.
    AsShare,
}

/// The time that all threads spent in some code.
#[derive(Clone, Copy, Default)]
struct Time {
    own: f64,
    /// The part in which the code ran while the target had no CPU to spare.
    on_scarce_cpu: f64,
}

/// Predicts the gains of the large entries and of large work off the critical path, and sorts the entries by them.
///
/// Returns why that was not possible, if threads ran side by side so that it matters.
pub fn rank_by_gain<'a>(
    engine: &QueryEngine<'a>,
    focus: &Focus,
    hotspots: &mut Hotspots<'a>,
    leaves_out_load: bool,
) -> Option<Obstacle> {
    let QueryEngine { profile, view, .. } = *engine;
    let has_several_threads = |run: &Run| {
        run.event_log
            .as_ref()
            .is_some_and(|log| log.has_several_threads())
    };
    if profile.metrics[view.ranked].role() != Role::CriticalPath
        || !profile.runs.iter().any(has_several_threads)
        || !engine.has_whole_runs()
    {
        return None;
    }
    let predictor = match Predictor::new(
        engine,
        focus,
        Options {
            max_runs: MAX_RUNS,
            leaves_out_load,
        },
    ) {
        Ok(predictor) => predictor,
        Err(Obstacle::NoEnd | Obstacle::NoEventLog) => return None,
        Err(obstacle) => return has_parallel_work(engine).then_some(obstacle),
    };
    let ranker = Ranker {
        times: times_by_subject(&predictor.replays[0].model),
        predictor,
        whole: hotspots.whole.max(1) as f64,
    };
    ranker.rank(engine, &mut hotspots.entries);
    None
}

struct Ranker<'a> {
    predictor: Predictor<'a>,
    times: IndexMap<Subject<'a>, Time>,
    /// The amount that the entries' shares are of.
    whole: f64,
}

/// Whether an entry is one thing that could be removed. The small steps of a program, summed up, are not.
fn is_removable(entry: &Entry) -> bool {
    let is_remainder = matches!(&entry.members, Members::Steps(group) if group.costliest.is_some());
    !is_remainder && !matches!(entry.row.subject, Subject::Unplaced(_))
}

impl<'a> Ranker<'a> {
    fn share_of(&self, entry: &Entry) -> f64 {
        entry.amount() as f64 / self.whole
    }

    /// `entries` come largest first.
    fn rank(&self, engine: &QueryEngine<'a>, entries: &mut Vec<Entry<'a>>) {
        let first_entries = entries.iter().take(MAX_ENTRIES);
        let large_count = first_entries
            .take_while(|entry| self.share_of(entry) >= MIN_SHARE)
            .count();
        let known_count = entries.len();
        let model = &self.predictor.replays[0].model;
        entries.extend(entries_off_the_path(
            engine,
            model,
            &self.times,
            entries.iter(),
        ));
        let (large, others) = entries.split_at_mut(large_count);
        for entry in large.iter_mut().filter(|entry| is_removable(entry)) {
            let subjects = subjects_on_path(entry, &self.times);
            entry.forecast = Some(forecast(
                &self.predictor,
                &self.times,
                &subjects,
                self.share_of(entry),
            ));
        }
        self.forecast_hidden_gains(others);

        let is_telling = |forecast: &Forecast| !matches!(forecast.verdict, Verdict::AsShare);
        if !entries
            .iter()
            .flat_map(|entry| &entry.forecast)
            .any(is_telling)
        {
            entries.truncate(known_count);
            for entry in entries {
                entry.forecast = None;
            }
            return;
        }
        let mut off_the_path = entries.split_off(known_count);
        off_the_path.retain(|entry| entry.forecast.is_some());
        entries.extend(off_the_path);
        // The small entries stay last, in their order.
        let rank = |entry: &Entry| match &entry.forecast {
            Some(forecast) => forecast.gain.estimate,
            None if !is_removable(entry) && self.share_of(entry) >= MIN_SHARE => {
                self.share_of(entry)
            }
            None => -1.0,
        };
        entries.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
    }

    /// Gives a forecast to those of the small entries that take much time off the path, and would or might gain much by going.
    fn forecast_hidden_gains(&self, entries: &mut [Entry<'a>]) {
        let elapsed = self.predictor.replays[0].model.elapsed;
        let with_time = entries
            .iter_mut()
            .map(|entry| (time_of(&self.times, &entry.subjects).own, entry));
        let mut busiest = Vec::from_iter(
            with_time.filter(|(time, entry)| *time >= MIN_TIME * elapsed && is_removable(entry)),
        );
        busiest.sort_by(|one, other| other.0.total_cmp(&one.0));
        for (_, entry) in busiest.into_iter().take(MAX_OTHER_PLACES) {
            let forecast = forecast(
                &self.predictor,
                &self.times,
                &entry.subjects,
                self.share_of(entry),
            );
            let gains_more = matches!(forecast.verdict, Verdict::TakesCpu | Verdict::HoldsUpWork);
            if gains_more || forecast.gain.doubt >= 2.0 * MIN_DOUBT {
                entry.forecast = Some(forecast);
            }
        }
    }
}

/// Returns an entry's subjects, without the lines that run mainly off the critical path. The other branch of a parallel
/// loop is such a line, and a stray tick must not make it part of the entry's gain.
fn subjects_on_path<'a>(
    entry: &Entry<'a>,
    times: &IndexMap<Subject<'a>, Time>,
) -> Vec<Subject<'a>> {
    let Members::Lines(group) = &entry.members else {
        return entry.subjects.clone();
    };
    let all_time = time_of(times, &entry.subjects).own.max(1.0);
    let lines = entry.subjects.iter().zip(&group.lines);
    let is_on_path = |(subject, (_, amount)): &(&Subject<'a>, &(u32, u64))| {
        let part_of_time = time_of(times, &[**subject]).own / all_time;
        let part_of_path = *amount as f64 / entry.amount() as f64;
        part_of_time < MIN_TIME || part_of_time < 4.0 * part_of_path
    };
    lines
        .filter(is_on_path)
        .map(|(&subject, _)| subject)
        .collect()
}

/// Whether the threads' running time is well above that on the critical path.
fn has_parallel_work(engine: &QueryEngine) -> bool {
    let states = engine.time_by_state(engine.view.ranked);
    let running_on_path: u64 = states
        .iter()
        .filter(|(state, _)| state.is_running())
        .map(|(_, amount)| amount)
        .sum();
    let off_path = evidence::cpu_time(engine).saturating_sub(running_on_path);
    off_path as f64 >= 2.0 * MIN_TIME * engine.view.total(engine.view.ranked) as f64
}

/// Sums the work and the sleeps of all threads. The sleeps of a poll are left out, since they follow from other work.
fn times_by_subject<'a>(model: &Model<'a>) -> IndexMap<Subject<'a>, Time> {
    let mut by_activity = vec![Time::default(); model.activities.len()];
    for (thread, life) in model.history.threads.iter().enumerate() {
        let mut is_in_poll = vec![false; life.spans.len()];
        for poll in life
            .polls
            .iter()
            .filter(|poll| poll.certainty >= Certainty::Likely)
        {
            is_in_poll[poll.spans.clone()].fill(true);
        }
        for ((span, facts), is_in_poll) in model.spans(thread).zip(is_in_poll) {
            let time = &mut by_activity[facts.activity];
            let length = span.length() as f64;
            if span.state == State::Working {
                time.own += length;
                time.on_scarce_cpu += length * facts.saturation;
            } else if span.state == State::Sleeping && !is_in_poll && !life.was_cut_short() {
                time.own += length;
            }
        }
    }
    let mut times = IndexMap::<Subject, Time>::new();
    for (activity, time) in model.activities.iter().zip(by_activity) {
        let sum = times.entry(activity.subject).or_default();
        sum.own += time.own;
        sum.on_scarce_cpu += time.on_scarce_cpu;
    }
    times
}

fn time_of<'a>(times: &IndexMap<Subject<'a>, Time>, subjects: &[Subject<'a>]) -> Time {
    let parts = || subjects.iter().filter_map(|subject| times.get(subject));
    Time {
        own: parts().map(|time| time.own).sum(),
        on_scarce_cpu: parts().map(|time| time.on_scarce_cpu).sum(),
    }
}

/// Returns entries with no cost for the code that is in none of the `known` entries. The lines of one function are one entry.
fn entries_off_the_path<'e, 'a: 'e>(
    engine: &QueryEngine<'a>,
    model: &Model<'a>,
    times: &IndexMap<Subject<'a>, Time>,
    known: impl Iterator<Item = &'e Entry<'a>>,
) -> Vec<Entry<'a>> {
    #[derive(PartialEq, Eq, Hash)]
    enum Group<'a> {
        Function(Option<FunctionId>),
        Alone(Subject<'a>),
    }
    let known_subjects = FxHashSet::from_iter(known.flat_map(|entry| &entry.subjects));
    let mut subjects = Vec::from_iter(times.keys().copied());
    subjects.retain(|subject| times[subject].own > 0.0 && !known_subjects.contains(subject));
    subjects.sort_by(|one, other| times[other].own.total_cmp(&times[one].own));
    let sites = model.site_of_subjects();
    let mut groups = IndexMap::<Group, Vec<Subject>>::new();
    for subject in subjects {
        let group = match (subject, sites.get(&subject)) {
            (Subject::Line(_), Some(site)) => Group::Function(site.frame.function),
            _ => Group::Alone(subject),
        };
        groups.entry(group).or_default().push(subject);
    }
    let large = groups
        .into_values()
        .filter(|subjects| time_of(times, subjects).own >= MIN_TIME * model.elapsed);
    let to_entry = |subjects: Vec<Subject<'a>>| {
        let mut row = RankedRow::empty(engine.profile, subjects[0]);
        row.frame = sites
            .get(&subjects[0])
            .map(|site| (site.module, site.frame));
        Entry::off_the_path(engine.profile, row, subjects)
    };
    large.map(to_entry).collect()
}

/// Predicts the gain from removing `subjects`, and compares it with their `share` of the critical path.
fn forecast<'a>(
    predictor: &Predictor<'a>,
    times: &IndexMap<Subject<'a>, Time>,
    subjects: &[Subject<'a>],
    share: f64,
) -> Forecast<'a> {
    let prediction = predictor.predict_removal(subjects);
    let gain = prediction.gain;
    let differs = (gain.estimate - share).abs()
        >= MIN_DIFFERENCE.max(MIN_RELATIVE_DIFFERENCE * share.max(gain.estimate));
    let verdict = if differs && gain.estimate < share {
        let next = prediction.limits.first().copied().filter(is_worth_naming);
        Verdict::Limited {
            next,
            together: next.and_then(|next| find_partners(predictor, subjects, gain, next)),
        }
    } else if differs {
        let time = time_of(times, subjects);
        if 2.0 * time.on_scarce_cpu > time.own {
            Verdict::TakesCpu
        } else {
            Verdict::HoldsUpWork
        }
    } else if gain.doubt >= MIN_DOUBT {
        Verdict::Doubtful
    } else {
        Verdict::AsShare
    };
    Forecast { gain, verdict }
}

fn is_worth_naming(limit: &Limit) -> bool {
    limit.fraction >= MIN_SHARE && !matches!(limit.subject, Subject::Unplaced(_))
}

/// Removes one limit after another, until together they gain much more than they do one by one.
fn find_partners<'a>(
    predictor: &Predictor<'a>,
    subjects: &[Subject<'a>],
    alone: Gain,
    first: Limit<'a>,
) -> Option<(Vec<Limit<'a>>, Gain)> {
    let mut removed = subjects.to_vec();
    let mut partners = Vec::new();
    let mut sum_of_gains = alone.estimate;
    let mut next = first;
    while partners.len() < MAX_PARTNERS {
        sum_of_gains += predictor.predict_removal(&[next.subject]).gain.estimate;
        removed.push(next.subject);
        partners.push(next);
        let together = predictor.predict_removal(&removed);
        if together.gain.estimate >= sum_of_gains + MIN_SYNERGY {
            return Some((partners, together.gain));
        }
        next = together.limits.first().copied().filter(is_worth_naming)?;
    }
    None
}
