//! Looking up physical addresses in `/proc/PID/pagemap`.
//!
//! A page is looked up after its first access, when it is sure to be present, and the answer is
//! cached. Before anything that gives a page another frame, the Valgrind tool holds the process
//! until lineheat has caught up, and afterwards it reports the page as stale. See
//! `valgrind/pages.c`.
//!
//! The kernel also moves pages by itself, as in compaction or swapping. Such a page keeps its old
//! frame in the trace until the next refresh of all pages. In a virtual machine, the addresses are
//! the guest's.
//!
//! Only opening the file needs `CAP_SYS_ADMIN`. So under sudo the privileged helper opens it, and
//! the rest of lineheat reads it as the user.

use crate::{
    kernel::{privileged::ProcEntry, rights},
    process::procfs,
};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use rustix::{param::page_size, process::geteuid, thread::CapabilitySet};
use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
};

const IS_PRESENT: u64 = 1 << 63;
const FRAME: u64 = (1 << 55) - 1;
/// The kernel also moves pages by itself, so all pages are looked up again after this many
/// instructions and accesses.
const USES_BETWEEN_REFRESHES: u64 = 1 << 26;
const RECENT_PAGES: usize = 512;
const MAX_PAGES_FORGOTTEN_SINGLY: u64 = 1024;

/// Fails with advice unless lineheat may see frame numbers. Whether a pagemap shows them depends on
/// who opened it, and not on who reads it.
pub fn check_pagemap() -> Result<()> {
    let on_stack = 0u8;
    let own_page = (&raw const on_stack) as u64 / page_size() as u64;
    let shows_frames = match procfs::open(std::process::id(), ProcEntry::Pagemap) {
        Ok(own) => frame_of(&own, own_page).is_some(),
        // A program with file capabilities may not open its own pagemap, but it may open its
        // children's.
        Err(error) => {
            error.kind() == io::ErrorKind::PermissionDenied && rights::has(CapabilitySet::SYS_ADMIN)
        }
    };
    let remedy = if rights::started_as_root() {
        "start the container with `--cap-add=SYS_ADMIN`"
    } else {
        "use sudo"
    };
    ensure!(
        shows_frames,
        "--physical needs CAP_SYS_ADMIN to read frame numbers from pagemap; {remedy}"
    );
    Ok(())
}

fn frame_of(pagemap: &File, page: u64) -> Option<u64> {
    let mut entry = [0; 8];
    pagemap.read_exact_at(&mut entry, page * 8).ok()?;
    let entry = u64::from_ne_bytes(entry);
    Some(entry & FRAME).filter(|&frame| entry & IS_PRESENT != 0 && frame != 0)
}

/// The cached frames of one process's pages.
pub struct PageFrames {
    pagemap: Option<File>,
    page_bits: u32,
    /// The pages that have been looked up.
    known: FxHashMap<u64, KnownPage>,
    /// A direct-mapped cache in front of `known`. Each entry is a page and its epoch.
    recent: Vec<(u64, u64)>,
    /// Raising the epoch makes every page stale at once.
    epoch: u64,
    uses: u64,
}

#[derive(Default)]
struct KnownPage {
    /// The frame that was last reported to the sinks.
    frame: Option<u64>,
    /// The epoch in which the frame was looked up, or 0 if the page is stale.
    epoch: u64,
}

impl PageFrames {
    /// Opens the pagemap of a process. If that fails, none of the process's frames are known.
    pub fn of(pid: u32) -> Self {
        // The pid may have been reused for another user's process.
        let is_own = |file: &File| {
            geteuid().is_root()
                || file
                    .metadata()
                    .is_ok_and(|it| it.uid() == geteuid().as_raw())
        };
        let pagemap = procfs::open(pid, ProcEntry::Pagemap).ok().filter(is_own);
        Self {
            pagemap,
            page_bits: page_size().ilog2(),
            known: FxHashMap::default(),
            recent: vec![(0, 0); RECENT_PAGES],
            epoch: 1,
            uses: 0,
        }
    }

    /// Adds to `moved` each page of an access whose frame is not the one that was last reported,
    /// with its new frame.
    #[inline]
    pub fn look_up(&mut self, address: u64, size: u16, moved: &mut Vec<(u64, Option<u64>)>) {
        self.uses += 1;
        self.epoch += u64::from(self.uses.is_multiple_of(USES_BETWEEN_REFRESHES));
        for page in self.pages_of(address, size.into()) {
            if self.recent[page as usize % RECENT_PAGES] != (page, self.epoch) {
                self.refresh(page, moved);
            }
        }
    }

    #[cold]
    fn refresh(&mut self, page: u64, moved: &mut Vec<(u64, Option<u64>)>) {
        self.recent[page as usize % RECENT_PAGES] = (page, self.epoch);
        let known = self.known.entry(page).or_default();
        if known.epoch == self.epoch {
            return;
        }
        known.epoch = self.epoch;
        let frame = self
            .pagemap
            .as_ref()
            .and_then(|pagemap| frame_of(pagemap, page));
        if known.frame != frame {
            known.frame = frame;
            moved.push((page, frame));
        }
    }

    /// Marks the pages of an address range as stale.
    pub fn forget(&mut self, start: u64, length: u64) {
        if length >> self.page_bits > MAX_PAGES_FORGOTTEN_SINGLY {
            self.epoch += 1;
            return;
        }
        for page in self.pages_of(start, length) {
            self.recent[page as usize % RECENT_PAGES] = (0, 0);
            if let Some(known) = self.known.get_mut(&page) {
                known.epoch = 0;
            }
        }
    }

    fn pages_of(&self, start: u64, length: u64) -> std::ops::Range<u64> {
        let last_byte = start.saturating_add(length.saturating_sub(1));
        (start >> self.page_bits)..(last_byte >> self.page_bits) + 1
    }
}
