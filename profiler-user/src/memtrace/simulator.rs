//! Running a trace through the caches.

use super::{
    Totals,
    cache::{Caches, Geometry, Line},
    costs::Costs,
    event::{Access, Event, Header, Op, Runs, Sink, Step, Thread, slot},
    pages::PageTables,
};
use crate::profile::Recording;
use anyhow::Result;

const TRANSFERS_AT_ONCE: usize = 4096;

pub struct Simulator {
    geometry: Geometry,
    memory: Memory,
    paths: Vec<Path>,
    /// The thread whose counts the paths hold, and the paths that hold some.
    thread: Option<Thread>,
    counting: Vec<usize>,
    costs: Costs,
    instructions: u64,
    /// Takes what reaches memory.
    misses: Option<Box<dyn Sink + Send>>,
}

/// Counts gather here, where no search is needed, until another thread runs.
#[derive(Default)]
struct Path {
    probes: Box<[Probe]>,
    instructions: u64,
    runs: u64,
}

/// An access, or a fetch that enters a line. Other fetches hit and change nothing.
struct Probe {
    step: Step,
    fetched_line: u64,
    /// Of its instruction in the path, from 1.
    ordinal: u64,
    misses: [u64; 3],
}

struct Memory {
    caches: Caches,
    line_bits: u32,
    pages: Option<PageTables>,
    untranslated: u64,
    /// Present if they are wanted.
    transfers: Option<Vec<Access>>,
}

/// Where and when a run starts.
#[derive(Clone, Copy)]
struct Start {
    space: usize,
    first_line: Line,
    icount: u64,
}

impl Simulator {
    pub fn new(header: &Header, geometry: Geometry, misses: Option<Box<dyn Sink + Send>>) -> Self {
        let memory = Memory {
            caches: Caches::new(&geometry),
            line_bits: geometry.line_size.ilog2(),
            pages: PageTables::of(header),
            untranslated: 0,
            transfers: misses.is_some().then(Vec::new),
        };
        let costs = Costs::new(&header.title);
        Self { geometry, memory, paths: Vec::new(), thread: None, counting: Vec::new(), costs, instructions: 0, misses }
    }

    pub fn into_results(mut self) -> (Recording, Totals) {
        self.settle();
        let recording = self.costs.into_recording();
        let [reads, writes, misses @ ..]: [u64; 6] = std::array::from_fn(|metric| recording.profile.total(metric));
        let Memory { caches: Caches { write_backs, .. }, pages, untranslated, .. } = self.memory;
        let (geometry, instructions, untranslated) = (self.geometry, self.instructions, pages.map(|_| untranslated));
        (recording, Totals { geometry, instructions, reads, writes, misses, write_backs, untranslated })
    }

    fn define(&mut self, number: usize, steps: &[Step]) {
        if slot(&mut self.paths, number).runs != 0 {
            self.settle();
        }
        let (mut probes, mut ordinal, mut current_line) = (Vec::new(), 0, None);
        for &step in steps {
            if step.op != Op::Fetch {
                probes.push(Probe { step, fetched_line: 0, ordinal, misses: [0; 3] });
                continue;
            }
            ordinal += 1;
            let (first, last) = self.memory.lines_of(step.pc, step.size);
            for fetched_line in (first..=last).filter(|&line| current_line.replace(line) != Some(line)) {
                probes.push(Probe { step, fetched_line, ordinal, misses: [0; 3] });
            }
        }
        self.paths[number] = Path { probes: probes.into(), instructions: ordinal, runs: 0 };
    }

    /// Moves the counts from the paths to the profile.
    fn settle(&mut self) {
        let Some(thread) = self.thread.map(|thread| self.costs.thread_id(thread)) else {
            return;
        };
        for number in self.counting.drain(..) {
            let path = &mut self.paths[number];
            let runs = std::mem::take(&mut path.runs);
            self.instructions += runs * path.instructions;
            for probe in &mut path.probes {
                self.costs.charge(thread, &probe.step, runs, std::mem::take(&mut probe.misses));
            }
        }
    }

