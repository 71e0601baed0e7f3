//! The variable-length numbers of a trace file, which take one to nine bytes.
//!
//! The trailing zeros of the first byte give the length, so neither writing nor reading needs a
//! loop. A number of `n` bytes, up to eight, is stored as `n - 1` zero bits, a one bit, and then `7
//! * n` bits of value. A larger number is a zero byte followed by all eight bytes of the value.

use bstr::ByteSlice;

/// The maximum length of a number. `put` needs this much room even for a short number.
pub const MAX_NUMBER_BYTES: usize = 9;

/// Writes a number at the start of `room`, and returns its length.
#[inline(always)]
pub fn put(room: &mut [u8], number: u64) -> usize {
    let length = (number | 1).ilog2() as usize / 7 + 1;
    if length < MAX_NUMBER_BYTES {
        room[..8].copy_from_slice(&((number << 1 | 1) << (length - 1)).to_le_bytes());
        return length;
    }
    room[0] = 0;
    room[1..MAX_NUMBER_BYTES].copy_from_slice(&number.to_le_bytes());
    MAX_NUMBER_BYTES
}

/// Returns `next - *last` in zigzag encoding, in which a small difference of either sign is a small
/// number. Sets `*last` to `next`.
#[inline(always)]
pub fn encode_delta(last: &mut u64, next: u64) -> u64 {
    let signed = next.wrapping_sub(std::mem::replace(last, next)) as i64;
    ((signed << 1) ^ (signed >> 63)) as u64
}

/// The contents of a block that is being written.
#[derive(Default)]
pub struct Packer(pub Vec<u8>);

impl Packer {
    pub fn numbers(&mut self, numbers: &[u64]) {
        for &number in numbers {
            let mut room = [0; MAX_NUMBER_BYTES];
            let length = put(&mut room, number);
            self.0.extend_from_slice(&room[..length]);
        }
    }

    pub fn optional(&mut self, number: Option<u64>) {
        self.numbers(&[number.is_some().into()]);
        self.numbers(number.as_slice());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.numbers(&[bytes.len() as u64]);
        self.0.extend_from_slice(bytes);
    }
}

/// The error for a file whose contents are impossible.
#[derive(Debug)]
pub struct Damage(pub &'static str);

impl std::fmt::Display for Damage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "it is damaged ({}); copy or record it again",
            self.0
        )
    }
}

impl std::error::Error for Damage {}

const TRUNCATED_EVENT: Damage = Damage("a block ends inside an event");

/// The contents of a block that have not been read yet.
pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Damage> {
        let length = self.0.first().ok_or(TRUNCATED_EVENT)?.trailing_zeros() as usize + 1;
        let word = word_at(if length < MAX_NUMBER_BYTES {
            self.0
        } else {
            &self.0[1..]
        });
        self.0 = self.0.get(length..).ok_or(TRUNCATED_EVENT)?;
        Ok(if length < MAX_NUMBER_BYTES {
            // The left shift drops the bytes after the number, and the right shift drops its length
            // bits.
            word << (64 - 8 * length) >> (64 - 7 * length)
        } else {
            word
        })
    }

    /// Reads a number that [`encode_delta`] made, and stores the result in `last`.
    #[inline(always)]
    pub fn delta(&mut self, last: &mut u64) -> Result<u64, Damage> {
        let zigzag = self.number()?;
        *last = last.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Ok(*last)
    }

    /// Reads an index into a table of `count` rows.
    pub fn below(&mut self, count: usize) -> Result<usize, Damage> {
        let number = self.number()?;
        if number < count as u64 {
            Ok(number as usize)
        } else {
            Err(Damage("a number is out of range"))
        }
    }

    /// Reads a process id or a thread id.
    pub fn id(&mut self) -> Result<u32, Damage> {
        Ok(self.below(1 << u32::BITS)? as u32)
    }

    pub fn flag(&mut self) -> Result<bool, Damage> {
        Ok(self.below(2)? == 1)
    }

    pub fn optional(&mut self) -> Result<Option<u64>, Damage> {
        self.flag()?.then(|| self.number()).transpose()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Damage> {
        let length = self.number()?;
        self.0.split_off(..length as usize).ok_or(TRUNCATED_EVENT)
    }

    pub fn text(&mut self) -> Result<String, Damage> {
        Ok(self.bytes()?.to_str_lossy().into_owned())
    }
}

/// Returns the first eight bytes as a number, padded with zeros if there are fewer.
#[inline(always)]
fn word_at(bytes: &[u8]) -> u64 {
    if let Some(whole) = bytes.first_chunk() {
        return u64::from_le_bytes(*whole);
    }
    bytes
        .iter()
        .rev()
        .fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn numbers_and_differences_of_every_length_come_back(list in prop::collection::vec((any::<u64>(), 0..64u32), 0..20)) {
            let numbers = list.iter().map(|(bits, shift)| bits >> shift);
            let mut packer = Packer::default();
            let mut last = 0;
            for number in numbers.clone() {
                packer.numbers(&[encode_delta(&mut last, number), number]);
            }
            let mut unpacker = Unpacker(&packer.0);
            let mut last = 0;
            for number in numbers {
                prop_assert_eq!([unpacker.delta(&mut last).unwrap(), unpacker.number().unwrap()], [number; 2]);
            }
            prop_assert!(unpacker.number().is_err());
        }
    }
}
