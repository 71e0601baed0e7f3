//! Attributing instructions, accesses and misses to code addresses, in an ordinary profile.

use super::event::{Event, Op, Region, Step, TracedThread};
use crate::recording::{Binary, Recording};
use lineheat_model::profile::{
    self, Builder, Key, Metric, ModuleId, Profile, Run, Table, ThreadId, Unit,
};
use rustc_hash::FxHashMap;

/// The names of the metrics. The misses are in the order of the cache levels.
pub const METRICS: [&str; 7] = [
    "reads",
    "writes",
    "l1i_misses",
    "l1d_misses",
    "l2_misses",
    "ll_misses",
    "instructions",
];
const L1D_MISSES: usize = 3;

pub struct Costs {
    builder: Builder,
    binaries: Table<ModuleId, Binary>,
    regions: Vec<Region>,
    /// The pid and the program of each address space.
    spaces: Vec<(u32, String)>,
    threads: FxHashMap<TracedThread, ThreadId>,
}

pub fn empty_profile() -> Profile {
    let metric = |name: &str| {
        let unit = ["misses", "instructions"]
            .into_iter()
            .find(|unit| name.ends_with(unit));
        Metric::exact(name, Unit::named(unit.unwrap_or("accesses")))
    };
    let run = Run {
        collector: "trace".to_owned(),
        ..Run::default()
    };
    Profile::of_run(run, METRICS.map(metric).to_vec(), vec![L1D_MISSES])
}

impl Costs {
    pub fn new(title: &str) -> Self {
        let mut builder = Builder::new(empty_profile());
        title.clone_into(&mut builder.run().title);
        Self {
            builder,
            binaries: Table::default(),
            regions: Vec::new(),
            spaces: Vec::new(),
            threads: FxHashMap::default(),
        }
    }

    /// Takes note of the spaces, regions and modules that later steps refer to.
    pub fn follow(&mut self, event: &Event) {
        match *event {
            Event::Space { pid, program } => self.spaces.push((pid, program.to_owned())),
            Event::Region(region) => self.regions.push(region),
            Event::Module(module, binary) => {
                self.builder.profile.modules.push(module.clone());
                self.binaries.push(binary.clone());
            }
            _ => {}
        }
    }

    pub fn thread_id(&mut self, thread: TracedThread) -> ThreadId {
        *self.threads.entry(thread).or_insert_with(|| {
            let (pid, name) = self.spaces[thread.space].clone();
            self.builder.profile.threads.push(profile::Thread {
                process_id: None,
                pid,
                tid: thread.tid,
                process: name.clone(),
                name,
            })
        })
    }

    /// Adds `runs` executions of a step, with their misses in the first, second and last level.
    pub fn add_step(
        &mut self,
        thread: ThreadId,
        step: &Step,
        runs: u64,
        [first, second, last]: [u64; 3],
    ) {
        // The amounts are in the order of `METRICS`. Fetches themselves are counted by
        // `count_instruction`.
        let amounts = match step.op {
            Op::Fetch if first == 0 => return,
            Op::Fetch => [0, 0, first, 0, second, last, 0],
            Op::Read => [runs, 0, 0, first, second, last, 0],
            Op::Write => [0, runs, 0, first, second, last, 0],
        };
        self.add(thread, step, amounts);
    }

    pub fn count_instruction(&mut self, thread: ThreadId, step: &Step, runs: u64) {
        self.add(thread, step, [0, 0, 0, 0, 0, 0, runs]);
    }

    fn add(&mut self, thread: ThreadId, step: &Step, amounts: [u64; METRICS.len()]) {
        let region = &self.regions[step.region as usize];
        let (offset, address) = region.place_of(step.pc);
        let location = self.builder.location(region.module, offset, address);
        let stack = self.builder.stack(None, location);
        let values = self.builder.values(Key::at(stack, thread));
        for (value, amount) in values.iter_mut().zip(amounts) {
            *value += amount;
        }
    }

    pub fn into_recording(self) -> Recording {
        Recording {
            profile: self.builder.finish(),
            binaries: self.binaries,
        }
    }
}
