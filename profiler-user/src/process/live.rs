//! This machine as the [`Host`] of processes, and the reading of those that are already running on it.

use super::{
    Code, Host, MappingRecord, Processes, Target, Task, held, procfs, selection::Selection,
};
use crate::{
    elf::{self, ElfFile, MappedFile, Member, RuntimeAddr},
    files,
    kernel::{privileged::ProcEntry, tasks},
    recording::{Binary, Root},
};
use anyhow::{Context, Result};
use lineheat_model::profile::path::as_path;
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Weak},
};

/// Tells one view of the file system from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RootIdentity {
    namespace_inode: u64,
    directory_inode: u64,
}

impl RootIdentity {
    fn of_lineheat() -> Option<Self> {
        Some(Self {
            namespace_inode: fs::metadata("/proc/self/ns/mnt").ok()?.ino(),
            directory_inode: fs::metadata("/").ok()?.ino(),
        })
    }
}

/// Opens the files of live processes, which may be in containers with root directories of their
/// own.
pub struct ThisMachine {
    own_root: Option<RootIdentity>,
    roots: FxHashMap<RootIdentity, Weak<Root>>,
}

impl ThisMachine {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            own_root: RootIdentity::of_lineheat(),
            roots: FxHashMap::default(),
        })
    }

    /// Returns the thread's root directory, or `None` if that is the same as lineheat's.
    fn root_of(&mut self, task: Task) -> Option<Arc<Root>> {
        let namespace = procfs::open(task.tid, ProcEntry::MountNamespace).ok()?;
        let directory = procfs::open(task.tid, ProcEntry::RootDirectory).ok()?;
        let identity = RootIdentity {
            namespace_inode: namespace.metadata().ok()?.ino(),
            directory_inode: directory.metadata().ok()?.ino(),
        };
        if Some(identity) == self.own_root {
            return None;
        }
        let known = self.roots.entry(identity).or_default();
        let root = known.upgrade().unwrap_or_else(|| {
            Arc::new(Root {
                directory: directory.into(),
                _namespace: namespace.into(),
            })
        });
        *known = Arc::downgrade(&root);
        Some(root)
    }
}

impl Host for ThisMachine {
    fn open(&mut self, code: &Code, task: Task, addresses: &Range<RuntimeAddr>) -> Option<Binary> {
        if code.path.starts_with(b"[") {
            // A 32-bit process has another vDSO.
            let is_own_vdso = code.path == "[vdso]" && addresses.start.0 > u64::from(u32::MAX);
            return Some(Binary {
                elf: is_own_vdso.then(own_vdso).flatten().map(Arc::new),
                ..Binary::default()
            });
        }
        let binary = Binary {
            root: self.root_of(task),
            ..Binary::default()
        };
        let parse = |file: io::Result<File>| {
            let elf = ElfFile::from_file(file.ok()?).ok()?;
            code.is_file(&elf).then_some(elf)
        };
        let by_path = |path: &Path| parse(files::open_regular(path));
        // The kernel's own links still work if the file was deleted or replaced, or if the user may
        // not read it.
        let by_link = |link| parse(procfs::open(task.tid, link));
        let path_in_own_root = binary.local_paths_of(&code.path).next()?;
        let elf = by_path(&path_in_own_root)
            .or_else(|| by_link(ProcEntry::Executable))
            .or_else(|| by_link(ProcEntry::MappedFile(addresses.start.0..addresses.end.0)))
            .or_else(|| by_path(as_path(&code.path)))?;
        let pins_mount = held::pins_mount(&elf, binary.root.is_some());
        let binary = Binary {
            elf: Some(Arc::new(elf)),
            pins_mount,
            ..binary
        };
        held::announce(&binary);
        Some(binary)
    }

    fn open_member(
        &mut self,
        container: &Code,
        task: Task,
        record: &MappingRecord,
    ) -> Option<(Member, Binary)> {
        let binary = Binary {
            root: self.root_of(task),
            ..Binary::default()
        };
        let link = ProcEntry::MappedFile(record.addresses.start.0..record.addresses.end.0);
        let by_path = binary
            .local_paths_of(&container.path)
            .map(|path| files::open_regular(&path));
        let mut candidates = by_path.chain(std::iter::once_with(|| procfs::open(task.tid, link)));
        let file = candidates.find_map(|file| {
            MappedFile::new(file.ok()?)
                .ok()
                .filter(|file| container.is_container(file))
        })?;
        let (member, elf) = elf::member_at(file.bytes(), record.offset)?;
        Some((
            member,
            Binary {
                elf: Some(Arc::new(elf)),
                ..binary
            },
        ))
    }

    fn generated_code(&mut self, task: Task) -> Binary {
        Binary {
            elf: None,
            jit_pid: procfs::status_field(task.pid, "NSpid").or(Some(task.pid)),
            root: self.root_of(task),
            pins_mount: false,
        }
    }

    fn container(&self, pid: u32) -> Option<String> {
        procfs::container_in(&fs::read(format!("/proc/{pid}/cgroup")).ok()?)
    }

    fn thread_name(&self, tid: u32) -> String {
        procfs::thread_name(tid)
    }
}

/// Returns a copy of the vDSO that the kernel mapped into lineheat. Every 64-bit process has the
/// same one.
pub fn own_vdso() -> Option<ElfFile> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let addresses = procfs::executable_mappings(&maps)
        .find(|mapping| mapping.path == b"[vdso]")?
        .addresses;
    // SAFETY: the kernel keeps the vDSO mapped, readable and unchanged.
    let image = unsafe {
        std::slice::from_raw_parts(
            addresses.start.0 as *const u8,
            (addresses.end.0 - addresses.start.0) as usize,
        )
    };
    ElfFile::from_bytes(image.to_vec()).ok()
}

/// Starts to follow a target's processes. Call this once changes are being reported, so that none
/// can fall between the reading of `/proc` and the first report.
pub fn track(target: &Target, pids: &[u32]) -> Result<Processes> {
    let mut processes = Processes::new(ThisMachine::new());
    match target {
        Target::Command(_) => processes.await_exec(pids[0]),
        Target::Everything => {
            processes.follow_all();
            catch_up(&mut processes);
        }
        Target::Processes(_) | Target::Trees(_) => {
            for &pid in pids {
                let result = read(&mut processes, pid);
                // A descendant may be ending just now, and then its mappings are no loss.
                if result.is_err() && !procfs::live_threads(pid).is_empty() {
                    result.with_context(|| {
                        format!(
                            "cannot read the mappings of pid {pid}; use sudo, or run as its user"
                        )
                    })?;
                }
            }
        }
        Target::Binaries(paths) => {
            processes.select(Selection::new(paths)?);
            catch_up(&mut processes);
        }
    }
    Ok(processes)
}

/// Reads the wanted processes from `/proc`, at the start or after changes were lost.
pub fn catch_up(processes: &mut Processes) {
    if !tasks::has_own_proc() {
        return;
    }
    for pid in procfs::processes() {
        if processes.wants(pid, || procfs::status_field(pid, "PPid")) {
            let _ = read(processes, pid);
        }
    }
}

fn read(processes: &mut Processes, pid: u32) -> io::Result<()> {
    let threads = procfs::live_threads(pid);
    if let Some(&tid) = threads.first() {
        processes.adopt(
            pid,
            &threads,
            procfs::executable_mappings(&procfs::maps(tid)?),
        );
    }
    Ok(())
}
