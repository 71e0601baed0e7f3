//! A run's event log as it is stored.
//!
//! One table has a row for every event, with the fields that all kinds share. Each kind has a
//! further table, whose rows are in the same order as the events of that kind. Tables are stored by
//! column, which compresses well and lets a later release add a column.

use super::run::Place;
use crate::{
    event::{
        self as model, Actor, CallStack, Event, EventKind, NodeId, OffCpuTime, PathLink, Tick,
        Waker,
    },
    store::records::{Truncation, id, index},
};
use serde::{Deserialize, Serialize};

/// Defines a row type, and a table that holds a list for each of the row's fields.
macro_rules! table_by_column {
    ($table:ident of $row:ident { $($field:ident: $type:ty,)* }) => {
        struct $row { $($field: $type,)* }

        #[derive(Default, Serialize, Deserialize)]
        struct $table { $($field: Vec<$type>,)* }

        impl $table {
            fn push(&mut self, row: $row) {
                $(self.$field.push(row.$field);)*
            }

            /// Returns the rows, or `None` if the columns differ in length.
            fn into_rows(self) -> Option<impl Iterator<Item = $row>> {
                let lengths = [$(self.$field.len()),*];
                if lengths.iter().any(|&length| length != lengths[0]) {
                    return None;
                }
                $(let mut $field = self.$field.into_iter();)*
                Some(std::iter::from_fn(move || Some($row { $($field: $field.next()?,)* })))
            }
        }
    };
}

#[derive(Default, Serialize, Deserialize)]
pub struct EventLog {
    thinned_to_ns: Option<u64>,
    step_ns: Option<u64>,
    truncated_at_ns: Option<u64>,
    events: EventTable,
    samples: SampleTable,
    waits: WaitTable,
    starts: StartTable,
    exits: ExitTable,
    ends: EndTable,
    losses: LossTable,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Sample,
    Counts,
    Wait,
    Started,
    Exiting,
    Ended,
    Lost,
}

table_by_column!(EventTable of EventRow {
    kind: Kind,
    time_ns: u64,
    pid: u32,
    tid: u32,
    thread: Option<u32>,
});

table_by_column!(SampleTable of SampleRow {
    column: Option<u32>,
    place: Place,
    cut: Option<Truncation>,
    labels: Option<u32>,
    count: u64,
    weight: u64,
    tick_ns: Option<u64>,
    in_kernel: bool,
    reason: Option<u32>,
    node: Option<NodeId>,
    previous: Option<NodeId>,
});

table_by_column!(WaitTable of WaitRow {
    place: Place,
    cut: Option<Truncation>,
    kernel_stack: Option<u32>,
    reason: Option<u32>,
    is_for_disk: bool,
    waker: Option<(u32, u32)>,
    waker_stack: Option<u32>,
    blocked_ns: u64,
    runqueue_ns: u64,
    path_blocked_ns: u64,
    path_runqueue_ns: u64,
    may_be_sampled: bool,
    node: Option<NodeId>,
    previous: Option<NodeId>,
});

table_by_column!(StartTable of StartRow {
    creator: (u32, u32),
});

table_by_column!(ExitTable of ExitRow {
    is_command: bool,
    ends_process: bool,
    path_end: Option<NodeId>,
});

table_by_column!(EndTable of EndRow {
    on_cpu_ns: u64,
    path_end: Option<NodeId>,
});

// A loss with a column is a number of samples, and one without is nanoseconds of running time.
table_by_column!(LossTable of LossRow {
    column: Option<u32>,
    amount: u64,
});

impl From<&model::EventLog> for EventLog {
    fn from(log: &model::EventLog) -> Self {
        let mut stored = Self {
            thinned_to_ns: log.thinned_to,
            step_ns: log.step,
            truncated_at_ns: log.truncated_at,
            ..Self::default()
        };
        for event in &log.events {
            let kind = stored.push_details(event.kind);
            stored.events.push(EventRow {
                kind,
                time_ns: event.time,
                pid: event.actor.pid,
                tid: event.actor.tid,
                thread: event.thread.map(index),
            });
        }
        stored
    }
}

impl EventLog {
    /// Adds a row to the table of the event's kind, and returns that kind.
    fn push_details(&mut self, kind: EventKind) -> Kind {
        match kind {
            EventKind::Sample(sample) => {
                self.samples.push(sample.into());
                Kind::Sample
            }
            EventKind::Counts(sample) => {
                self.samples.push(sample.into());
                Kind::Counts
            }
            EventKind::Wait(wait) => {
                self.waits.push(wait.into());
                Kind::Wait
            }
            EventKind::Started { creator } => {
                self.starts.push(StartRow {
                    creator: (creator.pid, creator.tid),
                });
                Kind::Started
            }
            EventKind::Exiting(exit) => {
                self.exits.push(ExitRow {
                    is_command: exit.is_command,
                    ends_process: exit.ends_process,
                    path_end: exit.path_end,
                });
                Kind::Exiting
            }
            EventKind::Ended { on_cpu, path_end } => {
                self.ends.push(EndRow {
                    on_cpu_ns: on_cpu,
                    path_end,
                });
                Kind::Ended
            }
            EventKind::LostSamples { column, count } => {
                self.losses.push(LossRow {
                    column: Some(column),
                    amount: count,
                });
                Kind::Lost
            }
            EventKind::LostRunningTime(nanoseconds) => {
                self.losses.push(LossRow {
                    column: None,
                    amount: nanoseconds,
                });
                Kind::Lost
            }
        }
    }

