//! Tracks the live blocks of each process, and computes the heap metrics of each allocation site.
//!
//! lineheat's memory use follows the number of live blocks and of distinct stacks, and not the
//! number of calls. The rules for counting are:
//!
//! - A block from before the recording, or inherited by a fork, is unknown. Freeing it changes
//!   nothing.
//! - A failed call does not count, and after a failed `realloc` the old block stays live.
//! - A `realloc` counts as a free, followed by an allocation of the whole new size.
//! - A `realloc` to zero counts as a free, and as an empty allocation if it returns a block.
//! - The blocks that are live at an exit, at an exec or at the end of the recording count as
//!   leaked.
//! - Calls that overlap on different threads count in the order in which they are reported.
//!
//! With sampling, a block of `size` bytes below `sample_bytes` is recorded with a probability of
//! `size / sample_bytes`. It then stands for `sample_bytes / size` blocks, which hold
//! `sample_bytes` bytes in all.

mod accounts;
#[cfg(test)]
mod tests;

pub use accounts::AccountId;

use super::{Settings, timeline::LiveBytesHistory};
use accounts::{Accounts, HeapThread};
use lineheat_model::profile::{
    Accuracy, Attribution, Builder, Combine, FIRST_STEP, HeapHistory, Key, Metric, Unit, heap,
};
use rustc_hash::FxHashMap;
use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

/// The names of the metrics, in the order of the indices below.
pub const METRICS: [&str; 6] = [
    "allocations",
    heap::ALLOCATED,
    heap::LEAKED,
    "peak_bytes",
    "temporary",
    heap::MAPPED,
];
pub const ALLOCATIONS: usize = 0;
pub const ALLOCATED_BYTES: usize = 1;
const LEAKED_BYTES: usize = 2;
const PEAK_BYTES: usize = 3;
const TEMPORARY: usize = 4;
const MAPPED_BYTES: usize = 5;

/// Describes the metrics. `sample_bytes` is 0 when every allocation is recorded.
pub fn metrics(sample_bytes: u32) -> Vec<Metric> {
    let metric = |(index, name): (usize, &str)| Metric {
        name: name.to_owned(),
        unit: if name.ends_with("bytes") {
            Unit::Bytes
        } else {
            Unit::named("count")
        },
        accuracy: if sample_bytes == 0 || index == MAPPED_BYTES {
            Accuracy::Exact
        } else {
            Accuracy::Estimated {
                sample_bytes: sample_bytes.into(),
            }
        },
        combine: if index == PEAK_BYTES {
            Combine::Maximum
        } else {
            Combine::Sum
        },
        attribution: Attribution::AllocationSite,
    };
    METRICS.into_iter().enumerate().map(metric).collect()
}

/// The start or the end of a call to the allocator.
#[derive(Clone, Copy, Default)]
pub struct HeapEvent {
    /// Any number that identifies the address space.
    pub heap: u32,
    pub tid: u32,
    /// The block that is allocated or freed. It is 0 for a call that failed.
    pub address: u64,
    /// The bytes asked for.
    pub size: u64,
}

impl HeapEvent {
    fn thread(&self) -> HeapThread {
        HeapThread {
            heap: self.heap,
            tid: self.tid,
        }
    }
}

/// A live block. There is one for each live allocation of the target, so it is kept to 16 bytes.
#[derive(Clone, Copy)]
struct Block {
    /// The block's size, or with the [`SAMPLED`] bit the number of blocks that it stands for.
    amount: u64,
    account: AccountId,
    /// The time of the allocation, in units of [`FIRST_STEP`].
    step: u32,
}

const SAMPLED: u64 = 1 << 63;
/// Set together with [`SAMPLED`] for a block of no bytes.
const SAMPLED_EMPTY: u64 = 1 << 62;
/// Sizes are clamped to this maximum, which no address space exceeds, so that they never reach the
/// flag bits.
const MAX_BLOCK_BYTES: u64 = 1 << 56;

impl Block {
    fn count(&self) -> u64 {
        if self.amount & SAMPLED == 0 {
            1
        } else {
            self.amount % SAMPLED_EMPTY
        }
    }

    fn bytes(&self, sample_bytes: u64) -> u64 {
        match self.amount & (SAMPLED | SAMPLED_EMPTY) {
            0 => self.amount,
            SAMPLED => sample_bytes,
            _ => 0,
        }
    }
}

/// A hasher that keeps the blocks of one page close together in the table. Allocators hand out
/// neighbouring blocks together, so this saves cache misses.
#[derive(Default)]
struct PageHasher(u64);

