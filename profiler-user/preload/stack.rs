//! Unwinds the caller's stack, and sends only how it differs from the lane's previous stack.
//!
//! Most outer frames are the same as in the previous call. They are reused without a rule lookup,
//! but only after their return addresses have been read again. At the first frame that has no
//! simple rule, up to 16 KiB of the remaining stack is copied for lineheat's own unwinder. No frame
//! pointers are needed.

use crate::{
    lane::{Lane, PART_WORDS},
    machine::{self, ADDRESS_MASK, Caller},
    maps,
    protocol::{COPY_HEAD_WORDS, LANES, MAX_COPY_WORDS, MAX_FRAMES, end, kind},
    rule::Rule,
    rule_cache,
    system::{self, PAGE},
};
use core::{
    ops::Range,
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed},
};

/// The size of the cache of pages that are known to be readable.
const KNOWN_PAGES: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct Frame {
    pc: usize,
    sp: usize,
    fp: usize,
    rule: Rule,
}

/// The registers that unwinding tracks.
#[derive(Clone, Copy)]
struct Registers {
    pc: usize,
    sp: usize,
    fp: usize,
}

/// The result of unwinding. The new stack is the first `kept` frames of the previous one, followed
/// by the frames from `first_new` to the end of the buffer.
#[derive(Clone, Copy)]
struct Unwound {
    kept: usize,
    first_new: usize,
    /// One of the constants in [`end`].
    end: u64,
}

/// A lane's memory for unwinding. It is mapped at first use, and the child of a fork inherits it.
#[repr(C)]
pub struct UnwindBuffer {
    /// Pages that are known to be readable. Every read is checked, because a wrong unwind table
    /// must not crash the target.
    pages: [usize; KNOWN_PAGES],
    /// The previous stack fills the array from the start, outermost first. New frames are collected
    /// from the end downwards.
    frames: [Frame; MAX_FRAMES],
    /// The stack copy that the reader has, and space for the next one.
    copy: [usize; MAX_COPY_WORDS],
    next_copy: [usize; MAX_COPY_WORDS],
}

static BUFFERS: [AtomicPtr<UnwindBuffer>; LANES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; LANES];
static MAIN_TOP: AtomicUsize = AtomicUsize::new(0);

/// Sets the address above which the main thread has no frames.
pub fn set_main_top(address: usize) {
    MAIN_TOP.store(address, Relaxed);
}

/// Returns the address ranges of the unwind buffers that have been mapped.
pub fn unwind_buffers() -> impl Iterator<Item = Range<usize>> {
    let starts = BUFFERS
        .iter()
        .map(|buffer| buffer.load(Relaxed).addr())
        .filter(|&start| start != 0);
    starts.map(|start| start..start + size_of::<UnwindBuffer>())
}

/// Whether the address lies in the frames that the main thread has now, which tells without a
/// system call that it can be read. The kernel keeps other mappings at least `GUARD_GAP` away from
/// that stack.
#[cold]
fn is_in_main_frames(address: usize) -> bool {
    const GUARD_GAP: usize = 1 << 20;
    let local = 0u8;
    let frames = ptr::from_ref(core::hint::black_box(&local)).addr()..MAIN_TOP.load(Relaxed);
    frames.len() < GUARD_GAP && frames.contains(&address)
}

/// Describes the stack that the reader has for a lane. All zeroes mean that it has none.
#[derive(Clone, Copy, Default)]
pub struct SentStack {
    /// The number of frames.
    depth: usize,
    /// The number of words in the stack copy.
    copied: usize,
    end: u64,
    generation: usize,
}

