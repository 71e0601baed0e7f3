//! Saved profiles. `docs/formats.md` describes the format.

use crate::{
    limits::{PROFILE_BYTES, mebibytes},
    profile::{Origin, Profile},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use md5::{Digest, Md5};
use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::Path,
};

const MAGIC: &[u8; 16] = b"lineheat profile";
const VERSION: u32 = 1;

/// How other files start, and what to say of them.
const OTHER_FILES: [(&[u8], &str); 8] = [
    (b"lineheat trace", "a lineheat memory trace; `lineheat cachesim TRACE --save FILE` makes a profile of it"),
    (b"PERFILE2", "perf's data file"),
    (b"\x1f\x8b", "a gzip file, such as a pprof profile"),
    (b"\x28\xb5\x2f\xfd", "a zstd file, such as heaptrack's"),
    (b"# callgrind", "a callgrind file"),
    (b"\x7fELF", "a program or library"),
    (b"{", "JSON, such as --json writes"),
    (b"<!doctype", "a web page"),
];

pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&VERSION.to_le_bytes())?;
    let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut buffered = BufWriter::with_capacity(1 << 17, encoder);
    rmp_serde::encode::write_named(&mut buffered, profile).map_err(|error| match error {
        rmp_serde::encode::Error::InvalidValueWrite(error) => error.into(),
        other => io::Error::other(other),
    })?;
    buffered.into_inner()?.finish().map(drop)
}

/// Leaves out source text, and keeps its checksum so that the same text can be known again.
pub fn without_sources(profile: &Profile) -> Profile {
    let mut profile = profile.clone();
    for file in profile.files.iter_mut() {
        if let Some(text) = file.text.take().filter(|_| file.origin != Origin::Stale) {
            file.md5 = Some(Md5::digest(&text).to_vec().into());
        }
        (file.origin, file.found_at) = (Origin::Missing, None);
    }
    profile
}

pub fn load(path: &Path) -> Result<Profile> {
    File::open(path).map_err(Into::into).and_then(read).with_context(|| format!("cannot open {}", path.display()))
}

pub fn read(mut input: impl Read) -> Result<Profile> {
    const CUT: &str = "it is cut short; copy or record it again";
    let mut header = Vec::new();
    input.by_ref().take(MAGIC.len() as u64 + 4).read_to_end(&mut header)?;
    ensure!(!header.is_empty(), "it is empty; profiles are made with --save");
    if !header.starts_with(MAGIC) && !MAGIC.starts_with(&header) {
        match OTHER_FILES.iter().find(|(start, _)| header.starts_with(start)) {
            Some((_, what)) => bail!("it is not a lineheat profile, as --save makes, but {what}"),
            None => bail!("it is not a lineheat profile; those are made with --save"),
        }
    }
    let version = u32::from_le_bytes(header.get(MAGIC.len()..).and_then(|rest| rest.try_into().ok()).context(CUT)?);
    ensure!(
        version <= VERSION,
        "a newer lineheat saved it, in format {version}, and this one reads up to {VERSION}; upgrade"
    );

    let damaged = |fault: &dyn std::fmt::Display| anyhow!("it is damaged ({fault}); copy or record it again");
    let mut body = Vec::new();
    zstd::Decoder::new(input)?.take(PROFILE_BYTES + 1).read_to_end(&mut body).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => anyhow!(CUT),
        _ => damaged(&error),
    })?;
    ensure!(!body.is_empty(), CUT);
    ensure!(body.len() as u64 <= PROFILE_BYTES, "it unpacks to more than the limit of {}", mebibytes(PROFILE_BYTES));
    let profile: Profile = rmp_serde::from_slice(&body).map_err(|error| damaged(&error))?;
    profile.validate().map_err(|fault| damaged(&fault))?;
    Ok(profile)
}
