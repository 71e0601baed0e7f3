//! Which processes the helper will look into. The scope is fixed from the command line before the
//! helper starts, so a fault in the code that parses untrusted files cannot be used to read an
//! unrelated process.

use super::Request;
use crate::kernel::{
    perf::{self, Attributes},
    tasks::{self, Stat},
};
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashSet;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::{fs, os::fd::AsRawFd};

/// The fields that lineheat's samples have. Others could hold the kernel's registers or physical
/// addresses.
const SAMPLE_FIELDS: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_PERIOD
    | abi::PERF_SAMPLE_CALLCHAIN
    | abi::PERF_SAMPLE_REGS_USER
    | abi::PERF_SAMPLE_STACK_USER;
/// The maximum number of ancestors that are searched for a process in the scope.
const MAX_GENERATIONS: usize = 4096;
/// The cache of members is cleared at this size, so that memory stays bounded in a long recording.
const MAX_MEMBERS: usize = 1 << 16;

/// The processes that the command line names as the target.
#[derive(Clone)]
pub enum Scope {
    /// These processes and their descendants. lineheat itself, and so any command that it starts,
    /// is always included.
    Processes(Vec<u32>),
    /// Every process on the machine.
    Everything,
}

/// A process id with the process's start time, which tells it from a later process that reuses the
/// id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    pid: u32,
    start_time: u64,
}

impl Identity {
    fn of(pid: u32) -> Option<Self> {
        let start_time = Stat::of(pid)?.start_time;
        Some(Self { pid, start_time })
    }
}

/// Decides which requests the helper serves with its privilege.
pub struct Guard {
    allows_everything: bool,
    /// lineheat's id, as `/proc` numbers it.
    lineheat: Option<u32>,
    /// lineheat, and the processes that the command line names.
    roots: FxHashSet<Identity>,
    /// Descendants that were met before. They stay members when their parents exit.
    members: FxHashSet<Identity>,
}

impl Guard {
    /// This must be called in lineheat's own process, before the helper is forked.
    pub fn new(scope: &Scope) -> Self {
        let lineheat = process_in_proc(std::process::id());
        let named = match scope {
            Scope::Processes(pids) => pids.as_slice(),
            Scope::Everything => &[],
        };
        let roots = named
            .iter()
            .filter_map(|&pid| process_in_proc(pid))
            .chain(lineheat);
        Self {
            allows_everything: matches!(scope, Scope::Everything),
            lineheat,
            roots: roots.filter_map(Identity::of).collect(),
            members: FxHashSet::default(),
        }
    }

    pub fn allows(&mut self, request: &Request) -> bool {
        match request {
            Request::OpenEvent {
                attributes, thread, ..
            } => {
                let Ok(attributes) = perf::attributes_from_bytes(attributes) else {
                    return false;
                };
                let copies_memory =
                    attributes.sample_type & u64::from(abi::PERF_SAMPLE_STACK_USER) != 0;
                let is_allowed_target = match thread {
                    Some(tid) => self.includes(*tid),
                    None => self.allows_everything || !copies_memory,
                };
                is_allowed_target && is_like_lineheats_events(&attributes)
            }
            Request::OpenProc { tid, entry } => entry.is_public() || self.includes(*tid),
            Request::FindRobustList { tid } => self.includes(*tid),
            Request::AttachUprobes { pid, .. } | Request::OpenUprobeEvent { pid, .. } => {
                // A probe on every process is needed to catch forks on older kernels.
                pid.is_none_or(|pid| self.includes(pid))
            }
            Request::SetNiceness { tid, .. } => {
                self.lineheat.is_some() && process_in_proc(*tid) == self.lineheat
            }
            Request::AllocateRing { .. }
            | Request::CreateMaps { .. }
            | Request::LoadProgram { .. }
            | Request::AttachToTracepoint { .. }
            | Request::AttachToEvent { .. }
            | Request::DetectUprobeMulti
            | Request::FlushBpfLog
            | Request::OpenKernelSymbols
            | Request::OpenTracepointId { .. }
            | Request::ListTasks { .. } => true,
        }
    }

    /// Whether the thread's process is a root, or descends from one.
    fn includes(&mut self, tid: u32) -> bool {
        if self.allows_everything {
            return true;
        }
        // The helper is lineheat's child, and its own memory must stay closed.
        let helper = process_in_proc(std::process::id()).filter(|&pid| Some(pid) != self.lineheat);
        let Some(mut pid) = process_in_proc(tid).filter(|&pid| Some(pid) != helper) else {
            return false;
        };
        let mut lineage = Vec::new();
        while lineage.len() < MAX_GENERATIONS {
            let Some(stat) = Stat::of(pid) else {
                return false;
            };
            let identity = Identity {
                pid,
                start_time: stat.start_time,
            };
            if self.roots.contains(&identity) || self.members.contains(&identity) {
                if self.members.len() >= MAX_MEMBERS {
                    self.members.clear();
                }
                self.members.extend(lineage);
                return true;
            }
            lineage.push(identity);
            pid = stat.parent;
        }
        false
    }
}

