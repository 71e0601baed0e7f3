//! All that is known about one run before any assumption is made.

use super::{
    activities::{Activity, Attribution, Numbering},
    locks::{self, Lock},
    pools::Pools,
    workers::{self, Holding},
};
use crate::{
    history::{Certainty, History, Life, Span, State},
    query::{Site, Subject},
};
use lineheat_model::{
    event::EventKind,
    profile::{Profile, Run},
};
use rustc_hash::FxHashMap;

/// A CPU quota counts as the number of CPUs if it throttled the run for one part in this many.
const MIN_THROTTLED_FRACTION: u64 = 50;

/// These facts are what the model knows about a span besides its state.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// An index into [`Model::activities`].
    pub activity: usize,
    /// The fraction of the span in which the target itself kept all its CPUs busy.
    pub saturation: f64,
    /// Whether the span is a wait for a lock.
    pub is_lock_wait: bool,
    /// Whether the span is inside the critical section of its thread's [lock](Model::lock_of_thread).
    pub holds_lock: bool,
}

pub struct Model<'a> {
    pub profile: &'a Profile,
    pub history: History<'a>,
    pub activities: Vec<Activity<'a>>,
    /// The facts of each span of each thread.
    pub facts: Vec<Vec<Facts>>,
    /// The number of CPUs that the target could use. Under a quota it need not be whole.
    pub cpus: f64,
    pub pools: Pools,
    pub locks: Vec<Lock>,
    /// Each thread is modelled with at most one of `locks`: the first one whose critical section it was in.
    pub lock_of_thread: Vec<Option<usize>>,
    /// Whether each thread worked without a pause until it was killed, with no other thread waiting for it. Such a thread
    /// would only do more rounds if it were faster.
    pub is_endless: Vec<bool>,
    /// The spans in which tasks held workers.
    pub holdings: Vec<Holding>,
    /// The recorded time of the run, in nanoseconds.
    pub elapsed: f64,
}

impl<'a> Model<'a> {
    pub fn of(attribution: &Attribution<'_, 'a>, run: &'a Run) -> Option<Self> {
        let profile = attribution.engine.profile;
        let history = History::of(profile, run)?;
        let cpu_use = CpuUse::of(&history, run);
        let mut numbering = Numbering::new(attribution, &history);
        let mut facts = Vec::new();
        for (thread, life) in history.threads.iter().enumerate() {
            let facts_of = |span| Facts {
                activity: numbering.index_of(thread, span),
                saturation: cpu_use.saturation_during(span),
                ..Facts::default()
            };
            facts.push(Vec::from_iter(life.spans.iter().map(facts_of)));
        }
        let mut model = Self {
            profile,
            activities: numbering.activities,
            facts,
            cpus: cpu_use.cpus,
            pools: Pools::default(),
            locks: Vec::new(),
            lock_of_thread: vec![None; history.threads.len()],
            is_endless: endless_threads(&history),
            holdings: Vec::new(),
            elapsed: run.elapsed_ns() as f64,
            history,
        };
        model.holdings = workers::holdings(&model);
        locks::find(&mut model, attribution);
        model.pools = Pools::of(&model, attribution.focus);
        Some(model)
    }

    /// Returns a thread's spans, each with its facts.
    pub fn spans(
        &self,
        thread: usize,
    ) -> impl DoubleEndedIterator<Item = (&Span, &Facts)> + ExactSizeIterator {
        self.history.threads[thread]
            .spans
            .iter()
            .zip(&self.facts[thread])
    }

    pub fn all_spans(&self) -> impl Iterator<Item = (&Span, &Facts)> {
        (0..self.facts.len()).flat_map(|thread| self.spans(thread))
    }

    pub fn subject_of(&self, thread: usize, span: usize) -> Subject<'a> {
        self.activities[self.facts[thread][span].activity].subject
    }

    /// Returns a frame for each subject that has one.
    pub fn site_of_subjects(&self) -> FxHashMap<Subject<'a>, Site> {
        self.activities
            .iter()
            .filter_map(|activity| Some((activity.subject, activity.site?)))
            .collect()
    }

    /// Whether a tenth or more of the work was done in Go programs.
    pub fn has_much_go(&self) -> bool {
        let profile = self.profile;
        let is_of_go_runtime = profile
            .functions
            .map(|function| function.name.starts_with("runtime."));
        if !is_of_go_runtime.iter().any(|&is_go| is_go) {
            return false;
        }
        let is_go = Vec::from_iter(self.activities.iter().map(|activity| {
            let mut sites = activity
                .frames
                .into_iter()
                .flat_map(|frames| frames.sites(profile));
            sites.any(|site| {
                site.frame
                    .function
                    .is_some_and(|function| is_of_go_runtime[function])
            })
        }));
        let work = || {
            self.all_spans()
                .filter(|(span, _)| span.state == State::Working)
        };
        let in_go: u64 = work()
            .filter(|(_, facts)| is_go[facts.activity])
            .map(|(span, _)| span.length())
            .sum();
        in_go != 0 && 10 * in_go >= work().map(|(span, _)| span.length()).sum()
    }

    /// Returns twice the standard error of the changed code's time, as a fraction of that time. Only ticks have any.
    pub fn relative_noise(&self, factors: &[f64]) -> f64 {
        let mut changed = 0.0;
        let mut variance = 0.0;
        for thread in 0..self.facts.len() {
            let mut ticked = 0.0;
            let mut ticked_in_changed = 0.0;
            let mut tick_length = 0;
            for (span, facts) in self
                .spans(thread)
                .filter(|(span, _)| span.state.is_own_time())
            {
                let length = span.length() as f64;
                let is_changed = factors[facts.activity] != 1.0;
                changed += if is_changed { length } else { 0.0 };
                if let Some(EventKind::Sample(sample)) =
                    span.event.map(|index| self.history.events[index].kind)
                {
                    ticked += length;
                    ticked_in_changed += if is_changed { length } else { 0.0 };
                    tick_length = sample.tick.map_or(0, |tick| tick.nanoseconds);
                }
            }
            // A thread's running time is measured, and ticks only divide it. So their number is binomial.
            variance += tick_length as f64
                * ticked_in_changed
                * (1.0 - ticked_in_changed / f64::max(ticked, 1.0));
        }
        2.0 * f64::sqrt(variance) / f64::max(changed, 1.0)
    }

    /// Returns a quarter of the longest sleep with which a thread polled, as a fraction of the run. The replay lets the
    /// thread notice its cause only when it wakes, so a small error can grow to a whole sleep.
    pub fn poll_rounding(&self) -> f64 {
        let polls = self.history.threads.iter().flat_map(|life| &life.polls);
        let last_sleeps = polls
            .filter(|poll| poll.certainty >= Certainty::Likely)
            .filter_map(|poll| match poll.checks[..] {
                [.., before, last] => Some(last - before),
                _ => None,
            });
        last_sleeps.max().unwrap_or(0) as f64 / 4.0 / self.elapsed.max(1.0)
    }
}

