//! The container of `perf.data`: its header, and its records in the order in which they were written.

use super::{MAGICS, TRUNCATED_BEFORE_SAMPLES, events::Event};
use crate::{kernel::perf::records::Fields, sources::import::damaged};
use anyhow::{Context, Result, bail, ensure};
use lineheat_model::limits::IMPORTED_METRICS;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use zstd::stream::raw::{Decoder, Operation};

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const RECORD_HEADER_BYTES: usize = 8;
/// Of one section that is not the records.
const SECTION_BYTES: u64 = 64 << 20;
const UNPACKED_AT_ONCE: usize = 128 << 10;

/// The records that perf adds to the kernel's.
pub mod kind {
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_2: u32 = 83;
}

/// The parts of a header.
pub mod feature {
    pub const BUILD_IDS: u64 = 2;
    pub const RELEASE: u64 = 4;
    pub const ARCHITECTURE: u64 = 6;
    pub const COMMAND_LINE: u64 = 11;
    pub const EVENT_NAMES: u64 = 12;
    pub const DIRECTORY: u64 = 24;
    pub const ALL: [u64; 6] = [
        BUILD_IDS,
        RELEASE,
        ARCHITECTURE,
        COMMAND_LINE,
        EVENT_NAMES,
        DIRECTORY,
    ];
}

/// A pipe has these as records instead.
#[derive(Default)]
pub struct Header {
    pub events: Vec<Event>,
    pub features: Vec<(u64, Vec<u8>)>,
}

pub struct Records<R> {
    input: io::Take<BufReader<R>>,
    /// Whether the input must reach its limit.
    has_length: bool,
    /// Whether something that the header promises is missing.
    pub is_cut: bool,
    decoder: Decoder<'static>,
    /// What is left of the last compressed record, and what was unpacked and is not read yet.
    packed: io::Cursor<Vec<u8>>,
    unpacked: io::Cursor<Vec<u8>>,
    has_more_to_unpack: bool,
}

fn bytes_from(input: impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count).read_to_end(&mut bytes).map(|_| bytes)
}

/// `place` starts with its offset and size. It is `None` unless the file has all of it.
fn section(input: &mut (impl Read + Seek), place: &mut Fields) -> Option<Vec<u8>> {
    let offset = place.u64()?;
    let size = place.u64().filter(|&size| size <= SECTION_BYTES)?;
    input.seek(SeekFrom::Start(offset)).ok()?;
    bytes_from(input, size)
        .ok()
        .filter(|bytes| bytes.len() as u64 == size)
}

pub fn open<R: Read + Seek>(mut input: R) -> Result<(Header, Records<R>)> {
    let start = bytes_from(&mut input, PIPE_HEADER_BYTES)?;
    ensure!(
        start.starts_with(MAGICS[0]),
        "it is from a big-endian machine, or from perf before 3.3; `perf script` there reads it"
    );
    let (header, length, is_cut) = match Fields(&start[MAGICS[0].len()..])
        .u64()
        .context(TRUNCATED_BEFORE_SAMPLES)?
    {
        PIPE_HEADER_BYTES => (Header::default(), None, false),
        FILE_HEADER_BYTES.. => read_header(&mut input)?,
        _ => return Err(damaged("its header has an unknown size")),
    };
    let input = BufReader::with_capacity(1 << 18, input).take(length.unwrap_or(u64::MAX));
    let (packed, unpacked, has_more_to_unpack) = Default::default();
    Ok((
        header,
        Records {
            input,
            has_length: length.is_some(),
            is_cut,
            decoder: Decoder::new()?,
            packed,
            unpacked,
            has_more_to_unpack,
        },
    ))
}