/// Whether an event records no more than lineheat's own events do.
fn is_like_lineheats_events(attributes: &Attributes) -> bool {
    let is_bpf_output = attributes.type_ == abi::PERF_TYPE_SOFTWARE
        && attributes.config == u64::from(abi::PERF_COUNT_SW_BPF_OUTPUT);
    let mut allowed_fields = SAMPLE_FIELDS;
    // A tracepoint's raw record can hold any process's data. A BPF output event's raw record holds
    // only what lineheat's program wrote.
    if is_bpf_output {
        allowed_fields |= abi::PERF_SAMPLE_RAW;
    }
    let has_other_fields = attributes.sample_type & !u64::from(allowed_fields) != 0;

    // lineheat needs only the first frame, which is the user code that entered the kernel.
    let has_callchain = attributes.sample_type & u64::from(abi::PERF_SAMPLE_CALLCHAIN) != 0;
    let has_deep_callchain = has_callchain && attributes.sample_max_stack != 1;

    // Kprobes, uprobes and breakpoints take their addresses in these two fields.
    // SAFETY: every member of both unions is an integer, so any member may be read.
    let has_address =
        unsafe { attributes.__bindgen_anon_3.config1 | attributes.__bindgen_anon_4.config2 } != 0;

    let sends_signals = attributes.sigtrap() != 0;
    !(has_other_fields || has_deep_callchain || has_address || sends_signals)
}

/// Returns the id of a thread's process, as `/proc` numbers it. In a PID namespace that has no
/// `/proc` of its own, those numbers differ from the ones that system calls take.
fn process_in_proc(tid: u32) -> Option<u32> {
    if tasks::has_own_proc() {
        return read_number(&format!("/proc/{tid}/status"), "Tgid:");
    }
    let pid = Pid::from_raw(tid.try_into().ok()?)?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    read_number(&format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()), "Pid:")
}

/// Reads the number on the line of a file that starts with `label`.
fn read_number(path: &str, label: &str) -> Option<u32> {
    let text = fs::read_to_string(path).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(label)?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::privileged::ProcEntry;
    use std::process::{Command, Stdio};

    fn memory_of(tid: u32) -> Request {
        Request::OpenProc {
            tid,
            entry: ProcEntry::Memory,
        }
    }

    fn event(attributes: Attributes, thread: Option<u32>) -> Request {
        Request::OpenEvent {
            attributes: perf::attributes_as_bytes(&attributes),
            thread,
            cpu: Some(0),
        }
    }

    fn with_field(field: u32) -> Attributes {
        let mut attributes = perf::dummy();
        attributes.sample_type |= u64::from(field);
        attributes
    }

    #[test]
    fn only_the_target_and_its_descendants_are_looked_into() {
        let outsider = std::os::unix::process::parent_id();
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let mut of_command = Guard::new(&Scope::Processes(Vec::new()));
        assert!(of_command.allows(&memory_of(child.id())));
        assert!(!of_command.allows(&memory_of(outsider)));
        assert!(!of_command.allows(&event(perf::dummy(), Some(outsider))));
        assert!(!of_command.allows(&Request::OpenUprobeEvent {
            offset: 0,
            pid: Some(outsider)
        }));
        assert!(!of_command.allows(&Request::SetNiceness {
            tid: child.id(),
            niceness: -20
        }));
        assert!(of_command.allows(&Request::OpenProc {
            tid: outsider,
            entry: ProcEntry::Name
        }));
        assert!(Guard::new(&Scope::Processes(vec![outsider])).allows(&memory_of(outsider)));
        assert!(Guard::new(&Scope::Everything).allows(&memory_of(outsider)));
        child.wait().unwrap();
    }

    #[test]
    fn an_event_on_every_process_copies_no_memory() {
        let mut of_command = Guard::new(&Scope::Processes(Vec::new()));
        let copies_stacks = with_field(abi::PERF_SAMPLE_STACK_USER);
        assert!(of_command.allows(&event(perf::dummy(), None)));
        assert!(of_command.allows(&event(copies_stacks, Some(std::process::id()))));
        assert!(!of_command.allows(&event(copies_stacks, None)));
        let mut of_everything = Guard::new(&Scope::Everything);
        assert!(of_everything.allows(&event(copies_stacks, None)));
        for field in [
            abi::PERF_SAMPLE_RAW,
            abi::PERF_SAMPLE_REGS_INTR,
            abi::PERF_SAMPLE_CALLCHAIN,
        ] {
            assert!(
                !of_everything.allows(&event(with_field(field), None)),
                "{field}"
            );
        }
    }
}
