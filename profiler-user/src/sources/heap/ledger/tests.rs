use super::*;
use lineheat_model::profile::{Id, Place, Profile, ThreadId};
use proptest::prelude::*;

/// A ledger in which each thread has one site.
struct Bench(Ledger, Builder);

impl Bench {
    fn new() -> Self {
        let settings = Settings {
            whole_stacks: false,
            stack_bytes: None,
            sample_bytes: 0,
            shows_callers: false,
            starts_midway: true,
        };
        Self(
            Ledger::new(&settings, 0),
            Builder::new(settings.empty_profile("")),
        )
    }

    fn allocate(&mut self, tid: u32, address: u64, size: u64) {
        let event = Event {
            tid,
            address,
            size,
            ..Event::default()
        };
        let account = self.0.account(
            &event,
            Some(Key::of(Place::Unknown, Some(ThreadId::new(tid as usize)))),
        );
        self.0.allocate(&event, account);
    }

    fn close(mut self) -> Profile {
        self.0.close(0, &mut self.1);
        self.1.finish()
    }
}

fn freeing(tid: u32, address: u64) -> Event {
    Event {
        tid,
        address,
        ..Event::default()
    }
}

fn by_thread(profile: &Profile, metric: usize) -> [u64; 4] {
    let mut amounts = [0; 4];
    profile.runs[0]
        .samples
        .iter()
        .for_each(|sample| amounts[sample.key.thread.unwrap().index()] += sample.values[metric]);
    amounts
}

#[test]
fn a_resized_block_may_be_another_threads_before_the_call_ends() {
    let mut bench = Bench::new();
    bench.allocate(1, 16, 100);
    bench.0.start_resize(&freeing(1, 16));
    bench.allocate(2, 16, 7);
    bench.allocate(1, 32, 200);
    assert_eq!(by_thread(&bench.close(), LEAKED_BYTES), [0, 200, 7, 0]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_peak_and_the_history_are_what_copies_would_give(
        calls in prop::collection::vec((0..4u32, 1..12u64, 1..100u64, 0..FIRST_STEP), 1..200),
    ) {
        let mut bench = Bench::new();
        let mut time = 0;
        let mut blocks = FxHashMap::default();
        let mut live = [0; 4];
        let mut peak = [0; 4];
        let mut history = std::collections::BTreeMap::new();
        bench.0.free(&freeing(0, 99));
        for (thread, address, size, pause) in calls {
            time += pause;
            bench.0.advance(time, &mut bench.1);
            if let Some((owner, size)) = blocks.remove(&address) {
                live[owner as usize] -= size;
                bench.0.free(&freeing(thread, address));
            } else {
                blocks.insert(address, (thread, size));
                live[thread as usize] += size;
                bench.allocate(thread, address, size);
            }
            if live.iter().sum::<u64>() > peak.iter().sum() {
                peak = live;
            }
            history.insert(time / FIRST_STEP, live.iter().sum::<u64>());
        }
        let profile = bench.close();
        prop_assert_eq!((by_thread(&profile, PEAK_BYTES), by_thread(&profile, LEAKED_BYTES)), (peak, live));
        prop_assert_eq!(profile.runs[0].older_frees, Some(1));
        let changes = &profile.runs[0].timeline.as_ref().unwrap().live;
        for (step, bytes) in history {
            let so_far = changes.iter().filter(|change| u64::from(change.step) <= step);
            prop_assert_eq!(so_far.map(|change| change.bytes).sum::<i64>(), bytes as i64);
        }
    }
}
