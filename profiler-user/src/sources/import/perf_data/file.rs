//! Reading the container of `perf.data`: its header, and its records in the order in which they
//! were written.
//!
//! A file has a header that points to its events, its records and its *features*, which describe
//! the machine. The output of `perf record -o -` is a pipe format, which has all of those as
//! records. The kernel's `tools/perf/Documentation/perf.data-file-format.txt` describes both.

use super::{MAGICS, TRUNCATED_BEFORE_SAMPLES, events::Event};
use crate::{kernel::perf::records::Fields, sources::import::damaged};
use anyhow::{Context, Result, bail, ensure};
use lineheat_model::limits::IMPORTED_METRICS;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use zstd::stream::raw::{Decoder, Operation};

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const RECORD_HEADER_BYTES: usize = 8;
/// The size of `struct perf_file_section`, which is an offset and a size.
const SECTION_POINTER_BYTES: usize = 16;
/// The maximum size of a section, other than that of the records.
const MAX_SECTION_BYTES: u64 = 64 << 20;
/// The number of bytes that are decompressed at a time.
const DECOMPRESSION_STEP: usize = 128 << 10;

/// The types of record that perf adds to the kernel's.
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

/// The features that lineheat reads. Each number is a bit of the header's feature flags.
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

/// The events and features of a file. Both are empty for the pipe format.
#[derive(Default)]
pub struct Header {
    pub events: Vec<Event>,
    /// The number and the contents of each feature.
    pub features: Vec<(u64, Vec<u8>)>,
}

/// Reads the records in file order, and unpacks the compressed ones.
pub struct Records<R> {
    input: io::Take<BufReader<R>>,
    /// Whether the header gives the length of the records, so that `input` must reach its limit.
    has_length: bool,
    /// Whether the file is truncated: something that the header promises is missing, or a record is
    /// incomplete.
    pub is_truncated: bool,
    decompressor: Decompressor,
}

/// The header of the input, and what it says about the records.
#[derive(Default)]
struct Layout {
    header: Header,
    /// The length of all records together. A pipe and an unfinished file do not give it.
    records_length: Option<u64>,
    is_truncated: bool,
}

/// A range of the file.
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn parse(fields: &mut Fields) -> Option<Self> {
        Some(Self {
            offset: fields.u64()?,
            size: fields.u64()?,
        })
    }

    /// Returns `None` if the section is too large, or the file does not have all of it.
    fn read(&self, input: &mut (impl Read + Seek)) -> Option<Vec<u8>> {
        if self.size > MAX_SECTION_BYTES {
            return None;
        }
        input.seek(SeekFrom::Start(self.offset)).ok()?;
        let bytes = read_up_to(input, self.size).ok()?;
        (bytes.len() as u64 == self.size).then_some(bytes)
    }
}