impl UnwindBuffer {
    /// Reads a word of the stack, or returns `None` if that could fault.
    #[inline(always)]
    fn read(&mut self, address: usize) -> Option<usize> {
        let page = address | (PAGE - 1);
        let index = address / PAGE % KNOWN_PAGES;
        if !address.is_multiple_of(8) {
            return None;
        } else if self.pages[index] != page {
            self.pages[index] =
                (is_in_main_frames(address) || system::is_readable(address)).then_some(page)?;
        }
        // SAFETY: the address is aligned, and its page is readable.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    /// Returns the registers of the frame's caller, or `None` unless the rule leads further up the
    /// stack.
    #[inline(always)]
    fn caller_of(&mut self, Frame { sp, fp, rule, .. }: Frame) -> Option<Registers> {
        let cfa = rule.cfa(sp, fp).filter(|&cfa| cfa > sp)?;
        let fp = rule.fp_at(cfa).map_or(Some(fp), |at| self.read(at))?;
        let pc = self.read(rule.pc_at(cfa))? & ADDRESS_MASK;
        Some(Registers { pc, sp: cfa, fp })
    }

    /// Checks the previous stack's frames up to `index` against memory. Returns the index of the
    /// innermost caller that has changed.
    #[inline(always)]
    fn first_change(&self, index: usize) -> Option<usize> {
        let frames = self.frames.get(..=index)?;
        frames.windows(2).rposition(|pair| {
            let caller = &pair[0];
            let rule = pair[1].rule;
            // SAFETY: unwinding read these words before, and would read them now, as all frames
            // below are unchanged.
            let word = |address| unsafe { (address as *const usize).read_volatile() };
            word(rule.pc_at(caller.sp)) & ADDRESS_MASK != caller.pc
                || (caller.rule.needs_fp()
                    && rule
                        .fp_at(caller.sp)
                        .is_some_and(|at| word(at) != caller.fp))
        })
    }

    /// Copies the stack from a frame upwards, given that the previous copy had `copied` words.
    /// Returns the number of unchanged words, and the new length.
    fn copy_from(&mut self, Frame { pc, sp, fp, .. }: Frame, copied: usize) -> (usize, usize) {
        let limit = sp + 8 * (MAX_COPY_WORDS - COPY_HEAD_WORDS);
        // A thread's TLS lies just above its stack.
        let tops = [
            MAIN_TOP.load(Relaxed),
            ptr::from_ref(machine::thread()).addr(),
        ];
        let top = tops.into_iter().find(|top| (sp..limit).contains(top));
        self.next_copy[..COPY_HEAD_WORDS].copy_from_slice(&[pc, sp, fp, top.is_some().into()]);
        let mut count = COPY_HEAD_WORDS;
        match top.or_else(|| is_in_main_frames(sp).then_some(limit)) {
            Some(end) => {
                let mut addresses = (sp..end).step_by(8);
                while let Some(word) = addresses.next().and_then(|address| self.read(address)) {
                    self.next_copy[count % MAX_COPY_WORDS] = word;
                    count += 1;
                }
            }
            // The copy may run past a coroutine's stack, into memory that can be unmapped at any
            // moment.
            None => {
                count += system::read_safely(
                    machine::thread().tid.get(),
                    sp,
                    &mut self.next_copy[count..],
                )
            }
        }
        let same = self
            .copy
            .iter()
            .zip(&self.next_copy)
            .take(count.min(copied))
            .take_while(|(old, new)| old == new)
            .count();
        for (old, &new) in self
            .copy
            .iter_mut()
            .zip(&self.next_copy)
            .take(count)
            .skip(same)
        {
            *old = new;
        }
        (same, count)
    }

    /// Moves the new frames to their place after the kept ones, and marks the frames whose frame
    /// pointer matters.
    #[inline(always)]
    fn append_new_frames(
        &mut self,
        Unwound {
            kept,
            first_new,
            end,
        }: Unwound,
    ) {
        let mut is_fp_needed = match self.frames.get(kept.wrapping_sub(1)) {
            Some(innermost_kept) => innermost_kept.rule.needs_fp(),
            None => end == end::COPY,
        };
        for (to, from) in (kept..).zip(first_new..MAX_FRAMES) {
            let frame = self.frames[from];
            let starts_copy = to == 0 && end == end::COPY;
            let rule = frame.rule.mark_fp_use(is_fp_needed, starts_copy);
            self.frames[to % MAX_FRAMES] = Frame { rule, ..frame };
            is_fp_needed = rule.needs_fp();
        }
    }
}

impl Lane {
    /// Returns the lane's unwind buffer, or `None` if it cannot be mapped.
    #[inline(always)]
    pub fn unwind_buffer(&self) -> Option<&'static mut UnwindBuffer> {
        let buffer = &BUFFERS[usize::from(self.index)];
        if buffer.load(Relaxed).is_null() {
            buffer.store(system::map(size_of::<UnwindBuffer>())?.cast(), Relaxed);
        }
        // SAFETY: the buffer is valid as zeroes, and only the holder of its lane uses it.
        unsafe { buffer.load(Relaxed).as_mut() }
    }

