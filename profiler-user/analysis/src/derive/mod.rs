//! Turns [events](lineheat_model::event) into the values of a profile.
//!
//! The work is divided among [`Sink`]s, each of which sees every event once and in order:
//!
//! | Sink | What it adds to the run |
//! |---|---|
//! | [`hits`] | The samples of each timer or counter, by stack |
//! | `wall_time` | All of each thread's time: in user code, in the kernel, blocked and on the run queue |
//! | `critical_path` | The part of that time on which the command's end depended |
//! | `log` | The events themselves, up to a limit |
//!
//! The sinks sum as the events arrive, and do not read the log. So totals stay exact on a run that
//! is far too long for its events to be kept.

mod active_time;
mod critical_path;
pub mod hits;
mod intervals;
mod kernel_frames;
mod log;
mod path_tree;
#[cfg(test)]
mod tests;
mod waiters;
mod wall_time;
mod workers;

pub use intervals::wall_metrics;

use lineheat_model::{
    event::{Event, EventLog, NodeId},
    profile::{Accuracy, Builder, Profile, Run, Samples, Timeline, wall},
};
use rustc_hash::FxHashSet;

/// Receives the events of a run, and adds something that follows from them to the profile.
trait Sink {
    /// Takes in the next event.
    fn accept(&mut self, event: &Event, builder: &mut Builder);

    /// Adds whatever had to wait for the end. The run has its elapsed time and its exit status by now.
    fn finish(self: Box<Self>, _builder: &mut Builder) {}

    /// Returns whether the sink holds so many nodes of the wakeup graph that it wants pruning.
    fn wants_pruning(&self) -> bool {
        false
    }

    /// Drops the nodes of the wakeup graph that none of the `live` nodes leads back to.
    fn prune(&mut self, _live: &FxHashSet<NodeId>) {}
}

/// All the sinks of one run. The default has none.
#[derive(Default)]
pub struct Sinks {
    sinks: Vec<Box<dyn Sink>>,
    has_wall_time: bool,
}

impl Sinks {
    /// Returns the sinks that fill an empty profile. The profile's metrics say which are needed.
    /// To have the events kept, the caller sets the run's `event_log` to an empty log first.
    pub fn for_profile(profile: &Profile) -> Self {
        let mut sinks: Vec<Box<dyn Sink>> = vec![Box::new(hits::Hits)];
        let wall_columns = intervals::WallColumns::of(profile);
        if let Some(columns) = wall_columns {
            sinks.push(Box::new(wall_time::WallTime::new(columns)));
        }
        if profile.runs[0].event_log.is_some() {
            sinks.push(Box::new(log::LogWriter::default()));
        }
        // This sink reads the finished log, so it comes after the log's writer.
        if let Some(column) = profile.metric_named(wall::CRITICAL) {
            sinks.push(Box::new(critical_path::CriticalPath::new(column)));
        }
        Self {
            sinks,
            has_wall_time: wall_columns.is_some(),
        }
    }

    /// Hands the next event to every sink.
    pub fn accept(&mut self, event: &Event, builder: &mut Builder) {
        for sink in &mut self.sinks {
            sink.accept(event, builder);
        }
    }

    /// Returns whether the source should call [`prune`](Self::prune), to keep memory flat.
    pub fn want_pruning(&self) -> bool {
        self.sinks.iter().any(|sink| sink.wants_pruning())
    }

    /// Tells the sinks which nodes of the wakeup graph a later event can still name. These are the
    /// ends of the live threads' paths, which only the source knows.
    pub fn prune(&mut self, live: &FxHashSet<NodeId>) {
        for sink in &mut self.sinks {
            sink.prune(live);
        }
    }

    /// Completes the run, which must have its elapsed time and its exit status by now.
    ///
    /// The source must have named the kernel's frames, since those names refine the wait reasons.
    pub fn finish(self, builder: &mut Builder) {
        for sink in self.sinks {
            sink.finish(builder);
        }
        if self.has_wall_time {
            kernel_frames::apply_names(builder);
        }
    }
}

/// Derives one run of a saved profile again from its event log, as a profile of that run alone.
///
/// Returns `None` if the run has no log, or if its log was thinned, coarsened or truncated.
pub fn replay(profile: &Profile, run: &Run) -> Option<Profile> {
    let log = run.event_log.as_ref().filter(|log| log.is_exact())?;
    let mut metrics = Vec::new();
    for &index in &run.metrics {
        let mut metric = profile.metrics[index].clone();
        // The `hits` sink counts these two totals up again.
        if let Accuracy::Weighted { samples, events } = &mut metric.accuracy {
            *samples = 0;
            *events = 0;
        }
        metrics.push(metric);
    }
    let empty_run = Run {
        metrics: (0..metrics.len()).collect(),
        samples: Samples::default(),
        timeline: run.timeline.as_ref().map(|_| Timeline::default()),
        event_log: Some(EventLog::default()),
        warnings: Vec::new(),
        ..run.clone()
    };
    let column_of = |&metric: &usize| run.column_of(metric);
    let mut builder = Builder::new(Profile {
        runs: vec![empty_run],
        metrics,
        margin: profile.margin.iter().filter_map(column_of).collect(),
        ranked: profile.ranked.as_ref().and_then(column_of),
        ..profile.clone()
    });
    let mut sinks = Sinks::for_profile(&builder.profile);
    for event in &log.events {
        sinks.accept(event, &mut builder);
    }
    sinks.finish(&mut builder);
    Some(builder.finish())
}