/// Reads `count` bytes, or fewer if the input ends first.
fn read_up_to(input: impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the header, and returns it with a reader of the records.
pub fn open<R: Read + Seek>(mut input: R) -> Result<(Header, Records<R>)> {
    let start = read_up_to(&mut input, PIPE_HEADER_BYTES)?;
    let Some(after_magic) = start.strip_prefix(MAGICS[0]) else {
        bail!(
            "it is from a big-endian machine, or from perf before 3.3; `perf script` there reads it"
        );
    };
    let header_size = Fields(after_magic)
        .u64()
        .context(TRUNCATED_BEFORE_SAMPLES)?;
    let layout = match header_size {
        PIPE_HEADER_BYTES => Layout::default(),
        FILE_HEADER_BYTES.. => read_file_header(&mut input)?,
        _ => return Err(damaged("its header has an unknown size")),
    };
    let limit = layout.records_length.unwrap_or(u64::MAX);
    let records = Records {
        input: BufReader::with_capacity(1 << 18, input).take(limit),
        has_length: layout.records_length.is_some(),
        is_truncated: layout.is_truncated,
        decompressor: Decompressor::new()?,
    };
    Ok((layout.header, records))
}

/// Reads the rest of `struct perf_file_header` and the sections that it points to. Leaves `input`
/// at the first record.
fn read_file_header(input: &mut (impl Read + Seek)) -> Result<Layout> {
    let bytes = read_up_to(&mut *input, FILE_HEADER_BYTES - PIPE_HEADER_BYTES)?;
    if input.stream_position().is_err() {
        bail!(
            "it is a file of perf's, which cannot be read through a pipe; name the file, or record with -o -"
        );
    }
    let mut fields = Fields(&bytes);
    let event_size = fields.u64().context(TRUNCATED_BEFORE_SAMPLES)?;
    let event_table = Section::parse(&mut fields).context(TRUNCATED_BEFORE_SAMPLES)?;
    let records = Section::parse(&mut fields).context(TRUNCATED_BEFORE_SAMPLES)?;
    let _event_types = Section::parse(&mut fields).context(TRUNCATED_BEFORE_SAMPLES)?;
    let feature_flags = fields.u64().context(TRUNCATED_BEFORE_SAMPLES)?;

    let mut layout = Layout::default();
    layout.header.events = read_events(input, &event_table, event_size)?;
    if records.size == 0 {
        // perf writes the size of the records and the features last, so a recording that was killed
        // has neither.
        layout.is_truncated = true;
    } else {
        layout.records_length = Some(records.size);
        let feature_table = records.offset.saturating_add(records.size);
        for feature in feature::ALL {
            if feature_flags & (1 << feature) == 0 {
                continue;
            }
            match read_feature(input, feature_table, feature_flags, feature) {
                Some(bytes) => layout.header.features.push((feature, bytes)),
                None => layout.is_truncated = true,
            }
        }
    }
    input
        .seek(SeekFrom::Start(records.offset))
        .map_err(damaged)?;
    Ok(layout)
}

/// Reads the table of events. An entry holds the event's attributes, and then a pointer to the
/// section with its ids.
fn read_events(
    input: &mut (impl Read + Seek),
    table: &Section,
    entry_size: u64,
) -> Result<Vec<Event>> {
    let table = table.read(input).context(TRUNCATED_BEFORE_SAMPLES)?;
    let entry_size = usize::try_from(entry_size).unwrap_or(0);
    if entry_size <= SECTION_POINTER_BYTES || !table.len().is_multiple_of(entry_size) {
        return Err(damaged("its events have an impossible size"));
    }
    ensure!(
        table.len() / entry_size <= IMPORTED_METRICS,
        "it has more than the limit of {IMPORTED_METRICS} events"
    );
    let mut events = Vec::new();
    for entry in table.chunks(entry_size) {
        let (attributes, pointer) = entry.split_at(entry_size - SECTION_POINTER_BYTES);
        let ids = Section::parse(&mut Fields(pointer)).context(TRUNCATED_BEFORE_SAMPLES)?;
        events.push(Event::new(
            attributes,
            &ids.read(input).context(TRUNCATED_BEFORE_SAMPLES)?,
        ));
    }
    Ok(events)
}

/// Reads one feature. The table at `table_offset` has a pointer to a section for each bit that is
/// set in `flags`.
fn read_feature(
    input: &mut (impl Read + Seek),
    table_offset: u64,
    flags: u64,
    feature: u64,
) -> Option<Vec<u8>> {
    let earlier_features = (flags & ((1 << feature) - 1)).count_ones();
    let size = SECTION_POINTER_BYTES as u64;
    let offset = table_offset.saturating_add(size * u64::from(earlier_features));
    let pointer = Section { offset, size }.read(input)?;
    Section::parse(&mut Fields(&pointer))?.read(input)
}

/// Returns the type in a record's header.
pub fn kind_of(record: &[u8]) -> u32 {
    Fields(record).u32().unwrap_or(0)
}

/// The bytes of one record, including its header.
enum RawRecord {
    Complete(Vec<u8>),
    /// The input ended after these bytes, of which there may be none.
    Partial(Vec<u8>),
}

fn read_record(input: &mut impl Read) -> Result<RawRecord> {
    let mut record = read_up_to(&mut *input, RECORD_HEADER_BYTES as u64)?;
    let Some(&[.., low, high]) = record.first_chunk::<RECORD_HEADER_BYTES>() else {
        return Ok(RawRecord::Partial(record));
    };
    let size = usize::from(u16::from_le_bytes([low, high]));
    // Every real type is small, so any other number shows that the reader has lost its place.
    let has_plausible_type = matches!(kind_of(&record), 1..=255);
    if size < RECORD_HEADER_BYTES || !has_plausible_type {
        return Err(damaged("a record has an impossible size or type"));
    }
    let body_size = size - RECORD_HEADER_BYTES;
    record.reserve_exact(body_size);
    input.take(body_size as u64).read_to_end(&mut record)?;
    if record.len() == size {
        Ok(RawRecord::Complete(record))
    } else {
        Ok(RawRecord::Partial(record))
    }
}

impl<R: Read> Records<R> {
    /// Returns the next record, including its header, or `None` at the end.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            if let Some(record) = self.decompressor.next_record()? {
                return Ok(Some(record));
            }
            let record = match read_record(&mut self.input)? {
                RawRecord::Complete(record) => record,
                RawRecord::Partial(bytes) => {
                    let ends_early = self.has_length && self.input.limit() != 0;
                    self.is_truncated |= ends_early || !bytes.is_empty();
                    return Ok(None);
                }
            };
            let mut body = Fields(&record[RECORD_HEADER_BYTES..]);
            match kind_of(&record) {
                kind::COMPRESSED => self.decompressor.feed(body.0),
                kind::COMPRESSED_2 => {
                    // This form is padded, so it gives the size of its data.
                    let data = body.u64().and_then(|size| body.bytes(size as usize));
                    let data = data.ok_or_else(|| damaged("a compressed record is incomplete"))?;
                    self.decompressor.feed(data);
                }
                kind => {
                    let mut payload = (&mut self.input).take(payload_size(kind, body));
                    io::copy(&mut payload, &mut io::sink())?;
                    return Ok(Some(record));
                }
            }
        }
    }
}

