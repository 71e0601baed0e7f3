//! Reads `/proc/PID/maps` on behalf of an image that cannot open the file, as in a chroot or a
//! sandbox.

use super::protocol::{REPLY_BYTES, Request};
use crate::{
    kernel::{privileged::ProcEntry, tasks},
    process::procfs,
};
use bstr::ByteSlice;
use std::os::unix::fs::MetadataExt;

/// The identity of a process, as the process itself sees it.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity {
    pub pid: u32,
    /// The inode of the process's PID namespace, or 0 if it could not tell.
    pub namespace: u64,
}

/// The text of one image's mappings, as they were at its latest request.
#[derive(Default)]
pub struct MapsRelay {
    /// The process's id in lineheat's namespace, once that is known.
    pid: Option<u32>,
    ticket: Option<u32>,
    text: Vec<u8>,
}

impl MapsRelay {
    pub fn new(pid: Option<u32>) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    /// Returns the requested part of the text. It is empty if lineheat cannot read the mappings
    /// either.
    pub fn part(&mut self, request: Request, identity: Identity, library_name: &[u8]) -> &[u8] {
        if self.ticket.replace(request.ticket) != Some(request.ticket) {
            self.pid = self.pid.or_else(|| find_process(identity, library_name));
            self.text = self.pid.and_then(read_maps).unwrap_or_default();
        }
        self.text
            .chunks(REPLY_BYTES)
            .nth(request.part as usize)
            .unwrap_or_default()
    }
}

fn read_maps(pid: u32) -> Option<Vec<u8>> {
    if !tasks::has_own_proc() {
        return None;
    }
    procfs::maps(*procfs::live_threads(pid).first()?).ok()
}

/// Returns the pid in lineheat's namespace of a process in a nested one, unless several processes
/// match.
fn find_process(identity: Identity, library_name: &[u8]) -> Option<u32> {
    let is_in_namespace = |pid| {
        let namespace = procfs::open(pid, ProcEntry::PidNamespace).and_then(|file| file.metadata());
        identity.namespace == 0
            || namespace.is_ok_and(|namespace| namespace.ino() == identity.namespace)
    };
    let mut candidates = procfs::descendants(&[std::process::id()]);
    candidates.retain(|&pid| {
        procfs::status_field(pid, "NSpid") == Some(identity.pid)
            && is_in_namespace(pid)
            && read_maps(pid).is_some_and(|maps| maps.contains_str(library_name))
    });
    match candidates[..] {
        [pid] => Some(pid),
        _ => None,
    }
}
