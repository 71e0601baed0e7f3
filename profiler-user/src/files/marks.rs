//! Extended attributes by which lineheat knows its own files again.
//!
//! An attribute adds no file to a directory and no byte to a file. It is lost when the file is mailed, downloaded
//! or committed, so it also tells a file that was made here from one that was received. Some file systems have no
//! extended attributes, and a file then simply has no mark.

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use std::{fs::File, os::unix::fs::MetadataExt};

#[derive(Clone, Copy)]
pub enum Mark {
    /// The file is a profile or a trace that was recorded here, so the paths in it can be trusted.
    RecordedHere,
    /// The file or directory is part of a `profile-BUILDID` directory.
    Annotation,
}

impl Mark {
    fn attribute(self) -> &'static str {
        match self {
            Self::RecordedHere => "user.lineheat.recorded",
            Self::Annotation => "user.lineheat.annotation",
        }
    }

    pub fn set(self, file: &File, value: &[u8]) {
        let _ = fsetxattr(file, self.attribute(), value, XattrFlags::empty());
    }

    /// Whether `file` has this mark, with exactly this value.
    pub fn is_on(self, file: &File, value: &[u8]) -> bool {
        // The extra byte makes room for a longer value, which then compares unequal.
        let mut found = vec![0; value.len() + 1];
        fgetxattr(file, self.attribute(), &mut found[..])
            .is_ok_and(|length| found[..length] == *value)
    }
}

pub fn mark_as_recorded_here(file: &File) {
    Mark::RecordedHere.set(file, b"1");
}

/// Any user can mark a file, so the mark counts only on this user's own files.
pub fn was_recorded_here(file: &File) -> bool {
    let is_own = file
        .metadata()
        .is_ok_and(|metadata| metadata.uid() == rustix::process::geteuid().as_raw());
    is_own && Mark::RecordedHere.is_on(file, b"1")
}
