//! Why a fetch gave no file.

use std::io;
use std::path::PathBuf;

use crate::text::printable;

/// Why a fetch gave no file. Each message is one line with cause and remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not cached and there is no server to ask.
    #[error("no debuginfod server is configured; set DEBUGINFOD_URLS")]
    NoServers,
    /// Every server said that it does not have the file, now or within the miss period.
    #[error("no debuginfod server has the file; add one that does to DEBUGINFOD_URLS")]
    NotFound,
    /// A server has the file, but it is over the download limit.
    #[error("the file is over the download limit of {limit} bytes; raise DEBUGINFOD_MAXSIZE")]
    TooLarge {
        /// The limit in bytes.
        limit: u64,
    },
    /// No server delivered, and at least one failed, so the file may yet exist.
    #[error("{}; check DEBUGINFOD_URLS and the network, or try again later", list(.faults))]
    ServersFailed {
        /// Each server, with credentials hidden, and what went wrong there.
        faults: Vec<(String, String)>,
    },
    /// The download could not be stored.
    #[error(
        "cannot write to the cache {}: {cause}; make room there or set DEBUGINFOD_CACHE_PATH",
        printable(.dir.display())
    )]
    CacheWrite {
        /// The root of the cache.
        dir: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// The protocol cannot express the build ID or source path.
    #[error("cannot ask debuginfod for {0}; check the binary that names it")]
    InvalidQuery(&'static str),
}

fn list(faults: &[(String, String)]) -> String {
    let entries: Vec<_> = faults
        .iter()
        .map(|(server, fault)| format!("{server}: {fault}"))
        .collect();
    entries.join("; ")
}
