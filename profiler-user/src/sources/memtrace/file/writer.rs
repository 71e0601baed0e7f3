//! Writing a trace file, with compression on a thread of its own.

use super::{MAGIC, VERSION, encode::Encoder, tag};
use crate::sources::memtrace::{Event, Header, Output, Sink};
use anyhow::{Context, Result};
use std::{
    sync::mpsc::{self, SyncSender},
    thread::{self, JoinHandle},
};
use zstd::bulk::Compressor;

/// A block is closed by the event that takes it past this.
const BLOCK_BYTES: usize = 1 << 20;
/// When the disk is slower than the trace, the trace waits.
const BLOCKS_IN_FLIGHT: usize = 4;
/// Twice as fast as level 1, for files half as large again.
const COMPRESSION_LEVEL: i32 = -7;

pub struct Writer {
    encoder: Encoder,
    /// Gone once the file is finished, or has failed.
    worker: Option<Worker>,
}

struct Worker {
    blocks: SyncSender<Vec<u8>>,
    thread: JoinHandle<Result<()>>,
}

impl Writer {
    /// Fails now if nothing can be written.
    pub fn new(mut output: Output, header: &Header) -> Result<Self> {
        let mut compressor = Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        output.write(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
        let mut write_block = move |block: Vec<u8>| {
            let packed = compressor.compress(&block)?;
            output.write(&(packed.len() as u32).to_le_bytes())?;
            output.write(&packed)
        };
        let mut encoder = Encoder::default();
        encoder.header(header);
        write_block(std::mem::take(&mut encoder.block.0))?;
        let (blocks, queue) = mpsc::sync_channel(BLOCKS_IN_FLIGHT);
        let work = move || queue.into_iter().try_for_each(write_block);
        let thread = thread::Builder::new()
            .name("compress".to_owned())
            .spawn(work)
            .context("cannot start a thread")?;
        Ok(Self {
            encoder,
            worker: Some(Worker { blocks, thread }),
        })
    }

    fn join(&mut self) -> Result<()> {
        let Some(Worker { blocks, thread }) = self.worker.take() else {
            return Ok(());
        };
        drop(blocks);
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Sink for Writer {
    fn accept(&mut self, event: &Event) -> Result<()> {
        self.encoder.event(event);
        if self.encoder.block.0.len() >= BLOCK_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let block = std::mem::replace(
            &mut self.encoder.block.0,
            Vec::with_capacity(BLOCK_BYTES * 3 / 2),
        );
        let is_taken = block.is_empty()
            || self
                .worker
                .as_ref()
                .is_some_and(|worker| worker.blocks.send(block).is_ok());
        if is_taken { Ok(()) } else { self.join() }
    }

    fn finish(&mut self) -> Result<()> {
        self.encoder.block.numbers(&[tag::END]);
        self.flush()?;
        self.join()
    }
}
