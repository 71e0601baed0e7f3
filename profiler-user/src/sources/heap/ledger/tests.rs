//! Tests of the ledger, on sequences of calls whose results are known exactly.

use super::*;
use lineheat_model::profile::{Id, Place, Profile, ThreadId};
use proptest::prelude::*;

/// A ledger in which each thread has one site.
struct Fixture {
    ledger: Ledger,
    builder: Builder,
}

impl Fixture {
    fn new() -> Self {
        let settings = Settings {
            whole_stacks: false,
            stack_bytes: None,
            sample_bytes: 0,
            shows_callers: false,
            starts_midway: true,
        };
        Self {
            ledger: Ledger::new(&settings, 0),
            builder: Builder::new(settings.empty_profile("")),
        }
    }

    fn allocate(&mut self, tid: u32, address: u64, size: u64) {
        let event = HeapEvent {
            tid,
            address,
            size,
            ..HeapEvent::default()
        };
        let account = self.ledger.account(
            &event,
            Some(Key::of(Place::Unknown, Some(ThreadId::new(tid as usize)))),
        );
        self.ledger.allocate(&event, account);
    }

    fn close(mut self) -> Profile {
        self.ledger.close(0, &mut self.builder);
        self.builder.finish()
    }
}

fn freeing(tid: u32, address: u64) -> HeapEvent {
    HeapEvent {
        tid,
        address,
        ..HeapEvent::default()
    }
}

fn by_thread(profile: &Profile, metric: usize) -> [u64; 4] {
    let mut amounts = [0; 4];
    for sample in profile.runs[0].samples.iter() {
        amounts[sample.key.thread.unwrap().index()] += sample.values[metric];
    }
    amounts
}

#[test]
fn a_resized_block_may_be_another_threads_before_the_call_ends() {
    let mut fixture = Fixture::new();
    fixture.allocate(1, 16, 100);
    fixture.ledger.start_resize(&freeing(1, 16));
    fixture.allocate(2, 16, 7);
    fixture.allocate(1, 32, 200);
    assert_eq!(by_thread(&fixture.close(), LEAKED_BYTES), [0, 200, 7, 0]);
}

#[test]
fn a_block_stays_live_after_a_failed_resize_but_not_after_a_resize_to_zero() {
    let mut fixture = Fixture::new();
    for (tid, address, new_size) in [(1, 16, 500), (2, 32, 0)] {
        fixture.allocate(tid, address, 100);
        fixture.ledger.start_resize(&freeing(tid, address));
        fixture.ledger.skip(&HeapEvent {
            tid,
            size: new_size,
            ..HeapEvent::default()
        });
    }
    assert_eq!(by_thread(&fixture.close(), LEAKED_BYTES), [0, 100, 0, 0]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_peak_and_the_history_are_what_copies_would_give(
        calls in prop::collection::vec((0..4u32, 1..12u64, 1..100u64, 0..FIRST_STEP), 1..200),
    ) {
        let mut fixture = Fixture::new();
        let mut time = 0;
        let mut blocks = FxHashMap::default();
        let mut live = [0; 4];
        let mut peak = [0; 4];
        let mut history = std::collections::BTreeMap::new();
        fixture.ledger.free(&freeing(0, 99));
        for (thread, address, size, pause) in calls {
            time += pause;
            fixture.ledger.advance(time, &mut fixture.builder);
            if let Some((owner, size)) = blocks.remove(&address) {
                live[owner as usize] -= size;
                fixture.ledger.free(&freeing(thread, address));
            } else {
                blocks.insert(address, (thread, size));
                live[thread as usize] += size;
                fixture.allocate(thread, address, size);
            }
            if live.iter().sum::<u64>() > peak.iter().sum() {
                peak = live;
            }
            history.insert(time / FIRST_STEP, live.iter().sum::<u64>());
        }
        let profile = fixture.close();
        prop_assert_eq!((by_thread(&profile, PEAK_BYTES), by_thread(&profile, LEAKED_BYTES)), (peak, live));
        prop_assert_eq!(profile.runs[0].older_frees, Some(1));
        let changes = &profile.runs[0].timeline.as_ref().unwrap().live;
        for (step, bytes) in history {
            let so_far = changes.iter().filter(|change| u64::from(change.step) <= step);
            prop_assert_eq!(so_far.map(|change| change.bytes).sum::<i64>(), bytes as i64);
        }
    }
}
