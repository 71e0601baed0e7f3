//! Choosing the blocks of the sample, and knowing them again when they are freed.

use crate::{image, machine::Thread, protocol::Shared};
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

const BUCKET_BITS: u32 = 14;
const PLACES: usize = 8;
/// In a count: the bucket was once full, so any address may be in the sample.
const OVERFLOWED: u8 = 0x80;

/// Small enough to stay in the cache, and all that most calls to `free` look at.
static COUNTS: [AtomicU8; 1 << BUCKET_BITS] = [const { AtomicU8::new(0) }; 1 << BUCKET_BITS];
static BUCKETS: [[AtomicUsize; PLACES]; 1 << BUCKET_BITS] =
    [const { [const { AtomicUsize::new(0) }; PLACES] }; 1 << BUCKET_BITS];

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A block is taken with a chance in proportion to its size.
#[inline(always)]
pub fn takes(thread: &Thread, size: u64, sample_bytes: u32) -> bool {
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

/// Each thread of each image needs its own, or like workers would all take the same blocks.
#[cold]
fn seed() -> u64 {
    let cookie = |shared: &Shared| shared.control.cookie.load(Relaxed);
    let tid = image::counting()
        .and_then(|shared| Some(cookie(shared) ^ u64::from(image::introduce(shared)?)));
    let mix = |value: u64| (value ^ value >> 32).wrapping_mul(GOLDEN_RATIO);
    mix(mix(tid.unwrap_or(1) ^ u64::from(image::id()) << 32))
}

#[inline(always)]
fn bucket_of(address: usize) -> usize {
    ((address as u64).wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - BUCKET_BITS)) as usize
}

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
    match exchange(bucket, 0, address) {
        true => COUNTS[bucket].fetch_add(1, Relaxed),
        false => COUNTS[bucket].fetch_or(OVERFLOWED, Relaxed),
    };
}

/// Returns whether it may have been in the sample.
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