/// Leaves `input` at the records. With the header come their length, and whether something is missing.
fn read_header(input: &mut (impl Read + Seek)) -> Result<(Header, Option<u64>, bool)> {
    let bytes = bytes_from(&mut *input, FILE_HEADER_BYTES - PIPE_HEADER_BYTES)?;
    if input.stream_position().is_err() {
        bail!(
            "it is a file of perf's, which cannot be read through a pipe; name the file, or record with -o -"
        );
    }
    let mut fields = Fields(&bytes);
    let entry_bytes = fields.u64().context(TRUNCATED_BEFORE_SAMPLES)?;
    let attributes = section(input, &mut fields).context(TRUNCATED_BEFORE_SAMPLES)?;
    let (offset, length) = fields
        .u64()
        .zip(fields.u64())
        .context(TRUNCATED_BEFORE_SAMPLES)?;
    let flags = fields
        .bytes(16)
        .and(fields.u64())
        .context(TRUNCATED_BEFORE_SAMPLES)?;
    let entry_bytes = usize::try_from(entry_bytes)
        .ok()
        .filter(|&size| size > 16 && attributes.len() % size == 0);
    let entries = attributes
        .chunks(entry_bytes.ok_or_else(|| damaged("its events have an impossible size"))?);
    ensure!(
        entries.len() <= IMPORTED_METRICS,
        "it has more than the limit of {IMPORTED_METRICS} events"
    );
    let mut header = Header::default();
    for (attributes, ids) in entries.map(|entry| entry.split_at(entry.len() - 16)) {
        header.events.push(Event::new(
            attributes,
            &section(input, &mut Fields(ids)).context(TRUNCATED_BEFORE_SAMPLES)?,
        ));
    }
    // perf fills in the length last, so a recording that was killed has none, and no features.
    let mut is_cut = length == 0;
    for bit in feature::ALL
        .into_iter()
        .filter(|bit| flags >> bit & 1 != 0 && length != 0)
    {
        let entry = offset
            .saturating_add(length)
            .saturating_add(16 * u64::from((flags & ((1 << bit) - 1)).count_ones()));
        let place = section(
            input,
            &mut Fields([entry, 16].map(u64::to_le_bytes).as_flattened()),
        );
        let found = place.and_then(|place| section(input, &mut Fields(&place)));
        is_cut |= found.is_none();
        header.features.extend(found.map(|bytes| (bit, bytes)));
    }
    input.seek(SeekFrom::Start(offset)).map_err(damaged)?;
    Ok((header, (length != 0).then_some(length), is_cut))
}

pub fn kind_of(record: &[u8]) -> u32 {
    Fields(record).u32().unwrap_or(0)
}

/// The record that `input` starts with, or as much of it as there is.
fn record_from(input: &mut impl Read) -> Result<(Vec<u8>, bool)> {
    let mut record = bytes_from(&mut *input, RECORD_HEADER_BYTES as u64)?;
    let Some(&[.., low, high]) = record.first_chunk::<RECORD_HEADER_BYTES>() else {
        return Ok((record, false));
    };
    let size = usize::from(u16::from_le_bytes([low, high]));
    let rest = size
        .checked_sub(RECORD_HEADER_BYTES)
        .filter(|_| (1..=u8::MAX.into()).contains(&kind_of(&record)));
    let rest = rest.ok_or_else(|| damaged("a record has an impossible size or type"))?;
    record.reserve_exact(rest);
    input.take(rest as u64).read_to_end(&mut record)?;
    let is_whole = record.len() == size;
    Ok((record, is_whole))
}

impl<R: Read> Records<R> {
    /// A whole record, with its header.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            if let Some(record) = self.next_unpacked()? {
                return Ok(Some(record));
            }
            let (record, is_whole) = record_from(&mut self.input)?;
            if !is_whole {
                self.is_cut |= !record.is_empty() || (self.has_length && self.input.limit() != 0);
                return Ok(None);
            }
            let mut body = Fields(&record[RECORD_HEADER_BYTES..]);
            // Two kinds have a payload after the record.
            let payload = match kind_of(&record) {
                kind @ (kind::COMPRESSED | kind::COMPRESSED_2) => {
                    let packed = if kind == kind::COMPRESSED {
                        Some(body.0)
                    } else {
                        body.u64().and_then(|size| body.bytes(size as usize))
                    };
                    self.packed = io::Cursor::new(
                        packed
                            .ok_or_else(|| damaged("a compressed record is incomplete"))?
                            .to_vec(),
                    );
                    self.has_more_to_unpack = true;
                    continue;
                }
                kind::TRACING_DATA => body.u32().map(u64::from),
                kind::AUXTRACE => body.u64(),
                _ => None,
            };
            io::copy(
                &mut (&mut self.input).take(payload.unwrap_or(0)),
                &mut io::sink(),
            )?;
            return Ok(Some(record));
        }
    }

    /// The compressed records are one stream, so a record can start in one and end in the next.
    fn next_unpacked(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let (record, is_whole) = record_from(&mut self.unpacked)?;
            if is_whole {
                return Ok(Some(record));
            }
            let mut bytes = record;
            let mut written = 0;
            let begun = bytes.len();
            if self.has_more_to_unpack {
                bytes.resize(begun + UNPACKED_AT_ONCE, 0);
                let rest = &self.packed.get_ref()[self.packed.position() as usize..];
                let status = self
                    .decoder
                    .run_on_buffers(rest, &mut bytes[begun..])
                    .map_err(damaged)?;
                self.has_more_to_unpack =
                    status.bytes_read < rest.len() || status.bytes_written == UNPACKED_AT_ONCE;
                self.packed
                    .set_position(self.packed.position() + status.bytes_read as u64);
                written = status.bytes_written;
            }
            bytes.truncate(begun + written);
            self.unpacked = io::Cursor::new(bytes);
            if written == 0 && !self.has_more_to_unpack {
                return Ok(None);
            }
        }
    }
}
