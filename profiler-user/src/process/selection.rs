//! `-d`: the named binaries, and the libraries they need.

use super::{Code, FileIdentity, MappingRecord};
use crate::elf::ElfFile;
use anyhow::{Context, Result};
use bstr::BString;
use lineheat_model::profile::path::{self, from_path};
use rustc_hash::FxHashSet;
use std::path::PathBuf;

struct Named {
    path: BString,
    build_id: Option<Vec<u8>>,
    file: (u64, u64),
}

pub struct Selection {
    named: Vec<Named>,
    /// Names by which libraries are needed, directly or not.
    needed: FxHashSet<BString>,
}

fn device_and_inode(elf: &ElfFile) -> Option<(u64, u64)> {
    Some(elf.mapped()?.device_and_inode())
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
            selection.named.push(Named {
                path: from_path(&path.canonicalize()?),
                file: device_and_inode(&elf).unwrap_or_default(),
                build_id: elf.build_id,
            });
        }
        Ok(selection)
    }

    /// A cheap test, which spares opening every file on the system.
    pub fn may_name(&self, record: &MappingRecord) -> bool {
        self.named.iter().any(|named| {
            record.path == named.path
                || match &record.identity {
                    FileIdentity::BuildId(id) => named.build_id.as_ref() == Some(id),
                    FileIdentity::Inode { number, .. } => named.file.1 == *number,
                }
        })
    }

    /// A rebuild in the same place is still the named binary. A copy elsewhere is not.
    pub fn names(&self, code: &Code) -> bool {
        let file = code.elf().and_then(|elf| device_and_inode(elf));
        self.named
            .iter()
            .any(|named| code.path == named.path || Some(named.file) == file)
    }

    pub fn covers(&self, code: &Code) -> bool {
        let soname = || {
            code.elf()
                .filter(|elf| !elf.was_rewritten())?
                .dependencies()
                .soname
        };
        self.names(code)
            || self.needed.contains(path::file_name(&code.path))
            || soname().is_some_and(|soname| self.needed.contains(&soname))
    }

    /// Adds what the covered ones among `codes` need in turn.
    pub fn extend<'a>(&mut self, codes: impl Iterator<Item = &'a Code> + Clone) {
        loop {
            let known = self.needed.len();
            for code in codes.clone() {
                if let Some(elf) = code
                    .elf()
                    .filter(|elf| !elf.was_rewritten() && self.covers(code))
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
