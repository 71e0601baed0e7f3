//! A first pass over a profile's body that keeps nothing of it. A few kilobytes can unpack to gigabytes,
//! so nothing is allocated for a file until it is known to be whole.

use crate::limits::{PROFILE_BYTES, PROFILE_ROWS, SOURCE_BYTES};
use rmp::Marker;
use std::io::{self, BufRead};

pub enum Flaw {
    Cut,
    TooLarge,
    Damaged(String),
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Cut } else { Self::Damaged(error.to_string()) }
    }
}

/// What follows a marker and its length.
enum Content {
    Bytes(u64),
    Values(u64),
}

/// Checks that `body` is one MessagePack map, and reads it to its end, where zstd verifies the checksum.
pub fn skim(body: impl BufRead) -> Result<(), Flaw> {
    let mut body = body.take(PROFILE_BYTES + 1);
    let skimmed = skim_map(&mut body);
    if body.limit() == 0 { Err(Flaw::TooLarge) } else { skimmed }
}

fn skim_map(body: &mut impl BufRead) -> Result<(), Flaw> {
    let damaged = |fault: &str| Err(Flaw::Damaged(fault.to_owned()));
    let first = body.fill_buf()?.first().map(|&byte| Marker::from_u8(byte)).ok_or(Flaw::Cut)?;
    if !matches!(first, Marker::FixMap(_) | Marker::Map16) {
        return damaged("it does not start as a profile does");
    }
    let mut values = 1;
    while values != 0 {
        values -= 1;
        match content(body)? {
            Some(Content::Values(count @ ..=PROFILE_ROWS)) => values += count,
            Some(Content::Bytes(count @ ..=SOURCE_BYTES)) => skip(body, count as usize)?,
            Some(_) => return damaged("a list or a text in it is longer than any that lineheat writes"),
            None => return damaged("a value in it is of no known type"),
        }
    }
    if body.fill_buf()?.is_empty() { Ok(()) } else { damaged("something follows its end") }
}

fn content(body: &mut impl BufRead) -> io::Result<Option<Content>> {
    use Content::{Bytes, Values};
    let mut number = |bytes: usize| {
        let mut digits = [0; 8];
        body.read_exact(&mut digits[8 - bytes..]).map(|()| u64::from_be_bytes(digits))
    };
    Ok(Some(match Marker::from_u8(number(1)? as u8) {
        Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => Bytes(0),
        Marker::U8 | Marker::I8 => Bytes(1),
        Marker::U16 | Marker::I16 => Bytes(2),
        Marker::U32 | Marker::I32 | Marker::F32 => Bytes(4),
        Marker::U64 | Marker::I64 | Marker::F64 => Bytes(8),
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
            return Err(Flaw::Cut);
        }
        body.consume(ready);
        count -= ready;
    }
    Ok(())
}
