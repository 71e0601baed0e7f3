//! elfutils' own debuginfod server.

use super::{Running, Sandbox, wait_until};
use std::net::TcpListener;

/// A server on loopback, which is killed when this is dropped.
pub struct Debuginfod {
    pub url: String,
    _process: Running,
}

impl Debuginfod {
    /// Serves the `.tar` archives in `served/`. Returns once `debuginfod-find QUERY` succeeds.
    pub fn start(sandbox: &Sandbox, query: &str) -> Self {
        // This fails by name if the server is not installed.
        sandbox.sh("debuginfod --help");
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let server = "env DEBUGINFOD_CACHE_PATH=server-cache debuginfod -Z .tar -d index.sqlite";
        let process = sandbox.start(&format!("{server} -p {} served", address.port()));
        let url = format!("http://{address}");
        let probe = format!(
            "rm -rf probe; DEBUGINFOD_CACHE_PATH=probe DEBUGINFOD_URLS={url} debuginfod-find {query}"
        );
        wait_until("debuginfod is ready", || sandbox.run(&probe).status == 0);
        Self {
            url,
            _process: process,
        }
    }
}
