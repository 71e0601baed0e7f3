//! Unwinding the caller's stack, and sending how it differs from the lane's last one.
//!
//! Most frames are those of the last call. They are taken over only after their return addresses have been read
//! again. From a frame that has no simple rule on, the stack is copied for lineheat's own unwinder.

use crate::{
    lane::{Lane, PART_WORDS},
    machine::{self, ADDRESS_MASK, Caller},
    maps,
    protocol::{COPY_HEAD_WORDS, LANES, MAX_COPY_WORDS, MAX_FRAMES, end, kind},
    rules::{self, Rule},
    system::{self, PAGE},
};
use core::{
    ops::Range,
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed},
};

const KNOWN_PAGES: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct Frame {
    pc: usize,
    sp: usize,
    fp: usize,
    rule: Rule,
}

/// A lane's memory. It is mapped at first use, and the child of a fork takes it over.
#[repr(C)]
pub struct Room {
    /// Those that could be read. A wrong unwind table must not crash the target.
    pages: [usize; KNOWN_PAGES],
    /// The last stack from the start, outermost first. A new one is gathered from the end.
    frames: [Frame; MAX_FRAMES],
    /// The copy that the reader has, and room for the next.
    copy: [usize; MAX_COPY_WORDS],
    next_copy: [usize; MAX_COPY_WORDS],
}

static ROOMS: [AtomicPtr<Room>; LANES] = [const { AtomicPtr::new(ptr::null_mut()) }; LANES];
static MAIN_TOP: AtomicUsize = AtomicUsize::new(0);

/// Above this the first thread has no frames.
pub fn set_main_top(address: usize) {
    MAIN_TOP.store(address, Relaxed);
}

/// The rooms that have been mapped.
pub fn rooms() -> impl Iterator<Item = Range<usize>> {
    let starts = ROOMS
        .iter()
        .map(|room| room.load(Relaxed).addr())
        .filter(|&start| start != 0);
    starts.map(|start| start..start + size_of::<Room>())
}

/// Whether the address lies in the frames that the main thread has now, which tells without a system call that it
/// can be read. The kernel keeps other mappings at least `GUARD_GAP` away from that stack.
#[cold]
fn is_in_main_frames(address: usize) -> bool {
    const GUARD_GAP: usize = 1 << 20;
    let local = 0u8;
    let frames = ptr::from_ref(core::hint::black_box(&local)).addr()..MAIN_TOP.load(Relaxed);
    frames.len() < GUARD_GAP && frames.contains(&address)
}

/// What the reader has of the lane's stack. Zeroes stand for nothing.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    depth: usize,
    copied: usize,
    end: u64,
    generation: usize,
}

impl Room {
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
        // SAFETY: it is aligned, and its page can be read.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    /// `None` unless the rule leads further up the stack.
    #[inline(always)]
    fn caller_of(&mut self, Frame { sp, fp, rule, .. }: Frame) -> Option<(usize, usize, usize)> {
        let cfa = rule.cfa(sp, fp).filter(|&cfa| cfa > sp)?;
        let fp = rule.fp_at(cfa).map_or(Some(fp), |at| self.read(at))?;
        Some((self.read(rule.pc_at(cfa))? & ADDRESS_MASK, cfa, fp))
    }

    /// Of the frames up to `index`, the innermost whose caller is another by now.
    #[inline(always)]
    fn first_change(&self, index: usize) -> Option<usize> {
        let frames = self.frames.get(..=index)?;
        frames.windows(2).rposition(|pair| {
            let caller = &pair[0];
            let rule = pair[1].rule;
            // SAFETY: unwinding read these words before, and would read them now, as all frames below are unchanged.
            let word = |address| unsafe { (address as *const usize).read_volatile() };
            word(rule.pc_at(caller.sp)) & ADDRESS_MASK != caller.pc
                || (caller.rule.needs_fp()
                    && rule
                        .fp_at(caller.sp)
                        .is_some_and(|at| word(at) != caller.fp))
        })
    }

    /// Copies the stack from a frame up to the top. Returns how many words stayed the same, and how many there are.
    fn copy_from(&mut self, Frame { pc, sp, fp, .. }: Frame, copied: usize) -> (usize, usize) {
        let most = sp + 8 * (MAX_COPY_WORDS - COPY_HEAD_WORDS);
        // A thread's own storage lies just above its stack.
        let tops = [
            MAIN_TOP.load(Relaxed),
            ptr::from_ref(machine::thread()).addr(),
        ];
        let top = tops.into_iter().find(|top| (sp..most).contains(top));
        self.next_copy[..COPY_HEAD_WORDS].copy_from_slice(&[pc, sp, fp, top.is_some().into()]);
        let mut count = COPY_HEAD_WORDS;
        match top.or_else(|| is_in_main_frames(sp).then_some(most)) {
            Some(end) => {
                let mut addresses = (sp..end).step_by(8);
                while let Some(word) = addresses.next().and_then(|address| self.read(address)) {
                    self.next_copy[count % MAX_COPY_WORDS] = word;
                    count = count + 1;
                }
            }
            // The copy may run past a coroutine's stack, into memory that can be unmapped at any moment.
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
        self.copy
            .iter_mut()
            .zip(&self.next_copy)
            .take(count)
            .skip(same)
            .for_each(|(old, &new)| *old = new);
        (same, count)
    }
}

impl Lane {
    #[inline(always)]
    pub fn room(&self) -> Option<&'static mut Room> {
        let room = &ROOMS[usize::from(self.index)];
        if room.load(Relaxed).is_null() {
            room.store(system::map(size_of::<Room>())?.cast(), Relaxed);
        }
        // SAFETY: a room is valid as zeroes, and only the holder of its lane uses it.
        unsafe { room.load(Relaxed).as_mut() }
    }

