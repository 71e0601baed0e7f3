//! The live blocks, and the metrics of each site. Memory follows the live set.

use super::timeline::Timeline;
use crate::profile::{Accuracy, Builder, Charging, Combine, Count, HeapHistory, Key, Metric, Place, Unit};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub const METRICS: [&str; 5] = ["allocations", "allocated_bytes", "leaked_bytes", "peak_bytes", "temporary"];
pub const ALLOCATIONS: usize = 0;
pub const ALLOCATED_BYTES: usize = 1;
const PEAK_BYTES: usize = 3;

/// `sample_bytes` is 0 where every allocation is taken.
pub fn metrics(sample_bytes: u32) -> Vec<Metric> {
    let metric = |(index, name): (usize, &str)| Metric {
        name: name.to_owned(),
        unit: if name.ends_with("bytes") { Unit::Bytes } else { Unit::named("count") },
        accuracy: if sample_bytes == 0 {
            Accuracy::Exact
        } else {
            Accuracy::Estimated { sample_bytes: sample_bytes.into() }
        },
        combine: if index == PEAK_BYTES { Combine::Maximum } else { Combine::Sum },
        charging: Charging::Requester,
    };
    METRICS.into_iter().enumerate().map(metric).collect()
}

/// One end of a call to the allocator.
#[derive(Clone, Copy, Default)]
pub struct Event {
    pub pid: u32,
    pub tid: u32,
    /// In nanoseconds.
    pub time: u64,
    /// The block that is given or taken. It is 0 where a call failed.
    pub address: u64,
    /// The bytes asked for.
    pub size: u64,
}

/// With sampling, both amounts include the blocks that it stands for.
struct Block {
    bytes: u64,
    count: u32,
    account: u32,
}

#[derive(Default)]
struct Account {
    allocations: u64,
    bytes: u64,
    temporary: u64,
    live: u64,
    /// What was live when its process ended.
    abandoned: u64,
    /// `live` as it was at the peak numbered `peak`. At any later one, it was as it is now.
    at_peak: u64,
    peak: u64,
    /// The part of an allocation that rounding has left out of the estimate.
    remainder: f64,
    /// Of the estimates `allocations` and `bytes`.
    variances: (f64, f64),
}

/// One address space.
#[derive(Default)]
struct Heap {
    blocks: FxHashMap<u64, Block>,
    /// By thread, the address of its latest allocation.
    latest: FxHashMap<u32, u64>,
    /// By thread, the block that it is resizing, with its address.
    resizing: FxHashMap<u32, (u64, Block)>,
}

pub struct Ledger {
    heaps: FxHashMap<u32, Heap>,
    totals: Totals,
    sample_bytes: u64,
    sizes: Vec<u64>,
}

struct Totals {
    /// By site, where that is known, and thread.
    accounts: IndexMap<(Option<Key>, u32), Account, FxBuildHasher>,
    live: u64,
    highest: u64,
    /// How often `highest` has risen.
    peaks: u64,
    timeline: Timeline,
}

impl Ledger {
    pub fn new(sample_bytes: u32, start: u64) -> Self {
        let totals =
            Totals { accounts: IndexMap::default(), live: 0, highest: 0, peaks: 0, timeline: Timeline::new(start) };
        Self { heaps: FxHashMap::default(), totals, sample_bytes: sample_bytes.into(), sizes: Vec::new() }
    }

    pub fn has_started(&self, time: u64) -> bool {
        time >= self.totals.timeline.start
    }

    /// A block from before the recording, or from before a fork, is not known and changes nothing.
    pub fn free(&mut self, event: &Event) {
        if let Some(heap) = self.heaps.get_mut(&event.pid)
            && let Some(block) = heap.blocks.remove(&event.address)
        {
            self.totals.release(heap, event.address, &block, event.time);
        }
    }

    /// Sets the block aside until the call ends.
    pub fn start_resize(&mut self, event: &Event) {
        let Some(heap) = self.heaps.get_mut(&event.pid) else {
            return;
        };
        let block = heap.blocks.remove(&event.address);
        // The end of the earlier call was lost.
        if let Some((address, earlier)) =
            block.and_then(|block| heap.resizing.insert(event.tid, (event.address, block)))
        {
            self.totals.release(heap, address, &earlier, event.time);
        }
    }

    /// All that a call does besides adding a block.
    pub fn end_call(&mut self, event: &Event) {
        let heap = self.heaps.entry(event.pid).or_default();
        match heap.resizing.remove(&event.tid) {
            // A resize to nothing frees the block. Any other that gives no address has failed.
            Some((address, block)) if event.address == 0 && event.size != 0 => drop(heap.blocks.insert(address, block)),
            Some((address, block)) => self.totals.release(heap, address, &block, event.time),
            None => {}
        }
        if event.address != 0 {
            // A block that is still known here was freed unseen.
            if let Some(block) = heap.blocks.remove(&event.address) {
                self.totals.release(heap, event.address, &block, event.time);
            }
            heap.latest.insert(event.tid, event.address);
        }
    }

