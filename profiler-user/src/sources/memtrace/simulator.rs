//! Running a trace through the caches.
//!
//! Two shortcuts make this fast, and neither changes any count:
//!
//! - Counts are gathered in the paths, where no lookup is needed. They move to the profile only
//!   when another thread runs, or a path is redefined.
//! - A path is *warm* if all its code is known to be in L1I. Its fetches then hit, and change only
//!   the LRU order of L1I, which matters at the next miss there. So they are deferred until then.

use super::{
    cache::{CacheLine, Geometry, LEVEL_NAMES},
    costs::Costs,
    event::{Event, Header, Op, Runs, Sink, Step, TracedThread, slot},
    memory::{Memory, StepMisses},
};
use crate::recording::Recording;
use anyhow::Result;
use lineheat_model::profile::{CacheLevel, CacheTotals};

const TRANSFERS_AT_ONCE: usize = 4096;

pub struct Simulator {
    geometry: Geometry,
    memory: Memory,
    paths: Vec<SimulatedPath>,
    /// The thread whose counts the paths hold now.
    thread: Option<TracedThread>,
    /// The paths that hold counts.
    counting: Vec<usize>,
    /// The paths that are warm, and so have deferred fetches.
    warm: Vec<usize>,
    /// The number of warm runs so far, by which deferred fetches are put in order.
    clock: u64,
    costs: Costs,
    /// The sink for the transfers to and from memory.
    misses: Option<Box<dyn Sink + Send>>,
}

/// A path, with the counts that it has gathered for the current thread.
#[derive(Default)]
struct SimulatedPath {
    /// The fetches that enter a new cache line, each with that line's number. Other fetches always
    /// hit, and change nothing.
    fetches: Box<[(u64, StepMisses)]>,
    accesses: Box<[StepMisses]>,
    instructions: Box<[Step]>,
    runs: u64,
    is_warm: bool,
    /// The value of the simulator's clock at the path's latest run.
    ran_at: u64,
}

impl Simulator {
    pub fn new(header: &Header, geometry: Geometry, misses: Option<Box<dyn Sink + Send>>) -> Self {
        let memory = Memory::new(header, &geometry, misses.is_some());
        let costs = Costs::new(&header.title);
        Self {
            geometry,
            memory,
            paths: Vec::new(),
            thread: None,
            counting: Vec::new(),
            warm: Vec::new(),
            clock: 0,
            costs,
            misses,
        }
    }

    pub fn into_recording(mut self) -> Recording {
        self.flush_counts();
        let mut recording = self.costs.into_recording();
        let run = &mut recording.profile.runs[0];
        // The metrics are in the order of `costs::METRICS`.
        let reads = run.total(0);
        let writes = run.total(1);
        let misses: [u64; 4] = std::array::from_fn(|level| run.total(2 + level));
        let instructions = run.total(6);
        // The accesses of a level are the misses of the levels above it.
        let accesses = [
            instructions,
            reads + writes,
            misses[0] + misses[1],
            misses[2],
        ];
        let levels = LEVEL_NAMES
            .into_iter()
            .enumerate()
            .map(|(level, name)| CacheLevel {
                name: name.to_owned(),
                shape: self.geometry.levels[level].to_string(),
                accesses: accesses[level],
                misses: misses[level],
                write_backs: self.memory.caches.write_backs[level],
            });
        let untranslated = self
            .memory
            .pages
            .is_some()
            .then_some(self.memory.untranslated);
        run.caches = Some(CacheTotals {
            instructions,
            reads,
            writes,
            untranslated,
            levels: levels.collect(),
        });
        recording
    }

    fn define(&mut self, number: usize, steps: &[Step]) {
        if slot(&mut self.paths, number).runs != 0 {
            self.flush_counts();
        }
        let mut fetches = Vec::new();
        let mut accesses = Vec::new();
        let mut ordinal = 0;
        let mut current_line = None;
        for &step in steps {
            if step.op != Op::Fetch {
                accesses.push(StepMisses::new(step, ordinal));
                continue;
            }
            ordinal += 1;
            for line in self.memory.lines_of(step.pc, step.size) {
                if current_line != Some(line) {
                    current_line = Some(line);
                    fetches.push((line, StepMisses::new(step, ordinal)));
                }
            }
        }
        let instructions = steps
            .iter()
            .copied()
            .filter(|step| step.op == Op::Fetch)
            .collect();
        self.paths[number] = SimulatedPath {
            fetches: fetches.into(),
            accesses: accesses.into(),
            instructions,
            ..SimulatedPath::default()
        };
    }

