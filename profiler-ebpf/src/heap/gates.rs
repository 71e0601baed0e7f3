//! Holding a process where it is about to use an allocator that may have no
//! probes yet.

use crate::{
    THREADS, event,
    family::{self, DESCENDANTS, NEWBORN},
    machine, recording,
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
/// The mark of a descendant that has been at a gate.
const GREETED: u8 = 1;

/// The threads at a gate.
#[map]
static WAITING: HashMap<u32, u8> = HashMap::with_max_entries(1 << 12, 0);

struct Released(u32);

impl Condition for Released {
    const PATIENCE_SECONDS: u64 = 5;

    #[inline(always)]
    fn holds(&self) -> bool {
        WAITING.get_ptr(self.0).is_none()
    }
}

/// Other processes that share the file come here too, and go straight on.
#[uprobe(sleepable)]
fn hold(context: ProbeContext) -> u32 {
    // SAFETY: the context is this program's own.
    let gate = unsafe { bpf_get_attach_cookie(context.regs.cast()) } as u32;
    let Some(event) = recording().and_then(|_| event(gate)) else {
        return 0;
    };
    // SAFETY: the pointer came from the map, and only the task itself changes its entry.
    let is_held = match DESCENDANTS.get_ptr_mut(family::current_task()).map(|state| unsafe { &mut *state }) {
        Some(state) => core::mem::replace(state, GREETED) == NEWBORN || gate != kind::FORKED,
        None => gate != kind::FORKED && family::holds_current(),
    };
    if is_held && WAITING.insert(event.tid, 0, BPF_ANY.into()).is_ok() {
        let path = Memory { start: machine::arguments(&context)[0], bytes: PATH_MAX, end: &mut 0 };
        let sp = machine::stack_pointer(&context);
        if ring::send(&Event { sp, ..event }, (gate == kind::EXECUTING).then_some(path)) {
            wait::until(Released(event.tid), sp);
        }
        let _ = WAITING.remove(event.tid);
    }
    0
}

#[raw_tracepoint]
fn note_exec(context: RawTracePointContext) -> u32 {
    // The second argument is the thread's id before the exec.
    let _ = THREADS.remove(lineheat_ebpf::register(&context, 1) as u32);
    0
}

#[raw_tracepoint]
fn note_exit(_: RawTracePointContext) -> u32 {
    let _ = THREADS.remove(bpf_get_current_pid_tgid() as u32);
    0
}
