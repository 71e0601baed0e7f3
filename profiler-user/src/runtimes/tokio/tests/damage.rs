//! Checks that nonsense in a process's memory causes no panic and no endless walk.

use super::{ALL_TASKS, assert_root, assert_tasks, builds_with_types};
use crate::runtimes::{Image, Inspection, Memory};
use std::cell::Cell;

const SEEDS: u64 = 300;

/// A process's memory, in which some reads give wrong values.
struct Damaged<'m> {
    real: &'m dyn Memory,
    seed: u64,
    /// One address in this many is damaged.
    rarity: u64,
    /// The latest value that was read. Giving it out again makes cycles of pointers.
    latest: Cell<u64>,
}

impl Memory for Damaged<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let hash = twox_hash::XxHash3_128::oneshot_with_seed(self.seed, &address.to_le_bytes());
        let choice = (hash >> 64) as u64;
        if !choice.is_multiple_of(self.rarity) {
            self.real.read(address, buffer)?;
            if let Some(word) = buffer.first_chunk() {
                self.latest.set(u64::from_le_bytes(*word));
            }
            return Some(());
        }
        let noise = hash as u64;
        let values = [noise, noise % 8, u64::MAX, address, self.latest.get()];
        let value = values[(choice / self.rarity) as usize % values.len()];
        for (byte, wrong) in buffer.iter_mut().zip(value.to_le_bytes()) {
            *byte = wrong;
        }
        Some(())
    }
}

#[test]
#[ignore = "builds programs with cargo"]
fn damaged_memory_gives_a_stack_or_nothing() {
    for build in builds_with_types() {
        let runtime = &build.runtime;
        let process = build.start("current", "all");
        assert_tasks(build, &process, &ALL_TASKS);
        assert_root(build, &process, &format!("root > {}", super::NESTED));
        let tasks = process.tasks().unwrap();
        let threads = process.robust_lists();
        let stack = process.stack(process.pid()).unwrap();
        let mut unreadable = 0;
        for seed in 0..SEEDS {
            let memory = Damaged {
                real: &process.memory,
                seed,
                rarity: 1 + seed % 30,
                latest: Cell::new(0),
            };
            let image = Image {
                memory: &memory,
                bias: process.bias,
            };
            let listed = runtime.list_tasks(&image, &threads).unwrap_or_default();
            let handles = tasks.iter().chain(&listed).map(|task| task.handle);
            for handle in handles.chain(runtime.find_root(&image, &stack)) {
                match runtime.inspect(&image, &handle) {
                    Inspection::Ready(suspension) | Inspection::Waiting(suspension) => {
                        assert!(!suspension.frames.is_empty());
                    }
                    Inspection::Unreadable => unreadable += 1,
                    Inspection::Running | Inspection::Gone => {}
                }
            }
        }
        assert!(unreadable > 0);
    }
}