/// Returns the size of the data that follows a record without being counted in the record's size.
fn payload_size(kind: u32, mut body: Fields) -> u64 {
    match kind {
        kind::TRACING_DATA => body.u32().unwrap_or(0).into(),
        kind::AUXTRACE => body.u64().unwrap_or(0),
        _ => 0,
    }
}

/// Unpacks the output of `perf record -z`. All compressed records together form one zstd stream, so
/// an inner record can start in one and end in the next.
struct Decompressor {
    decoder: Decoder<'static>,
    /// The data of the latest compressed record.
    compressed: Vec<u8>,
    /// The number of bytes of `compressed` that the decoder has taken.
    consumed: usize,
    /// Whether the decoder may have more output without being fed again.
    has_more: bool,
    /// The output that has not been read yet.
    output: io::Cursor<Vec<u8>>,
}

impl Decompressor {
    fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            compressed: Vec::new(),
            consumed: 0,
            has_more: false,
            output: io::Cursor::default(),
        })
    }

    /// Supplies more of the stream. Call this only after [`Self::next_record`] has returned `None`.
    fn feed(&mut self, compressed: &[u8]) {
        self.compressed = compressed.to_vec();
        self.consumed = 0;
        self.has_more = true;
    }

    /// Returns the next inner record, or `None` if more of the stream is needed for one.
    fn next_record(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let mut pending = match read_record(&mut self.output)? {
                RawRecord::Complete(record) => return Ok(Some(record)),
                RawRecord::Partial(bytes) => bytes,
            };
            let can_continue = self.has_more;
            if can_continue {
                self.decompress_onto(&mut pending)?;
            }
            self.output = io::Cursor::new(pending);
            if !can_continue {
                return Ok(None);
            }
        }
    }

    /// Appends up to `DECOMPRESSION_STEP` bytes of output to `buffer`.
    fn decompress_onto(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        buffer.resize(start + DECOMPRESSION_STEP, 0);
        let input = &self.compressed[self.consumed..];
        let status = self
            .decoder
            .run_on_buffers(input, &mut buffer[start..])
            .map_err(damaged)?;
        buffer.truncate(start + status.bytes_written);
        self.has_more =
            status.bytes_read < input.len() || status.bytes_written == DECOMPRESSION_STEP;
        self.consumed += status.bytes_read;
        Ok(())
    }
}
