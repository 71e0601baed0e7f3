//! The image's code, from `/proc`. That takes no lock of the loader's, and names files as the kernel does.

use crate::{
    cfi::Index,
    image,
    lane::Lane,
    listing::Listing,
    objects::{EXECUTE, LOAD, Object, Segment},
    protocol::kind,
    system::{self, PAGE},
};
use core::{
    cell::UnsafeCell,
    ptr, slice,
    sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU32, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

const MAX_MAPPINGS: usize = 1 << 13;
const TEXT_BYTES: usize = 1 << 20;
/// A line with the longest path fits.
const LINE_BYTES: usize = 2 * PAGE;

/// An executable mapping.
#[derive(Clone, Copy, Default)]
pub struct Code {
    start: usize,
    end: usize,
    offset: usize,
    /// Where the start of its file is mapped, or 0.
    header: usize,
}

#[repr(C)]
struct Table {
    /// One more than the generation in which it was read, once it is whole.
    version: usize,
    count: usize,
    length: usize,
    mappings: [Code; MAX_MAPPINGS],
    /// The lines, for the child of a fork to send as its own. The file is read into the space after them.
    text: [u8; TEXT_BYTES],
}

struct Guarded(UnsafeCell<Table>);

// SAFETY: it is used under `is_reading_maps`, or before an image has been announced to its other threads.
unsafe impl Sync for Guarded {}

// SAFETY: it consists of numbers.
static TABLE: Guarded = Guarded(UnsafeCell::new(unsafe { core::mem::zeroed() }));
/// Goes up whenever code is unloaded.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
/// Whether the program has called `dlopen` since the last refresh.
static HAS_LOADED: AtomicBool = AtomicBool::new(false);
static NO_LOADER: AtomicU32 = AtomicU32::new(0);
static LOADER_STATE: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&NO_LOADER).cast_mut());

/// Finds the state that glibc's loader shows to debuggers. musl's never unloads.
pub fn watch_loader(object: &Object) {
    const STATE_OFFSET: usize = 24;
    if let Some((_, debug)) = object.find("", "_r_debug") {
        LOADER_STATE.store((object.address_of(debug) + STATE_OFFSET) as _, Relaxed);
    }
}

/// The loader frees a library's name after unmapping it, and before another can take its place.
#[inline(always)]
pub fn note_free() {
    const DELETING: u32 = 2;
    // SAFETY: it points to a word of this library or of the loader.
    if unsafe { &*LOADER_STATE.load(Relaxed) }.load(Relaxed) == DELETING {
        GENERATION.fetch_add(1, Relaxed);
    }
}

#[inline(always)]
pub fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// Tells lineheat of new code first. `None` if that has to be tried again.
pub fn code_at(address: usize, lane: &mut Lane) -> Option<Code> {
    with_table(|table, version| {
        let known = table.find(address).filter(|_| table.version == version);
        known.or_else(|| {
            table
                .renew(version, lane)
                .map(|()| table.find(address).unwrap_or_default())
        })
    })
}

/// Tells lineheat of all code that is mapped now.
pub fn refresh(lane: &mut Lane) -> Option<()> {
    with_table(|table, version| table.renew(version, lane))
}

pub fn note_load() {
    HAS_LOADED.store(true, Relaxed);
}

/// Tells lineheat of the libraries that no allocation has come from yet. One may have an allocator of its own.
pub fn refresh_after_load(lane: &mut Lane) -> Option<()> {
    HAS_LOADED.swap(false, Relaxed).then(|| refresh(lane))?
}

/// `act` also gets the version that a table which is up to date has.
fn with_table<T>(act: impl FnOnce(&mut Table, usize) -> Option<T>) -> Option<T> {
    let image = image::current();
    image.persist(|| (!image.is_reading_maps.swap(true, Acquire)).then_some(()))?;
    // SAFETY: the flag is this thread's.
    let result = act(unsafe { &mut *TABLE.0.get() }, generation() + 1);
    image.is_reading_maps.store(false, Release);
    result
}

/// The cache of rules is inherited, so a child may never ask for the code that its parent knew.
pub fn send_inherited(lane: &mut Lane) {
    // SAFETY: other threads wait until the image is announced.
    let table = unsafe { &mut *TABLE.0.get() };
    if table.version != generation() + 1 || table.send(lane).is_none() {
        GENERATION.fetch_add(1, Relaxed);
    }
}

impl Table {
    fn find(&self, address: usize) -> Option<Code> {
        let mappings = self.mappings.get(..self.count)?;
        mappings
            .get(mappings.partition_point(|code| code.end <= address))
            .copied()
            .filter(|code| code.start <= address)
    }

