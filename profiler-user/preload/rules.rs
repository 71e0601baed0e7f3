//! How each return address leads to its caller, in a cache that all threads share without a lock.

use crate::{cfi, lane::Lane, maps};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// From the lowest bits: flags, the offset of the canonical frame address, and in 16 bits each the
/// offsets from there of the saved frame pointer and return address.
#[derive(Clone, Copy)]
pub struct Rule(u64);

const FROM_SP: u64 = 1;
const FROM_FP: u64 = 2;
const OUTERMOST: u64 = 4;
/// In a frame's copy of a rule: the way on from there depends on its frame pointer.
const NEEDS_FP: u64 = 8;
const FLAG_BITS: u32 = 4;

impl Rule {
    /// Only lineheat's own unwinder can tell.
    pub const UNKNOWN: Self = Self(0);
    pub const OUTERMOST: Self = Self(OUTERMOST);

    /// `fp` is 0 where the function leaves the frame pointer alone.
    pub fn new(is_from_fp: bool, cfa: i64, fp: i64, pc: i64) -> Option<Self> {
        let cfa = u64::try_from(cfa)
            .ok()
            .filter(|&cfa| cfa < 1 << (32 - FLAG_BITS))?;
        let [fp, pc] = [i16::try_from(fp).ok()?, i16::try_from(pc).ok()?]
            .map(|offset| u64::from(offset as u16));
        Some(Self(
            pc << 48 | fp << 32 | cfa << FLAG_BITS | if is_from_fp { FROM_FP } else { FROM_SP },
        ))
    }

    #[inline(always)]
    pub fn cfa(self, sp: usize, fp: usize) -> Option<usize> {
        let base = if self.0 & FROM_FP != 0 { fp } else { sp };
        (self.0 & (FROM_SP | FROM_FP) != 0)
            .then_some(base.wrapping_add((self.0 as u32 >> FLAG_BITS) as usize))
    }

    #[inline(always)]
    pub fn fp_at(self, cfa: usize) -> Option<usize> {
        let offset = (self.0 >> 32) as i16;
        (offset != 0).then_some(cfa.wrapping_add_signed(offset.into()))
    }

    #[inline(always)]
    pub fn pc_at(self, cfa: usize) -> usize {
        cfa.wrapping_add_signed(((self.0 >> 48) as i16).into())
    }

    pub fn is_outermost(self) -> bool {
        self.0 & OUTERMOST != 0
    }

    #[inline(always)]
    pub fn needs_fp(self) -> bool {
        self.0 & NEEDS_FP != 0
    }

    /// The rule of a frame whose caller may need its own frame pointer, or where a copy starts.
    #[inline(always)]
    pub fn below(self, caller_needs_fp: bool, starts_copy: bool) -> Self {
        let needs_fp =
            starts_copy || self.0 & FROM_FP != 0 || (caller_needs_fp && self.fp_at(0).is_none());
        Self(self.0 | if needs_fp { NEEDS_FP } else { 0 })
    }
}

const MAX_ENTRIES: usize = 1 << 16;
const FEWEST_ENTRIES: usize = 1 << 8;

/// A rule, and its key xor the rule. An entry that two threads tore apart matches no key.
static ENTRIES: [[AtomicU64; 2]; MAX_ENTRIES] =
    [const { [const { AtomicU64::new(0) }; 2] }; MAX_ENTRIES];
/// The part in use grows with the misses, so that a short process touches one page.
static MASK: AtomicUsize = AtomicUsize::new(FEWEST_ENTRIES - 1);
static MISSES: AtomicUsize = AtomicUsize::new(0);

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
        .index()
        .and_then(|index| cfi::rule(&index, pc))
        .unwrap_or(Rule::UNKNOWN);
    entry[0].store(rule.0, Relaxed);
    entry[1].store(rule.0 ^ key, Relaxed);
    let misses = MISSES.fetch_add(1, Relaxed);
    if misses.is_power_of_two() {
        MASK.store((4 * misses).clamp(FEWEST_ENTRIES, MAX_ENTRIES) - 1, Relaxed);
    }
    rule
}