    /// Returns `None` if a table is too short for the events of its kind.
    pub fn into_model(self) -> Option<model::EventLog> {
        let mut events = Vec::with_capacity(self.events.kind.len());
        let mut samples = self.samples.into_rows()?;
        let mut waits = self.waits.into_rows()?;
        let mut starts = self.starts.into_rows()?;
        let mut exits = self.exits.into_rows()?;
        let mut ends = self.ends.into_rows()?;
        let mut losses = self.losses.into_rows()?;
        for row in self.events.into_rows()? {
            let kind = match row.kind {
                Kind::Sample => EventKind::Sample(samples.next()?.into()),
                Kind::Counts => EventKind::Counts(samples.next()?.into()),
                Kind::Wait => EventKind::Wait(waits.next()?.into()),
                Kind::Started => EventKind::Started {
                    creator: actor(starts.next()?.creator),
                },
                Kind::Exiting => exits.next()?.into(),
                Kind::Ended => ends.next()?.into(),
                Kind::Lost => losses.next()?.into(),
            };
            events.push(Event {
                time: row.time_ns,
                actor: actor((row.pid, row.tid)),
                thread: row.thread.map(id),
                kind,
            });
        }
        Some(model::EventLog {
            events,
            thinned_to: self.thinned_to_ns,
            step: self.step_ns,
            truncated_at: self.truncated_at_ns,
        })
    }
}

fn actor((pid, tid): (u32, u32)) -> Actor {
    Actor { pid, tid }
}

fn link(node: Option<NodeId>, previous: Option<NodeId>) -> Option<PathLink> {
    node.map(|node| PathLink { node, previous })
}

fn call_stack(place: Place, truncation: Option<Truncation>) -> CallStack {
    CallStack {
        place: place.into(),
        truncation: truncation.map(Into::into),
    }
}

impl From<model::Sample> for SampleRow {
    fn from(sample: model::Sample) -> Self {
        let tick = sample.tick;
        let link = tick.and_then(|tick| tick.link);
        Self {
            column: sample.column,
            place: sample.stack.place.into(),
            cut: sample.stack.truncation.map(Into::into),
            labels: sample.labels.map(index),
            count: sample.count,
            weight: sample.weight,
            tick_ns: tick.map(|tick| tick.nanoseconds),
            in_kernel: tick.is_some_and(|tick| tick.in_kernel),
            reason: tick.and_then(|tick| tick.reason).map(index),
            node: link.map(|link| link.node),
            previous: link.and_then(|link| link.previous),
        }
    }
}

impl From<SampleRow> for model::Sample {
    fn from(row: SampleRow) -> Self {
        Self {
            column: row.column,
            stack: call_stack(row.place, row.cut),
            labels: row.labels.map(id),
            count: row.count,
            weight: row.weight,
            tick: row.tick_ns.map(|nanoseconds| Tick {
                nanoseconds,
                in_kernel: row.in_kernel,
                reason: row.reason.map(id),
                link: link(row.node, row.previous),
            }),
        }
    }
}

impl From<model::Wait> for WaitRow {
    fn from(wait: model::Wait) -> Self {
        Self {
            place: wait.stack.place.into(),
            cut: wait.stack.truncation.map(Into::into),
            kernel_stack: wait.kernel_stack.map(index),
            reason: wait.reason.map(index),
            is_for_disk: wait.is_for_disk,
            waker: wait.waker.map(|waker| (waker.actor.pid, waker.actor.tid)),
            waker_stack: wait.waker.and_then(|waker| waker.stack).map(index),
            blocked_ns: wait.own.blocked,
            runqueue_ns: wait.own.runqueue,
            path_blocked_ns: wait.on_path.blocked,
            path_runqueue_ns: wait.on_path.runqueue,
            may_be_sampled: wait.may_be_sampled,
            node: wait.link.map(|link| link.node),
            previous: wait.link.and_then(|link| link.previous),
        }
    }
}

impl From<WaitRow> for model::Wait {
    fn from(row: WaitRow) -> Self {
        Self {
            stack: call_stack(row.place, row.cut),
            kernel_stack: row.kernel_stack.map(id),
            reason: row.reason.map(id),
            is_for_disk: row.is_for_disk,
            waker: row.waker.map(|ids| Waker {
                actor: actor(ids),
                stack: row.waker_stack.map(id),
            }),
            own: OffCpuTime {
                blocked: row.blocked_ns,
                runqueue: row.runqueue_ns,
            },
            on_path: OffCpuTime {
                blocked: row.path_blocked_ns,
                runqueue: row.path_runqueue_ns,
            },
            may_be_sampled: row.may_be_sampled,
            link: link(row.node, row.previous),
        }
    }
}

impl From<ExitRow> for EventKind {
    fn from(row: ExitRow) -> Self {
        Self::Exiting(model::Exit {
            is_command: row.is_command,
            ends_process: row.ends_process,
            path_end: row.path_end,
        })
    }
}

impl From<EndRow> for EventKind {
    fn from(row: EndRow) -> Self {
        Self::Ended {
            on_cpu: row.on_cpu_ns,
            path_end: row.path_end,
        }
    }
}

impl From<LossRow> for EventKind {
    fn from(row: LossRow) -> Self {
        match row.column {
            Some(column) => Self::LostSamples {
                column,
                count: row.amount,
            },
            None => Self::LostRunningTime(row.amount),
        }
    }
}
