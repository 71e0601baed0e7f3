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

/// Packed or not. It is far above what is written.
const LARGEST_BLOCK: usize = 16 << 20;
const TOO_SHORT: &str = "it is cut short before its first block; copy or record it again";

pub struct Reader<R = File> {
    pub header: Header,
    name: String,
    blocks: Blocks<R>,
    size: Option<u64>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file =
                File::open(path).map_err(|error| anyhow::anyhow!("{error}; check the path"))?;
            let size = Some(file.metadata()?)
                .filter(|metadata| metadata.is_file())
                .map(|metadata| metadata.len());
            anyhow::Ok(Self {
                size,
                ..Reader::new(file, path.display().to_string())?
            })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R, name: String) -> Result<Self> {
        let mut start = Vec::new();
        input
            .by_ref()
            .take(MAGIC.len() as u64 + 2)
            .read_to_end(&mut start)?;
        ensure!(
            !start.is_empty(),
            "it is empty; traces are made with `lineheat memtrace --trace FILE`"
        );
        ensure!(
            !start.starts_with(b"lineheat profile"),
            "it is a profile, not a trace; `lineheat annotate` opens it"
        );
        if !start.starts_with(MAGIC) && !MAGIC.starts_with(&start) {
            bail!(
                "it is not a lineheat trace; those are made with `lineheat memtrace --trace FILE`"
            );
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
        let mut blocks = Blocks {
            input,
            position: start.len() as u64,
            decompressor: Decompressor::new()?,
            packed: Vec::new(),
            unpacked: Vec::with_capacity(LARGEST_BLOCK),
        };
        let header = decode::header(&mut blocks.next()?.context(TOO_SHORT)?)?;
        Ok(Self {
            header,
            name,
            blocks,
            size: None,
        })
    }

    /// Gives `sink` every event that it wants, and finishes it. A trace that is cut short gets a warning.
    pub fn replay(mut self, sink: &mut dyn Sink) -> Result<()> {
        let progress =
            console::progress_bar("{msg} [{wide_bar}] {bytes}/{total_bytes}", &self.name);
        progress.set_length(self.size.unwrap_or(0));
        let name = self.name;
        let unreadable = |error: anyhow::Error| error.context(format!("cannot read all of {name}"));
        let mut decoder = Decoder::default();
        let mut replay = || {
            while !decoder.has_ended && sink.wants_more() {
                let Some(mut block) = self.blocks.next().map_err(unreadable)? else {
                    let whole = self.blocks.position;
                    log::warn!(
                        "{name} is cut short; it was read up to its last whole block, which ends at byte {whole}"
                    );
                    break;
                };
                let decoded = decoder.block(&mut block, sink);
                decoded.map_err(|error| {
                    if error.is::<Damage>() {
                        unreadable(error)
                    } else {
                        error
                    }
                })?;
                progress.set_position(self.blocks.position);
            }
            Ok(())
        };
        replay().and(sink.finish())
    }
}

struct Blocks<R> {
    input: R,
    /// Where the last whole block ends.
    position: u64,
    decompressor: Decompressor<'static>,
    packed: Vec<u8>,
    unpacked: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    /// `None` if the file ends before the block does.
    fn next(&mut self) -> Result<Option<Unpacker<'_>>> {
        let Some(length) = self
            .read(4)?
            .and_then(|bytes| bytes.try_into().ok())
            .map(u32::from_le_bytes)
        else {
            return Ok(None);
        };
        ensure!(
            (1..=LARGEST_BLOCK).contains(&(length as usize)),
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
