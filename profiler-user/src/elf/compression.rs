//! Decompressing sections without trusting the sizes they state.

use super::ElfFile;
use crate::limits::{DECOMPRESSED_SECTION_BYTES, mebibytes};
use anyhow::{Result, bail, ensure};
use object::{CompressedFileRange, CompressionFormat};
use std::io::{self, Read, Write};

/// Errors complete the sentence "section NAME …".
pub fn decompress(stored: CompressedFileRange, bytes: &[u8]) -> Result<Vec<u8>> {
    let size = stored.uncompressed_size;
    ensure!(
        size <= DECOMPRESSED_SECTION_BYTES,
        "would decompress to {}, over the limit of {}",
        mebibytes(size),
        mebibytes(DECOMPRESSED_SECTION_BYTES)
    );
    // Reserved memory costs nothing until real data fills it.
    let mut output = Vec::new();
    ensure!(output.try_reserve_exact(size as usize).is_ok(), "needs {}, more memory than there is", mebibytes(size));
    let read = match stored.format {
        CompressionFormat::Zlib => flate2::bufread::ZlibDecoder::new(bytes).take(size).read_to_end(&mut output),
        CompressionFormat::Zstandard => {
            zstd::Decoder::with_buffer(bytes).and_then(|decoder| decoder.take(size).read_to_end(&mut output))
        }
        _ => bail!("is compressed in an unknown way"),
    };
    ensure!(read.is_ok() && output.len() as u64 == size, "is damaged: it does not decompress");
    Ok(output)
}

impl ElfFile {
    /// MiniDebugInfo: the symbols that a stripped binary carries, compressed.
    pub fn mini_debuginfo(&self) -> Option<ElfFile> {
        let mut compressed = self.section_data(".gnu_debugdata").ok().filter(|bytes| !bytes.is_empty())?;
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
