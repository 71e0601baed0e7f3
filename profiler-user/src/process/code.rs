//! The code behind mappings, and a cache of it.
//!
//! A file is opened as soon as it is mapped. Later it may be deleted or replaced, or its mount
//! namespace may be gone.

use super::{FileIdentity, Host, MappingRecord, Task, procfs};
use crate::{
    elf::{self, ElfFile, FileOffset, MappedFile, RuntimeAddr},
    recording::Binary,
};
use bstr::BString;
use lineheat_model::profile::{Module, ModuleId, Profile};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    cell::{Cell, OnceCell},
    ops::Range,
    os::unix::fs::MetadataExt,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// Identifies one [`Code`] and is never reused, so a cache can use it as a key without keeping the
/// code alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CodeId(u64);

/// A file, a region the kernel supplies, or all of one process's generated code.
pub struct Code {
    pub id: CodeId,
    pub path: BString,
    identity: FileIdentity,
    /// The opened file, which is set once opening has succeeded.
    binary: OnceCell<Binary>,
    /// Whether an earlier file has the same build-id but a different layout. This file then counts
    /// as having no build-id.
    pub has_ambiguous_build_id: Cell<bool>,
    /// The code's module in the profile, which is set at the first sample in this code.
    pub module: Cell<Option<ModuleId>>,
    /// The hash of the file's contents, kept from an earlier profile of the same recording.
    hash: OnceCell<String>,
}

impl Code {
    pub fn unopened(path: &[u8], identity: FileIdentity) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: CodeId(COUNT.fetch_add(1, Ordering::Relaxed)),
            path: path.into(),
            identity,
            binary: OnceCell::new(),
            has_ambiguous_build_id: Cell::new(false),
            module: Cell::new(None),
            hash: OnceCell::new(),
        }
    }

    pub fn elf(&self) -> Option<&Arc<ElfFile>> {
        self.binary.get()?.elf.as_ref()
    }

    fn mapped(&self) -> Option<&MappedFile> {
        self.elf()?.mapped()
    }

    pub fn is_jit(&self) -> bool {
        self.binary
            .get()
            .is_some_and(|binary| binary.jit_pid.is_some())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        if self.has_ambiguous_build_id.get() {
            return None;
        }
        match &self.identity {
            FileIdentity::BuildId(id) => Some(id),
            FileIdentity::Inode { .. } => self.elf()?.build_id.as_deref(),
        }
    }

    /// Whether both are one file, perhaps reported once by inode and once by build-id.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.build_id().is_some() && self.build_id() == other.build_id())
    }

    /// Returns the file if it must still be hashed, because a module without a build-id is
    /// identified by its contents.
    pub fn file_to_hash(&self) -> Option<&Arc<ElfFile>> {
        self.elf().filter(|elf| {
            self.build_id().is_none() && self.hash.get().is_none() && !elf.was_rewritten()
        })
    }

    /// Detaches the code from its module in `profile`, so that it can be used in the next profile.
    /// A hash of the contents is kept, because hashing is slow.
    pub fn detach_from(&self, profile: &Profile) {
        if let Some(module) = self.module.take()
            && self.file_to_hash().is_some()
        {
            self.hash.get_or_init(|| profile.modules[module].id.clone());
        }
    }

    /// Returns the code's module and its opened file. While there is a [file to
    /// hash](Self::file_to_hash), the module's id is only a placeholder.
    pub fn describe(&self) -> (Module, Binary) {
        let id = match (self.build_id(), self.hash.get()) {
            (Some(build_id), _) => hex::encode(build_id),
            (None, Some(hash)) => hash.clone(),
            (None, None) => {
                elf::content_hash(format!("{:?} {}", self.identity, self.path).as_bytes())
            }
        };
        let module = Module::new(id, self.build_id().is_some(), self.path.clone());
        (module, self.binary.get().cloned().unwrap_or_default())
    }

    /// Whether `file`, which is an archive and not an ELF file, is the one that was mapped.
    pub fn is_container(&self, file: &MappedFile) -> bool {
        matches!(self.identity, FileIdentity::Inode { number, .. } if is_inode(file, number))
    }

    /// Whether `elf` is the file that was mapped.
    pub fn is_file(&self, elf: &ElfFile) -> bool {
        match &self.identity {
            FileIdentity::BuildId(id) => elf.build_id.as_ref() == Some(id),
            FileIdentity::Inode { number, .. } => {
                elf.mapped().is_some_and(|file| is_inode(file, *number))
            }
        }
    }
}

