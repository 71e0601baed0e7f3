//! The code behind mappings. Files are opened while they are still there:
//! they get deleted and replaced, and live in other mount namespaces.

use super::{FileIdentity, MappingRecord, Task, procfs};
use crate::{
    elf::{self, ElfFile, RuntimeAddr},
    files,
    profile::{Module, ModuleId, path::as_path},
    recording::{Binary, Root},
};
use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use std::{
    cell::{Cell, OnceCell},
    fs::{self, File},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

/// A file, a region the kernel supplies, or all of one process's generated code.
pub struct Code {
    pub path: BString,
    identity: FileIdentity,
    binary: OnceCell<Binary>,
    /// Set at the first hit.
    pub module: Cell<Option<ModuleId>>,
}

impl Code {
    pub fn unopened(path: &[u8], identity: FileIdentity) -> Self {
        Self { path: path.into(), identity, binary: OnceCell::new(), module: Cell::new(None) }
    }

    pub fn elf(&self) -> Option<&Arc<ElfFile>> {
        self.binary.get()?.elf.as_ref()
    }

    pub fn is_jit(&self) -> bool {
        self.binary.get().is_some_and(|binary| binary.jit_pid.is_some())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        match &self.identity {
            FileIdentity::BuildId(id) => Some(id),
            FileIdentity::Inode { .. } => self.elf()?.build_id.as_deref(),
        }
    }

    /// Whether both are one file, perhaps reported once by inode and once by build-id.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.build_id().is_some() && self.build_id() == other.build_id())
    }

    pub fn describe(&self) -> (Module, Binary) {
        let readable = self.elf().filter(|elf| !elf.was_rewritten());
        let id = match (self.build_id(), readable) {
            (Some(id), _) => hex::encode(id),
            (None, Some(elf)) => elf::content_hash(elf.bytes()),
            (None, None) => elf::content_hash(format!("{:?} {}", self.identity, self.path).as_bytes()),
        };
        let module = Module { id, has_build_id: self.build_id().is_some(), path: self.path.clone() };
        (module, self.binary.get().cloned().unwrap_or_default())
    }

    fn check(&self, file: File) -> Option<ElfFile> {
        let inode = file.metadata().ok()?.ino();
        ElfFile::from_file(file).ok().filter(|elf| match &self.identity {
            FileIdentity::BuildId(id) => elf.build_id.as_ref() == Some(id),
            // Overlay file systems and btrfs report another device than `stat` does.
            FileIdentity::Inode { number, .. } => *number == inode,
        })
    }
}

/// Every piece of code seen, so that each is opened once.
#[derive(Default)]
pub struct Library {
    known: FxHashMap<(BString, FileIdentity), Rc<Code>>,
    /// By the inodes of the mount namespace and of the directory.
    roots: FxHashMap<(u64, u64), Option<Arc<Root>>>,
}

impl Library {
    pub fn all(&self) -> impl Iterator<Item = &Rc<Code>> {
        self.known.values()
    }

    /// The file or kernel region that is mapped; `None` for anonymous memory.
    pub fn code_of(&mut self, record: &MappingRecord) -> Option<Rc<Code>> {
        const ANONYMOUS: [&str; 7] = ["//anon", "/anon_hugepage", "/dev/zero", "/SYSV", "[heap]", "[stack", "[anon"];
        let path = record.path.strip_suffix(b" (deleted)").unwrap_or(record.path);
        if path.is_empty() || ANONYMOUS.iter().any(|name| path.starts_with_str(name)) {
            return None;
        }
        let new = || Rc::new(Code::unopened(path, record.identity.clone()));
        let code = self.known.entry((path.into(), record.identity.clone())).or_insert_with(new);
        if code.elf().is_some_and(|elf| elf.was_rewritten()) && matches!(code.identity, FileIdentity::Inode { .. }) {
            *code = new();
        }
        Some(Rc::clone(code))
    }

    pub fn jit_of(&mut self, task: Task) -> Rc<Code> {
        let code = Code::unopened(b"[jit]", FileIdentity::Inode { number: task.pid.into(), generation: 0 });
        let jit_pid = procfs::status_field(task.pid, "NSpid").or(Some(task.pid));
        code.binary.get_or_init(|| Binary { elf: None, jit_pid, root: self.root_of(task) });
        Rc::new(code)
    }

    /// Opens `code`, which `task` has mapped at `addresses`, unless that is done.
    pub fn open(&mut self, code: &Code, task: Task, addresses: &Range<RuntimeAddr>) {
        if code.binary.get().is_some() {
            return;
        }
        if code.path.starts_with(b"[") {
            // A 32-bit process has another vDSO.
            let is_own_vdso = code.path == "[vdso]" && addresses.start.0 > u64::from(u32::MAX);
            let elf = is_own_vdso.then(own_vdso).flatten().map(Arc::new);
            code.binary.get_or_init(|| Binary { elf, ..Binary::default() });
            return;
        }
        let Task { tid, .. } = task;
        let candidates: [PathBuf; 4] = [
            as_path(&[format!("/proc/{tid}/root").as_bytes(), &code.path].concat()).to_owned(),
            format!("/proc/{tid}/exe").into(),
            format!("/proc/{tid}/map_files/{:x}-{:x}", addresses.start.0, addresses.end.0).into(),
            as_path(&code.path).to_owned(),
        ];
        if let Some(elf) = candidates.iter().find_map(|path| code.check(files::open_regular(path).ok()?)) {
            code.binary.get_or_init(|| Binary { elf: Some(Arc::new(elf)), jit_pid: None, root: self.root_of(task) });
        }
    }

    fn root_of(&mut self, task: Task) -> Option<Arc<Root>> {
        let paths = |process: &str| [format!("/proc/{process}/ns/mnt"), format!("/proc/{process}/root")];
        let identify = |process: &str| {
            let [namespace, root] = paths(process).map(|path| fs::metadata(path).ok().map(|metadata| metadata.ino()));
            namespace.zip(root)
        };
        let identity = identify(&task.tid.to_string()).filter(|&identity| Some(identity) != identify("self"))?;
        let open = || {
            let [namespace, root] = paths(&task.tid.to_string());
            let directory = rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
            Some(Arc::new(Root { directory, _namespace: File::open(namespace).ok().map(Into::into) }))
        };
        self.roots.entry(identity).or_insert_with(open).clone()
    }
}

fn own_vdso() -> Option<ElfFile> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let addresses = procfs::executable_mappings(&maps).find(|mapping| mapping.path == b"[vdso]")?.addresses;
    // SAFETY: the kernel keeps the vDSO mapped, readable and unchanged.
    let image = unsafe {
        std::slice::from_raw_parts(addresses.start.0 as *const u8, (addresses.end.0 - addresses.start.0) as usize)
    };
    ElfFile::from_bytes(image.to_vec()).ok()
}
