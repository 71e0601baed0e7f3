//! The page tables that a trace's events build up.

use super::event::{Event, Header};
use rustc_hash::FxHashMap;

pub struct PageTables {
    page_bits: u32,
    /// For each space, the frame of each page.
    frames: Vec<FxHashMap<u64, u64>>,
    /// The page at which each frame was last seen.
    pages: FxHashMap<u64, u64>,
}

impl PageTables {
    /// Returns `None` if the trace has no physical addresses.
    pub fn of(header: &Header) -> Option<Self> {
        Some(Self {
            page_bits: header.page_size?.ilog2(),
            frames: Vec::new(),
            pages: FxHashMap::default(),
        })
    }

    /// Updates the tables by an event.
    pub fn follow(&mut self, event: &Event) {
        match *event {
            Event::Space { .. } => self.frames.push(FxHashMap::default()),
            Event::SpaceEnded(space) => self.frames[space] = FxHashMap::default(),
            Event::Page {
                space,
                page,
                frame: None,
            } => {
                self.frames[space].remove(&page);
            }
            Event::Page {
                space,
                page,
                frame: Some(frame),
            } => {
                self.frames[space].insert(page, frame);
                self.pages.insert(frame, page);
            }
            _ => {}
        }
    }

    fn offset(&self, address: u64) -> u64 {
        address & ((1 << self.page_bits) - 1)
    }

    /// Replaces the page number in `address` by its entry in `table`.
    fn look_up(&self, table: &FxHashMap<u64, u64>, address: u64) -> Option<u64> {
        Some(table.get(&(address >> self.page_bits))? << self.page_bits | self.offset(address))
    }

    pub fn physical(&self, space: usize, vaddr: u64) -> Option<u64> {
        self.look_up(&self.frames[space], vaddr)
    }

    /// Returns the virtual address at which a physical address was last seen.
    pub fn last_virtual(&self, paddr: u64) -> Option<u64> {
        self.look_up(&self.pages, paddr)
    }

    /// Returns how many of the `size` bytes at `vaddr` lie in the page of `vaddr`.
    pub fn within_page(&self, vaddr: u64, size: u16) -> u16 {
        ((1 << self.page_bits) - self.offset(vaddr)).min(size.into()) as u16
    }
}
