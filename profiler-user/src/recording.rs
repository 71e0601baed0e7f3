//! What a capture hands over: a profile with no names or lines yet, and the
//! open files that can supply them.

use crate::{elf::ElfFile, files};
use lineheat_model::profile::{ModuleId, Profile, Table, path};
use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc};

pub struct Recording {
    pub profile: Profile,
    pub binaries: Table<ModuleId, Binary>,
}

/// The code behind a module.
#[derive(Clone, Default)]
pub struct Binary {
    /// The file that was mapped, unless it could not be opened.
    pub elf: Option<Arc<ElfFile>>,
    /// For code made at run time: the process's id in its own PID namespace.
    pub jit_pid: Option<u32>,
    /// The process's root directory, where that is not this one's.
    pub root: Option<Arc<Root>>,
    /// Whether holding the file could keep the target from unmounting its file system.
    pub pins_mount: bool,
}

pub struct Root {
    pub directory: OwnedFd,
    /// Keeps the mounts under the directory in place after their last process ends.
    pub _namespace: OwnedFd,
}

impl Binary {
    /// Where an absolute path of the profiled process may be found from here.
    pub fn views_of(&self, path: &[u8]) -> impl Iterator<Item = PathBuf> + use<> {
        let path = path::as_path(path);
        let inside = self.root.as_ref().zip(path.strip_prefix("/").ok());
        inside
            .map(|(root, path)| files::path_of(&root.directory).join(path))
            .into_iter()
            .chain([path.to_owned()])
    }
}

impl Recording {
    /// A saved profile, whose files have to be found again.
    pub fn without_files(profile: Profile) -> Self {
        Self {
            binaries: profile.modules.map(|_| Binary::default()),
            profile,
        }
    }
}