fn endless_threads(history: &History) -> Vec<bool> {
    let rests = |state: State| state == State::Sleeping || state.dependency().is_some();
    let never_rests =
        |life: &Life| life.time_in(&(life.start..life.end), rests) < (life.end - life.start) / 50;
    let mut is_endless = Vec::from_iter(
        history
            .threads
            .iter()
            .map(|life| life.was_cut_short() && never_rests(life)),
    );
    for life in &history.threads {
        let polled = life
            .polls
            .iter()
            .filter(|poll| poll.certainty >= Certainty::Likely)
            .map(|poll| poll.cause);
        for cause in life
            .spans
            .iter()
            .filter_map(|span| Some(span.state.dependency()?.cause))
            .chain(polled)
        {
            is_endless[cause.thread] = false;
        }
    }
    is_endless
}

/// How busy the target kept its CPUs over time.
struct CpuUse {
    cpus: f64,
    window: u64,
    /// For each window, the sum of the saturation of all earlier ones.
    saturation_before: Vec<f64>,
}

impl CpuUse {
    fn of(history: &History, run: &Run) -> Self {
        let window = history.window;
        let end = history
            .threads
            .iter()
            .map(|life| life.end)
            .max()
            .unwrap_or(0);
        let busy_cpus = busy_cpus(history, (end / window) as usize + 1);
        // Threads can be allowed more CPUs than the main thread is, and older profiles do not have the number.
        let most_busy = (usual_peak(&busy_cpus) - 0.5).ceil().max(1.0);
        let quota = run
            .usage
            .throttling
            .filter(|throttling| throttling.time >= run.elapsed_ns() / MIN_THROTTLED_FRACTION);
        let cpus = match (quota, run.usage.cpus) {
            (Some(quota), _) => quota.cores(),
            (None, Some(cpus)) if f64::from(cpus) + 1.0 > most_busy => f64::from(cpus.max(1)),
            _ => most_busy,
        };
        let mut saturation_before = vec![0.0];
        for (index, busy) in busy_cpus.into_iter().enumerate() {
            // If all CPUs but one were busy throughout, the rest of the running time is that of the last one.
            let saturation = if quota.is_some() {
                1.0
            } else {
                (busy - (cpus - 1.0)).clamp(0.0, 1.0)
            };
            saturation_before.push(saturation_before[index] + saturation);
        }
        Self {
            cpus,
            window,
            saturation_before,
        }
    }

    fn saturation_during(&self, span: &Span) -> f64 {
        let first = (span.start / self.window) as usize;
        let past_last = ((span.end - 1) / self.window) as usize + 1;
        (self.saturation_before[past_last] - self.saturation_before[first])
            / (past_last - first) as f64
    }
}

/// Returns the value that a tenth of the windows exceed. The very highest can come from spans that are a little misplaced.
fn usual_peak(busy_cpus: &[f64]) -> f64 {
    let mut values = busy_cpus.to_vec();
    *values
        .select_nth_unstable_by(busy_cpus.len() * 9 / 10, f64::total_cmp)
        .1
}

/// Returns the mean number of CPUs that the target used in each of `count` windows.
fn busy_cpus(history: &History, count: usize) -> Vec<f64> {
    let window = history.window;
    let mut in_part = vec![0.0; count];
    // A span can cover many windows, so each notes only where it begins and ends to cover whole ones.
    let mut change_in_whole = vec![0.0; count];
    for span in history
        .threads
        .iter()
        .flat_map(|life| &life.spans)
        .filter(|span| span.state.uses_cpu())
    {
        for (time, sign) in [(span.start, 1.0), (span.end, -1.0)] {
            let index = (time / window) as usize;
            change_in_whole[index] += sign;
            in_part[index] -= sign * (time % window) as f64 / window as f64;
        }
    }
    let mut whole = 0.0;
    for (busy, change) in in_part.iter_mut().zip(change_in_whole) {
        whole += change;
        *busy += whole;
    }
    in_part
}
