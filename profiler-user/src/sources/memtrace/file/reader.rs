//! Reading a trace file, block by block.

use super::{
    MAGIC, VERSION,
    decode::{self, Decoder},
    numbers::{Damage, Unpacker},
};
use crate::{
    console,
    sources::memtrace::{Header, Sink},
};
use anyhow::{Context, Result, bail, ensure};
use std::{fs::File, io::Read, path::Path};
use zstd::bulk::Decompressor;

/// The maximum size of a block, compressed or not. It is far above the size that the writer makes.
const MAX_BLOCK_BYTES: usize = 16 << 20;
/// The length of the magic text and the version together.
const SIGNATURE_BYTES: u64 = MAGIC.len() as u64 + 2;
const TOO_SHORT: &str = "it is cut short before its first block; copy or record it again";

pub struct Reader<R = File> {
    pub header: Header,
    name: String,
    blocks: Blocks<R>,
    /// The length of the file, unless it is a pipe.
    size: Option<u64>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let file =
                File::open(path).map_err(|error| anyhow::anyhow!("{error}; check the path"))?;
            let metadata = file.metadata()?;
            let mut reader = Reader::new(file, path.display().to_string())?;
            reader.size = metadata.is_file().then_some(metadata.len());
            Ok(reader)
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R, name: String) -> Result<Self> {
        check_signature(&mut input)?;
        let mut blocks = Blocks {
            input,
            position: SIGNATURE_BYTES,
            decompressor: Decompressor::new()?,
            packed: Vec::new(),
            unpacked: Vec::with_capacity(MAX_BLOCK_BYTES),
        };
        let header = decode::header(&mut blocks.next()?.context(TOO_SHORT)?)?;
        Ok(Self {
            header,
            name,
            blocks,
            size: None,
        })
    }

    /// Gives `sink` every event that it wants, and finishes it. A truncated trace is read up to its
    /// last whole block, with a warning.
    pub fn replay(mut self, sink: &mut dyn Sink) -> Result<()> {
        let replayed = self.decode_blocks(sink);
        let finished = sink.finish();
        replayed.and(finished)
    }

    fn decode_blocks(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let name = &self.name;
        let progress = console::progress_bar("{msg} [{wide_bar}] {bytes}/{total_bytes}", name);
        progress.set_length(self.size.unwrap_or(0));
        let unreadable = |error: anyhow::Error| error.context(format!("cannot read all of {name}"));
        let mut decoder = Decoder::default();
        while !decoder.has_ended && sink.wants_more() {
            let Some(mut block) = self.blocks.next().map_err(unreadable)? else {
                let end = self.blocks.position;
                log::warn!(
                    "{name} is cut short; it was read up to its last whole block, which ends at byte {end}"
                );
                break;
            };
            match decoder.block(&mut block, sink) {
                Ok(()) => progress.set_position(self.blocks.position),
                Err(error) if error.is::<Damage>() => return Err(unreadable(error)),
                // Any other error is the sink's, and not the file's.
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Reads the start of the file, and checks that it is a trace in a known format.
fn check_signature(input: &mut impl Read) -> Result<()> {
    let mut start = Vec::new();
    input.take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    ensure!(
        !start.is_empty(),
        "it is empty; traces are made with `lineheat memtrace --trace FILE`"
    );
    ensure!(
        !start.starts_with(b"lineheat profile"),
        "it is a profile, not a trace; `lineheat annotate` opens it"
    );
    if !start.starts_with(MAGIC) && !MAGIC.starts_with(&start) {
        bail!("it is not a lineheat trace; those are made with `lineheat memtrace --trace FILE`");
    }
    let version = start
        .get(MAGIC.len()..)
        .and_then(|rest| rest.try_into().ok())
        .context(TOO_SHORT)?;
    let version = u16::from_le_bytes(version);
    ensure!(
        version <= VERSION,
        "a newer lineheat wrote it, in format {version}, and this one reads up to {VERSION}; upgrade"
    );
    Ok(())
}

struct Blocks<R> {
    input: R,
    /// The offset at which the last whole block ends.
    position: u64,
    decompressor: Decompressor<'static>,
    packed: Vec<u8>,
    unpacked: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    /// Returns the next block's contents, or `None` if the file ends before the block does.
    fn next(&mut self) -> Result<Option<Unpacker<'_>>> {
        let Some(length) = self
            .read(4)?
            .and_then(|bytes| bytes.try_into().ok())
            .map(u32::from_le_bytes)
        else {
            return Ok(None);
        };
        ensure!(
            (1..=MAX_BLOCK_BYTES).contains(&(length as usize)),
            Damage("a block has an impossible length")
        );
        if self.read(length as usize)?.is_none() {
            return Ok(None);
        }
        let unpacked = self
            .decompressor
            .decompress_to_buffer(&self.packed, &mut self.unpacked);
        unpacked.map_err(|_| Damage("a block does not unpack to what was packed"))?;
        self.position += 4 + u64::from(length);
        Ok(Some(Unpacker(&self.unpacked)))
    }

    /// Reads exactly `length` bytes, or returns `None` if the file ends first.
    fn read(&mut self, length: usize) -> Result<Option<&[u8]>> {
        self.packed.clear();
        let read = self
            .input
            .by_ref()
            .take(length as u64)
            .read_to_end(&mut self.packed)?;
        Ok((read == length).then_some(&self.packed))
    }
}
