//! The objects that `cargo xtask build-ebpf` built: creating their maps, and reading their logs.

use aya::{EbpfLoader, maps::Map};
use aya_log::EbpfLogger;
use log::{Level, Log, Metadata, Record};
use serde::{Deserialize, Serialize};
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Mutex, PoisonError},
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ObjectName {
    Sampler,
    Times,
    Heap,
}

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

static LOGS: Mutex<Vec<EbpfLogger<ProgramLog>>> = Mutex::new(Vec::new());

/// Returns each map with its name.
pub fn create_maps(
    object: ObjectName,
    sizes: &[(String, u32)],
) -> io::Result<Vec<(String, OwnedFd)>> {
    let logging = log::log_enabled!(Level::Debug);
    // At level 0 the verifier prunes the logging code.
    let level = if logging { Level::Debug as u8 } else { 0 };
    let mut loader = EbpfLoader::new();
    // Nothing here uses kernel types.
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
    let maps = loaded
        .maps()
        .filter_map(|(name, map)| Some((name, descriptor(map)?)));
    let maps = maps
        .map(|(name, map)| Ok((name.to_owned(), map.try_clone_to_owned()?)))
        .collect();
    if logging {
        LOGS.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(EbpfLogger::init_with_logger(&mut loaded, ProgramLog));
    }
    maps
}

fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

pub fn flush_logs() {
    LOGS.lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter_mut()
        .for_each(EbpfLogger::flush);
}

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
