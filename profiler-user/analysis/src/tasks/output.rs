//! Hands events to the sinks, and makes the names and labels that the events of tasks need.

use crate::derive::Sinks;
use lineheat_model::{
    event::{Actor, Event, NodeId},
    profile::{Builder, Label, LabelsId, wall},
};
use rustc_hash::FxHashMap;

/// Smaller names are left to sources that number their events from 1.
const FIRST_NODE: NodeId = NodeId::new(1 << 32).unwrap();

/// Where the events go.
pub struct Output<'a> {
    /// The sinks of the run.
    pub sinks: &'a mut Sinks,
    /// The profile that the sinks fill.
    pub builder: &'a mut Builder,
}

/// The numbers and labels that have been given out in one run.
#[derive(Default)]
pub struct Serials {
    tasks: u32,
    nodes: u64,
    reasons: FxHashMap<&'static str, LabelsId>,
    /// Each list of labels, with the same list plus [`wall::WORKER`].
    with_worker: FxHashMap<Option<LabelsId>, LabelsId>,
}

pub struct Emitter<'a> {
    output: Output<'a>,
    serials: &'a mut Serials,
}

impl<'a> Emitter<'a> {
    pub fn new<'o: 'a>(output: Output<'o>, serials: &'a mut Serials) -> Self {
        let output = Output {
            sinks: output.sinks,
            builder: output.builder,
        };
        Self { output, serials }
    }

    pub fn emit(&mut self, event: &Event) {
        self.output.sinks.accept(event, self.output.builder);
    }

    pub fn new_actor(&mut self, pid: u32) -> Actor {
        self.serials.tasks = self.serials.tasks.wrapping_add(1);
        Actor::task(pid, self.serials.tasks)
    }

    /// Returns a name for an event that the kernel does not know. The kernel names events after the time since boot, and
    /// shifted left, so all its names are larger.
    pub fn new_node(&mut self) -> NodeId {
        self.serials.nodes += 1;
        FIRST_NODE.saturating_add(self.serials.nodes)
    }

    /// Returns the labels that give a wait this reason.
    pub fn reason(&mut self, name: &'static str) -> LabelsId {
        let builder = &mut *self.output.builder;
        let known = self.serials.reasons.entry(name);
        *known.or_insert_with(|| builder.labels(vec![Label::text(wall::REASON, name)]))
    }

    /// Returns the text of the reason among some labels.
    pub fn name_of(&self, reason: Option<LabelsId>) -> Option<&str> {
        crate::history::reason_of(&self.output.builder.profile, reason)
    }

    /// Returns `labels` together with the label that says that a task held a worker.
    pub fn holding_worker(&mut self, labels: Option<LabelsId>) -> LabelsId {
        let builder = &mut *self.output.builder;
        *self.serials.with_worker.entry(labels).or_insert_with(|| {
            let mut list = labels.map_or_else(Vec::new, |id| builder.profile.labels[id].clone());
            list.push(Label::text(wall::WORKER, "held"));
            builder.labels(list)
        })
    }
}