    pub fn allocate(&mut self, event: &Event, site: Option<Key>) {
        self.end_call(event);
        let entry = self.totals.accounts.entry((site, event.tid));
        let (index, account) = (entry.index() as u32, entry.or_default());
        let (count, bytes) = if event.size.max(1) >= self.sample_bytes {
            (1, event.size)
        } else {
            // A block that is picked one time in `odds`, and counted `odds` times, adds this much variance.
            let odds = self.sample_bytes as f64 / event.size.max(1) as f64;
            account.variances.0 += odds * (odds - 1.0);
            account.variances.1 += odds * (odds - 1.0) * (event.size as f64).powi(2);
            let count = odds + account.remainder;
            account.remainder = count.fract();
            (count as u32, if event.size == 0 { 0 } else { self.sample_bytes })
        };
        account.allocations += u64::from(count);
        account.bytes = account.bytes.saturating_add(bytes);
        self.heaps.entry(event.pid).or_default().blocks.insert(event.address, Block { bytes, count, account: index });
        self.totals.grow(index, bytes, event.time);

        let class = (u64::BITS - event.size.saturating_sub(1).leading_zeros()) as usize;
        self.sizes.resize(self.sizes.len().max(class + 1), 0);
        self.sizes[class] += u64::from(count);
    }

    /// At an exit or exec, the blocks count as leaked, but toward no later peak.
    pub fn end_process(&mut self, pid: u32) {
        let Heap { blocks, resizing, .. } = self.heaps.remove(&pid).unwrap_or_default();
        for block in blocks.into_values().chain(resizing.into_values().map(|(_, block)| block)) {
            let account = self.totals.shrink(&block);
            account.abandoned = account.abandoned.saturating_add(block.bytes);
        }
    }

    /// Enters all accounts, and the history up to `time`, in a profile that has these [`metrics`].
    pub fn close(self, time: u64, builder: &mut Builder) {
        let Totals { accounts, peaks, timeline, .. } = self.totals;
        for ((site, _), account) in accounts {
            let at_peak = if account.peak == peaks { account.at_peak } else { account.live };
            let leaked = account.live.saturating_add(account.abandoned);
            // A part of the allocations, or of their bytes, has its share of their variance.
            let (counts, bytes) = ((account.allocations, account.variances.0), (account.bytes, account.variances.1));
            let amounts =
                [(counts.0, counts), (bytes.0, bytes), (leaked, bytes), (at_peak, bytes), (account.temporary, counts)];
            for (metric, (amount, (whole, variance))) in amounts.into_iter().enumerate() {
                let variance = variance * amount as f64 / whole.max(1) as f64;
                builder.add(
                    site.unwrap_or(Key::of(Place::Unknown, None)),
                    metric,
                    Count { variance, ..Count::of(amount) },
                );
            }
        }
        builder.profile.heap = Some(HeapHistory { live_bytes: timeline.points(time), sizes: self.sizes });
    }
}

impl Totals {
    /// Notes the account's part in the latest peak first, so that a peak itself costs nothing.
    fn about_to_change(&mut self, index: u32) -> &mut Account {
        let account = &mut self.accounts[index as usize];
        if account.peak != self.peaks {
            (account.peak, account.at_peak) = (self.peaks, account.live);
        }
        account
    }

    fn grow(&mut self, index: u32, bytes: u64, time: u64) {
        let account = self.about_to_change(index);
        account.live = account.live.saturating_add(bytes);
        self.live = self.live.saturating_add(bytes);
        if self.live > self.highest {
            (self.highest, self.peaks) = (self.live, self.peaks + 1);
        }
        self.timeline.note(time, self.live);
    }

    fn shrink(&mut self, block: &Block) -> &mut Account {
        self.live = self.live.saturating_sub(block.bytes);
        let account = self.about_to_change(block.account);
        account.live = account.live.saturating_sub(block.bytes);
        account
    }

    fn release(&mut self, heap: &Heap, address: u64, block: &Block, time: u64) {
        let owner = self.accounts.get_index(block.account as usize).map(|(&(_, tid), _)| tid);
        let is_temporary = owner.and_then(|tid| heap.latest.get(&tid)) == Some(&address);
        self.shrink(block).temporary += if is_temporary { block.count.into() } else { 0 };
        self.timeline.note(time, self.live);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn event(tid: u32, address: u64, size: u64) -> Event {
        Event { tid, address, size, ..Event::default() }
    }

    fn at_peak(ledger: &mut Ledger) -> Vec<(u32, u64)> {
        let tids: Vec<u32> = ledger.totals.accounts.keys().map(|&(_, tid)| tid).collect();
        (0..).zip(tids).map(|(index, tid)| (tid, ledger.totals.about_to_change(index).at_peak)).collect()
    }

    #[test]
    fn a_resized_block_may_be_another_threads_before_the_call_ends() {
        let mut ledger = Ledger::new(0, 0);
        ledger.allocate(&event(1, 16, 100), None);
        ledger.start_resize(&event(1, 16, 0));
        ledger.allocate(&event(2, 16, 7), None);
        ledger.allocate(&event(1, 32, 200), None);
        assert_eq!(ledger.totals.accounts.values().map(|account| account.live).collect::<Vec<_>>(), [200, 7]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_peak_is_what_a_copy_at_each_rise_would_give(
            calls in prop::collection::vec((0..4usize, 1..12u64, 1..100u64), 1..200),
        ) {
            let mut ledger = Ledger::new(0, 0);
            let (mut blocks, mut live, mut peak) = (FxHashMap::default(), [0; 4], [0; 4]);
            for (thread, address, size) in calls {
                if let Some((owner, size)) = blocks.remove(&address) {
                    live[owner] -= size;
                    ledger.free(&event(thread as u32, address, 0));
                } else {
                    blocks.insert(address, (thread, size));
                    live[thread] += size;
                    ledger.allocate(&event(thread as u32, address, size), None);
                }
                if live.iter().sum::<u64>() > peak.iter().sum() {
                    peak = live;
                }
            }
            for (tid, bytes) in at_peak(&mut ledger) {
                prop_assert_eq!(bytes, peak[tid as usize]);
            }
        }
    }
}
