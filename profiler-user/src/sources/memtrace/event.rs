//! The events that a trace is made of.
//!
//! The fixed facts about a piece of code are given once, as a path. Each time the code runs, only
//! the path's number and the addresses that it accessed are given.

use crate::{
    elf::{ElfAddr, FileOffset},
    recording::Binary,
};
use anyhow::Result;
use lineheat_model::profile::{Module, ModuleId};

/// The maximum size of an instruction or an access.
pub const MAX_STEP_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The command that was traced.
    pub title: String,
    pub content: Content,
    /// The page size, if physical addresses were looked up.
    pub page_size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// Every instruction and every access.
    Accesses,
    /// Only the transfers between the last level and memory.
    Misses,
}

/// One event of a trace. Spaces, modules and regions are numbered from 0 in the order of their
/// events. A source never refers to one before its event.
pub enum Event<'a> {
    /// An address space: a process, from its fork or exec to its next exec or end.
    Space {
        pid: u32,
        program: &'a str,
    },
    SpaceEnded(usize),
    Module(&'a Module, &'a Binary),
    Region(Region),
    /// Defines the path with this number, and replaces any earlier path that had the number.
    Path(usize, &'a [Step]),
    /// Gives the physical frame that a virtual page has from now on, if that is known.
    Page {
        space: usize,
        page: u64,
        frame: Option<u64>,
    },
    Runs(Runs<'a>),
    Transfers(TracedThread, &'a [Access]),
}

/// A consumer of events.
pub trait Sink {
    fn accept(&mut self, event: &Event) -> Result<()>;

    /// Whether the source should go on.
    fn wants_more(&self) -> bool {
        true
    }

    /// Writes out any buffered events.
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
    /// Calls `act` on both sinks even if it fails on the first, and returns the first error.
    fn each(&mut self, mut act: impl FnMut(&mut dyn Sink) -> Result<()>) -> Result<()> {
        let first = act(&mut self.0);
        let second = self.1.as_mut().map_or(Ok(()), |second| act(second));
        first.and(second)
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
pub struct TracedThread {
    pub space: usize,
    pub tid: u32,
}

/// Code of one module that is mapped in one piece, so that its addresses differ from its file
/// offsets by a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub module: ModuleId,
    /// The amount to add to a run-time address to get its file offset.
    pub to_offset: u64,
    /// The amount to add to get its ELF address. It is `None` if the file could not be read.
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

/// An instruction fetch, or one of the accesses of that instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub pc: u64,
    pub region: u32,
    /// The size in bytes, which is never 0.
    pub size: u16,
    pub op: Op,
}

/// Packs an operation and a size into one number, as the Valgrind tool and trace files have them.
pub fn pack(op: Op, size: u16) -> u64 {
    u64::from(size) << 2 | op as u64
}

/// Undoes [`pack`]. Returns `None` for an impossible operation or size.
pub fn unpack(packed: u64) -> Option<(Op, u16)> {
    let op = *[Op::Fetch, Op::Read, Op::Write].get(packed as usize & 3)?;
    (1..=MAX_STEP_BYTES)
        .contains(&(packed >> 2))
        .then_some((op, (packed >> 2) as u16))
}

pub fn count_instructions(steps: &[Step]) -> usize {
    steps.iter().filter(|step| step.op == Op::Fetch).count()
}

pub fn count_accesses(steps: &[Step]) -> usize {
    steps.len() - count_instructions(steps)
}

/// Returns each step of one run, with the address that the step touched.
pub fn with_addresses<'a>(
    steps: &'a [Step],
    addresses: &'a [u64],
) -> impl Iterator<Item = (&'a Step, u64)> {
    let mut addresses = addresses.iter().copied();
    steps.iter().map_while(move |step| {
        let address = if step.op == Op::Fetch {
            step.pc
        } else {
            addresses.next()?
        };
        Some((step, address))
    })
}

/// Returns a path's row in a table, and grows the table if the row is new.
pub fn slot<T: Default>(table: &mut Vec<T>, path: usize) -> &mut T {
    if table.len() <= path {
        table.resize_with(path + 1, T::default);
    }
    &mut table[path]
}

/// The runs that one thread made in a row. Iterating yields the path's number and the addresses of
/// each run.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub thread: TracedThread,
    /// How many instructions the thread had begun before the first run.
    pub icount: u64,
    /// For each run, its [`Runs::head`] and then its addresses.
    pub words: &'a [u64],
}

impl Runs<'_> {
    /// Returns the first word of a run, given its path's number and its number of addresses.
    pub fn head(path: usize, addresses: usize) -> u64 {
        (addresses as u64) << 32 | path as u64
    }
}

impl<'a> Iterator for Runs<'a> {
    type Item = (usize, &'a [u64]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&head, rest) = self.words.split_first()?;
        let (addresses, rest) = rest.split_at_checked((head >> 32) as usize)?;
        self.words = rest;
        Some((head as u32 as usize, addresses))
    }
}

/// One access, with everything that a row of CSV shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    /// The instruction's number in its thread, from 1.
    pub icount: u64,
    pub op: Op,
    pub size: u16,
    pub pc: u64,
    pub vaddr: u64,
    pub paddr: Option<u64>,
}
