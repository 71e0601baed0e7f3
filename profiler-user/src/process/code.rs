//! The code behind mappings. Files are opened while they are still there:
//! they get deleted and replaced, and live in other mount namespaces.

use super::{FileIdentity, Host, MappingRecord, Task, procfs};
use crate::{
    elf::{self, ElfFile, FileOffset, Mapped, RuntimeAddr},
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

/// Names one [`Code`] for as long as lineheat runs, so that caches need not hold on to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CodeId(u64);

/// A file, a region the kernel supplies, or all of one process's generated code.
pub struct Code {
    pub id: CodeId,
    pub path: BString,
    identity: FileIdentity,
    binary: OnceCell<Binary>,
    /// Whether an earlier file has its build-id and another layout. It then counts as having none.
    pub is_namesake: Cell<bool>,
    /// Set at the first hit.
    pub module: Cell<Option<ModuleId>>,
    /// The hash of its contents, as an earlier profile had it.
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
            is_namesake: Cell::new(false),
            module: Cell::new(None),
            hash: OnceCell::new(),
        }
    }

    pub fn elf(&self) -> Option<&Arc<ElfFile>> {
        self.binary.get()?.elf.as_ref()
    }

    fn mapped(&self) -> Option<&Mapped> {
        self.elf()?.mapped()
    }

    pub fn is_jit(&self) -> bool {
        self.binary
            .get()
            .is_some_and(|binary| binary.jit_pid.is_some())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        match &self.identity {
            _ if self.is_namesake.get() => None,
            FileIdentity::BuildId(id) => Some(id),
            FileIdentity::Inode { .. } => self.elf()?.build_id.as_deref(),
        }
    }

    /// Whether both are one file, perhaps reported once by inode and once by build-id.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.build_id().is_some() && self.build_id() == other.build_id())
    }

    /// The file, if its module goes by a hash of its contents.
    pub fn file_to_hash(&self) -> Option<&Arc<ElfFile>> {
        self.elf().filter(|elf| {
            self.build_id().is_none() && self.hash.get().is_none() && !elf.was_rewritten()
        })
    }

    /// Forgets its module in `profile`, but for the id that took long to work out.
    pub fn leave(&self, profile: &Profile) {
        if let Some(module) = self.module.take().filter(|_| self.file_to_hash().is_some()) {
            self.hash.get_or_init(|| profile.modules[module].id.clone());
        }
    }

    /// Where there is a [file to hash](Self::file_to_hash), the module's id is only a stand-in.
    pub fn describe(&self) -> (Module, Binary) {
        let by_identity =
            || elf::content_hash(format!("{:?} {}", self.identity, self.path).as_bytes());
        let id = self
            .build_id()
            .map(hex::encode)
            .or_else(|| self.hash.get().cloned())
            .unwrap_or_else(by_identity);
        (
            Module::new(id, self.build_id().is_some(), self.path.clone()),
            self.binary.get().cloned().unwrap_or_default(),
        )
    }

    /// Whether `file`, which is no ELF file, is the one that was mapped.
    pub fn is_container(&self, file: &Mapped) -> bool {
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

/// Overlay file systems and btrfs report another device than `stat` does. An overlay may report another inode too, but
/// then does so for lineheat's own map of the file.
fn is_inode(file: &Mapped, number: u64) -> bool {
    file.metadata.ino() == number
        || procfs::own_inode_at(file.bytes().as_ptr().addr()) == Some(number)
}

impl Drop for Code {
    fn drop(&mut self) {
        self.mapped().inspect(|file| file.mark_unused());
    }
}

/// The code that is mapped or was hit, so that each file is opened once.
pub struct Library {
    pub host: Box<dyn Host>,
    known: FxHashMap<(BString, FileIdentity), Rc<Code>>,
}

impl Library {
    pub fn new(host: Box<dyn Host>) -> Self {
        Self {
            host,
            known: FxHashMap::default(),
        }
    }

    /// Forgets the code that no process maps, unless it `is_needed`, or was hit and costs nothing to keep.
    pub fn release(&mut self, is_needed: impl Fn(&Code) -> bool) {
        let mut copies = FxHashSet::default();
        self.known.retain(|_, code| match code.mapped() {
            _ if Rc::strong_count(code) > 1 => true,
            // One copy of a build will do.
            Some(file) if file.is_copy() => {
                is_needed(code) && copies.insert(code.build_id().map(<[u8]>::to_vec))
            }
            _ => {
                is_needed(code)
                    || (code.module.get().is_some()
                        && !code.binary.get().is_some_and(|b| b.pins_mount))
            }
        });
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Code>> {
        self.known.values()
    }

    /// The file or kernel region that is mapped; `None` for anonymous memory.
    pub fn code_of(&mut self, record: &MappingRecord) -> Option<Rc<Code>> {
        let path = record.file()?;
        let new = || Rc::new(Code::unopened(path, record.identity.clone()));
        let code = self
            .known
            .entry((path.into(), record.identity.clone()))
            .or_insert_with(new);
        let is_stale = match code.identity {
            FileIdentity::Inode { .. } => Mapped::is_outdated,
            FileIdentity::BuildId(_) => Mapped::was_rewritten,
        };
        if code.mapped().is_some_and(is_stale) {
            *code = new();
        }
        Some(Rc::clone(code))
    }

    /// The binary within `container`, such as a zip file, that the record maps a part of, and where in it that is.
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

    pub fn jit_of(&mut self, task: Task) -> Rc<Code> {
        let code = Code::unopened(
            Module::GENERATED.as_bytes(),
            FileIdentity::Inode {
                number: task.pid.into(),
                generation: 0,
            },
        );
        code.binary.get_or_init(|| self.host.generated_code(task));
        Rc::new(code)
    }

    /// Opens `code`, which `task` has mapped at `addresses`, unless that is done.
    pub fn open(&mut self, code: &Code, task: Task, addresses: &Range<RuntimeAddr>) {
        if code.binary.get().is_none()
            && let Some(binary) = self.host.open(code, task, addresses)
        {
            code.binary.get_or_init(|| binary);
            let mut others = self
                .all()
                .filter(|other| other.is_same(code))
                .filter_map(|other| other.elf().zip(code.elf()));
            code.is_namesake
                .set(others.any(|(other, own)| !other.segments.agrees_with(&own.segments)));
        }
    }
}
