//! Numbers of one to nine bytes. The first byte gives the length, so that
//! neither writing nor reading needs a loop.

use bstr::ByteSlice;

/// How much room `put` needs, whatever it writes.
pub const ROOM: usize = 9;

/// Returns how many bytes the number takes.
#[inline(always)]
pub fn put(room: &mut [u8], number: u64) -> usize {
    let length = (number | 1).ilog2() as usize / 7 + 1;
    if length < ROOM {
        room[..8].copy_from_slice(&((number << 1 | 1) << (length - 1)).to_le_bytes());
        return length;
    }
    room[0] = 0;
    room[1..ROOM].copy_from_slice(&number.to_le_bytes());
    ROOM
}

/// The way from `*last` to `next`, small if they are near. `next` becomes the last.
#[inline(always)]
pub fn difference(last: &mut u64, next: u64) -> u64 {
    let signed = next.wrapping_sub(std::mem::replace(last, next)) as i64;
    (signed << 1 ^ signed >> 63) as u64
}

#[derive(Default)]
pub struct Packer(pub Vec<u8>);

impl Packer {
    pub fn numbers(&mut self, numbers: &[u64]) {
        for &number in numbers {
            let mut room = [0; ROOM];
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

/// What is wrong with a file's contents.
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

const SHORT: Damage = Damage("a block ends inside an event");

pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Damage> {
        let length = self.0.first().ok_or(SHORT)?.trailing_zeros() as usize + 1;
        let word = word_at(if length < ROOM { self.0 } else { &self.0[1..] });
        self.0 = self.0.get(length..).ok_or(SHORT)?;
        Ok(if length < ROOM {
            word << (64 - 8 * length) >> (64 - 7 * length)
        } else {
            word
        })
    }

    /// Undoes [`difference`].
    #[inline(always)]
    pub fn after(&mut self, last: &mut u64) -> Result<u64, Damage> {
        let folded = self.number()?;
        *last = last.wrapping_add(folded >> 1 ^ (folded & 1).wrapping_neg());
        Ok(*last)
    }

    /// An index into a table of `count` rows.
    pub fn below(&mut self, count: usize) -> Result<usize, Damage> {
        let number = self.number()?;
        if number < count as u64 {
            Ok(number as usize)
        } else {
            Err(Damage("a number is out of range"))
        }
    }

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
        self.0.split_off(..length as usize).ok_or(SHORT)
    }

    pub fn text(&mut self) -> Result<String, Damage> {
        Ok(self.bytes()?.to_str_lossy().into_owned())
    }
}

/// The first eight bytes, with zeros for those that are missing.
#[inline(always)]
fn word_at(bytes: &[u8]) -> u64 {
    let partial = || {
        bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u64::from(byte))
    };
    bytes
        .first_chunk()
        .map_or_else(partial, |whole| u64::from_le_bytes(*whole))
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
            numbers.clone().for_each(|number| packer.numbers(&[difference(&mut last, number), number]));
            let mut unpacker = Unpacker(&packer.0);
            let mut last = 0;
            for number in numbers {
                prop_assert_eq!([unpacker.after(&mut last).unwrap(), unpacker.number().unwrap()], [number; 2]);
            }
            prop_assert!(unpacker.number().is_err());
        }
    }
}
