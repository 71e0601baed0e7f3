//! Saved profiles. `docs/profile-format.md` describes the formats.
//!
//! Each version has types of its own, apart from the model, so that the model can change. A stored field
//! is never renamed or removed, and a new field has a default. Everything that is needed to read an older
//! file is in this module.

mod records;
mod skim;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

use crate::{
    limits::{self, PROFILE_BYTES, mebibytes},
    numbers::grouped,
    profile::{Origin, Profile},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use md5::{Digest, Md5};
use skim::Flaw;
use std::{
    fmt::Display,
    io::{self, BufReader, BufWriter, Read, Write},
};

/// Every saved profile starts with these bytes.
pub const MAGIC: &[u8; 16] = b"lineheat profile";
const VERSION: u32 = 2;
/// This is the fastest level, because the user waits for the file to be written.
const COMPRESSION_LEVEL: i32 = 1;
/// A reader holds about three numbers for each row and metric: a self cost, an inclusive cost and a
/// variance.
const BYTES_PER_CELL: u64 = 24;
const TRUNCATED: &str = "it is cut short; copy or record it again";

/// The first bytes of files that users may pass by mistake, each with its description for the
/// error.
const OTHER_FILES: [(&[u8], &str); 7] = [
    (
        b"lineheat trace",
        "a lineheat memory trace; `lineheat cachesim TRACE --save FILE` makes a profile of it",
    ),
    (
        b"\x1f\x8b",
        "a gzip file that holds no pprof profile; unpack it",
    ),
    (b"\x28\xb5\x2f\xfd", "a zstd file, such as heaptrack's"),
    (b"# callgrind", "a callgrind file"),
    (b"\x7fELF", "a program or library"),
    (b"{", "JSON, such as --json writes"),
    (b"<!doctype", "a web page"),
];

/// Writes a profile in the latest format.
pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&VERSION.to_le_bytes())?;
    let mut encoder = zstd::Encoder::new(out, COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut buffered = BufWriter::with_capacity(1 << 17, encoder);
    rmp_serde::encode::write_named(&mut buffered, &v2::of(profile)).map_err(
        |error| match error {
            rmp_serde::encode::Error::InvalidValueWrite(error) => error.into(),
            other => io::Error::other(other),
        },
    )?;
    buffered.into_inner()?.finish()?;
    Ok(())
}

/// Returns a copy of the profile without source text. Each file keeps the checksum of its text, so
/// that the same text can be recognised later.
pub fn without_sources(profile: &Profile) -> Profile {
    let mut profile = profile.clone();
    for file in profile.files.iter_mut() {
        if let Some(text) = file.text.take().filter(|_| file.origin != Origin::Stale) {
            file.md5 = Some(Md5::digest(&text).to_vec().into());
        }
        file.origin = Origin::Missing;
        file.found_at = None;
    }
    profile
}

/// Reads a profile of any released format. The error has the cause and the remedy.
pub fn read(mut input: impl Read) -> Result<Profile> {
    let version = read_version(&mut input)?;
    let mut packed = Vec::new();
    input.take(PROFILE_BYTES).read_to_end(&mut packed)?;
    let unpacked = || {
        zstd::Decoder::with_buffer(&packed[..]).map(|body| BufReader::with_capacity(1 << 17, body))
    };
    let memory = skim::skim(unpacked()?, packed.len() as u64).map_err(|flaw| match flaw {
        Flaw::Truncated => anyhow!(TRUNCATED),
        Flaw::TooLarge => anyhow!(
            "it unpacks to more than the limit of {}",
            mebibytes(PROFILE_BYTES)
        ),
        Flaw::TooManyValues(values) => damaged(format!(
            "it claims {} entries in {} bytes, which no recording has",
            grouped(values),
            grouped(packed.len() as u64)
        )),
        Flaw::Damaged(fault) => damaged(fault),
    })?;
    limits::check_memory(memory)?;
    let profile = decode(version, unpacked()?)?;
    // A reader gives each sample and each location a value of every metric, whichever of them a run measured.
    let rows = profile
        .runs
        .iter()
        .map(|run| run.samples.keys.len())
        .sum::<usize>()
        + profile.locations.len();
    limits::check_memory(
        (rows as u64).saturating_mul(profile.metrics.len() as u64 * BYTES_PER_CELL),
    )?;
    Ok(profile)
}

fn read_version(input: &mut impl Read) -> Result<u32> {
    let mut header = Vec::new();
    input
        .take(MAGIC.len() as u64 + 4)
        .read_to_end(&mut header)?;
    ensure!(
        !header.is_empty(),
        "it is empty; profiles are made with --save"
    );
    if !header.starts_with(MAGIC) && !MAGIC.starts_with(&header) {
        match OTHER_FILES
            .iter()
            .find(|(start, _)| header.starts_with(start))
        {
            Some((_, what)) => bail!("it is not a lineheat profile, as --save makes, but {what}"),
            None => {
                bail!("it is not a lineheat profile, as --save makes, nor one of perf or pprof")
            }
        }
    }
    let version = u32::from_le_bytes(
        header
            .get(MAGIC.len()..)
            .and_then(|rest| rest.try_into().ok())
            .context(TRUNCATED)?,
    );
    ensure!(
        version <= VERSION,
        "a newer lineheat saved it, in format {version}, and this one reads up to {VERSION}; upgrade"
    );
    Ok(version)
}

/// Decodes a body that is already decompressed, and has passed its checksum.
pub fn decode(version: u32, body: impl Read) -> Result<Profile> {
    let read = match version {
        ..=1 => rmp_serde::from_read(body).map(v1::Profile::into_model),
        _ => rmp_serde::from_read(body).map(v2::ReadProfile::into_model),
    };
    let profile = read.map_err(|error| match error.to_string() {
        // The checksum shows that the file is undamaged, so a later release must have added this word.
        fault if fault.starts_with("unknown variant") => {
            anyhow!("a newer lineheat saved it ({fault}); upgrade")
        }
        fault => damaged(fault),
    })?;
    profile
        .and_then(|profile| profile.validate().map(|()| profile))
        .map_err(damaged)
}

/// Returns the error for a file that is damaged in the way that `fault` says.
pub fn damaged(fault: impl Display) -> anyhow::Error {
    anyhow!("it is damaged ({fault}); copy or record it again")
}
