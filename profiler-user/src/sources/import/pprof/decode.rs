//! Unpacking and decoding a pprof file, within limits on its size. A truncated file is read as far
//! as it goes.

use crate::{pprof, sources::import::damaged};
use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use flate2::read::MultiGzDecoder;
use lineheat_model::{
    limits::{self, IMPORTED_METRICS, PPROF_BYTES, PPROF_ROWS, mebibytes},
    numbers::grouped,
};
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use std::io::{ErrorKind, Read};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// The protobuf keys that an uncompressed file may start with. They are those of the fields 1 to 6
/// and 9 to 11.
const FIRST_KEYS: [u8; 9] = [0x0a, 0x12, 0x1a, 0x22, 0x2a, 0x32, 0x48, 0x50, 0x5a];
/// The highest field number of a pprof profile.
const LAST_TAG: u32 = 15;
/// The maximum memory that decoding takes for each top-level field of the file.
const MEMORY_PER_FIELD: u64 = 144;
/// The maximum memory that decoding takes for each byte of the file.
const MEMORY_PER_BYTE: u64 = 12;

pub const TRUNCATED_BEFORE_NAMES: &str =
    "it is cut short before its names; copy or record it again";

/// A decoded pprof file.
pub struct PprofFile {
    pub message: pprof::Profile,
    pub is_truncated: bool,
}

/// Whether a pprof file may start with these bytes. An uncompressed file has no magic number, so
/// this is only a hint.
pub fn may_start(start: &[u8]) -> bool {
    start.starts_with(GZIP_MAGIC) || start.first().is_some_and(|key| FIRST_KEYS.contains(key))
}

impl PprofFile {
    /// Decodes `input`, whose first bytes are `start`. Returns `None` if it is not a pprof file.
    pub fn decode(start: &[u8], input: impl Read) -> Result<Option<Self>> {
        let input: Box<dyn Read> = if start.starts_with(GZIP_MAGIC) {
            Box::new(MultiGzDecoder::new(input))
        } else {
            Box::new(input)
        };
        let mut bytes = Vec::new();
        let is_gzip_truncated = match input.take(PPROF_BYTES + 1).read_to_end(&mut bytes) {
            Ok(_) => false,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
            Err(error) => return Err(damaged(error)),
        };
        ensure!(
            bytes.len() as u64 <= PPROF_BYTES,
            "it unpacks to more than the limit of {}",
            mebibytes(PPROF_BYTES)
        );
        let complete = complete_fields(&bytes)?;
        let Some(message) = pprof::Profile::decode(complete).ok().filter(is_plausible) else {
            ensure!(!is_gzip_truncated, TRUNCATED_BEFORE_NAMES);
            return Ok(None);
        };
        ensure!(
            message.sample_types.len() <= IMPORTED_METRICS,
            "it has more than the limit of {IMPORTED_METRICS} sample types"
        );
        Ok(Some(Self {
            message,
            is_truncated: is_gzip_truncated || complete.len() < bytes.len(),
        }))
    }

    /// Returns an entry of the string table, or an empty string if there is no such entry.
    pub fn bytes(&self, index: u64) -> &[u8] {
        self.message
            .strings
            .get(index as usize)
            .map_or(&[], Vec::as_slice)
    }

    /// Like [`Self::bytes`], as UTF-8.
    pub fn text(&self, index: u64) -> String {
        self.bytes(index).to_str_lossy().into_owned()
    }
}

/// Much that is not a profile decodes as one. A real profile has a sample type, and its string
/// table starts with an empty string.
fn is_plausible(message: &pprof::Profile) -> bool {
    !message.sample_types.is_empty() && message.strings.first().is_some_and(Vec::is_empty)
}

/// Returns the start of `bytes` that consists of complete fields. Fails if decoding those would
/// take too much memory.
fn complete_fields(bytes: &[u8]) -> Result<&[u8]> {
    let mut rest = bytes;
    for field_count in 0..PPROF_ROWS as u64 {
        let Some(after_field) = skip_one_field(rest) else {
            let length = bytes.len() - rest.len();
            limits::check_memory(field_count * MEMORY_PER_FIELD + length as u64 * MEMORY_PER_BYTE)?;
            return Ok(&bytes[..length]);
        };
        rest = after_field;
    }
    bail!(
        "it has more than the limit of {} entries",
        grouped(PPROF_ROWS as u64)
    )
}

/// Returns the bytes after the first field, or `None` unless `bytes` start with a complete field of
/// a profile.
fn skip_one_field(mut bytes: &[u8]) -> Option<&[u8]> {
    let (tag, wire_type) = decode_key(&mut bytes).ok()?;
    if tag > LAST_TAG {
        return None;
    }
    skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
    Some(bytes)
}
