//! Deciding which code `-d` selects: the binaries that it names, and the libraries that they need.

use super::{Code, FileIdentity, MappingRecord};
use crate::elf::ElfFile;
use anyhow::{Context, Result};
use bstr::BString;
use lineheat_model::profile::path::{self, from_path};
use rustc_hash::FxHashSet;
use std::path::PathBuf;

struct NamedBinary {
    path: BString,
    build_id: Option<Vec<u8>>,
    /// The device and the inode.
    file: (u64, u64),
}

pub struct Selection {
    named: Vec<NamedBinary>,
    /// The `DT_NEEDED` names of the libraries that the named binaries need, directly or not.
    needed: FxHashSet<BString>,
}

fn device_and_inode(elf: &ElfFile) -> Option<(u64, u64)> {
    Some(elf.mapped()?.device_and_inode())
}

fn intact_elf(code: &Code) -> Option<&ElfFile> {
    let elf = code.elf()?;
    (!elf.was_rewritten()).then_some(elf)
}

impl Selection {
    pub fn new(paths: &[PathBuf]) -> Result<Self> {
        let mut selection = Self {
            named: Vec::new(),
            needed: FxHashSet::from_iter(["[vdso]".into()]),
        };
        for path in paths {
            let elf =
                ElfFile::open(path).with_context(|| format!("cannot use -d {}", path.display()))?;
            selection.needed.extend(elf.dependencies().needed);
            selection.named.push(NamedBinary {
                path: from_path(&path.canonicalize()?),
                file: device_and_inode(&elf).unwrap_or_default(),
                build_id: elf.build_id,
            });
        }
        Ok(selection)
    }

    /// Whether `record` may map a named binary. This test opens no file, unlike [`Self::names`].
    pub fn may_name(&self, record: &MappingRecord) -> bool {
        self.named.iter().any(|named| {
            let (_device, inode) = named.file;
            let has_same_identity = match &record.identity {
                FileIdentity::BuildId(id) => named.build_id.as_ref() == Some(id),
                FileIdentity::Inode { number, .. } => inode == *number,
            };
            has_same_identity || record.path == named.path
        })
    }

    /// Whether `code` is a named binary. A rebuild at the same path counts, and a copy at another
    /// path does not.
    pub fn names(&self, code: &Code) -> bool {
        let file = code.elf().and_then(|elf| device_and_inode(elf));
        self.named
            .iter()
            .any(|named| code.path == named.path || Some(named.file) == file)
    }

    /// Whether `code` is a named binary, or a library that one needs.
    pub fn covers(&self, code: &Code) -> bool {
        let soname = || intact_elf(code)?.dependencies().soname;
        self.names(code)
            || self.needed.contains(path::file_name(&code.path))
            || soname().is_some_and(|soname| self.needed.contains(&soname))
    }

    /// Adds the dependencies of the covered ones among `codes`, until no new library turns up.
    pub fn extend<'a>(&mut self, codes: impl Iterator<Item = &'a Code> + Clone) {
        loop {
            let known = self.needed.len();
            for code in codes.clone() {
                if let Some(elf) = intact_elf(code)
                    && self.covers(code)
                {
                    self.needed.extend(elf.dependencies().needed);
                }
            }
            if self.needed.len() == known {
                return;
            }
        }
    }
}
