//! Limits on what is read from files. `docs/limits.md` states them for users.

pub const SOURCE_BYTES: u64 = 64 << 20;
pub const DECOMPRESSED_SECTION_BYTES: u64 = 4 << 30;
/// The MiniDebugInfo of a stripped binary, once decompressed.
pub const MINI_DEBUGINFO_BYTES: u64 = 256 << 20;
/// A binary within another file.
pub const MEMBER_BYTES: usize = 1 << 30;
pub const INLINE_DEPTH: usize = 1024;
pub const PERF_MAP_BYTES: u64 = 1 << 30;
/// A saved profile, once unpacked.
pub const PROFILE_BYTES: u64 = 4 << 30;
/// The entries of any one list in a saved profile.
pub const PROFILE_ROWS: u64 = 1 << 28;
/// The values in a saved profile for each byte of its packed size. Recordings have fewer than a hundred.
pub const PROFILE_VALUES_PER_BYTE: u64 = 1000;
/// A pprof file, once unpacked, and the entries of all its lists.
pub const PPROF_BYTES: u64 = 256 << 20;
pub const PPROF_ROWS: usize = 1 << 23;
/// The events in a file of perf's, and the sample types in one of pprof's.
pub const IMPORTED_METRICS: usize = 256;
/// The piped standard input that is kept for the later runs of a command.
pub const INPUT_BYTES: u64 = 4 << 30;
/// Files indexed under each `--source-dir`.
pub const SOURCE_DIR_ENTRIES: usize = 1_000_000;

pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

/// Fails if this process could not get so many more bytes. Running out later would abort it without a message.
pub fn check_memory(bytes: u64) -> anyhow::Result<()> {
    let mut trial = Vec::<u8>::new();
    let is_available = trial.try_reserve_exact(bytes as usize).is_ok();
    // The compiler would remove an allocation that nothing uses.
    std::hint::black_box(&trial);
    anyhow::ensure!(
        is_available,
        "reading it takes about {}, which this process cannot get; check `ulimit -v`, or use a larger machine",
        mebibytes(bytes)
    );
    Ok(())
}
