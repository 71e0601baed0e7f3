//! All that is done with privilege. No request reads a file of the target's, or names a path.

use crate::kernel::{
    bpf::{self, MultiLink, MultiSupport, ObjectName},
    perf::{self, PerfEvent},
    tasks, uprobe,
};
use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, setpriority_process},
};
use serde::{Deserialize, Serialize};
use std::{
    fs, io,
    ops::Range,
    os::fd::{BorrowedFd, OwnedFd},
};

/// Each says which descriptors it is given, and what comes back.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Opens a perf event, from the bytes of its attributes.
    OpenEvent {
        attributes: Vec<u8>,
        thread: Option<u32>,
        cpu: Option<u32>,
    },
    /// Given an event, has the kernel allocate its ring. Mapping it again then locks no more memory.
    AllocateRing {
        bytes: usize,
    },
    /// Opens the maps of one of lineheat's own BPF objects, and answers with their names.
    CreateMaps {
        object: ObjectName,
        sizes: Vec<(String, u32)>,
    },
    /// Given the named maps, opens a program of that object.
    LoadProgram {
        object: ObjectName,
        program: String,
        attach_type: u32,
        target_type: u32,
        maps: Vec<String>,
    },
    /// Given a program, opens its link to a raw tracepoint.
    AttachToTracepoint {
        name: Option<String>,
    },
    /// Given a program and an event, opens their link.
    AttachToEvent {
        cookie: u64,
    },
    /// Given a program and a file, opens one link for many uprobes. The points are file offsets with cookies.
    AttachUprobes {
        points: Vec<(u64, u64)>,
        pid: Option<u32>,
    },
    /// Given a file, opens a perf event for one uprobe.
    OpenUprobeEvent {
        offset: u64,
        pid: Option<u32>,
    },
    /// Answers with a [`MultiSupport`].
    DetectUprobeMulti,
    /// Prints what BPF programs have logged.
    FlushBpfLog,
    /// Opens an entry under `/proc/TID`, for reading.
    OpenProc {
        tid: u32,
        entry: ProcEntry,
    },
    /// Opens `/proc/kallsyms`, which has addresses only if whoever opened it may see them.
    OpenKernelSymbols,
    /// Opens the file with a tracepoint's id. With no `system`, any will do.
    OpenTracepointId {
        system: Option<String>,
        name: String,
    },
    /// Answers with the ids of all processes, or of one's threads.
    ListTasks {
        of: Option<u32>,
    },
    SetNiceness {
        tid: u32,
        niceness: i32,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ProcEntry {
    Name,
    Stat,
    Status,
    Maps,
    Pagemap,
    /// The system call that the thread waits in, with its stack pointer and program counter.
    Syscall,
    Memory,
    Executable,
    /// The file that is mapped at exactly these addresses.
    MappedFile(Range<u64>),
    MountNamespace,
    PidNamespace,
    /// A directory only serves as the start of a path, which is then opened with the user's own rights.
    RootDirectory,
    WorkingDirectory,
}

impl ProcEntry {
    /// Whether the entry tells no more than `ps` does.
    pub(super) fn is_public(&self) -> bool {
        matches!(self, Self::Name | Self::Stat | Self::Status)
    }

    fn open(&self, tid: u32) -> io::Result<OwnedFd> {
        let (name, access) = match self {
            Self::Name => ("comm", OFlags::RDONLY),
            Self::Stat => ("stat", OFlags::RDONLY),
            Self::Status => ("status", OFlags::RDONLY),
            Self::Maps => ("maps", OFlags::RDONLY),
            Self::Pagemap => ("pagemap", OFlags::RDONLY),
            Self::Syscall => ("syscall", OFlags::RDONLY),
            Self::Memory => ("mem", OFlags::RDONLY),
            Self::MountNamespace => ("ns/mnt", OFlags::RDONLY),
            Self::PidNamespace => ("ns/pid", OFlags::RDONLY),
            Self::RootDirectory => ("root", OFlags::PATH),
            Self::WorkingDirectory => ("cwd", OFlags::PATH),
            Self::Executable => return open_regular(format!("/proc/{tid}/exe")),
            Self::MappedFile(Range { start, end }) => {
                return open_regular(format!("/proc/{tid}/map_files/{start:x}-{end:x}"));
            }
        };
        Ok(rustix::fs::open(
            format!("/proc/{tid}/{name}"),
            access | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }
}

/// A process can map a device too.
fn open_regular(path: String) -> io::Result<OwnedFd> {
    crate::files::open_regular(path.as_ref()).map(Into::into)
}

fn open_tracepoint_id(system: Option<&str>, name: &str) -> io::Result<fs::File> {
    let [first, second] = [
        "/sys/kernel/tracing/events",
        "/sys/kernel/debug/tracing/events",
    ]
    .map(fs::read_dir);
    // Only names that a directory lists are used, so a request cannot lead outside it.
    let systems = first.or_else(|error| second.map_err(|_| error))?.flatten();
    let systems = systems.filter(|entry| system.is_none_or(|system| entry.file_name() == system));
    let mut events = systems
        .filter_map(|system| fs::read_dir(system.path()).ok())
        .flatten()
        .flatten();
    fs::File::open(
        events
            .find(|event| event.file_name() == name)
            .ok_or(io::Error::from_raw_os_error(libc::ENODEV))?
            .path()
            .join("id"),
    )
}

type Served = io::Result<(Vec<u8>, Vec<OwnedFd>)>;

fn answer(value: impl Serialize, opened: Vec<OwnedFd>) -> Served {
    Ok((rmp_serde::to_vec(&value).map_err(io::Error::other)?, opened))
}

fn opened(descriptor: io::Result<impl Into<OwnedFd>>) -> Served {
    answer((), vec![descriptor?.into()])
}

impl Request {
    pub(super) fn serve(&self, given: &[BorrowedFd]) -> Served {
        match (self, given) {
            (
                Self::OpenEvent {
                    attributes,
                    thread,
                    cpu,
                },
                [],
            ) => opened(PerfEvent::open_here(
                perf::attributes_from_bytes(attributes)?,
                *thread,
                *cpu,
            )),
            (Self::AllocateRing { bytes }, &[event]) => {
                answer(perf::allocate_ring(event, *bytes)?, Vec::new())
            }
            (Self::CreateMaps { object, sizes }, []) => {
                let (names, maps): (Vec<String>, _) =
                    bpf::create_maps(*object, sizes)?.into_iter().unzip();
                answer(names, maps)
            }
            (
                Self::LoadProgram {
                    object,
                    program,
                    attach_type,
                    target_type,
                    maps,
                },
                _,
            ) => {
                let maps: Vec<_> = maps
                    .iter()
                    .map(String::as_str)
                    .zip(given.iter().copied())
                    .collect();
                opened(bpf::load_program(
                    *object,
                    program,
                    (*attach_type, *target_type),
                    &maps,
                ))
            }
            (Self::AttachToTracepoint { name }, &[program]) => {
                opened(bpf::link_to_tracepoint(program, name.as_deref()))
            }
            (Self::AttachToEvent { cookie }, &[program, event]) => {
                opened(bpf::link_to_event(program, event, *cookie))
            }
            (Self::AttachUprobes { points, pid }, &[program, file]) => {
                let path = uprobe::c_path_of(file)?;
                opened(
                    MultiLink {
                        path: &path,
                        points,
                        pid: pid.unwrap_or(0),
                    }
                    .create(program),
                )
            }
            (Self::OpenUprobeEvent { offset, pid }, &[file]) => {
                opened(uprobe::open_event(file, *offset, *pid))
            }
            (Self::DetectUprobeMulti, []) => answer(MultiSupport::detect(), Vec::new()),
            (Self::FlushBpfLog, []) => {
                bpf::flush_logs();
                answer((), Vec::new())
            }
            (Self::OpenProc { tid, entry }, []) => opened(entry.open(*tid)),
            (Self::OpenKernelSymbols, []) => opened(fs::File::open("/proc/kallsyms")),
            (Self::OpenTracepointId { system, name }, []) => {
                opened(open_tracepoint_id(system.as_deref(), name))
            }
            (Self::ListTasks { of }, []) => {
                answer(of.map_or_else(tasks::processes, tasks::threads), Vec::new())
            }
            (Self::SetNiceness { tid, niceness }, []) => answer(
                setpriority_process(Pid::from_raw((*tid as i32).max(0)), *niceness)?,
                Vec::new(),
            ),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}
