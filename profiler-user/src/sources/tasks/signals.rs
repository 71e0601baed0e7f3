//! Turns the records of the probes into signals. `profiler-ebpf/src/sampler/tasks.rs` sends the records.

use super::process::FollowedProcess;
use crate::{kernel::symbols, runtimes::TaskHandle, stacks::UnwindContext};
use lineheat_analysis::tasks::{Description, Origin, Signal, SignalKind};
use lineheat_model::event::{Actor, CallStack, NodeId};
use lineheat_records::{
    stacks::RingEvent,
    tasks::{ADDRESS, ENTRY, ID, STACK_POINTER, STEPPED, WAKER_IDS, WAKER_NODE, WOKEN_AT, signal},
};
use rustc_hash::FxHashMap;

/// The stack pointer at the start of each thread's latest poll, by the thread's id. The functions that end a poll are
/// also called for other reasons, and then have another stack pointer.
#[derive(Default)]
pub struct Polls(FxHashMap<u32, u64>);

impl FollowedProcess {
    /// Returns `None` for a hit that means nothing.
    pub fn read_signal(
        &mut self,
        record: &RingEvent,
        stack: CallStack,
        context: &mut UnwindContext,
    ) -> Option<Signal> {
        let is_stepped = record.metric & STEPPED != 0;
        self.probing
            .charge_hit(is_stepped, stack != CallStack::UNKNOWN);
        let address = record.amounts[ADDRESS];
        let stack_pointer = record.amounts[STACK_POINTER];
        let signal = record.metric & !STEPPED;
        let kind = match signal {
            signal::RESUME => {
                self.polls.0.insert(record.tid, stack_pointer);
                SignalKind::Resume {
                    task: self.task_in(record, context),
                    node: NodeId::new(record.node),
                }
            }
            signal::PARK | signal::YIELD => SignalKind::Stop {
                task: Some(self.task_in(record, context)),
                is_ready: signal == signal::YIELD,
            },
            signal::END_POLL if self.polls.0.get(&record.tid) == Some(&stack_pointer) => {
                self.polls.0.remove(&record.tid);
                SignalKind::Stop {
                    task: None,
                    is_ready: false,
                }
            }
            signal::END => SignalKind::End,
            signal::WAKE | signal::WAKE_ROOT => SignalKind::Wake {
                address: (signal == signal::WAKE).then_some(address),
                stack: stack.place.stack(),
                role: self.role_at(stack, context),
                poller_wakeup: poller_wakeup_in(record, context),
            },
            signal::CREATE => SignalKind::Create(address),
            signal::SPAWN => SignalKind::Spawn(record.amounts[ID]),
            _ => return None,
        };
        Some(Signal {
            time: context.recorder.since_start(record.time),
            thread: self.task(record.tid).into(),
            previous: NodeId::new(record.previous),
            kind,
        })
    }

    fn task_in(&mut self, record: &RingEvent, context: &mut UnwindContext) -> Description {
        let handle = TaskHandle {
            address: record.amounts[ADDRESS],
            id: record.amounts[ID],
            entry: self.in_file(record.amounts[ENTRY]),
        };
        self.describe(&handle, context)
    }
}

/// Returns who ended the thread's latest wait, if that was in a runtime's poller.
fn poller_wakeup_in(record: &RingEvent, context: &UnwindContext) -> Option<Origin> {
    let woken_at = record.amounts[WOKEN_AT];
    if woken_at == 0 || !symbols::system_call(record.system_call).starts_with("epoll") {
        return None;
    }
    let ids = record.amounts[WAKER_IDS];
    Some(Origin {
        time: context.recorder.since_start(woken_at),
        actor: Actor {
            pid: (ids >> 32) as u32,
            tid: ids as u32,
        },
        node: NodeId::new(record.amounts[WAKER_NODE]),
    })
}
