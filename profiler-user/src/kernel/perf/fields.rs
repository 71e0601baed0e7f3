//! A cursor over the fields of a perf record.

use crate::kernel::changes::Task;
use bstr::ByteSlice;

/// The size of most fields of a perf record.
pub(super) const WORD_BYTES: usize = 8;

/// The unread part of a record. Each method consumes a field, or returns `None` if the record is
/// too short.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Reads `count` 64-bit words, and returns their bytes.
    pub(super) fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        let count = usize::try_from(count).ok()?;
        self.bytes(count.checked_mul(WORD_BYTES)?)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    /// Reads a process id and a thread id.
    pub fn task(&mut self) -> Option<Task> {
        Some(Task {
            pid: self.u32()?,
            tid: self.u32()?,
        })
    }

    /// Returns the remaining bytes up to the first NUL.
    pub fn text(self) -> &'a [u8] {
        match self.0.split_once_str(b"\0") {
            Some((text, _padding)) => text,
            None => self.0,
        }
    }
}

/// Splits `bytes` into 64-bit words, such as the entries of a callchain or a set of registers.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> + Clone {
    let (chunks, _remainder) = bytes.as_chunks();
    chunks.iter().copied().map(u64::from_ne_bytes)
}
