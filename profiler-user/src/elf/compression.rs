//! Decompressing sections without trusting the sizes they state.

use super::ElfFile;
use anyhow::{Result, bail, ensure};
use lineheat_model::limits::{DECOMPRESSED_SECTION_BYTES, mebibytes};
use object::{CompressedFileRange, CompressionFormat};
use std::io::{self, Read, Write};

const STEP_BYTES: usize = 256 << 10;

/// Errors complete the sentence "section NAME …".
pub fn decompress(stored: CompressedFileRange, bytes: &[u8], pause: &dyn Fn()) -> Result<Vec<u8>> {
    let size = stored.uncompressed_size;
    ensure!(
        size <= DECOMPRESSED_SECTION_BYTES,
        "would decompress to {}, over the limit of {}",
        mebibytes(size),
        mebibytes(DECOMPRESSED_SECTION_BYTES)
    );
    // Reserved memory costs nothing until real data fills it.
    let mut output = Vec::new();
    ensure!(
        output.try_reserve_exact(size as usize).is_ok(),
        "needs {}, more memory than there is",
        mebibytes(size)
    );
    let mut decoder: Box<dyn Read> = match stored.format {
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(bytes)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(bytes)?),
        _ => bail!("is compressed in an unknown way"),
    };
    while output.len() < size as usize {
        pause();
        let done = output.len();
        output.resize((size as usize).min(done + STEP_BYTES), 0);
        ensure!(
            decoder.read_exact(&mut output[done..]).is_ok(),
            "is damaged: it does not decompress"
        );
    }
    Ok(output)
}

impl ElfFile {
    /// MiniDebugInfo: the symbols that a stripped binary carries, compressed.
    pub fn mini_debuginfo(&self) -> Option<ElfFile> {
        let mut compressed = self
            .section_data(".gnu_debugdata")
            .ok()
            .filter(|bytes| !bytes.is_empty())?;
        let mut output = Limited(Vec::new());
        lzma_rs::xz_decompress(&mut compressed, &mut output).ok()?;
        ElfFile::from_bytes(output.0).ok()
    }
}

struct Limited(Vec<u8>);

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > DECOMPRESSED_SECTION_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
