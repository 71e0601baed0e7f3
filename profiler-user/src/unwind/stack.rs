//! A copy of part of a thread's stack, which is the only memory that unwinding reads.

use super::Fault;
use lineheat_model::profile::Truncation;
use lineheat_records::go_threads::GoThread;

/// The smallest page size, and so the smallest hole in a copy.
const PAGE_BYTES: u64 = 4096;
/// Only start-up code runs this close to the top of a stack.
const ENTRY_FRAME_BYTES: u64 = 256;

#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// The address that the first byte had in the thread.
    pub start: u64,
    pub bytes: &'a [u8],
    pub end: CopyEnd,
    /// Whether pages that could not be read were filled with zeros.
    pub has_holes: bool,
    /// The thread's other stacks, if it is one of Go's and BPF made the copy.
    pub go: Option<GoCopies<'a>>,
}

/// The state of a thread of Go's, and the copies of the two parts that the state names.
#[derive(Clone, Copy)]
pub struct GoCopies<'a> {
    pub thread: GoThread,
    pub system_bytes: &'a [u8],
    pub goroutine_bytes: &'a [u8],
}

/// Why a copy ends where it does.
#[derive(Clone, Copy, PartialEq)]
pub enum CopyEnd {
    /// The copy holds the whole stack.
    StackTop,
    /// The copy reached its size limit.
    Limit,
    /// The next page could not be read. That page may lie beyond the top of the stack.
    Unreadable,
}

impl CopyEnd {
    /// Returns why a copy that BPF made ends.
    pub fn of_part(is_partial: bool) -> Self {
        if is_partial {
            Self::Limit
        } else {
            Self::StackTop
        }
    }
}

impl StackCopy<'_> {
    /// Returns the copy of the stack that `address` is in: this one, or another of a Go thread's.
    pub(super) fn part_holding(&self, address: u64) -> Option<Self> {
        if self.holds(address) {
            return Some(*self);
        }
        let go = self.go?;
        let parts = [
            (go.thread.system_part, go.system_bytes),
            (go.thread.goroutine_part, go.goroutine_bytes),
        ];
        parts
            .into_iter()
            .map(|(part, bytes)| Self {
                start: part.start,
                bytes,
                end: CopyEnd::of_part(part.is_partial != 0),
                // These parts are copied page by page, without a note of which pages failed.
                has_holes: true,
                go: self.go,
            })
            .find(|copy| copy.holds(address))
    }

    /// Whether `address` is in the copy, or is the start of a copy for which there was no room.
    pub(super) fn holds(&self, address: u64) -> bool {
        address == self.start || (self.start..self.limit()).contains(&address)
    }

    /// Reads the word that the thread had at `address`.
    pub(super) fn word(&self, address: u64) -> Result<u64, Fault> {
        if let Some(offset) = address.checked_sub(self.start)
            && let Some(rest) = self.bytes.get(offset as usize..)
            && let Some(word) = rest.first_chunk()
        {
            Ok(u64::from_ne_bytes(*word))
        } else {
            Err(Fault::NotCopied(address))
        }
    }

    /// Whether `address` seems to be in a page that could not be read, because the whole page is
    /// zero.
    pub(super) fn is_hole(&self, address: u64) -> bool {
        let page = address & !(PAGE_BYTES - 1);
        let is_zero = |offset| self.word(page + offset).unwrap_or(0) == 0;
        self.has_holes && (0..PAGE_BYTES).step_by(8).all(is_zero)
    }

    /// Returns the address after the last byte.
    pub(super) fn limit(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    /// Whether a frame with this stack pointer must belong to the code that starts the thread.
    pub(super) fn is_near_top(&self, stack_pointer: u64) -> bool {
        self.end == CopyEnd::StackTop
            && self.limit().saturating_sub(stack_pointer) < ENTRY_FRAME_BYTES
    }

    /// Returns the reason to report for a stack that `fault` has truncated.
    pub(super) fn truncation_for(&self, fault: &Fault) -> Truncation {
        let is_past_end = matches!(*fault, Fault::NotCopied(address) if address >= self.start);
        match self.end {
            CopyEnd::Limit if is_past_end => Truncation::CopySize,
            CopyEnd::Unreadable if is_past_end => Truncation::Unreadable,
            _ => Truncation::Unwind,
        }
    }
}
