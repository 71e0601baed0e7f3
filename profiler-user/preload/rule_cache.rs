//! Caches the unwind rule of each return address. All threads share the cache without a lock.

use crate::{cfi, lane::Lane, maps, rule::Rule};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const MAX_ENTRIES: usize = 1 << 16;
const MIN_ENTRIES: usize = 1 << 8;

/// Each entry holds a rule, and the rule xor its key. If two threads write an entry at once, the
/// mixed result matches no key.
static ENTRIES: [[AtomicU64; 2]; MAX_ENTRIES] =
    [const { [const { AtomicU64::new(0) }; 2] }; MAX_ENTRIES];
/// Selects the part of `ENTRIES` that is in use. The part grows with the misses, so a short process
/// touches only one page.
static MASK: AtomicUsize = AtomicUsize::new(MIN_ENTRIES - 1);
static MISSES: AtomicUsize = AtomicUsize::new(0);

/// Returns the rule for the return address `pc`. Entries from an earlier `generation` of the
/// mappings do not match.
#[inline(always)]
pub fn at(pc: usize, generation: usize, lane: &mut Lane) -> Rule {
    const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
    let entry = &ENTRIES[(pc.wrapping_mul(GOLDEN_RATIO) >> 48) & MASK.load(Relaxed)];
    let key = (pc ^ generation.wrapping_mul(GOLDEN_RATIO)) as u64;
    let rule = entry[0].load(Relaxed);
    if entry[1].load(Relaxed) ^ rule == key {
        Rule(rule)
    } else {
        fill(entry, key, pc, lane)
    }
}

#[cold]
#[inline(never)]
fn fill(entry: &[AtomicU64; 2], key: u64, pc: usize, lane: &mut Lane) -> Rule {
    let Some(code) = maps::code_at(pc.wrapping_sub(1), lane) else {
        return Rule::UNKNOWN;
    };
    let rule = code
        .eh_frame_header()
        .and_then(|index| cfi::rule(&index, pc))
        .unwrap_or(Rule::UNKNOWN);
    entry[0].store(rule.0, Relaxed);
    entry[1].store(rule.0 ^ key, Relaxed);
    let misses = MISSES.fetch_add(1, Relaxed);
    if misses.is_power_of_two() {
        MASK.store((4 * misses).clamp(MIN_ENTRIES, MAX_ENTRIES) - 1, Relaxed);
    }
    rule
}
