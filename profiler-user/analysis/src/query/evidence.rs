//! Facts about a whole run that point to a fix. Each is given only where the recording proves it, and where it can
//! explain a good part of the time.

use super::{DetailedState, LineKey, QueryEngine, Suffix, Tally, percent};
use lineheat_model::profile::{
    Profile, Role, Run, Transfers,
    wall::{StateLabels, ThreadState},
};

/// Reads and writes are small if they move fewer bytes than this on average.
const SMALL_TRANSFER_BYTES: u64 = 512;
/// Fewer calls than this in a run cannot cost much.
const MIN_CALLS: u64 = 5000;
/// Small transfers matter if their system calls take this percentage of the time.
const MIN_TRANSFER_SHARE: f64 = 10.0;
/// No small read or write takes more nanoseconds in the kernel than this. It bounds their cost where the profile does
/// not name the system calls.
const MAX_TIME_OF_A_CALL: u64 = 2000;
const READ_CALLS: [&str; 5] = ["read", "pread64", "readv", "preadv", "preadv2"];
const WRITE_CALLS: [&str; 5] = ["write", "pwrite64", "writev", "pwritev", "pwritev2"];
/// Missing optimisation matters if such code takes this percentage of the time.
const MIN_UNOPTIMISED_SHARE: f64 = 25.0;
/// A target that kept less than this many CPUs busy is not limited by their number.
const MIN_BUSY_CPUS: f64 = 0.5;
/// A line that blocks an executor matters if other tasks waited for this percentage of the elapsed time.
const MIN_BLOCKING_SHARE: f64 = 10.0;

/// The facts of one profile. Counts are the means of its runs.
pub struct Evidence {
    /// The reads, if there are many small ones.
    pub small_reads: Option<Transfers>,
    /// The writes, if there are many small ones.
    pub small_writes: Option<Transfers>,
    /// The percentage of the ranked metric that was spent running code that is not optimised.
    pub unoptimised_share: Option<f64>,
    /// How many of its CPUs the target used, if it could have used several.
    pub cpu_use: Option<CpuUse>,
    /// The line that blocked an executor longest, if that mattered.
    pub blocker: Option<Blocker>,
}

/// A line that kept a worker for long while other tasks were ready.
pub struct Blocker {
    /// The line, attributed under the view's focus.
    pub line: LineKey,
    /// The nanoseconds for which those tasks waited, in all.
    pub delay: u64,
}

/// How much of the machine a target used.
pub struct CpuUse {
    /// The mean number of CPUs that the target kept busy.
    pub busy: f64,
    /// The number of CPUs that the target was allowed to use.
    pub available: u32,
}

impl Evidence {
    /// Only a profile that is ranked by wall time has any evidence.
    pub fn of(engine: &QueryEngine) -> Option<Self> {
        let QueryEngine { profile, view, .. } = *engine;
        let is_by_wall_time = profile.metrics[view.ranked].role().is_wall_time();
        // The kernel's counters are of whole runs, and would not fit a selected part.
        (is_by_wall_time && engine.has_whole_runs()).then(|| Self {
            small_reads: small_transfers(engine, |run| run.usage.reads, &READ_CALLS),
            small_writes: small_transfers(engine, |run| run.usage.writes, &WRITE_CALLS),
            unoptimised_share: unoptimised_share(engine),
            cpu_use: cpu_use(engine),
            blocker: blocker(engine),
        })
    }
}

/// Returns the nanoseconds that the selected threads ran, in user code and in the kernel.
pub fn cpu_time(engine: &QueryEngine) -> u64 {
    let states = [ThreadState::User, ThreadState::Kernel].into_iter();
    let metrics =
        states.filter_map(|state| engine.profile.metric_with_role(Role::StateTime(state)));
    metrics.map(|metric| engine.view.total(metric)).sum()
}

