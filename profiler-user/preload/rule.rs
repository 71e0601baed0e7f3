//! The packed unwind rule of one return address, which says how to find the caller's frame.

/// From the lowest bits: four flags, the offset of the canonical frame address (CFA) from its base
/// register, and in 16 bits each the offsets from the CFA of the saved frame pointer and of the
/// return address.
#[derive(Clone, Copy)]
pub struct Rule(pub u64);

const FROM_SP: u64 = 1;
const FROM_FP: u64 = 2;
const OUTERMOST: u64 = 4;
/// Set only in a frame's copy of a rule, if unwinding from that frame depends on its frame pointer.
const NEEDS_FP: u64 = 8;
const FLAG_BITS: u32 = 4;

impl Rule {
    /// The rule of code that only lineheat's own unwinder can handle.
    pub const UNKNOWN: Self = Self(0);
    pub const OUTERMOST: Self = Self(OUTERMOST);

    /// Packs the three offsets, or returns `None` if one does not fit. `fp` is 0 where the function
    /// leaves the frame pointer alone.
    pub fn new(is_from_fp: bool, cfa: i64, fp: i64, pc: i64) -> Option<Self> {
        let cfa = u64::try_from(cfa)
            .ok()
            .filter(|&cfa| cfa < 1 << (32 - FLAG_BITS))?;
        let fp = u64::from(i16::try_from(fp).ok()? as u16);
        let pc = u64::from(i16::try_from(pc).ok()? as u16);
        let base = if is_from_fp { FROM_FP } else { FROM_SP };
        Some(Self(pc << 48 | fp << 32 | cfa << FLAG_BITS | base))
    }

    /// Returns the CFA, or `None` if the rule is unknown or the frame is the outermost.
    #[inline(always)]
    pub fn cfa(self, sp: usize, fp: usize) -> Option<usize> {
        let base = if self.0 & FROM_FP != 0 { fp } else { sp };
        (self.0 & (FROM_SP | FROM_FP) != 0)
            .then_some(base.wrapping_add((self.0 as u32 >> FLAG_BITS) as usize))
    }

    /// Returns the address of the caller's frame pointer, if the function saved it.
    #[inline(always)]
    pub fn fp_at(self, cfa: usize) -> Option<usize> {
        let offset = (self.0 >> 32) as i16;
        (offset != 0).then_some(cfa.wrapping_add_signed(offset.into()))
    }

    /// Returns the address at which the return address is stored.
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

    /// Sets [`NEEDS_FP`] if the rule uses the frame pointer, if it passes the frame pointer on
    /// unchanged to a caller that needs it, or if a stack copy starts at this frame.
    #[inline(always)]
    pub fn mark_fp_use(self, caller_needs_fp: bool, starts_copy: bool) -> Self {
        let needs_fp =
            starts_copy || self.0 & FROM_FP != 0 || (caller_needs_fp && self.fp_at(0).is_none());
        Self(self.0 | if needs_fp { NEEDS_FP } else { 0 })
    }
}
