//! Limits on what is read from files. `docs/limits.md` states them for users.

/// The maximum size of a source file.
pub const SOURCE_BYTES: u64 = 64 << 20;
/// The maximum size of a section of an ELF file, once it is decompressed.
pub const DECOMPRESSED_SECTION_BYTES: u64 = 4 << 30;
/// The maximum size of a stripped binary's MiniDebugInfo, once it is decompressed.
pub const MINI_DEBUGINFO_BYTES: u64 = 256 << 20;
/// The maximum size of a binary that lies within another file, such as a zip file.
pub const MEMBER_BYTES: usize = 1 << 30;
/// The maximum number of calls that are inlined into each other at one address.
pub const INLINE_DEPTH: usize = 1024;
/// The maximum size of the `/tmp/perf-PID.map` in which a JIT compiler names its code.
pub const PERF_MAP_BYTES: u64 = 1 << 30;
/// The maximum size of a saved profile, once it is unpacked.
pub const PROFILE_BYTES: u64 = 4 << 30;
/// The maximum number of entries in any one list of a saved profile.
pub const PROFILE_ROWS: u64 = 1 << 28;
/// The maximum number of values in a saved profile for each byte of its packed size. Real recordings
/// have fewer than a hundred.
pub const PROFILE_VALUES_PER_BYTE: u64 = 1000;
/// The maximum size of a pprof file, once it is unpacked.
pub const PPROF_BYTES: u64 = 256 << 20;
/// The maximum number of entries in all the lists of a pprof file together.
pub const PPROF_ROWS: usize = 1 << 23;
/// The maximum number of events in a `perf.data`, and of sample types in a pprof file.
pub const IMPORTED_METRICS: usize = 256;
/// The maximum size of the piped standard input that is kept for the later runs of a command.
pub const INPUT_BYTES: u64 = 4 << 30;
/// The maximum number of files that are indexed under each `--source-dir`.
pub const SOURCE_DIR_ENTRIES: usize = 1_000_000;

/// Spells a size for a message, rounded up to whole mebibytes.
pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

/// Fails if this process could not allocate `bytes` more. Running out of memory later would abort
/// the process without a message.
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