impl Hasher for PageHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only addresses are hashed");
    }

    fn write_u64(&mut self, address: u64) {
        let mix = |value: u64| value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The table takes the bucket from the low bits of the hash, and a tag from the highest
        // seven.
        let page_bucket = mix(address >> 12) >> 32;
        let offset_in_page = address >> 4 & 0xff;
        let tag = mix(address) & 0x7f << 57;
        self.0 = (page_bucket + offset_in_page) | tag;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The live blocks of one address space.
#[derive(Default)]
struct Heap {
    blocks: HashMap<u64, Block, BuildHasherDefault<PageHasher>>,
    /// The block that each thread is resizing.
    resizing: FxHashMap<u32, Resize>,
}

/// A block whose `realloc` has started and has not ended.
struct Resize {
    address: u64,
    block: Block,
}

pub struct Ledger {
    heaps: FxHashMap<u32, Heap>,
    totals: Totals,
    /// The number of allocations in each size class. Class `n` holds the sizes up to `2^n` bytes.
    sizes: Vec<u64>,
    /// Present if the target can have blocks from before the recording.
    older_frees: Option<OlderFrees>,
}

/// Counts the frees of blocks that were allocated before the recording.
#[derive(Default)]
struct OlderFrees {
    frees: u64,
    /// The address that each thread freed last. One freeing function may call another, and the
    /// second call must not count.
    latest: FxHashMap<u32, u64>,
}

impl OlderFrees {
    #[cold]
    fn note_free(&mut self, event: &HeapEvent, is_known: bool) {
        let is_repeat = self.latest.insert(event.tid, event.address) == Some(event.address);
        if !is_repeat && !is_known {
            self.frees += 1;
        }
    }
}

/// The ledger's sums, which can be borrowed apart from the blocks.
struct Totals {
    accounts: Accounts,
    sample_bytes: u64,
    live_bytes: LiveBytesHistory,
}

impl Ledger {
    pub fn new(settings: &Settings, start: u64) -> Self {
        let sample_bytes = settings.sample_bytes.into();
        let live_bytes = LiveBytesHistory::new(start);
        let totals = Totals {
            accounts: Accounts::default(),
            sample_bytes,
            live_bytes,
        };
        Self {
            heaps: FxHashMap::default(),
            totals,
            sizes: Vec::new(),
            older_frees: settings.starts_midway.then(OlderFrees::default),
        }
    }

    pub fn has_started(&self, time: u64) -> bool {
        time >= self.totals.live_bytes.start
    }

    /// Sets the time of the events that follow. `builder` must have these [`metrics`].
    #[inline]
    pub fn advance(&mut self, time: u64, builder: &mut Builder) {
        self.totals.live_bytes.advance(time);
        self.totals
            .accounts
            .advance(self.totals.live_bytes.now, builder);
    }

    /// Returns the account of this site on the event's thread. `site` is `None` if the call came
    /// from unknown code.
    pub fn account(&mut self, event: &HeapEvent, site: Option<Key>) -> AccountId {
        self.totals.accounts.open(site, event.thread())
    }

    /// Frees a block. Freeing an unknown block changes no metric.
    #[inline]
    pub fn free(&mut self, event: &HeapEvent) {
        let block = self
            .heaps
            .get_mut(&event.heap)
            .and_then(|heap| heap.blocks.remove(&event.address));
        if let Some(older_frees) = &mut self.older_frees {
            older_frees.note_free(event, block.is_some());
        }
        if let Some(block) = block {
            self.totals.release(event.address, &block);
        }
    }

    /// Sets a block aside until its `realloc` ends. Another thread may be given its address before
    /// then.
    pub fn start_resize(&mut self, event: &HeapEvent) {
        let heap = self.heaps.entry(event.heap).or_default();
        let block = heap.blocks.remove(&event.address);
        if let Some(older_frees) = &mut self.older_frees {
            older_frees.note_free(event, block.is_some());
        }
        let Some(block) = block else {
            return;
        };
        let resize = Resize {
            address: event.address,
            block,
        };
        if let Some(earlier) = heap.resizing.insert(event.tid, resize) {
            // The end of the thread's earlier `realloc` was lost.
            self.totals.release(earlier.address, &earlier.block);
        }
    }

    /// Ends a call that failed, or that is not in the sample.
    pub fn skip(&mut self, event: &HeapEvent) {
        let heap = self.heaps.entry(event.heap).or_default();
        self.totals.end_resize(heap, event);
        if event.address != 0 {
            // If a block is still known at this address, its free was missed.
            if let Some(stale) = heap.blocks.remove(&event.address) {
                self.totals.release(event.address, &stale);
            }
            self.totals.accounts.clear_latest(event.thread());
        }
    }

    #[inline]
    pub fn allocate(&mut self, event: &HeapEvent, account: AccountId) {
        let totals = &mut self.totals;
        let heap = self.heaps.entry(event.heap).or_default();
        if !heap.resizing.is_empty() {
            totals.end_resize(heap, event);
        }
        let size = event.size.min(MAX_BLOCK_BYTES);
        let block = totals.new_block(account, size);
        // If a block is still known at this address, its free was missed.
        if let Some(stale) = heap.blocks.insert(event.address, block) {
            totals.release(event.address, &stale);
        }
        let live = totals.accounts.grow(
            account,
            event.address,
            block.count(),
            block.bytes(totals.sample_bytes),
        );
        totals.live_bytes.note(live);

        let class = (u64::BITS - size.saturating_sub(1).leading_zeros()) as usize;
        if class >= self.sizes.len() {
            self.sizes.resize(class + 1, 0);
        }
        self.sizes[class] += block.count();
    }

    /// Counts anonymous memory that the program got from `mmap`.
    pub fn map(&mut self, event: &HeapEvent, account: AccountId) {
        self.totals
            .accounts
            .map(account, event.size.min(MAX_BLOCK_BYTES));
    }

    /// Ends an address space at an exit or an exec. Its blocks count as leaked, but toward no later
    /// peak.
    pub fn end_heap(&mut self, heap: u32, builder: &mut Builder) {
        let Some(heap) = self.heaps.remove(&heap) else {
            return;
        };
        for ((account, step), bytes) in self.totals.sum_live_bytes(heap) {
            self.totals.accounts.leak(account, step, bytes, builder);
            self.totals.accounts.abandon(account, bytes);
        }
    }

    /// Adds the remaining amounts to the profile, with the history of live bytes up to `time`.
    pub fn close(mut self, time: u64, builder: &mut Builder) {
        for heap in std::mem::take(&mut self.heaps).into_values() {
            for ((account, step), bytes) in self.totals.sum_live_bytes(heap) {
                self.totals.accounts.leak(account, step, bytes, builder);
            }
        }
        self.totals.accounts.close(builder);
        builder.run().older_frees = self.older_frees.map(|older_frees| older_frees.frees);
        builder.profile.heap = Some(HeapHistory {
            live_bytes: self.totals.live_bytes.points(time),
            sizes: self.sizes,
        });
    }
}

impl Totals {
    #[inline]
    fn new_block(&mut self, account: AccountId, size: u64) -> Block {
        let is_always_recorded = size.max(1) >= self.sample_bytes;
        let amount = if is_always_recorded {
            size
        } else {
            let weight = self.sample_bytes as f64 / size.max(1) as f64;
            let count = self.accounts.estimate(account, weight, size);
            count | SAMPLED | if size == 0 { SAMPLED_EMPTY } else { 0 }
        };
        Block {
            amount,
            account,
            step: (self.live_bytes.now / FIRST_STEP) as u32,
        }
    }

    #[inline]
    fn release(&mut self, address: u64, block: &Block) {
        let live = self.accounts.shrink(
            block.account,
            address,
            block.count(),
            block.bytes(self.sample_bytes),
        );
        self.live_bytes.note(live);
    }

    /// Frees the block that the thread was resizing, or makes it live again if the call failed.
    fn end_resize(&mut self, heap: &mut Heap, event: &HeapEvent) {
        let Some(Resize { address, block }) = heap.resizing.remove(&event.tid) else {
            return;
        };
        // A resize to zero may return no address, and still frees the block.
        let has_failed = event.address == 0 && event.size != 0;
        if has_failed {
            heap.blocks.insert(address, block);
        } else {
            self.release(address, &block);
        }
    }

    /// Sums a heap's live bytes, by account and by the step in which they were allocated.
    fn sum_live_bytes(&self, Heap { blocks, resizing }: Heap) -> FxHashMap<(AccountId, u32), u64> {
        let mut sums = FxHashMap::<_, u64>::default();
        let being_resized = resizing.into_values().map(|resize| resize.block);
        for block in blocks.into_values().chain(being_resized) {
            let sum = sums.entry((block.account, block.step)).or_default();
            *sum = sum.saturating_add(block.bytes(self.sample_bytes));
        }
        sums
    }
}
