//! Running a trace through the caches.

use super::{
    cache::{Geometry, LEVEL_NAMES, Line},
    costs::Costs,
    event::{Event, Header, Op, Runs, Sink, Step, Thread, slot},
    memory::{Memory, Probe},
};
use crate::recording::Recording;
use anyhow::Result;
use lineheat_model::profile::{CacheLevel, CacheTotals};

const TRANSFERS_AT_ONCE: usize = 4096;

pub struct Simulator {
    geometry: Geometry,
    memory: Memory,
    paths: Vec<Path>,
    /// The thread whose counts the paths hold, and the paths that hold some.
    thread: Option<Thread>,
    counting: Vec<usize>,
    /// Paths whose fetches are known to hit. Those change only the order of lines in
    /// L1I, which matters at its next miss, and so are put off until then.
    warm: Vec<usize>,
    clock: u64,
    costs: Costs,
    /// Takes what reaches memory.
    misses: Option<Box<dyn Sink + Send>>,
}

/// Counts gather here, where no search is needed, until another thread runs.
#[derive(Default)]
struct Path {
    /// Those that enter a line, with its number. Other fetches hit and change nothing.
    fetches: Box<[(u64, Probe)]>,
    accesses: Box<[Probe]>,
    instructions: Box<[Step]>,
    runs: u64,
    is_warm: bool,
    /// The clock at its last run.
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
        self.settle();
        let mut recording = self.costs.into_recording();
        let run = &mut recording.profile.runs[0];
        let [reads, writes, misses @ .., instructions]: [u64; 7] =
            std::array::from_fn(|metric| run.total(metric));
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
            self.settle();
        }
        let mut fetches = Vec::new();
        let mut accesses = Vec::new();
        let mut ordinal = 0;
        let mut current_line = None;
        for &step in steps {
            if step.op != Op::Fetch {
                accesses.push(Probe {
                    step,
                    ordinal,
                    misses: [0; 3],
                });
                continue;
            }
            ordinal += 1;
            for line in self
                .memory
                .lines_of(step.pc, step.size)
                .filter(|&line| current_line.replace(line) != Some(line))
            {
                fetches.push((
                    line,
                    Probe {
                        step,
                        ordinal,
                        misses: [0; 3],
                    },
                ));
            }
        }
        let instructions = steps
            .iter()
            .copied()
            .filter(|step| step.op == Op::Fetch)
            .collect();
        self.paths[number] = Path {
            fetches: fetches.into(),
            accesses: accesses.into(),
            instructions,
            ..Path::default()
        };
    }

    /// Moves the counts from the paths to the profile.
    fn settle(&mut self) {
        self.cool();
        let Some(thread) = self.thread.map(|thread| self.costs.thread_id(thread)) else {
            return;
        };
        for number in self.counting.drain(..) {
            let path = &mut self.paths[number];
            let runs = std::mem::take(&mut path.runs);
            path.instructions
                .iter()
                .for_each(|step| self.costs.count_instruction(thread, step, runs));
            for probe in path
                .fetches
                .iter_mut()
                .map(|(_, probe)| probe)
                .chain(&mut path.accesses)
            {
                self.costs
                    .charge(thread, &probe.step, runs, std::mem::take(&mut probe.misses));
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
        let first_line = Line::first_of(runs.thread.space);
        self.memory.space = runs.thread.space;
        self.memory.icount = runs.icount;
        for (number, addresses) in runs {
            if !self.paths[number].is_warm && !self.warm_up(number) {
                self.run_cold(number, addresses);
                continue;
            }
            let path = &mut self.paths[number];
            self.clock += 1;
            path.runs = path.runs + 1;
            path.ran_at = self.clock;
            let mut probes = path.accesses.iter_mut();
            for &address in addresses {
                let Some(probe) = probes.next() else { break };
                match PHYSICAL {
                    true => self.memory.access(probe, address),
                    false => self.memory.access_virtual(first_line, probe, address),
                }
            }
            self.memory.icount = self
                .memory
                .icount
                .wrapping_add(path.instructions.len() as u64);
        }
    }

    /// Returns whether the path is warm now.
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
            .all(|&(line, _)| memory.caches.surely_holds_code(memory.line(line)));
        if path.is_warm {
            self.warm.push(number);
        }
        path.is_warm
    }

    #[cold]
    fn run_cold(&mut self, number: usize, addresses: &[u64]) {
        self.cool();
        let path = &mut self.paths[number];
        path.runs += 1;
        path.run_in_order(&mut self.memory, addresses);
        self.memory.icount = self
            .memory
            .icount
            .wrapping_add(path.instructions.len() as u64);
    }

    /// Makes the fetches that were put off. Only each path's last run counts for LRU.
    fn cool(&mut self) {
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

impl Path {
    fn run_in_order(&mut self, memory: &mut Memory, addresses: &[u64]) {
        let mut fetches = self.fetches.iter_mut().peekable();
        for (probe, &address) in self.accesses.iter_mut().zip(addresses) {
            while let Some((line, fetch)) =
                fetches.next_if(|(_, fetch)| fetch.ordinal <= probe.ordinal)
            {
                memory.touch(fetch, *line);
            }
            memory.access(probe, address);
        }
        for (line, fetch) in fetches {
            memory.touch(fetch, *line);
        }
    }
}

impl Sink for Simulator {
    fn accept(&mut self, event: &Event) -> Result<()> {
        self.costs.follow(event);
        // Code may be about to move to other lines.
        if matches!(event, Event::Page { .. } | Event::SpaceEnded(_)) {
            self.cool();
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
