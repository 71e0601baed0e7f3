//! Chooses the blocks that `--sample-bytes` records, and recognises them when they are freed.
//!
//! The addresses of sampled blocks are kept in a fixed hash table without a lock, so that other
//! frees need no record.

use crate::{image, machine::ThreadLocals, protocol::Shared};
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

const BUCKET_BITS: u32 = 14;
const BUCKET_SIZE: usize = 8;
/// The bit in a count which says that the bucket was once full, so any of its addresses may be in
/// the sample.
const OVERFLOWED: u8 = 0x80;

/// The number of addresses in each bucket. Most calls to `free` read only this array, which is
/// small enough to stay in the cache.
static COUNTS: [AtomicU8; 1 << BUCKET_BITS] = [const { AtomicU8::new(0) }; 1 << BUCKET_BITS];
static BUCKETS: [[AtomicUsize; BUCKET_SIZE]; 1 << BUCKET_BITS] =
    [const { [const { AtomicUsize::new(0) }; BUCKET_SIZE] }; 1 << BUCKET_BITS];

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Decides whether to record a block, with a probability of `size / sample_bytes`.
#[inline(always)]
pub fn should_sample(thread: &ThreadLocals, size: u64, sample_bytes: u32) -> bool {
    const MULTIPLIER: u64 = 0xd134_2543_de82_ef95;
    let state = if thread.image.get() == image::id() && thread.random.get() != 0 {
        thread.random.get()
    } else {
        seed()
    };
    thread
        .random
        .set(state.wrapping_mul(MULTIPLIER).wrapping_add(1));
    ((state >> 32) * u64::from(sample_bytes)) >> 32 < size.max(1)
}

/// Returns a seed that differs for each thread of each image. Otherwise identical workers would all
/// sample the same blocks.
#[cold]
fn seed() -> u64 {
    let cookie = |shared: &Shared| shared.control.cookie.load(Relaxed);
    let tid = image::counting()
        .and_then(|shared| Some(cookie(shared) ^ u64::from(image::register_thread(shared)?)));
    let mix = |value: u64| (value ^ value >> 32).wrapping_mul(GOLDEN_RATIO);
    mix(mix(tid.unwrap_or(1) ^ u64::from(image::id()) << 32))
}

#[inline(always)]
fn bucket_of(address: usize) -> usize {
    ((address as u64).wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - BUCKET_BITS)) as usize
}

/// Replaces `old` with `new` in the bucket. Returns whether `old` was found.
fn exchange(bucket: usize, old: usize, new: usize) -> bool {
    let is_swapped =
        |place: &AtomicUsize| place.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
    BUCKETS[bucket]
        .iter()
        .filter(|place| place.load(Relaxed) == old)
        .any(is_swapped)
}

pub fn insert(address: usize) {
    let bucket = bucket_of(address);
    if exchange(bucket, 0, address) {
        COUNTS[bucket].fetch_add(1, Relaxed);
    } else {
        COUNTS[bucket].fetch_or(OVERFLOWED, Relaxed);
    }
}

/// Forgets a block. Returns whether it may have been in the sample.
#[inline(always)]
pub fn remove(address: usize) -> bool {
    let bucket = bucket_of(address);
    let count = COUNTS[bucket].load(Relaxed);
    if count != 0 && exchange(bucket, address, 0) {
        COUNTS[bucket].fetch_sub(1, Relaxed);
        return true;
    }
    count & OVERFLOWED != 0
}
