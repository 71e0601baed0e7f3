//! The image's executable mappings, which the unwinder and lineheat both need.
//!
//! They are read from `/proc`, because that takes none of the loader's locks, and names files as
//! the kernel does.

use crate::{
    cfi::EhFrameHeader,
    image,
    lane::Lane,
    maps_file::MapsFile,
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
/// The size of the read buffer, which holds a line with the longest possible path.
const LINE_BYTES: usize = 2 * PAGE;

/// An executable mapping.
#[derive(Clone, Copy, Default)]
pub struct CodeMapping {
    start: usize,
    end: usize,
    offset: usize,
    /// Where the start of its file is mapped, or 0.
    header: usize,
}

#[repr(C)]
struct Table {
    /// One more than the generation in which the table was read, or 0 while it is incomplete.
    version: usize,
    /// The number of entries in use in `mappings`.
    count: usize,
    /// The number of bytes in use in `text`.
    length: usize,
    mappings: [CodeMapping; MAX_MAPPINGS],
    /// The lines of the executable mappings, which the child of a fork sends as its own. The space
    /// after them is the read buffer.
    text: [u8; TEXT_BYTES],
}

struct LockedTable(UnsafeCell<Table>);

// SAFETY: the table is used only under `is_reading_maps`, or while other threads wait for the image
// to be announced.
unsafe impl Sync for LockedTable {}

// SAFETY: the table consists of integers, so it is valid as zeroes.
static TABLE: LockedTable = LockedTable(UnsafeCell::new(unsafe { core::mem::zeroed() }));
/// A counter that rises whenever code is unloaded, which invalidates cached rules and stacks.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
/// Whether the program has called `dlopen` since the last refresh.
static HAS_LOADED: AtomicBool = AtomicBool::new(false);
/// The stand-in for [`LOADER_STATE`] until the loader's own state is found.
static NO_LOADER: AtomicU32 = AtomicU32::new(0);
/// Points to the `r_state` field of glibc's `_r_debug`.
static LOADER_STATE: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&NO_LOADER).cast_mut());

/// Finds the state that glibc's loader shows to debuggers. musl's loader never unloads code, so it
/// needs no watching.
pub fn watch_loader(object: &Object) {
    const STATE_OFFSET: usize = 24;
    if let Some((_, debug)) = object.find("", "_r_debug") {
        LOADER_STATE.store((object.address_of(debug) + STATE_OFFSET) as _, Relaxed);
    }
}

/// Detects the unloading of a library, and must be called at every free. The loader frees a
/// library's name after unmapping it, and before another library can take its addresses.
#[inline(always)]
pub fn note_free() {
    const DELETING: u32 = 2;
    // SAFETY: the pointer leads to a static of this library or of the loader.
    if unsafe { &*LOADER_STATE.load(Relaxed) }.load(Relaxed) == DELETING {
        GENERATION.fetch_add(1, Relaxed);
    }
}

#[inline(always)]
pub fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// Returns the mapping at `address`, or an empty one if there is none. New code is reported to
/// lineheat first. Returns `None` if the mappings are unavailable now, so that the answer must not
/// be cached.
pub fn code_at(address: usize, lane: &mut Lane) -> Option<CodeMapping> {
    with_table(|table, version| {
        if table.version == version
            && let Some(known) = table.find(address)
        {
            return Some(known);
        }
        table.reload(version, lane)?;
        Some(table.find(address).unwrap_or_default())
    })
}

/// Tells lineheat of all code that is mapped now.
pub fn refresh(lane: &mut Lane) -> Option<()> {
    with_table(|table, version| table.reload(version, lane))
}

pub fn note_load() {
    HAS_LOADED.store(true, Relaxed);
}

/// Tells lineheat of the libraries that no allocation has come from yet. One may have an allocator
/// of its own.
pub fn refresh_after_load(lane: &mut Lane) -> Option<()> {
    if HAS_LOADED.swap(false, Relaxed) {
        refresh(lane)
    } else {
        None
    }
}

/// Calls `act` with the locked table, and with the version that an up-to-date table has.
fn with_table<T>(act: impl FnOnce(&mut Table, usize) -> Option<T>) -> Option<T> {
    let image = image::current();
    image.retry(|| (!image.is_reading_maps.swap(true, Acquire)).then_some(()))?;
    // SAFETY: this thread holds the lock `is_reading_maps`.
    let result = act(unsafe { &mut *TABLE.0.get() }, generation() + 1);
    image.is_reading_maps.store(false, Release);
    result
}

