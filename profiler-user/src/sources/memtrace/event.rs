//! The events that a trace is made of.
//!
//! What is fixed about a stretch of code is given once, as a path. Each time it
//! runs, only the path's number and the addresses that it accessed are given.

use crate::{
    elf::{ElfAddr, FileOffset},
    recording::Binary,
};
use anyhow::Result;
use lineheat_model::profile::{Module, ModuleId};

/// In bytes. No instruction or access is larger.
pub const LARGEST_STEP: u64 = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The command that was traced.
    pub title: String,
    pub content: Content,
    /// Present if physical addresses were looked up.
    pub page_size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Accesses,
    /// Only what got past the caches.
    Misses,
}

/// Spaces, modules and regions are numbered from 0 as they come. Sources see to
/// it that nothing is referred to before it has come.
pub enum Event<'a> {
    /// An address space: a process, from its fork or exec to its next exec or end.
    Space {
        pid: u32,
        program: &'a str,
    },
    SpaceEnded(usize),
    Module(&'a Module, &'a Binary),
    Region(Region),
    /// It replaces any earlier path of its number.
    Path(usize, &'a [Step]),
    /// Where a page is from now on, if that is known.
    Page {
        space: usize,
        page: u64,
        frame: Option<u64>,
    },
    Runs(Runs<'a>),
    Transfers(Thread, &'a [Access]),
}

pub trait Sink {
    fn accept(&mut self, event: &Event) -> Result<()>;

    fn wants_more(&self) -> bool {
        true
    }

    /// Passes on what has been held back.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Says that the trace is complete.
    fn finish(&mut self) -> Result<()> {
        self.flush()
    }
}

/// Gives every event to one sink, and to a second if there is one.
pub struct Both<A, B>(pub A, pub Option<B>);

impl<A: Sink, B: Sink> Both<A, B> {
    fn each(&mut self, mut act: impl FnMut(&mut dyn Sink) -> Result<()>) -> Result<()> {
        act(&mut self.0).and(self.1.as_mut().map_or(Ok(()), |second| act(second)))
    }
}

impl<A: Sink, B: Sink> Sink for Both<A, B> {
    fn accept(&mut self, event: &Event) -> Result<()> {
        self.each(|sink| sink.accept(event))
    }

    fn flush(&mut self) -> Result<()> {
        self.each(|sink| sink.flush())
    }

    fn finish(&mut self) -> Result<()> {
        self.each(|sink| sink.finish())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub space: usize,
    pub tid: u32,
}

/// Code of one module that lies at a fixed distance from its place in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub module: ModuleId,
    pub to_offset: u64,
    /// Absent if the file could not be read.
    pub to_address: Option<u64>,
}

impl Region {
    pub fn new(module: ModuleId, pc: u64, offset: FileOffset, address: Option<ElfAddr>) -> Self {
        let to_address = address.map(|address| address.0.wrapping_sub(pc));
        Self {
            module,
            to_offset: offset.0.wrapping_sub(pc),
            to_address,
        }
    }

    pub fn place_of(&self, pc: u64) -> (FileOffset, Option<ElfAddr>) {
        (
            FileOffset(pc.wrapping_add(self.to_offset)),
            self.to_address.map(|by| ElfAddr(pc.wrapping_add(by))),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Fetch,
    Read,
    Write,
}

/// An instruction, or one of the accesses that follow it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub pc: u64,
    pub region: u32,
    /// Never 0.
    pub size: u16,
    pub op: Op,
}

/// A size and an operation in one number, as the tool and files give them.
pub fn pack(op: Op, size: u16) -> u64 {
    u64::from(size) << 2 | op as u64
}

pub fn unpack(packed: u64) -> Option<(Op, u16)> {
    let op = *[Op::Fetch, Op::Read, Op::Write].get(packed as usize & 3)?;
    (1..=LARGEST_STEP)
        .contains(&(packed >> 2))
        .then_some((op, (packed >> 2) as u16))
}

pub fn count_instructions(steps: &[Step]) -> usize {
    steps.iter().filter(|step| step.op == Op::Fetch).count()
}

pub fn count_accesses(steps: &[Step]) -> usize {
    steps.len() - count_instructions(steps)
}

/// Each step of one run, with the address that it touched.
pub fn with_addresses<'a>(
    steps: &'a [Step],
    addresses: &'a [u64],
) -> impl Iterator<Item = (&'a Step, u64)> {
    let mut addresses = addresses.iter().copied();
    steps.iter().map_while(move |step| {
        Some((
            step,
            if step.op == Op::Fetch {
                step.pc
            } else {
                addresses.next()?
            },
        ))
    })
}

/// The row of a table indexed by path, which grows to hold it.
pub fn slot<T: Default>(table: &mut Vec<T>, path: usize) -> &mut T {
    if table.len() <= path {
        table.resize_with(path + 1, T::default);
    }
    &mut table[path]
}

/// Paths that one thread ran in a row. It yields each one's number and addresses.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub thread: Thread,
    /// How many instructions the thread had begun before the first run.
    pub icount: u64,
    /// For each run, its [`Runs::head`] and then its addresses.
    pub words: &'a [u64],
}

impl Runs<'_> {
    pub fn head(path: usize, addresses: usize) -> u64 {
        (addresses as u64) << 32 | path as u64
    }
}

impl<'a> Iterator for Runs<'a> {
    type Item = (usize, &'a [u64]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&head, rest) = self.words.split_first()?;
        let addresses;
        (addresses, self.words) = rest.split_at_checked((head >> 32) as usize)?;
        Some((head as u32 as usize, addresses))
    }
}

/// One access in full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    /// Of the instruction in its thread, from 1.
    pub icount: u64,
    pub op: Op,
    pub size: u16,
    pub pc: u64,
    pub vaddr: u64,
    pub paddr: Option<u64>,
}
