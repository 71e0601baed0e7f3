//! Everything that lineheat does with privilege. No request reads the contents of a target's file,
//! and no request names a path.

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

/// An operation that needs privilege. Descriptors travel beside the request, so each variant says
/// which ones it is given and which it opens.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Opens a perf event, from the bytes of its attributes.
    OpenEvent {
        attributes: Vec<u8>,
        thread: Option<u32>,
        cpu: Option<u32>,
    },
    /// Given an event, has the kernel allocate its ring. Mapping it again then locks no more
    /// memory.
    AllocateRing { bytes: usize },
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
    AttachToTracepoint { name: Option<String> },
    /// Given a program and an event, opens their link.
    AttachToEvent { cookie: u64 },
    /// Given a program and a file, opens one link for many uprobes. The points are file offsets
    /// with cookies.
    AttachUprobes {
        points: Vec<(u64, u64)>,
        pid: Option<u32>,
    },
    /// Given a file, opens a perf event for one uprobe.
    OpenUprobeEvent { offset: u64, pid: Option<u32> },
    /// Answers with a [`MultiSupport`].
    DetectUprobeMulti,
    /// Prints what BPF programs have logged.
    FlushBpfLog,
    /// Opens an entry under `/proc/TID`, for reading.
    OpenProc { tid: u32, entry: ProcEntry },
    /// Answers with the address of the head of a thread's list of robust mutexes, or with 0.
    FindRobustList { tid: u32 },
    /// Opens `/proc/kallsyms`, which has addresses only if whoever opened it may see them.
    OpenKernelSymbols,
    /// Opens the file with a tracepoint's id. With no `system`, any will do.
    OpenTracepointId {
        system: Option<String>,
        name: String,
    },
    /// Answers with the ids of all processes, or of one's threads.
    ListTasks { of: Option<u32> },
    /// Sets the niceness of one of lineheat's threads.
    SetNiceness { tid: u32, niceness: i32 },
}

/// An entry under `/proc/TID` that the helper can open.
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
    /// A directory only serves as the start of a path, which is then opened with the user's own
    /// rights.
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

/// Refuses anything but a regular file, because a process can map a device too.
fn open_regular(path: String) -> io::Result<OwnedFd> {
    crate::files::open_regular(path.as_ref()).map(Into::into)
}

/// Fails with `ENODEV` if there is no such tracepoint.
fn open_tracepoint_id(system: Option<&str>, name: &str) -> io::Result<fs::File> {
    let systems = match fs::read_dir("/sys/kernel/tracing/events") {
        Ok(systems) => systems,
        Err(error) => fs::read_dir("/sys/kernel/debug/tracing/events").map_err(|_| error)?,
    };
    // The names are compared with listings and never joined to a path, so a request cannot lead
    // outside tracefs.
    for directory in systems.flatten() {
        if system.is_some_and(|system| directory.file_name() != system) {
            continue;
        }
        let Ok(events) = fs::read_dir(directory.path()) else {
            continue;
        };
        if let Some(event) = events.flatten().find(|event| event.file_name() == name) {
            return fs::File::open(event.path().join("id"));
        }
    }
    Err(io::Error::from_raw_os_error(libc::ENODEV))
}

/// The result of a request that succeeded.
pub(super) struct Reply {
    /// The answer, as MessagePack.
    pub value: Vec<u8>,
    pub opened: Vec<OwnedFd>,
}

impl Reply {
    fn new(value: impl Serialize, opened: Vec<OwnedFd>) -> io::Result<Self> {
        let value = rmp_serde::to_vec(&value).map_err(io::Error::other)?;
        Ok(Self { value, opened })
    }

    fn value(value: impl Serialize) -> io::Result<Self> {
        Self::new(value, Vec::new())
    }

    fn descriptor(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        Self::new((), vec![descriptor.into()])
    }
}

impl Request {
    /// Carries out the request with the rights of the calling process. Fails if it is given the
    /// wrong number of descriptors.
    pub(super) fn serve(&self, given: &[BorrowedFd]) -> io::Result<Reply> {
        match (self, given) {
            (
                Self::OpenEvent {
                    attributes,
                    thread,
                    cpu,
                },
                [],
            ) => {
                let attributes = perf::attributes_from_bytes(attributes)?;
                Reply::descriptor(PerfEvent::open_here(attributes, *thread, *cpu)?)
            }
            (Self::AllocateRing { bytes }, &[event]) => {
                perf::allocate_ring(event, *bytes)?;
                Reply::value(())
            }
            (Self::CreateMaps { object, sizes }, []) => {
                let named_maps = bpf::create_maps(*object, sizes)?;
                let (names, maps): (Vec<String>, _) = named_maps.into_iter().unzip();
                Reply::new(names, maps)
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
                let names = maps.iter().map(String::as_str);
                let maps: Vec<_> = names.zip(given.iter().copied()).collect();
                let loaded = bpf::load_program(*object, program, *attach_type, *target_type, &maps);
                Reply::descriptor(loaded?)
            }
            (Self::AttachToTracepoint { name }, &[program]) => {
                Reply::descriptor(bpf::link_to_tracepoint(program, name.as_deref())?)
            }
            (Self::AttachToEvent { cookie }, &[program, event]) => {
                Reply::descriptor(bpf::link_to_event(program, event, *cookie)?)
            }
            (Self::AttachUprobes { points, pid }, &[program, file]) => {
                let path = uprobe::c_path_of(file)?;
                let link = MultiLink {
                    path: &path,
                    points,
                    pid: pid.unwrap_or(0),
                };
                Reply::descriptor(link.create(program)?)
            }
            (Self::OpenUprobeEvent { offset, pid }, &[file]) => {
                Reply::descriptor(uprobe::open_event(file, *offset, *pid)?)
            }
            (Self::DetectUprobeMulti, []) => Reply::value(MultiSupport::detect()),
            (Self::FlushBpfLog, []) => {
                bpf::flush_logs();
                Reply::value(())
            }
            (Self::OpenProc { tid, entry }, []) => Reply::descriptor(entry.open(*tid)?),
            (Self::FindRobustList { tid }, []) => Reply::value(tasks::robust_list(*tid)?),
            (Self::OpenKernelSymbols, []) => Reply::descriptor(fs::File::open("/proc/kallsyms")?),
            (Self::OpenTracepointId { system, name }, []) => {
                Reply::descriptor(open_tracepoint_id(system.as_deref(), name)?)
            }
            (Self::ListTasks { of: None }, []) => Reply::value(tasks::processes()),
            (Self::ListTasks { of: Some(pid) }, []) => Reply::value(tasks::threads(*pid)),
            (Self::SetNiceness { tid, niceness }, []) => {
                let thread = Pid::from_raw((*tid as i32).max(0));
                setpriority_process(thread, *niceness)?;
                Reply::value(())
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}
