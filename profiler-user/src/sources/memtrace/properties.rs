//! A property test of the simulator's shortcuts. Behind a window, the simulator must give the same
//! counts as feeding every step to the caches in turn.

use super::{
    Content, Event, Header, Simulator, Sink, Window,
    cache::{CacheLine, CacheShape, Caches, Geometry},
    event::{
        Op, Region, Runs, Step, TracedThread, count_accesses, count_instructions, with_addresses,
    },
};
use crate::recording::Binary;
use lineheat_model::profile::{Id, Module, ModuleId};
use proptest::{collection::vec, prelude::*};

const LINE_SIZE: u64 = 16;
const GEOMETRY: Geometry = Geometry {
    levels: [
        CacheShape {
            bytes: 128,
            ways: 4,
        },
        CacheShape { bytes: 64, ways: 2 },
        CacheShape {
            bytes: 192,
            ways: 2,
        },
        CacheShape {
            bytes: 256,
            ways: 4,
        },
    ],
    line_size: LINE_SIZE,
};

/// Up to three instructions in a row, each with up to two accesses.
fn path() -> impl Strategy<Value = Vec<Step>> {
    let accesses = vec(
        (prop::sample::select(&[Op::Read, Op::Write]), 1..20u16),
        0..3,
    );
    (0..300u64, vec((1..10u16, accesses), 1..4)).prop_map(|(mut pc, instructions)| {
        let mut steps = Vec::new();
        for (length, accesses) in instructions {
            let operations = [(Op::Fetch, length)].into_iter().chain(accesses);
            steps.extend(operations.map(|(op, size)| Step {
                pc,
                region: 0,
                size,
                op,
            }));
            pc += u64::from(length);
        }
        steps
    })
}

fn simulator_with(paths: &[Vec<Step>], skip: u64, limit: u64) -> Window<Simulator> {
    let header = Header {
        title: String::new(),
        content: Content::Accesses,
        page_size: None,
    };
    let mut window = Window::new(Simulator::new(&header, GEOMETRY, None), skip, Some(limit));
    let module = Module::new("ab".to_owned(), true, "/p".into());
    let binary = Binary::default();
    let region = Region {
        module: ModuleId::new(0),
        to_offset: 0,
        to_address: None,
    };
    let spaces = [1, 2].map(|pid| Event::Space { pid, program: "p" });
    let paths = (1..)
        .zip(paths)
        .map(|(number, steps)| Event::Path(number, steps));
    for event in [Event::Module(&module, &binary), Event::Region(region)]
        .into_iter()
        .chain(spaces)
        .chain(paths)
    {
        window.accept(&event).unwrap();
    }
    window
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn short_cuts_change_no_count(
        paths in vec(path(), 8),
        batches in vec((0..2usize, vec((0..8usize, vec(200..500u64, 6)), 0..60)), 1..4),
        (skip, limit) in (0..20u64, 1..400u64),
    ) {
        let mut window = simulator_with(&paths, skip, limit);
        let mut caches = Caches::new(&GEOMETRY);
        let mut number = 0;
        let mut counts = [0; 3];
        let mut misses = [0; 4];
        for (space, runs) in batches {
            let mut words = Vec::new();
            for (path, addresses) in runs {
                let steps = &paths[path];
                let addresses = &addresses[..count_accesses(&paths[path])];
                words.push(Runs::head(path + 1, addresses.len()));
                words.extend(addresses);
                for (step, address) in with_addresses(steps, addresses) {
                    number += count_instructions(&[*step]) as u64;
                    if number <= skip || number > skip + limit {
                        continue;
                    }
                    counts[step.op as usize] += 1;
                    for line in address / LINE_SIZE..=(address + u64::from(step.size) - 1) / LINE_SIZE {
                        let missed = caches.access(step.op, CacheLine::first_of(space).with_number(line));
                        let first_level = usize::from(step.op != Op::Fetch);
                        for &level in &[first_level, 2, 3][..missed] {
                            misses[level] += 1;
                        }
                    }
                }
            }
            window.accept(&Event::Runs(Runs { thread: TracedThread { space, tid: 1 }, icount: 0, words: &words })).unwrap();
        }
        let totals = window.sink.into_recording().profile.runs[0].caches.clone().unwrap();
        prop_assert_eq!([totals.instructions, totals.reads, totals.writes], counts);
        prop_assert_eq!(Vec::from_iter(totals.levels.iter().map(|level| level.misses)), misses);
        prop_assert_eq!(Vec::from_iter(totals.levels.iter().map(|level| level.write_backs)), caches.write_backs);
    }
}