/// Whether `file` has the inode that the kernel reported for a mapping.
///
/// Devices are not compared, because overlayfs and btrfs report a different device for a mapping
/// than for `stat`. Overlayfs may report a different inode too, but then it reports the same one
/// for lineheat's own mapping of the file.
fn is_inode(file: &MappedFile, number: u64) -> bool {
    file.metadata.ino() == number
        || procfs::own_inode_at(file.bytes().as_ptr().addr()) == Some(number)
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(file) = self.mapped() {
            file.mark_unused();
        }
    }
}

/// A cache of the code that is mapped or has samples, so that each file is opened only once.
pub struct CodeCache {
    pub host: Box<dyn Host>,
    known: FxHashMap<(BString, FileIdentity), Rc<Code>>,
}

impl CodeCache {
    pub fn new(host: Box<dyn Host>) -> Self {
        Self {
            host,
            known: FxHashMap::default(),
        }
    }

    /// Forgets the code that no process maps any more. Code stays if it `is_needed`, or if it has
    /// samples and does no harm by staying.
    pub fn evict_unmapped(&mut self, is_needed: impl Fn(&Code) -> bool) {
        let mut copied_builds = FxHashSet::default();
        self.known.retain(|_, code| {
            // Each mapping holds a reference.
            let is_mapped = Rc::strong_count(code) > 1;
            if is_mapped {
                return true;
            }
            // A copy takes memory, so at most one is kept for each build.
            if code.mapped().is_some_and(MappedFile::is_copy) {
                return is_needed(code)
                    && copied_builds.insert(code.build_id().map(<[u8]>::to_vec));
            }
            let has_samples = code.module.get().is_some();
            let pins_mount = code.binary.get().is_some_and(|binary| binary.pins_mount);
            is_needed(code) || (has_samples && !pins_mount)
        });
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Code>> {
        self.known.values()
    }

    /// Returns the file or kernel region that `record` maps, or `None` for anonymous memory.
    pub fn code_of(&mut self, record: &MappingRecord) -> Option<Rc<Code>> {
        let path = record.file()?;
        let new = || Rc::new(Code::unopened(path, record.identity.clone()));
        let code = self
            .known
            .entry((path.into(), record.identity.clone()))
            .or_insert_with(new);
        let is_stale = match code.identity {
            FileIdentity::Inode { .. } => MappedFile::is_outdated,
            FileIdentity::BuildId(_) => MappedFile::was_rewritten,
        };
        if code.mapped().is_some_and(is_stale) {
            *code = new();
        }
        Some(Rc::clone(code))
    }

    /// Returns the binary inside `container`, such as a zip file, that `record` maps a part of. The
    /// offset is that of the mapping within the binary.
    pub fn member_of(
        &mut self,
        container: &Code,
        task: Task,
        record: &MappingRecord,
    ) -> Option<(Rc<Code>, FileOffset)> {
        let (member, binary) = self.host.open_member(container, task, record)?;
        let path = BString::from([&container.path, &b"!/"[..], &member.name].concat());
        let new = || {
            let code = Code::unopened(&path, record.identity.clone());
            code.binary.get_or_init(|| binary);
            Rc::new(code)
        };
        let code = self
            .known
            .entry((path.clone(), record.identity.clone()))
            .or_insert_with(new);
        Some((Rc::clone(code), FileOffset(record.offset.0 - member.start)))
    }

    /// Makes the code that stands for all the anonymous executable memory of the task's process.
    pub fn jit_of(&mut self, task: Task) -> Rc<Code> {
        // The pid takes the place of an inode, so that each process gets a module of its own.
        let identity = FileIdentity::Inode {
            number: task.pid.into(),
            generation: 0,
        };
        let code = Code::unopened(Module::GENERATED.as_bytes(), identity);
        code.binary.get_or_init(|| self.host.generated_code(task));
        Rc::new(code)
    }

    /// Opens `code`, which `task` has mapped at `addresses`, unless it is open already.
    pub fn open(&mut self, code: &Code, task: Task, addresses: &Range<RuntimeAddr>) {
        if code.binary.get().is_none()
            && let Some(binary) = self.host.open(code, task, addresses)
        {
            code.binary.get_or_init(|| binary);
            code.has_ambiguous_build_id
                .set(self.has_build_id_clash(code));
        }
    }

    /// Whether a known file has the build-id of `code`, but different segments.
    fn has_build_id_clash(&self, code: &Code) -> bool {
        let Some(elf) = code.elf() else {
            return false;
        };
        self.all()
            .filter(|other| other.is_same(code))
            .filter_map(|other| other.elf())
            .any(|other| !other.segments.agrees_with(&elf.segments))
    }
}
