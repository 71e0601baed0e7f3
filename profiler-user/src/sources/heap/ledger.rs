//! The live blocks, and the metrics of each site. Memory follows the live set.

mod accounts;
#[cfg(test)]
mod tests;

pub use accounts::AccountId;

use super::{Settings, timeline::Timeline};
use accounts::Accounts;
use lineheat_model::profile::{
    Accuracy, Attribution, Builder, Combine, FIRST_STEP, HeapHistory, Key, Metric, Unit, heap,
};
use rustc_hash::FxHashMap;
use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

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

/// `sample_bytes` is 0 where every allocation is taken.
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

/// One end of a call to the allocator.
#[derive(Clone, Copy, Default)]
pub struct Event {
    /// Any number that names the address space.
    pub heap: u32,
    pub tid: u32,
    /// The block that is given or taken. It is 0 where a call failed.
    pub address: u64,
    /// The bytes asked for.
    pub size: u64,
}

#[derive(Clone, Copy)]
struct Block {
    /// Its bytes, or with [`SAMPLED`] how many blocks it stands for.
    amount: u64,
    account: AccountId,
    /// When it was allocated, in the finest steps.
    step: u32,
}

const SAMPLED: u64 = 1 << 63;
const SAMPLED_EMPTY: u64 = 1 << 62;
/// No address space holds more.
const LARGEST_BLOCK: u64 = 1 << 56;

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

/// Keeps the blocks of a page together, since allocators hand them out together.
#[derive(Default)]
struct ByPage(u64);

