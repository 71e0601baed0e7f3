//! Counts the samples of each timer or counter, by stack and thread.

use super::Sink;
use lineheat_model::{
    event::{CallStack, Event, EventKind, Sample},
    profile::{Accuracy, Builder, Count, Key, Period, Place, Profile},
};

pub(super) struct Hits;

impl Sink for Hits {
    fn accept(&mut self, event: &Event, builder: &mut Builder) {
        match &event.kind {
            EventKind::Sample(sample) => add_sample(event, sample, Some(event.time), builder),
            EventKind::Counts(sample) => add_sample(event, sample, None, builder),
            &EventKind::LostSamples { column, count } => add_lost(column as usize, count, builder),
            _ => {}
        }
    }
}

fn add_sample(event: &Event, sample: &Sample, time: Option<u64>, builder: &mut Builder) {
    // Before its exec a command runs lineheat's own code, and has no thread to count a hit for.
    let (Some(column), Some(thread)) = (sample.column, event.thread) else {
        return;
    };
    // A tick in the kernel has a stack for the sake of wall time. As a hit it is on no user line.
    let stack = if sample.tick.is_some_and(|tick| tick.in_kernel) {
        CallStack::at(Place::Kernel)
    } else {
        sample.stack
    };
    let key = Key {
        place: stack.place,
        thread: Some(thread),
        truncation: stack.truncation,
        labels: sample.labels,
    };
    let column = column as usize;
    let count = weigh(column, sample.count, sample.weight, builder);
    builder.add(key, column, Count { time, ..count });
}

/// Gives each lost sample the mean weight of the samples so far. Sources report losses last.
fn add_lost(column: usize, lost: u64, builder: &mut Builder) {
    let mean_weight = match builder.profile.metrics[column].accuracy {
        Accuracy::Weighted { samples, events } => (events / samples.max(1)).max(1),
        _ => 1,
    };
    let count = weigh(column, lost, mean_weight.saturating_mul(lost), builder);
    builder.add(Key::of(Place::Lost, None), column, count);
}

/// Returns what some samples add to a metric: their weight if its period varies, and otherwise
/// their number. A weighted metric also keeps its own totals, which are updated here.
fn weigh(column: usize, sample_count: u64, weight: u64, builder: &mut Builder) -> Count {
    let Accuracy::Weighted { samples, events } = &mut builder.profile.metrics[column].accuracy
    else {
        return Count::of(sample_count);
    };
    *samples += sample_count;
    *events = events.saturating_add(weight);
    Count {
        amount: weight,
        // Samples that arrive summed are taken to have equal weights.
        variance: (weight as f64).powi(2) / sample_count.max(1) as f64,
        time: None,
    }
}

/// Returns how many samples of a metric the profile's first run has, with the lost ones.
pub fn sample_count(profile: &Profile, metric: usize) -> u64 {
    match profile.metrics[metric].accuracy {
        Accuracy::Weighted { samples, .. } => samples,
        _ => profile.runs[0].total(metric),
    }
}

/// Scales up a hardware event that was multiplexed, and so had a counter for only a `share` of
/// the time. A fixed period is made longer. With a varying period, the values themselves grow.
pub fn scale_up_multiplexed(builder: &mut Builder, metric: usize, share: f64) {
    let scaled = |amount: u64| (amount as f64 / share) as u64;
    match &mut builder.profile.metrics[metric].accuracy {
        Accuracy::Sampled(Period::Events(period)) => {
            *period = scaled(*period).max(*period);
            return;
        }
        Accuracy::Weighted { events, .. } => *events = scaled(*events),
        _ => return,
    }
    let columns = builder.profile.metrics.len();
    let run = builder.run();
    for value in run.samples.values.iter_mut().skip(metric).step_by(columns) {
        *value = scaled(*value);
    }
    let variances = run.samples.variances.iter_mut();
    for variance in variances.skip(metric).step_by(columns) {
        *variance /= share * share;
    }
    for row in run.timeline.iter_mut().flat_map(|time| &mut time.rows) {
        if row.cell as usize % columns == metric {
            row.amount = scaled(row.amount);
        }
    }
}
