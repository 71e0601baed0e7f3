//! Running a BPF program at chosen instructions of a file.

mod events;

pub(super) use events::open_event;

use super::{
    bpf::{MultiLink, MultiSupport, Object},
    privileged::Request,
    rights, version,
};
use crate::{
    elf::{ElfFile, FileOffset, MappedFile},
    files,
};
use anyhow::{Context, Result, anyhow, ensure};
use std::{
    env,
    ffi::CString,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    sync::OnceLock,
    thread::{self, JoinHandle},
};

/// When this variable is set, lineheat acts as on a kernel without `uprobe_multi`. Tests use it.
const FORCE_FALLBACK: &str = "LINEHEAT_NO_UPROBE_MULTI";

/// The kernel's own `ENOTSUPP`, which libc has no name for.
const UNSUPPORTED_INSTRUCTION: i32 = 524;

/// A place for a probe.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// The start of an instruction whose `Handling` is not `Unsafe`.
    pub offset: FileOffset,
    /// The value that `bpf_get_attach_cookie` returns when this probe fires.
    pub cookie: u64,
}

/// The processes in which probes fire.
#[derive(Clone, Copy)]
pub enum ProbeScope<'a> {
    /// All threads of these processes, also after an exec, but none of their children.
    Processes(&'a [u32]),
    /// Every process that maps the file. The kernel has no filter for descendants, so to cover them
    /// the probes fire everywhere and the BPF program does the filtering.
    Everything,
}

/// Probes that are in place until this is dropped or lineheat ends, however it ends.
#[derive(Default)]
pub struct Probes(Vec<OwnedFd>);

/// Probes that another thread is removing. Dropping this waits until they are gone.
pub struct Detaching(Option<JoinHandle<()>>);

/// Fails with the remedy unless lineheat may load probe programs.
pub fn check_rights() -> Result<()> {
    // Before Linux 6.6 there is no `uprobe_multi`, and the fallback may need more than `CAP_BPF`
    // and `CAP_PERFMON`.
    let remedy = || {
        if rights::started_as_root() || version() >= [6, 6, 0] {
            rights::bpf_remedy()
        } else {
            "use sudo".to_owned()
        }
    };
    ensure!(
        rights::allow_bpf(),
        "cannot place probes: permission denied; {}",
        remedy()
    );
    Ok(())
}

/// Like [`check_rights`], but also tests the fallback if this kernel needs it, since the fallback
/// may need more capabilities.
pub fn check() -> Result<()> {
    check_rights()?;
    if multi_support() == MultiSupport::Full {
        return Ok(());
    }
    // This places no probe: the kernel checks the rights first, and then refuses an offset past the
    // end of the file.
    let file = files::open_regular("/proc/self/exe".as_ref())?;
    let request = Request::OpenUprobeEvent {
        offset: u64::MAX >> 1,
        pid: None,
    };
    match request.open(&[file.as_fd()]) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(explain(error)),
        _ => Ok(()),
    }
}

/// Runs the named program of `object` at each of `points` in `elf`.
pub fn attach(
    object: &Object,
    program: &str,
    elf: &ElfFile,
    points: &[Point],
    scope: ProbeScope,
) -> Result<Probes> {
    let mut probes = Probes(Vec::new());
    if points.is_empty() {
        return Ok(probes);
    }
    let file = elf
        .mapped()
        .and_then(MappedFile::file)
        .context("cannot place probes in code that is not in a file")?;
    let pids = match scope {
        ProbeScope::Processes(pids) => pids.iter().copied().map(Some).collect(),
        ProbeScope::Everything => vec![None],
    };
    let in_one_link = match scope {
        ProbeScope::Processes(_) => multi_support() == MultiSupport::Full,
        ProbeScope::Everything => multi_support() != MultiSupport::None,
    };
    let attach_type = if in_one_link {
        MultiLink::ATTACH_TYPE
    } else {
        0
    };
    let loaded = object
        .program(program, attach_type)
        .map_err(|error| anyhow!("the kernel refused the probe program: {error}; -vv shows why"))?;
    let pairs: Vec<(u64, u64)> = points
        .iter()
        .map(|point| (point.offset.0, point.cookie))
        .collect();
    for pid in pids {
        if in_one_link {
            let request = Request::AttachUprobes {
                points: pairs.clone(),
                pid,
            };
            let link = request
                .open(&[loaded.as_fd(), file.as_fd()])
                .map_err(explain)?;
            probes.0.push(link);
        } else {
            events::attach(object, program, file.as_fd(), points, pid, &mut probes.0)
                .map_err(explain)?;
        }
    }
    Ok(probes)
}

/// Returns a path that leads to the open `file`, because the kernel takes a file to probe only by
/// path.
pub(super) fn c_path_of(file: BorrowedFd) -> io::Result<CString> {
    let path = files::path_of(&file).into_os_string();
    Ok(CString::new(path.into_vec())?)
}

/// Returns the kernel's support for `uprobe_multi`, which is detected at the first call.
pub fn multi_support() -> MultiSupport {
    static SUPPORT: OnceLock<MultiSupport> = OnceLock::new();
    *SUPPORT.get_or_init(|| {
        let support = if env::var_os(FORCE_FALLBACK).is_none()
            && let Ok((support, _)) = Request::DetectUprobeMulti.call(&[])
        {
            support
        } else {
            MultiSupport::None
        };
        log::info!("uprobe_multi support: {support:?}");
        support
    })
}

/// Turns a failure to place probes into a message with its remedy.
fn explain(error: io::Error) -> anyhow::Error {
    let reason = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) if rights::allow_bpf() => {
            "permission denied; this kernel wants CAP_SYS_ADMIN for them, so use sudo or grant that".to_owned()
        }
        Some(libc::EPERM | libc::EACCES) => format!("permission denied; {}", rights::bpf_remedy()),
        Some(libc::ESRCH) => "the process has ended; check the id with ps".to_owned(),
        Some(libc::EMFILE) => "too many open files; raise the limit with `ulimit -Hn`".to_owned(),
        Some(libc::EIO) => "the file system does not support them; run a copy from a local disk".to_owned(),
        Some(UNSUPPORTED_INSTRUCTION | libc::ENOEXEC) => {
            "the kernel cannot step over one of the instructions; detach any debugger, or probe other code".to_owned()
        }
        _ => format!("{error}; use a kernel built with CONFIG_UPROBE_EVENTS and CONFIG_BPF_EVENTS"),
    };
    anyhow!("cannot place probes: {reason}")
}

impl Probes {
    /// Takes over `other`. Probes that are dropped together are removed in parallel, which is
    /// faster.
    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn links(&self) -> usize {
        self.0.len()
    }

    /// Starts to remove the probes. If no thread can be started for that, they are removed before
    /// this returns.
    pub fn detach(self) -> Detaching {
        let builder = thread::Builder::new().name("detach".to_owned());
        Detaching(builder.spawn(move || drop(self)).ok())
    }
}

impl Detaching {
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Detaching {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            events::close_all(std::mem::take(&mut self.0));
        }
    }
}