impl Hasher for ByPage {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only addresses are hashed");
    }

    fn write_u64(&mut self, address: u64) {
        let mix = |value: u64| value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The table takes its place from the low bits, and a tag from the highest seven.
        self.0 = ((mix(address >> 12) >> 32) + (address >> 4 & 0xff)) | (mix(address) & 0x7f << 57);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// One address space.
#[derive(Default)]
struct Heap {
    blocks: HashMap<u64, Block, BuildHasherDefault<ByPage>>,
    /// By thread, the block that it is resizing, with its address.
    resizing: FxHashMap<u32, (u64, Block)>,
}

pub struct Ledger {
    heaps: FxHashMap<u32, Heap>,
    books: Books,
    sizes: Vec<u64>,
    /// Present if blocks can be from before the start.
    older: Option<Older>,
}

/// Counts the frees of blocks that are not known.
#[derive(Default)]
struct Older {
    frees: u64,
    /// By thread, since one function that frees may call another.
    latest: FxHashMap<u32, u64>,
}

impl Older {
    #[cold]
    fn note_free(&mut self, event: &Event, is_known: bool) {
        self.frees += u64::from(
            self.latest.insert(event.tid, event.address) != Some(event.address) && !is_known,
        );
    }
}

/// All that is not kept by address.
struct Books {
    accounts: Accounts,
    sample_bytes: u64,
    live_bytes: Timeline,
}

impl Ledger {
    pub fn new(settings: &Settings, start: u64) -> Self {
        let sample_bytes = settings.sample_bytes.into();
        let live_bytes = Timeline::new(start);
        let books = Books {
            accounts: Accounts::default(),
            sample_bytes,
            live_bytes,
        };
        Self {
            heaps: FxHashMap::default(),
            books,
            sizes: Vec::new(),
            older: settings.starts_midway.then(Older::default),
        }
    }

    pub fn has_started(&self, time: u64) -> bool {
        time >= self.books.live_bytes.start
    }

    /// Sets the time of the events that follow. `builder` must have these [`metrics`].
    #[inline]
    pub fn advance(&mut self, time: u64, builder: &mut Builder) {
        self.books.live_bytes.advance(time);
        self.books
            .accounts
            .advance(self.books.live_bytes.now, builder);
    }

    /// `site` is `None` if the call came from no known code.
    pub fn account(&mut self, event: &Event, site: Option<Key>) -> AccountId {
        self.books.accounts.open(site, (event.heap, event.tid))
    }

    /// A block from before the recording, or from before a fork, is not known and changes nothing.
    #[inline]
    pub fn free(&mut self, event: &Event) {
        let block = self
            .heaps
            .get_mut(&event.heap)
            .and_then(|heap| heap.blocks.remove(&event.address));
        self.older
            .iter_mut()
            .for_each(|older| older.note_free(event, block.is_some()));
        block.inspect(|block| self.books.release(event.address, block));
    }

    /// Sets the block aside until the call ends.
    pub fn start_resize(&mut self, event: &Event) {
        let heap = self.heaps.entry(event.heap).or_default();
        let block = heap.blocks.remove(&event.address);
        self.older
            .iter_mut()
            .for_each(|older| older.note_free(event, block.is_some()));
        // The end of the earlier call was lost.
        if let Some((address, earlier)) =
            block.and_then(|block| heap.resizing.insert(event.tid, (event.address, block)))
        {
            self.books.release(address, &earlier);
        }
    }

    /// For a call that failed, or is not in the sample.
    pub fn pass_over(&mut self, event: &Event) {
        let heap = self.heaps.entry(event.heap).or_default();
        self.books.end_resize(heap, event);
        if event.address != 0 {
            heap.blocks
                .remove(&event.address)
                .inspect(|unseen| self.books.release(event.address, unseen));
            self.books.accounts.clear_latest((event.heap, event.tid));
        }
    }

    #[inline]
    pub fn allocate(&mut self, event: &Event, account: AccountId) {
        let books = &mut self.books;
        let heap = self.heaps.entry(event.heap).or_default();
        if !heap.resizing.is_empty() {
            books.end_resize(heap, event);
        }
        let size = event.size.min(LARGEST_BLOCK);
        let amount = match size.max(1) >= books.sample_bytes {
            true => size,
            false => {
                let count = books.accounts.estimate(
                    account,
                    books.sample_bytes as f64 / size.max(1) as f64,
                    size,
                );
                count | SAMPLED | if size == 0 { SAMPLED_EMPTY } else { 0 }
            }
        };
        let block = Block {
            amount,
            account,
            step: (books.live_bytes.now / FIRST_STEP) as u32,
        };
        // A block that is still known here was freed unseen.
        heap.blocks
            .insert(event.address, block)
            .inspect(|unseen| books.release(event.address, unseen));
        let live = books.accounts.grow(
            account,
            event.address,
            block.count(),
            block.bytes(books.sample_bytes),
        );
        books.live_bytes.note(live);

        let class = (u64::BITS - size.saturating_sub(1).leading_zeros()) as usize;
        if class >= self.sizes.len() {
            self.sizes.resize(class + 1, 0);
        }
        self.sizes[class] += block.count();
    }

    pub fn map(&mut self, event: &Event, account: AccountId) {
        self.books
            .accounts
            .map(account, event.size.min(LARGEST_BLOCK));
    }

    /// At an exit or exec, the blocks count as leaked, but toward no later peak.
    pub fn end_heap(&mut self, heap: u32, builder: &mut Builder) {
        let books = &mut self.books;
        for ((account, step), bytes) in self
            .heaps
            .remove(&heap)
            .map(|heap| books.sum_up(heap))
            .unwrap_or_default()
        {
            books.accounts.leak(account, step, bytes, builder);
            books.accounts.abandon(account, bytes);
        }
    }

    /// Enters all that is left, and the history up to `time`.
    pub fn close(mut self, time: u64, builder: &mut Builder) {
        for heap in std::mem::take(&mut self.heaps).into_values() {
            for ((account, step), bytes) in self.books.sum_up(heap) {
                self.books.accounts.leak(account, step, bytes, builder);
            }
        }
        self.books.accounts.close(builder);
        builder.run().older_frees = self.older.map(|older| older.frees);
        builder.profile.heap = Some(HeapHistory {
            live_bytes: self.books.live_bytes.points(time),
            sizes: self.sizes,
        });
    }
}

impl Books {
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

    fn end_resize(&mut self, heap: &mut Heap, event: &Event) {
        match heap.resizing.remove(&event.tid) {
            // A resize to nothing frees the block. Any other that gives no address has failed.
            Some((address, block)) if event.address == 0 && event.size != 0 => {
                drop(heap.blocks.insert(address, block))
            }
            Some((address, block)) => self.release(address, &block),
            None => {}
        }
    }

    /// The live bytes, by account and by when they were allocated.
    fn sum_up(&self, Heap { blocks, resizing }: Heap) -> FxHashMap<(AccountId, u32), u64> {
        let mut sums = FxHashMap::<_, u64>::default();
        for block in blocks
            .into_values()
            .chain(resizing.into_values().map(|(_, block)| block))
        {
            let sum = sums.entry((block.account, block.step)).or_default();
            *sum = sum.saturating_add(block.bytes(self.sample_bytes));
        }
        sums
    }
}
