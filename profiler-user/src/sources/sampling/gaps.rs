//! Finds out what a sampled run is missing, and tells the user.

use super::{Settings, bpf::BpfSampler, hardware, perf_events::PerfEvents};
use crate::{
    kernel::{clock, perf, rights},
    stacks::Recorder,
};
use anyhow::Result;
use lineheat_analysis::derive::hits;
use lineheat_model::{
    event::{Event, EventKind},
    profile::{Accuracy, Builder, Period, Run, lost_samples},
};
use std::time::Duration;

pub const LOST_CHANGES: &str =
    "processes started faster than lineheat could follow, so some of their hits are missing";

/// Returns what the user's rights or the kernel do not allow, with the remedy. `bpf` is `None` if the
/// rights did not allow even a try.
pub fn missing_capabilities(
    bpf: Option<&Result<BpfSampler>>,
    perf_events: &PerfEvents,
    settings: &Settings,
) -> Option<String> {
    let wall = if settings.wall {
        ", with no critical path, no wakers and no lines for short waits"
    } else {
        ""
    };
    let missing = match bpf {
        Some(Ok(bpf)) => {
            let error = bpf.stacks_error.as_ref()?;
            return Some(format!(
                "stacks are copied only in part{wall}, since BPF cannot copy them: {error:#}"
            ));
        }
        Some(Err(error)) => {
            let cause = error.root_cause();
            return Some(format!(
                "the kernel refused BPF ({cause}), so plain perf events are used{wall}"
            ));
        }
        None if perf_events.system_wide => wall.to_owned(),
        None if settings.wall => format!("{wall} or kernel time"),
        None => ", which miss kernel time and very short processes".to_owned(),
    };
    let remedy = rights::bpf_remedy();
    Some(format!(
        "plain perf events are used{missing}; for BPF, {remedy}"
    ))
}

/// Emits the samples of a metric that found no room in a ring, and warns of them.
pub fn add_lost_samples(metric: usize, count: u64, recorder: &mut Recorder) {
    recorder.emit(&Event::of_whole_run(EventKind::LostSamples {
        column: metric as u32,
        count,
    }));
    let profile = &recorder.builder.profile;
    let all = hits::sample_count(profile, metric);
    let warning = lost_samples(&profile.metrics[metric].name, count, all);
    recorder.builder.run().warnings.push(warning);
}

/// Marks the run as incomplete if the kernel throttled sampling for over 1% of it.
pub fn check_throttling(
    throttle_count: u64,
    perf_events: &PerfEvents,
    settings: &Settings,
    run: &mut Run,
) {
    // An event with a frequency starts at a period of 1, and so may be throttled once at its start.
    let mut expected = 0;
    if settings.events.iter().any(|event| event.is_weighted()) {
        expected = perf_events.samples.events.len() as u64;
    }
    // Throttling lasts until the kernel's next timer tick.
    let throttled = Duration::from_nanos(throttle_count.saturating_sub(expected) * clock::tick());
    if throttled > run.elapsed.unwrap_or_default() / 100 {
        run.mark_incomplete(
            "the kernel throttled sampling, so counts are too low; choose a lower rate with -e"
                .to_owned(),
        );
    }
}

/// Marks the run as incomplete if some CPU or thread had no perf event.
pub fn check_coverage(perf_events: &PerfEvents, run: &mut Run) {
    let sampled_cpus = &perf_events.samples.cpus;
    let online_cpus = perf::online_cpus();
    if online_cpus.iter().any(|cpu| !sampled_cpus.contains(cpu)) {
        run.mark_incomplete(
            "a CPU came online during the recording, and was not sampled; record again".to_owned(),
        );
    }
    if perf_events.may_miss_threads {
        let remedy = rights::bpf_remedy();
        run.mark_incomplete(format!(
            "threads kept starting while lineheat attached, and some may be missed; {remedy}"
        ));
    }
}

/// Corrects a hardware event for the time in which it had no counter, and warns of CPUs that have
/// none for it at all.
pub fn check_hardware_counter(
    metric: usize,
    perf_events: &PerfEvents,
    builder: &mut Builder,
) -> Result<()> {
    let opened = || perf_events.opened_for(metric);
    let share = hardware::share_counted(opened(), !perf_events.system_wide)?;
    let warning = correct_for_multiplexing(metric, share, builder);
    builder.run().warnings.extend(warning);
    let has_no_counter = |&&cpu: &&u32| opened().all(|event| event.cpu != cpu);
    let count = perf_events
        .samples
        .cpus
        .iter()
        .filter(has_no_counter)
        .count();
    if count != 0 {
        let name = &builder.profile.metrics[metric].name;
        let warning = format!(
            "{count} CPUs have no counter for {name}; keep the target off them with taskset"
        );
        builder.run().mark_incomplete(warning);
    }
    Ok(())
}

/// Scales up an event that had a counter for only a `share` of the time. Returns the warning.
fn correct_for_multiplexing(metric: usize, share: f64, builder: &mut Builder) -> Option<String> {
    /// Starting and stopping the events takes a moment, so no share is exactly 1.
    const MIN_UNSHARED: f64 = 0.98;
    const REMEDY: &str = "give -e fewer hardware events";
    if share >= MIN_UNSHARED {
        return None;
    }
    let name = builder.profile.metrics[metric].name.clone();
    if share == 0.0 {
        return Some(format!("{name} never got a counter; {REMEDY}"));
    }
    hits::scale_up_multiplexed(builder, metric, share);
    let outcome = match builder.profile.metrics[metric].accuracy {
        Accuracy::Sampled(Period::Events(period)) => {
            format!("each of its samples stands for about {period} events")
        }
        _ => "it is scaled up, and estimated".to_owned(),
    };
    let percent = share * 100.0;
    Some(format!(
        "{name} had a counter for only {percent:.0}% of the time, so {outcome}; {REMEDY}"
    ))
}
