//! Entering samples in a profile, each with the weight that its event gives it.

use lineheat_model::profile::{Accuracy, Builder, Count, Key, Period, Place, Run, lost_samples};
use lineheat_records::sampler::Hits;

/// `time` is in nanoseconds since the start.
pub fn add(builder: &mut Builder, key: Key, metric: usize, hits: Hits, time: Option<u64>) {
    let count = match &mut builder.profile.metrics[metric].accuracy {
        Accuracy::Weighted { samples, events } => {
            *samples = *samples + hits.samples;
            *events = events.saturating_add(hits.weight);
            // Samples that come summed are taken to weigh the same.
            Count {
                amount: hits.weight,
                variance: (hits.weight as f64).powi(2) / hits.samples.max(1) as f64,
                time,
            }
        }
        _ => Count {
            amount: hits.samples,
            variance: 0.0,
            time,
        },
    };
    builder.add(key, metric, count);
}

/// Call it last: a lost sample gets the mean weight of the others. Returns the warning.
pub fn add_lost(builder: &mut Builder, metric: usize, lost: u64) -> String {
    let (kept, events) = match builder.profile.metrics[metric].accuracy {
        Accuracy::Weighted { samples, events } => (samples, events),
        _ => (builder.run().total(metric), 0),
    };
    let weight = (events / kept.max(1)).max(1).saturating_mul(lost);
    add(
        builder,
        Key::of(Place::Lost, None),
        metric,
        Hits {
            samples: lost,
            weight,
        },
        None,
    );
    lost_samples(&builder.profile.metrics[metric].name, lost, kept + lost)
}

/// Makes up for an event that had a counter for only a `share` of the time. Returns the warning.
pub fn scale_up(builder: &mut Builder, metric: usize, share: f64) -> Option<String> {
    /// Starting and stopping the events takes a moment.
    const WHOLE: f64 = 0.98;
    let name = builder.profile.metrics[metric].name.clone();
    let columns = builder.profile.metrics.len();
    if share >= WHOLE {
        return None;
    } else if share == 0.0 {
        return Some(format!(
            "{name} never got a counter; give -e fewer hardware events"
        ));
    }
    let scaled = |amount: u64| (amount as f64 / share) as u64;
    let mut outcome = "it is scaled up, and estimated".to_owned();
    match &mut builder.profile.metrics[metric].accuracy {
        Accuracy::Sampled(Period::Events(period)) => {
            *period = scaled(*period).max(*period);
            outcome = format!("each of its samples stands for about {period} events");
        }
        Accuracy::Weighted { events, .. } => {
            *events = scaled(*events);
            let Run {
                samples, timeline, ..
            } = builder.run();
            samples
                .values
                .iter_mut()
                .skip(metric)
                .step_by(columns)
                .for_each(|value| *value = scaled(*value));
            samples
                .variances
                .iter_mut()
                .skip(metric)
                .step_by(columns)
                .for_each(|value| *value /= share * share);
            let rows = timeline.iter_mut().flat_map(|timeline| &mut timeline.rows);
            rows.filter(|row| row.cell as usize % columns == metric)
                .for_each(|row| row.amount = scaled(row.amount));
        }
        _ => {}
    }
    let percent = share * 100.0;
    Some(format!(
        "{name} had a counter for only {percent:.0}% of the time, so {outcome}; give -e fewer hardware events"
    ))
}
