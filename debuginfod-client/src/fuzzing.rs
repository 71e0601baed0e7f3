//! Entry points for fuzzers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Artifact;
use crate::cache::names::Names;
use crate::config::{headers, urls};
use crate::query::Query;

/// Parses `data` as a server list, as a headers file and as a source path.
pub fn config(data: &[u8]) {
    let mut warnings = Vec::new();
    let servers = urls::parse(&String::from_utf8_lossy(data), &mut warnings);
    headers::parse(data, &mut warnings);
    assert!(!warnings.concat().contains(char::is_control));

    let source = Artifact::Source(Path::new(OsStr::from_bytes(data)));
    if let Ok(query) = Query::new(&[0xab], source) {
        assert!(!Names::of(&query).primary.contains('/'));
        let route = query.route();
        for server in servers {
            assert!(server.join(&route).path().ends_with(&route));
        }
    }
}
