//! Writing a trace file, with compression on a thread of its own.

use super::{MAGIC, VERSION, encode::Encoder, tag};
use crate::sources::memtrace::{Event, Header, Output, Sink};
use anyhow::{Context, Result};
use std::{
    sync::mpsc::{self, SyncSender},
    thread::{self, JoinHandle},
};
use zstd::bulk::Compressor;

/// A block ends with the event that takes it past this size.
const BLOCK_BYTES: usize = 1 << 20;
/// The number of blocks that can wait for compression. If the disk or the reader is slower than the
/// trace, the traced command waits.
const BLOCKS_IN_FLIGHT: usize = 4;
/// This zstd level is twice as fast as level 1, and makes files one and a half times as large.
const COMPRESSION_LEVEL: i32 = -7;

pub struct Writer {
    encoder: Encoder,
    /// The compressing thread. It is `None` once the file is finished, or writing has failed.
    worker: Option<Worker>,
}

struct Worker {
    blocks: SyncSender<Vec<u8>>,
    thread: JoinHandle<Result<()>>,
}

impl Writer {
    /// Writes the header at once, so that an unwritable file is noticed before the command starts.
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
        let work = move || {
            for block in queue {
                write_block(block)?;
            }
            Ok(())
        };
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
        if let Some(worker) = &self.worker
            && !block.is_empty()
            && worker.blocks.send(block).is_err()
        {
            // The thread has stopped, and joining it gives its error.
            return self.join();
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.encoder.block.numbers(&[tag::END]);
        self.flush()?;
        self.join()
    }
}