/// Sends the mappings that the child of a fork inherited. The child also inherits the rule cache,
/// so it may never look up its parent's code again.
pub fn send_inherited(lane: &mut Lane) {
    // SAFETY: other threads wait until the image is announced.
    let table = unsafe { &mut *TABLE.0.get() };
    if table.version != generation() + 1 || table.send(lane).is_none() {
        GENERATION.fetch_add(1, Relaxed);
    }
}

impl Table {
    fn find(&self, address: usize) -> Option<CodeMapping> {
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

    /// Reads the mappings again, and sends them to lineheat.
    fn reload(&mut self, version: usize, lane: &mut Lane) -> Option<()> {
        let maps_file = MapsFile::from_proc().or_else(|| MapsFile::from_lineheat(lane))?;
        let was_stale = core::mem::take(&mut self.version) != version;
        self.read(maps_file);
        if was_stale {
            lane.send(kind::UNLOADED, [])?;
        }
        self.send(lane)?;
        self.version = version;
        Some(())
    }

    /// Fills the table from the file, and keeps only the lines of executable mappings.
    fn read(&mut self, mut maps_file: MapsFile) {
        self.count = 0;
        self.length = 0;
        let mut position = 0;
        // The length of the incomplete line that follows the kept text.
        let mut pending = 0;
        let mut latest = FileStart::default();
        while let Some(space) = self
            .text
            .get_mut(self.length + pending..self.length + LINE_BYTES)
        {
            let read = maps_file.read_at(position, space).len();
            let mut start = self.length;
            let end = self.length + pending + read;
            while let Some(length) = self.text[start..end].iter().position(|&byte| byte == b'\n') {
                let line = start..start + length + 1;
                if let Some((code, place)) = parse(&self.text[line.clone()], &mut latest)
                    .zip(self.mappings.get_mut(self.count))
                {
                    *place = code;
                    self.text.copy_within(line.clone(), self.length);
                    self.count += 1;
                    self.length += line.len();
                }
                start = line.end;
            }
            self.text.copy_within(start..end, self.length);
            position += read;
            pending = end - start;
            if read == 0 {
                break;
            }
        }
    }
}

/// The mapping of a file's first page, which holds its ELF header.
#[derive(Default)]
struct FileStart {
    inode: usize,
    address: usize,
}

/// Parses a line, and returns its mapping if that is executable. `latest` tracks the latest start
/// of a file.
fn parse(line: &[u8], latest: &mut FileStart) -> Option<CodeMapping> {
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
    let offset = hex(fields.next()?)?;
    // The inode is decimal, but it is only compared, so any base will do.
    let inode = hex(fields.nth(1)?)?;
    if offset == 0 && inode != 0 {
        *latest = FileStart {
            inode,
            address: start,
        };
    }
    permissions.contains(&b'x').then_some(CodeMapping {
        start,
        end,
        offset,
        header: if inode == latest.inode {
            latest.address
        } else {
            0
        },
    })
}

impl CodeMapping {
    /// Finds the `.eh_frame_hdr` of the mapped file, through its program headers.
    pub fn eh_frame_header(&self) -> Option<EhFrameHeader> {
        const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
        const E_PHOFF: usize = 32;
        const E_PHNUM: usize = 56;
        if !system::is_readable(self.header) {
            return None;
        }
        // SAFETY: the page could be read, and the headers are taken only from within it.
        let segments: &[Segment] = unsafe {
            let magic = *(self.header as *const [u8; 4]);
            let start = *((self.header + E_PHOFF) as *const usize);
            let count = usize::from(*((self.header + E_PHNUM) as *const u16));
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
            .find(|segment| segment.kind == PT_GNU_EH_FRAME)?
            .address;
        let around = segments
            .iter()
            .find(|load| load.kind == LOAD && index.wrapping_sub(load.address) < load.file_bytes)?;
        let address = bias.wrapping_add(index);
        let start = bias.wrapping_add(around.address);
        // Something other than the loader may have mapped only a part of the file.
        system::is_readable(address).then(|| EhFrameHeader {
            address,
            segment: start..start.wrapping_add(around.file_bytes),
        })
    }
}
