//! Creating the maps of lineheat's embedded BPF objects, and printing the logs of their programs.

use aya::{EbpfLoader, maps::Map};
use aya_log::EbpfLogger;
use log::{Level, Log, Metadata, Record};
use serde::{Deserialize, Serialize};
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Mutex, PoisonError},
};

/// One of the BPF objects that `cargo xtask build-ebpf` builds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ObjectName {
    Sampler,
    Times,
    Heap,
}

/// Embeds the named object file for the architecture that lineheat is compiled for.
macro_rules! object {
    ($name:literal) => {{
        #[cfg(target_arch = "x86_64")]
        let bytes = aya::include_bytes_aligned!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/bpf/x86_64/",
            $name,
            ".o"
        ));
        #[cfg(target_arch = "aarch64")]
        let bytes = aya::include_bytes_aligned!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/bpf/aarch64/",
            $name,
            ".o"
        ));
        bytes
    }};
}

impl ObjectName {
    pub(super) fn bytes(self) -> &'static [u8] {
        match self {
            Self::Sampler => object!("sampler"),
            Self::Times => object!("times"),
            Self::Heap => object!("heap"),
        }
    }
}

/// The log readers of the objects that were loaded under `-vv`.
static LOGS: Mutex<Vec<EbpfLogger<ProgramLog>>> = Mutex::new(Vec::new());

/// Creates the object's maps, and returns each map with its name. `sizes` overrides the number of
/// entries of some maps.
pub fn create_maps(
    object: ObjectName,
    sizes: &[(String, u32)],
) -> io::Result<Vec<(String, OwnedFd)>> {
    let logging = log::log_enabled!(Level::Debug);
    // At level 0 the verifier prunes the logging code.
    let level = if logging { Level::Debug as u8 } else { 0 };
    let mut loader = EbpfLoader::new();
    // The maps use no kernel types, so aya need not read the kernel's BTF.
    loader
        .btf(None)
        .override_global(aya_log::LEVEL, &level, false);
    for (name, size) in sizes {
        loader.map_max_entries(name, *size);
    }
    let mut loaded = loader.load(object.bytes()).map_err(|error| {
        let error = anyhow::Error::from(error);
        log::info!("BPF: {error:#}");
        io::Error::other(error.root_cause().to_string())
    })?;
    let mut maps = Vec::new();
    for (name, map) in loaded.maps() {
        if let Some(descriptor) = descriptor(map) {
            maps.push((name.to_owned(), descriptor.try_clone_to_owned()?));
        }
    }
    if logging && let Ok(logger) = EbpfLogger::init_with_logger(&mut loaded, ProgramLog) {
        LOGS.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(logger);
    }
    Ok(maps)
}

/// Returns `None` for the kinds of map that lineheat does not use.
fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

pub fn flush_logs() {
    let mut loggers = LOGS.lock().unwrap_or_else(PoisonError::into_inner);
    for logger in loggers.iter_mut() {
        logger.flush();
    }
}

/// Forwards the messages of BPF programs to lineheat's debug log.
struct ProgramLog;

impl Log for ProgramLog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        log::debug!("bpf: {}", record.args());
    }

    fn flush(&self) {}
}
