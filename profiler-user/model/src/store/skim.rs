//! A first pass over a profile's body that keeps nothing of it. A few kilobytes can unpack to gigabytes,
//! so nothing is allocated for a file until it is known to be whole.

use crate::limits::{PROFILE_BYTES, PROFILE_ROWS, PROFILE_VALUES_PER_BYTE, SOURCE_BYTES};
use rmp::Marker;
use std::io::{self, BufRead};

/// A profile with fewer values than this is accepted, however well it is compressed.
const HARMLESS_VALUES: u64 = 1 << 22;
/// This and the next constant estimate the memory that decoding takes. They include the spare room
/// in growing lists, and the model's own copy.
const BYTES_PER_VALUE: u64 = 16;
const BYTES_PER_ALLOCATION: u64 = 48;

/// Why a body is refused.
pub enum Flaw {
    Truncated,
    TooLarge,
    /// The body has at least this many values, which is out of proportion to its compressed size.
    TooManyValues(u64),
    Damaged(String),
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof {
            Self::Truncated
        } else {
            Self::Damaged(error.to_string())
        }
    }
}

/// The part of a MessagePack value that follows its marker and its length.
enum Content {
    /// A number of so many bytes, or nothing.
    Scalar(u64),
    /// A text or a binary string of so many bytes.
    Bytes(u64),
    /// So many nested values: the entries of a list, or the keys and values of a map.
    Values(u64),
}

/// Checks that `body` is one MessagePack map, and reads it to its end, where zstd verifies the checksum.
/// Returns an estimate of the bytes of memory that decoding it takes.
pub fn skim(body: impl BufRead, packed_bytes: u64) -> Result<u64, Flaw> {
    let mut body = body.take(PROFILE_BYTES + 1);
    let skimmed = skim_map(
        &mut body,
        HARMLESS_VALUES.max(packed_bytes * PROFILE_VALUES_PER_BYTE),
    );
    if body.limit() == 0 {
        Err(Flaw::TooLarge)
    } else {
        skimmed
    }
}

fn skim_map(body: &mut impl BufRead, max_values: u64) -> Result<u64, Flaw> {
    let damaged = |fault: &str| Err(Flaw::Damaged(fault.to_owned()));
    let first = body
        .fill_buf()?
        .first()
        .map(|&byte| Marker::from_u8(byte))
        .ok_or(Flaw::Truncated)?;
    if !matches!(first, Marker::FixMap(_) | Marker::Map16) {
        return damaged("it does not start as a profile does");
    }
    let mut claimed_values = 1;
    let mut read_values = 0;
    let mut allocated_bytes = 0;
    while read_values < claimed_values {
        read_values += 1;
        match content(body)? {
            Some(Content::Scalar(length)) => skip(body, length as usize)?,
            Some(Content::Values(count @ ..=PROFILE_ROWS)) => {
                claimed_values += count;
                allocated_bytes += BYTES_PER_ALLOCATION;
            }
            Some(Content::Bytes(length @ ..=SOURCE_BYTES)) => {
                skip(body, length as usize)?;
                allocated_bytes += BYTES_PER_ALLOCATION + 2 * length;
            }
            Some(_) => {
                return damaged("a list or a text in it is longer than any that lineheat writes");
            }
            None => return damaged("a value in it is of no known type"),
        }
        if claimed_values > max_values {
            return Err(Flaw::TooManyValues(claimed_values));
        }
    }
    if !body.fill_buf()?.is_empty() {
        return damaged("something follows its end");
    }
    Ok(read_values * BYTES_PER_VALUE + allocated_bytes)
}

/// Reads the marker and the length of the next value. Returns `None` for a type that no profile
/// has.
fn content(body: &mut impl BufRead) -> io::Result<Option<Content>> {
    use Content::{Bytes, Scalar, Values};
    let mut number = |bytes: usize| {
        let mut digits = [0; 8];
        body.read_exact(&mut digits[8 - bytes..])
            .map(|()| u64::from_be_bytes(digits))
    };
    Ok(Some(match Marker::from_u8(number(1)? as u8) {
        Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
            Scalar(0)
        }
        Marker::U8 | Marker::I8 => Scalar(1),
        Marker::U16 | Marker::I16 => Scalar(2),
        Marker::U32 | Marker::I32 | Marker::F32 => Scalar(4),
        Marker::U64 | Marker::I64 | Marker::F64 => Scalar(8),
        Marker::FixStr(length) => Bytes(length.into()),
        Marker::Str8 | Marker::Bin8 => Bytes(number(1)?),
        Marker::Str16 | Marker::Bin16 => Bytes(number(2)?),
        Marker::Str32 | Marker::Bin32 => Bytes(number(4)?),
        Marker::FixArray(length) => Values(length.into()),
        Marker::Array16 => Values(number(2)?),
        Marker::Array32 => Values(number(4)?),
        Marker::FixMap(length) => Values(2 * u64::from(length)),
        Marker::Map16 => Values(2 * number(2)?),
        Marker::Map32 => Values(2 * number(4)?),
        _ => return Ok(None),
    }))
}

fn skip(body: &mut impl BufRead, mut count: usize) -> Result<(), Flaw> {
    while count != 0 {
        let ready = body.fill_buf()?.len().min(count);
        if ready == 0 {
            return Err(Flaw::Truncated);
        }
        body.consume(ready);
        count -= ready;
    }
    Ok(())
}
