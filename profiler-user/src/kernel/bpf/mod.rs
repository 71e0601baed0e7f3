//! Loading lineheat's BPF objects, and reaching their programs and maps.

mod map;
mod program;
mod syscall;
mod uprobe_multi;

pub use map::Map;
pub use syscall::attach_to_perf_event;
pub use uprobe_multi::{MultiLink, MultiSupport};

use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel, programs::RawTracePoint};
use aya_log::EbpfLogger;
use log::{Level, Log, Metadata, Record};

/// The bytes of one object that `cargo xtask build-ebpf` built, for this architecture.
macro_rules! object {
    ($name:literal) => {{
        #[cfg(target_arch = "x86_64")]
        let bytes = aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), "/bpf/x86_64/", $name, ".o"));
        #[cfg(target_arch = "aarch64")]
        let bytes = aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), "/bpf/aarch64/", $name, ".o"));
        bytes
    }};
}
pub(crate) use object;

/// A loaded object. Nothing is pinned, so the kernel removes all of it when
/// lineheat ends, however it ends.
pub struct Object {
    pub ebpf: Ebpf,
    bytes: &'static [u8],
    logger: Option<EbpfLogger<ProgramLog>>,
}

impl Object {
    /// Creates the object's maps, those in `sizes` with that many entries.
    pub fn load(bytes: &'static [u8], sizes: &[(&str, u32)]) -> Result<Self> {
        let logging = log::log_enabled!(Level::Debug);
        // At level 0 the verifier prunes the logging code.
        let level = if logging { Level::Debug as u8 } else { 0 };
        let mut loader = EbpfLoader::new();
        // Nothing here uses kernel types.
        loader.btf(None).override_global(aya_log::LEVEL, &level, false);
        loader.verifier_log_level(if logging { VerifierLogLevel::default() } else { VerifierLogLevel::DISABLE });
        for &(name, size) in sizes {
            loader.map_max_entries(name, size);
        }
        Ok(Self { ebpf: loader.load(bytes)?, bytes, logger: None })
    }

    /// The named program, as aya's type for its kind.
    pub fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = aya::programs::ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("no BPF program is named {name}"))?.try_into()?)
    }

    pub fn attach_tracepoint(&mut self, program: &str, tracepoint: &str) -> Result<()> {
        let program: &mut RawTracePoint = self.program(program)?;
        program.load()?;
        program.attach(tracepoint)?;
        Ok(())
    }

    pub fn map<K, V>(&self, name: &str) -> Result<Map<K, V>> {
        Map::of(self.ebpf.map(name)).with_context(|| format!("cannot use the BPF map {name}"))
    }

    /// Shows what the programs have logged, under `-vv`. Call it only once all are loaded.
    pub fn flush_log(&mut self) {
        if self.logger.is_none() && log::log_enabled!(Level::Debug) {
            self.logger = EbpfLogger::init_with_logger(&mut self.ebpf, ProgramLog).ok();
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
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
