//! The result of recording: a profile that has no function names or lines yet, and the open files
//! that can supply them.

use crate::{elf::ElfFile, files};
use lineheat_model::profile::{ModuleId, Profile, Table, path};
use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc};

/// A profile, with the binary behind each of its modules.
pub struct Recording {
    pub profile: Profile,
    pub binaries: Table<ModuleId, Binary>,
}

/// The code behind a module.
#[derive(Clone, Default)]
pub struct Binary {
    /// The file that was mapped, unless it could not be opened.
    pub elf: Option<Arc<ElfFile>>,
    /// If the module is JIT code, the id of its process in that process's own PID namespace.
    pub jit_pid: Option<u32>,
    /// The process's root directory, if it differs from lineheat's.
    pub root: Option<Arc<Root>>,
    /// Whether holding the file could keep the target from unmounting its file system.
    pub pins_mount: bool,
}

/// The root directory of a process in a container or a chroot.
pub struct Root {
    pub directory: OwnedFd,
    /// Keeps the mounts under the directory in place after their last process ends.
    pub _namespace: OwnedFd,
}

impl Binary {
    /// Returns the paths at which lineheat may find a file that the profiled process calls `path`:
    /// first under the process's root, and then under lineheat's own.
    pub fn local_paths_of(&self, path: &[u8]) -> impl Iterator<Item = PathBuf> + use<> {
        let path = path::as_path(path);
        let mut paths = Vec::new();
        if let Some(root) = &self.root
            && let Ok(relative) = path.strip_prefix("/")
        {
            paths.push(files::path_of(&root.directory).join(relative));
        }
        paths.push(path.to_owned());
        paths.into_iter()
    }
}

impl Recording {
    /// Wraps a saved profile, whose binaries have to be found again.
    pub fn without_files(profile: Profile) -> Self {
        Self {
            binaries: profile.modules.map(|_| Binary::default()),
            profile,
        }
    }
}
