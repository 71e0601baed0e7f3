//! Entering samples in a profile, each with the weight that its event gives it.

use crate::profile::{Accuracy, Builder, Count, Key, Place, lost_samples};
use lineheat_records::sampler::Hits;

/// `time` is in nanoseconds since the start.
pub fn add(builder: &mut Builder, key: Key, metric: usize, hits: Hits, time: Option<u64>) {
    let count = match &mut builder.profile.metrics[metric].accuracy {
        Accuracy::Weighted { samples, events } => {
            (*samples, *events) = (*samples + hits.samples, events.saturating_add(hits.weight));
            // Samples that come summed are taken to weigh the same.
            Count { amount: hits.weight, variance: (hits.weight as f64).powi(2) / hits.samples.max(1) as f64, time }
        }
        _ => Count { amount: hits.samples, variance: 0.0, time },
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
    add(builder, Key::of(Place::Lost, None), metric, Hits { samples: lost, weight }, None);
    lost_samples(&builder.profile.metrics[metric].name, lost, kept + lost)
}