    fn send(&self, lane: &mut Lane) -> Option<()> {
        let mut lines = self
            .text
            .get(..self.length)?
            .split_inclusive(|&byte| byte == b'\n');
        lines.try_for_each(|line| lane.send_text(kind::MAPPED, [], line))
    }

    fn renew(&mut self, version: usize, lane: &mut Lane) -> Option<()> {
        let listing = Listing::from_proc().or_else(|| Listing::from_lineheat(lane))?;
        let was_stale = core::mem::take(&mut self.version) != version;
        self.read(listing);
        if was_stale {
            lane.send(kind::UNLOADED, [])?;
        }
        self.send(lane)?;
        self.version = version;
        Some(())
    }

    fn read(&mut self, mut listing: Listing) {
        self.count = 0;
        self.length = 0;
        // The text that has yet to be parsed, and the inode and address of the latest start of a file.
        let mut position = 0;
        let mut pending = 0;
        let mut latest = (0, 0);
        while let Some(space) = self
            .text
            .get_mut(self.length + pending..self.length + LINE_BYTES)
        {
            let read = listing.read_at(position, space).len();
            let mut start = self.length;
            let end = self.length + pending + read;
            while let Some(length) = self.text[start..end].iter().position(|&byte| byte == b'\n') {
                let line = start..start + length + 1;
                if let Some((code, place)) = parse(&self.text[line.clone()], &mut latest)
                    .zip(self.mappings.get_mut(self.count))
                {
                    *place = code;
                    self.text.copy_within(line.clone(), self.length);
                    self.count = self.count + 1;
                    self.length = self.length + line.len();
                }
                start = line.end;
            }
            self.text.copy_within(start..end, self.length);
            position = position + read;
            pending = end - start;
            if read == 0 {
                break;
            }
        }
    }
}

/// `None` unless the line is of code.
fn parse(line: &[u8], latest: &mut (usize, usize)) -> Option<Code> {
    let hex = |digits: &[u8]| {
        digits.iter().try_fold(0, |value: usize, &digit| {
            Some(value << 4 | char::from(digit).to_digit(16)? as usize)
        })
    };
    let mut fields = line.split(u8::is_ascii_whitespace);
    let mut addresses = fields.next()?.split(|&byte| byte == b'-').map(hex);
    let start = addresses.next()??;
    let end = addresses.next()??;
    let permissions = fields.next()?;
    // The inode is only compared, so any base will do.
    let offset = hex(fields.next()?)?;
    let inode = hex(fields.nth(1)?)?;
    if offset == 0 && inode != 0 {
        *latest = (inode, start);
    }
    permissions.contains(&b'x').then_some(Code {
        start,
        end,
        offset,
        header: if inode == latest.0 { latest.1 } else { 0 },
    })
}

impl Code {
    pub fn index(&self) -> Option<Index> {
        const INDEX: u32 = 0x6474_e550;
        if !system::is_readable(self.header) {
            return None;
        }
        // SAFETY: the page could be read, and the headers are taken only from within it.
        let segments: &[Segment] = unsafe {
            let magic = *(self.header as *const [u8; 4]);
            let start = *((self.header + 32) as *const usize);
            let count = usize::from(*((self.header + 56) as *const u16));
            let fits = start.is_multiple_of(8)
                && start < PAGE
                && start + count * size_of::<Segment>() <= PAGE;
            (magic == *b"\x7fELF" && fits)
                .then(|| slice::from_raw_parts((self.header + start) as *const _, count))?
        };
        let is_this = |load: &&Segment| {
            load.kind == LOAD
                && load.flags & EXECUTE != 0
                && self.offset < load.offset.wrapping_add(load.file_bytes)
        };
        let load = segments.iter().find(is_this)?;
        let bias = self
            .start
            .wrapping_sub(self.offset)
            .wrapping_add(load.offset)
            .wrapping_sub(load.address);
        let index = segments
            .iter()
            .find(|segment| segment.kind == INDEX)?
            .address;
        let around = segments
            .iter()
            .find(|load| load.kind == LOAD && index.wrapping_sub(load.address) < load.file_bytes)?;
        let address = bias.wrapping_add(index);
        let start = bias.wrapping_add(around.address);
        // Something other than the loader may have mapped only a part of the file.
        system::is_readable(address).then(|| Index {
            address,
            segment: start..start.wrapping_add(around.file_bytes),
        })
    }
}
