//! Gates: probes that hold a process where it is about to use an allocator that may have no probes
//! yet.
//!
//! The thread sends an event and waits, until user space has placed the probes and removed the
//! thread from `WAITING`.

use crate::{
    THREADS, event, family, machine, recording,
    ring::{self, Memory},
    wait::{self, Condition},
};
use aya_ebpf::{
    bindings::BPF_ANY,
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_attach_cookie},
    macros::{map, raw_tracepoint, uprobe},
    maps::HashMap,
    programs::{ProbeContext, RawTracePointContext},
};
use lineheat_records::heap::{Event, kind};

const PATH_MAX: u32 = 4096;

/// The threads that wait at a gate, by thread id.
#[map]
static WAITING: HashMap<u32, u8> = HashMap::with_max_entries(1 << 12, 0);

/// The condition that the thread with this id may leave its gate.
struct Released(u32);

impl Condition for Released {
    #[inline(always)]
    fn holds(&self) -> bool {
        WAITING.get_ptr(self.0).is_none() || recording().is_none()
    }
}

/// The probe at every gate. Unrelated processes that map the same file run it too, and do not wait.
#[uprobe(sleepable)]
fn hold(context: ProbeContext) -> u32 {
    // SAFETY: the context is this program's own.
    let gate = unsafe { bpf_get_attach_cookie(context.regs.cast()) } as u32;
    // After a fork the parent waits too, until its child has probes. Otherwise it could fill every
    // CPU with spinning children.
    if recording().is_some() && family::holds_current() && !wait_for_probes(&context, gate) {
        ring::count_unserved_gate();
    }
    0
}

/// Reports the gate and waits. Returns whether user space answered.
#[inline(always)]
fn wait_for_probes(context: &ProbeContext, gate: u32) -> bool {
    let Some(event) = event(gate) else {
        return false;
    };
    if WAITING.insert(event.tid, 0, BPF_ANY.into()).is_err() {
        return false;
    }
    let path = Memory {
        start: machine::argument(context, 0),
        bytes: PATH_MAX,
        end: &mut 0,
    };
    let sp = machine::stack_pointer(context);
    let is_sent = ring::send(
        &Event { sp, ..event },
        (gate == kind::EXECUTING).then_some(path),
    );
    let is_served = is_sent && wait::until(Released(event.tid), sp);
    let _ = WAITING.remove(event.tid);
    is_served
}

/// Forgets a thread's pending calls when it execs.
#[raw_tracepoint]
fn note_exec(context: RawTracePointContext) -> u32 {
    // The second argument is the thread's id before the exec.
    let _ = THREADS.remove(lineheat_ebpf::register(&context, 1) as u32);
    0
}

/// Forgets a thread that exits, and notices if it is lineheat's heartbeat thread.
#[raw_tracepoint]
fn note_exit(_: RawTracePointContext) -> u32 {
    let _ = THREADS.remove(bpf_get_current_pid_tgid() as u32);
    wait::note_exit();
    0
}
