//! Decompresses sections without trusting the sizes that they state.

use super::ElfFile;
use anyhow::{Context, Result, bail, ensure};
use lineheat_model::limits::{DECOMPRESSED_SECTION_BYTES, MINI_DEBUGINFO_BYTES, mebibytes};
use lzma_rust2::XzReader;
use object::{CompressedFileRange, CompressionFormat};
use std::io::Read;

/// The amount that is decompressed between two pauses, which takes about a millisecond.
const STEP_BYTES: usize = 256 << 10;
/// The memory that an xz decoder may take besides its output. `xz -9` needs 65 MiB.
const MAX_XZ_DECODER_KIBIBYTES: u32 = 128 << 10;

/// Decompresses a zlib or Zstandard section, and calls `pause` before each step.
///
/// An error's message completes the sentence "section NAME …".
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
    /// Returns the file's MiniDebugInfo, if it has any. MiniDebugInfo is an xz-compressed ELF file
    /// that holds the symbols of a stripped binary.
    pub fn mini_debuginfo(&self) -> Result<Option<ElfFile>> {
        let compressed = self.section_data(".gnu_debugdata")?;
        if compressed.is_empty() {
            return Ok(None);
        }
        let bytes = decompress_xz(compressed, MINI_DEBUGINFO_BYTES)?;
        Ok(Some(ElfFile::from_bytes(bytes)?))
    }
}

/// Decompresses an xz stream, and stops as soon as the output passes `max_bytes`.
fn decompress_xz(compressed: impl Read, max_bytes: u64) -> Result<Vec<u8>> {
    let allow_multiple_streams = false;
    let decoder =
        XzReader::new_mem_limit(compressed, allow_multiple_streams, MAX_XZ_DECODER_KIBIBYTES);
    let mut output = Vec::new();
    decoder
        .take(max_bytes + 1)
        .read_to_end(&mut output)
        .context("it does not decompress")?;
    ensure!(
        output.len() as u64 <= max_bytes,
        "it decompresses to more than the limit of {}",
        mebibytes(max_bytes)
    );
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;
    use lzma_rust2::{XzOptions, XzWriter};
    use std::io::Write;

    fn xz(bytes: &[u8]) -> Vec<u8> {
        let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap();
        writer.write_all(bytes).unwrap();
        writer.finish().unwrap()
    }

    #[test]
    fn xz_output_may_reach_the_limit_but_not_pass_it() {
        let compressed = xz(&[7; 1000]);
        assert_eq!(decompress_xz(&compressed[..], 1000).unwrap(), [7; 1000]);
        assert!(decompress_xz(&compressed[..], 999).is_err());
    }

    #[test]
    fn an_xz_bomb_is_stopped_before_most_of_it_is_read() {
        let bomb = xz(&vec![0; 32 << 20]);
        let mut unread = &bomb[..];
        let error = decompress_xz(&mut unread, 1 << 20).unwrap_err();
        assert!(error.to_string().contains("limit of 1 MiB"), "{error}");
        assert!(unread.len() > bomb.len() / 2);
    }

    #[test]
    fn an_xz_stream_that_asks_for_a_huge_dictionary_is_refused() {
        // The first block's header follows the 12 bytes of the stream's, and ends with a CRC-32.
        const HEADER: std::ops::Range<usize> = 12..20;
        const DICTIONARY_SIZE: usize = 16;
        let with_dictionary = |size_code: u8| {
            let mut stream = xz(b"symbols");
            stream[DICTIONARY_SIZE] = size_code;
            let crc = crc32fast::hash(&stream[HEADER]);
            stream[HEADER.end..][..4].copy_from_slice(&crc.to_le_bytes());
            decompress_xz(&stream[..], 1000)
        };
        // The codes stand for 64 MiB, which `xz -9` uses, and for 1 GiB.
        assert_eq!(with_dictionary(28).unwrap(), b"symbols");
        assert!(with_dictionary(36).is_err());
    }

    #[test]
    fn a_truncated_xz_stream_is_an_error() {
        let compressed = xz(b"symbols");
        for length in 0..compressed.len() {
            assert!(
                decompress_xz(&compressed[..length], 1000).is_err(),
                "{length}"
            );
        }
    }
}
