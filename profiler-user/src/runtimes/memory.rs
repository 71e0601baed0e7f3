//! Reads the memory of a process that keeps running.

use crate::elf::ElfAddr;
use rustc_hash::FxHashMap;
use std::{cell::RefCell, fs::File, os::unix::fs::FileExt};

/// No mapping is aligned more finely than this, so a page is readable either whole or not at all.
const PAGE_BYTES: usize = 4096;
/// A [`PagedMemory`] starts afresh once it has this many pages, which take 16 MiB.
const MAX_PAGES: usize = 4096;

/// The memory of one process.
pub trait Memory {
    /// Fills `buffer` from `address` on. Returns `None` if any of those bytes cannot be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// Makes later reads see the process as it is by then. A reader calls this before it checks that
    /// a value has not changed.
    fn refresh(&self) {}

    /// Reads a little-endian number of `size` bytes, which is at most 8.
    fn number(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, bytes.get_mut(..size)?)?;
        Some(u64::from_le_bytes(bytes))
    }

    /// Reads 64 bits.
    fn word(&self, address: u64) -> Option<u64> {
        self.number(address, 8)
    }
}

/// A program as it is loaded in one process.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub memory: &'a dyn Memory,
    /// The amount that loading added to each of the file's addresses.
    pub bias: u64,
}

impl Image<'_> {
    /// Returns where an address of the file is in the process.
    pub fn loaded(&self, address: ElfAddr) -> u64 {
        address.0.wrapping_add(self.bias)
    }

    /// Returns the address in the file of an address in the process.
    pub fn in_file(&self, address: u64) -> ElfAddr {
        ElfAddr(address.wrapping_sub(self.bias))
    }
}

/// Reads `/proc/PID/mem` a page at a time, and keeps the pages until the next
/// [`refresh`](Memory::refresh). A walk reads many small values that lie close together, and a system
/// call costs as much for one value as for its page.
pub struct PagedMemory {
    file: File,
    /// The pages by their addresses. A page that cannot be read is `None`.
    pages: RefCell<FxHashMap<u64, Option<Box<[u8]>>>>,
}

impl PagedMemory {
    pub fn new(file: File) -> Self {
        Self {
            file,
            pages: RefCell::default(),
        }
    }

    fn read_page(&self, address: u64) -> Option<Box<[u8]>> {
        let mut page = vec![0; PAGE_BYTES].into_boxed_slice();
        self.file.read_exact_at(&mut page, address).ok()?;
        Some(page)
    }
}

impl Memory for PagedMemory {
    fn read(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        if pages.len() >= MAX_PAGES {
            pages.clear();
        }
        while !buffer.is_empty() {
            let offset = address as usize % PAGE_BYTES;
            let start = address - offset as u64;
            let page = pages.entry(start).or_insert_with(|| self.read_page(start));
            let rest_of_page = &page.as_ref()?[offset..];
            let length = buffer.len().min(rest_of_page.len());
            buffer[..length].copy_from_slice(&rest_of_page[..length]);
            buffer = &mut buffer[length..];
            address = address.checked_add(length as u64)?;
        }
        Some(())
    }

    fn refresh(&self) {
        self.pages.borrow_mut().clear();
    }
}