    fn simulate(&mut self, runs: Runs) -> Result<()> {
        if self.thread != Some(runs.thread) {
            self.settle();
            self.thread = Some(runs.thread);
        }
        if self.memory.pages.is_some() {
            self.run::<true>(runs)
        } else {
            self.run::<false>(runs)
        }
        let Some((transfers, misses)) = self.memory.transfers.as_mut().zip(self.misses.as_mut()) else {
            return Ok(());
        };
        let mut pieces = transfers.chunks(TRANSFERS_AT_ONCE);
        let written = pieces.try_for_each(|piece| misses.accept(&Event::Transfers(runs.thread, piece)));
        transfers.clear();
        written
    }

    fn run<const PHYSICAL: bool>(&mut self, runs: Runs) {
        let space = runs.thread.space;
        let mut start = Start { space, first_line: Line::first_of(space), icount: runs.icount };
        for (number, addresses) in runs {
            let path = &mut self.paths[number];
            if path.runs == 0 {
                self.counting.push(number);
            }
            path.runs += 1;
            let mut addresses = addresses.iter();
            for probe in &mut path.probes {
                if probe.step.op == Op::Fetch {
                    self.memory.touch::<PHYSICAL>(&start, probe, Op::Fetch, probe.fetched_line);
                } else if let Some(&address) = addresses.next() {
                    self.memory.access::<PHYSICAL>(&start, probe, address);
                }
            }
            start.icount = start.icount.wrapping_add(path.instructions);
        }
    }
}

impl Memory {
    /// The numbers of the first and the last.
    #[inline(always)]
    fn lines_of(&self, address: u64, size: u16) -> (u64, u64) {
        (address >> self.line_bits, address.saturating_add(u64::from(size) - 1) >> self.line_bits)
    }

    #[inline(always)]
    fn access<const PHYSICAL: bool>(&mut self, start: &Start, probe: &mut Probe, address: u64) {
        let op = if probe.step.op == Op::Write { Op::Write } else { Op::Read };
        let (mut line, last) = self.lines_of(address, probe.step.size);
        let mut is_translated = self.touch::<PHYSICAL>(start, probe, op, line);
        while line < last {
            line += 1;
            is_translated &= self.touch::<PHYSICAL>(start, probe, op, line);
        }
        if PHYSICAL && !is_translated {
            self.untranslated += 1;
        }
    }

    /// Returns whether the virtual line `number` has a physical address.
    #[inline(always)]
    fn touch<const PHYSICAL: bool>(&mut self, start: &Start, probe: &mut Probe, op: Op, number: u64) -> bool {
        let physical = if PHYSICAL { self.physical_line(start.space, number) } else { None };
        let misses = self.caches.access(op, physical.unwrap_or(start.first_line.with_number(number)));
        if misses != 0 {
            for (level, count) in probe.misses.iter_mut().enumerate() {
                *count += u64::from(level < misses);
            }
            if self.transfers.is_some() {
                self.note_traffic(probe, start.icount, number);
            }
        }
        physical.is_some()
    }

    fn physical_line(&self, space: usize, number: u64) -> Option<Line> {
        Some(Line::physical(self.pages.as_ref()?.physical(space, number << self.line_bits)? >> self.line_bits))
    }

    #[inline(never)]
    fn note_traffic(&mut self, probe: &Probe, icount: u64, missed_line: u64) {
        for &(op, line) in &self.caches.traffic {
            let address = line.number() << self.line_bits;
            let paddr = line.is_physical().then_some(address);
            let vaddr = match op {
                Op::Write => paddr.and_then(|paddr| self.pages.as_ref()?.last_virtual(paddr)).unwrap_or(address),
                _ => missed_line << self.line_bits,
            };
            let (icount, size) = (icount.wrapping_add(probe.ordinal), 1 << self.line_bits);
            if let Some(transfers) = &mut self.transfers {
                transfers.push(Access { icount, op, size, pc: probe.step.pc, vaddr, paddr });
            }
        }
    }
}

impl Sink for Simulator {
    fn accept(&mut self, event: &Event) -> Result<()> {
        self.costs.follow(event);
        if let Some(pages) = &mut self.memory.pages {
            pages.follow(event);
        }
        match (event, &mut self.misses) {
            (&Event::Path(number, steps), _) => self.define(number, steps),
            (&Event::Runs(runs), _) => self.simulate(runs)?,
            (Event::Space { .. }, Some(misses)) => misses.accept(event)?,
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.misses.as_mut().map_or(Ok(()), |misses| misses.flush())
    }

    fn finish(&mut self) -> Result<()> {
        self.misses.as_mut().map_or(Ok(()), |misses| misses.finish())
    }
}