fn blocker(engine: &QueryEngine) -> Option<Blocker> {
    let QueryEngine { profile, view, .. } = *engine;
    let queued = profile.metric_with_role(Role::StateTime(ThreadState::Runqueue))?;
    let mut delays = Tally::default();
    let with_stack = view
        .samples
        .iter()
        .map(|sample| (sample.labels, &sample.amounts));
    let without_stack = view
        .stackless
        .iter()
        .map(|sample| (sample.labels, &sample.amounts));
    for (labels, amounts) in with_stack.chain(without_stack) {
        if amounts[queued] != 0
            && let Some(labels) = StateLabels::of(profile, labels)
            && let Some(stack) = labels.waker.filter(|_| labels.is_waiting_for_worker())
            && let Some(frame) = view.focus.attribute(profile, Suffix::whole(stack))
        {
            delays.add(engine.sources.line_of(frame.site), amounts[queued]);
        }
    }
    let &(line, delay) = delays.ranked().first()?;
    let blocker = Blocker {
        line,
        delay: delay / profile.runs.len() as u64,
    };
    (percent(delay, profile.total_elapsed_ns()) >= MIN_BLOCKING_SHARE).then_some(blocker)
}

fn small_transfers(
    engine: &QueryEngine,
    transfers_of: impl Fn(&Run) -> Option<Transfers>,
    system_calls: &[&str],
) -> Option<Transfers> {
    let QueryEngine { profile, view, .. } = *engine;
    let mut all = Transfers::default();
    for run in &profile.runs {
        let transfers = transfers_of(run)?;
        all.calls = all.calls.saturating_add(transfers.calls);
        all.bytes = all.bytes.saturating_add(transfers.bytes);
    }
    let runs = profile.runs.len() as u64;
    if all.calls / runs < MIN_CALLS || all.bytes / all.calls >= SMALL_TRANSFER_BYTES {
        return None;
    }

    let mut in_these_calls = 0;
    let mut in_unknown_calls = 0;
    for (part, amounts) in &view.parts {
        match engine.state_without_stack(part.labels) {
            Some(DetailedState::Kernel(Some(call))) if system_calls.contains(&call) => {
                in_these_calls += amounts[view.ranked];
            }
            Some(DetailedState::Kernel(None)) => in_unknown_calls += amounts[view.ranked],
            _ => {}
        }
    }
    let time = in_these_calls + in_unknown_calls.min(all.calls.saturating_mul(MAX_TIME_OF_A_CALL));
    (percent(time, view.total(view.ranked)) >= MIN_TRANSFER_SHARE).then_some(Transfers {
        calls: all.calls / runs,
        bytes: all.bytes / runs,
    })
}

fn unoptimised_share(engine: &QueryEngine) -> Option<f64> {
    let QueryEngine { profile, view, .. } = *engine;
    if !profile.files.iter().any(|file| file.is_unoptimised) {
        return None;
    }
    let mut amount = 0;
    for sample in view.samples_with(view.ranked) {
        let location = &profile.locations[profile.stacks[sample.frames.stack].location];
        let real_file = location.frames.last().and_then(|frame| frame.file);
        if real_file.is_some_and(|file| profile.files[file].is_unoptimised)
            && engine.state_of(sample) == Some(DetailedState::User)
        {
            amount += sample.amounts[view.ranked];
        }
    }
    Some(percent(amount, view.total(view.ranked))).filter(|&share| share >= MIN_UNOPTIMISED_SHARE)
}

fn cpu_use(engine: &QueryEngine) -> Option<CpuUse> {
    let available = common_cpu_count(engine.profile)?;
    let elapsed = engine.profile.total_elapsed_ns();
    let busy = percent(cpu_time(engine), elapsed) / 100.0;
    // Threads can be allowed more CPUs than their process's main thread is.
    let is_plausible = busy.round() <= f64::from(available);
    (available > 1 && busy >= MIN_BUSY_CPUS && is_plausible).then_some(CpuUse { busy, available })
}

/// Returns the number of CPUs, if every run had the same number.
fn common_cpu_count(profile: &Profile) -> Option<u32> {
    let cpus = profile.runs.first()?.usage.cpus;
    cpus.filter(|_| profile.runs.iter().all(|run| run.usage.cpus == cpus))
}
