//! Physical addresses, from `/proc/PID/pagemap`.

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
/// The kernel also moves pages unasked, so all are looked up again after this many uses.
const USES_BETWEEN_REFRESHES: u64 = 1 << 26;
const RECENT_PAGES: usize = 512;
const MAX_PAGES_FORGOTTEN_SINGLY: u64 = 1024;

/// Fails with the remedy unless lineheat may see frame numbers. What a pagemap shows depends on
/// who opened it, and not on who reads it.
pub fn check_pagemap() -> Result<()> {
    let on_stack = 0u8;
    let own_page = (&raw const on_stack) as u64 / page_size() as u64;
    let shows_frames = match procfs::open(std::process::id(), ProcEntry::Pagemap) {
        Ok(own) => frame_of(&own, own_page).is_some(),
        // A program with file capabilities may not open its own.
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

/// The frames of one process. `valgrind/pages.c` holds the process back
/// wherever a later look would give another answer.
pub struct Frames {
    pagemap: Option<File>,
    page_bits: u32,
    /// Each page's frame as last reported, and the epoch in which that holds.
    known: FxHashMap<u64, (Option<u64>, u64)>,
    /// Some of the pages in `known`, with their epochs, found with less work.
    recent: Vec<(u64, u64)>,
    epoch: u64,
    uses: u64,
}

impl Frames {
    /// A process whose pagemap cannot be had has no known frames.
    pub fn of(pid: u32) -> Self {
        // The id may have passed to somebody else's process.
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

    /// Adds to `moved` each page of an access that is not where it was last reported.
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
        let (frame, epoch) = self.known.entry(page).or_default();
        if std::mem::replace(epoch, self.epoch) != self.epoch {
            let current = self
                .pagemap
                .as_ref()
                .and_then(|pagemap| frame_of(pagemap, page));
            if std::mem::replace(frame, current) != current {
                moved.push((page, current));
            }
        }
    }

    pub fn forget(&mut self, start: u64, length: u64) {
        if length >> self.page_bits > MAX_PAGES_FORGOTTEN_SINGLY {
            self.epoch += 1;
            return;
        }
        for page in self.pages_of(start, length) {
            self.recent[page as usize % RECENT_PAGES] = (0, 0);
            self.known.entry(page).and_modify(|(_, epoch)| *epoch = 0);
        }
    }

    fn pages_of(&self, start: u64, length: u64) -> std::ops::Range<u64> {
        start >> self.page_bits
            ..(start.saturating_add(length.saturating_sub(1)) >> self.page_bits) + 1
    }
}