    /// Sends a call whose stack is truncated after the caller, for when there is no unwind buffer.
    #[cold]
    fn send_caller_only(
        &mut self,
        kind: u8,
        address: usize,
        size: u64,
        caller: &Caller,
    ) -> Option<()> {
        // Looking up the rule tells lineheat of the caller's code, if that is new.
        rule_cache::at(caller.pc, maps::generation(), self);
        self.send(
            kind,
            [address as u64, size, end::LIMIT, 0, caller.pc as u64],
        )
    }

    /// Unwinds from `caller` until the stack ends, or joins the `last` stack.
    ///
    /// The `% MAX_FRAMES` in the indices changes no value, and only removes the bounds checks.
    #[inline(always)]
    fn unwind(
        &mut self,
        buffer: &mut UnwindBuffer,
        caller: &Caller,
        last: SentStack,
        generation: usize,
    ) -> Unwound {
        let limit = match self.shared.control.stack_bytes.load(Relaxed) {
            0 => usize::MAX,
            bytes => caller.sp() + bytes as usize,
        };
        // The number of previous frames that may still be on the stack. A truncated stack is not
        // reused.
        let mut old = if last.end == end::LIMIT {
            0
        } else {
            last.depth
        };
        let mut first_new = MAX_FRAMES;
        let mut registers = Registers {
            pc: caller.pc,
            sp: caller.sp(),
            fp: caller.fp,
        };
        let end = loop {
            let Registers { pc, sp, fp } = registers;
            while old != 0 && buffer.frames[(old - 1) % MAX_FRAMES].sp < sp {
                old -= 1;
            }
            if let Some(previous) = buffer.frames.get(old.wrapping_sub(1))
                && (previous.sp, previous.pc) == (sp, pc)
                && (previous.fp == fp || !previous.rule.needs_fp())
            {
                match buffer.first_change(old - 1) {
                    Some(changed) => old = changed + 1,
                    None => {
                        return Unwound {
                            kept: old,
                            first_new,
                            end: last.end,
                        };
                    }
                }
            }
            if first_new == 0 || sp > limit {
                break end::LIMIT;
            }
            first_new -= 1;
            // In a very deep stack, the new frames overwrite previous ones.
            old = old.min(first_new);
            let rule = rule_cache::at(pc, generation, self);
            let frame = Frame { pc, sp, fp, rule };
            buffer.frames[first_new % MAX_FRAMES] = frame;
            match buffer.caller_of(frame) {
                Some(Registers { pc: 0, .. }) => break end::NOTHING,
                Some(next) => registers = next,
                None if rule.is_outermost() => break end::NOTHING,
                None => break end::COPY,
            }
        };
        Unwound {
            kept: 0,
            first_new,
            end,
        }
    }

    /// Sends a call that returned memory, with its stack.
    #[inline(always)]
    pub fn send_call(
        &mut self,
        kind: u8,
        address: usize,
        size: u64,
        caller: &Caller,
    ) -> Option<()> {
        let Some(buffer) = self.unwind_buffer() else {
            return self.send_caller_only(kind, address, size, caller);
        };
        let generation = maps::generation();
        // The lane's record of the last stack is cleared until this one is sent, so that after a
        // loss the next stack is sent whole.
        let mut last = core::mem::take(&mut self.state.stack);
        if last.generation != generation {
            last = SentStack {
                end: end::LIMIT,
                ..SentStack::default()
            };
        }
        let unwound = self.unwind(buffer, caller, last, generation);
        buffer.append_new_frames(unwound);
        let Unwound {
            mut kept,
            first_new,
            end,
        } = unwound;
        let depth = kept + MAX_FRAMES - first_new;

        let mut copied = last.copied;
        if end == end::COPY {
            let same;
            (same, copied) = buffer.copy_from(buffer.frames[0], copied);
            if (same, copied) != (last.copied, last.copied) {
                self.send_list(kind::COPIED, buffer.copy.get(..copied)?, same, |&word| word)?;
            }
        }
        let frames = buffer.frames.get(..depth)?;
        if depth - kept > PART_WORDS {
            self.send_list(kind::FRAMES, frames, kept, |frame| frame.pc)?;
            kept = depth;
        }
        let addresses = frames.get(kept..)?.iter().map(|frame| frame.pc as u64);
        self.send_with(kind, [address as u64, size, end, kept as u64], addresses)?;
        self.state.stack = SentStack {
            depth,
            copied,
            end,
            generation,
        };
        Some(())
    }
}