    /// With no room to unwind in, the call still counts, and its stack is truncated after the caller.
    #[cold]
    fn send_caller_only(
        &mut self,
        kind: u8,
        address: usize,
        size: u64,
        caller: &Caller,
    ) -> Option<()> {
        // Looking up the rule tells lineheat of the caller's code, if that is new.
        rules::at(caller.pc, maps::generation(), self);
        self.send(
            kind,
            [address as u64, size, end::LIMIT, 0, caller.pc as u64],
        )
    }

    /// Sends a call that gave memory, with its stack.
    #[inline(always)]
    pub fn send_call(
        &mut self,
        kind: u8,
        address: usize,
        size: u64,
        caller: &Caller,
    ) -> Option<()> {
        let Some(room) = self.room() else {
            return self.send_caller_only(kind, address, size, caller);
        };
        let generation = maps::generation();
        // If anything is lost, the next stack is sent whole.
        let last = Some(core::mem::take(&mut self.state.stack))
            .filter(|last| last.generation == generation);
        let last = last.unwrap_or(Stack {
            end: end::LIMIT,
            ..Stack::default()
        });
        let limit = match self.shared.control.stack_bytes.load(Relaxed) {
            0 => usize::MAX,
            bytes => caller.sp() + bytes as usize,
        };
        // The old frames that may still stand, and the first place of the new ones.
        let mut old = if last.end == end::LIMIT {
            0
        } else {
            last.depth
        };
        let mut new = MAX_FRAMES;
        let mut pc = caller.pc;
        let mut sp = caller.sp();
        let mut fp = caller.fp;
        let (kept, end) = loop {
            while old != 0 && room.frames[(old - 1) % MAX_FRAMES].sp < sp {
                old -= 1;
            }
            if let Some(met) = room.frames.get(old.wrapping_sub(1))
                && (met.sp, met.pc) == (sp, pc)
                && (met.fp == fp || !met.rule.needs_fp())
            {
                match room.first_change(old - 1) {
                    Some(caller) => old = caller + 1,
                    None => break (old, last.end),
                }
            }
            if new == 0 || sp > limit {
                break (0, end::LIMIT);
            }
            new -= 1;
            old = old.min(new);
            let frame = Frame {
                pc,
                sp,
                fp,
                rule: rules::at(pc, generation, self),
            };
            room.frames[new % MAX_FRAMES] = frame;
            match room.caller_of(frame) {
                Some((0, ..)) => break (0, end::NOTHING),
                Some(caller) => (pc, sp, fp) = caller,
                None => {
                    break (
                        0,
                        if frame.rule.is_outermost() {
                            end::NOTHING
                        } else {
                            end::COPY
                        },
                    );
                }
            }
        };

        let depth = kept + MAX_FRAMES - new;
        let mut is_fp_needed = room
            .frames
            .get(kept.wrapping_sub(1))
            .map_or(end == end::COPY, |met| met.rule.needs_fp());
        for (to, from) in (kept..).zip(new..MAX_FRAMES) {
            let frame = room.frames[from];
            let rule = frame.rule.below(is_fp_needed, to == 0 && end == end::COPY);
            room.frames[to % MAX_FRAMES] = Frame { rule, ..frame };
            is_fp_needed = rule.needs_fp();
        }
        let mut copied = last.copied;
        if end == end::COPY {
            let same;
            (same, copied) = room.copy_from(room.frames[0], copied);
            if (same, copied) != (last.copied, last.copied) {
                self.send_list(kind::COPIED, room.copy.get(..copied)?, same, |&word| word)?;
            }
        }
        let frames = room.frames.get(..depth)?;
        let mut kept = kept;
        if depth - kept > PART_WORDS {
            self.send_list(
                kind::FRAMES,
                frames,
                core::mem::replace(&mut kept, depth),
                |frame| frame.pc,
            )?;
        }
        let addresses = frames.get(kept..)?.iter().map(|frame| frame.pc as u64);
        self.send_with(kind, [address as u64, size, end, kept as u64], addresses)?;
        self.state.stack = Stack {
            depth,
            copied,
            end,
            generation,
        };
        Some(())
    }
}