    /// Moves the counts from the paths to the profile.
    fn flush_counts(&mut self) {
        self.apply_deferred_fetches();
        let Some(thread) = self.thread.map(|thread| self.costs.thread_id(thread)) else {
            return;
        };
        for number in self.counting.drain(..) {
            let path = &mut self.paths[number];
            let runs = std::mem::take(&mut path.runs);
            for step in &path.instructions {
                self.costs.count_instruction(thread, step, runs);
            }
            let fetches = path.fetches.iter_mut().map(|(_, counter)| counter);
            for counter in fetches.chain(&mut path.accesses) {
                let misses = std::mem::take(&mut counter.misses);
                self.costs.add_step(thread, &counter.step, runs, misses);
            }
        }
    }

    fn simulate(&mut self, runs: Runs) -> Result<()> {
        if self.thread != Some(runs.thread) {
            self.flush_counts();
            self.thread = Some(runs.thread);
        }
        if self.memory.pages.is_some() {
            self.run::<true>(runs)
        } else {
            self.run::<false>(runs)
        }
        let Some((transfers, misses)) = self.memory.transfers.as_mut().zip(self.misses.as_mut())
        else {
            return Ok(());
        };
        let mut pieces = transfers.chunks(TRANSFERS_AT_ONCE);
        let written =
            pieces.try_for_each(|piece| misses.accept(&Event::Transfers(runs.thread, piece)));
        transfers.clear();
        written
    }

    #[inline(never)]
    fn run<const PHYSICAL: bool>(&mut self, runs: Runs) {
        let first_line = CacheLine::first_of(runs.thread.space);
        self.memory.space = runs.thread.space;
        self.memory.icount = runs.icount;
        for (number, addresses) in runs {
            if !self.paths[number].is_warm && !self.warm_up(number) {
                self.run_cold(number, addresses);
                continue;
            }
            let path = &mut self.paths[number];
            self.clock += 1;
            path.runs += 1;
            path.ran_at = self.clock;
            let mut counters = path.accesses.iter_mut();
            for &address in addresses {
                let Some(counter) = counters.next() else {
                    break;
                };
                if PHYSICAL {
                    self.memory.access(counter, address);
                } else {
                    self.memory.access_virtual(first_line, counter, address);
                }
            }
            self.memory.icount = self
                .memory
                .icount
                .wrapping_add(path.instructions.len() as u64);
        }
    }

    /// Makes the path warm if all its code is in L1I, and returns whether it is.
    #[cold]
    fn warm_up(&mut self, number: usize) -> bool {
        let path = &mut self.paths[number];
        let memory = &self.memory;
        if path.runs == 0 {
            self.counting.push(number);
        }
        path.is_warm = path
            .fetches
            .iter()
            .all(|&(line, _)| memory.caches.is_known_in_l1i(memory.line(line)));
        if path.is_warm {
            self.warm.push(number);
        }
        path.is_warm
    }

    /// Runs a path whose fetches may miss, step by step.
    #[cold]
    fn run_cold(&mut self, number: usize, addresses: &[u64]) {
        self.apply_deferred_fetches();
        let path = &mut self.paths[number];
        path.runs += 1;
        path.run_in_order(&mut self.memory, addresses);
        self.memory.icount = self
            .memory
            .icount
            .wrapping_add(path.instructions.len() as u64);
    }

    /// Performs the deferred fetches, after which no path is warm. Only each path's latest run
    /// affects the LRU order.
    fn apply_deferred_fetches(&mut self) {
        self.warm
            .sort_unstable_by_key(|&number| self.paths[number].ran_at);
        for number in self.warm.drain(..) {
            let path = &mut self.paths[number];
            path.is_warm = false;
            for (line, fetch) in &mut path.fetches {
                self.memory.touch(fetch, *line);
            }
        }
    }
}

impl SimulatedPath {
    /// Performs the path's fetches and accesses in the order of its instructions.
    fn run_in_order(&mut self, memory: &mut Memory, addresses: &[u64]) {
        let mut fetches = self.fetches.iter_mut().peekable();
        for (counter, &address) in self.accesses.iter_mut().zip(addresses) {
            while let Some((line, fetch)) =
                fetches.next_if(|(_, fetch)| fetch.ordinal <= counter.ordinal)
            {
                memory.touch(fetch, *line);
            }
            memory.access(counter, address);
        }
        for (line, fetch) in fetches {
            memory.touch(fetch, *line);
        }
    }
}

impl Sink for Simulator {
    fn accept(&mut self, event: &Event) -> Result<()> {
        self.costs.follow(event);
        // These events can change which cache lines a path's code is in.
        if matches!(event, Event::Page { .. } | Event::SpaceEnded(_)) {
            self.apply_deferred_fetches();
        }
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
        self.misses
            .as_mut()
            .map_or(Ok(()), |misses| misses.finish())
    }
}
