//! The file that a caller asks for, and its route in the debuginfod protocol.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::Error;

/// elfutils has the same limit.
const MAX_BUILD_ID_BYTES: usize = 64;

/// The characters that are percent-encoded in the path of a source file.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

/// One of the files that belong to a build ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Artifact<'a> {
    /// The ELF file with the DWARF. A dwz supplement goes by its own build ID.
    Debuginfo,
    /// The executable or shared library.
    Executable,
    /// A source file, by its path as DWARF spells it, joined to the compilation directory.
    Source(&'a Path),
}

/// A build ID and an artifact that the protocol can express.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) build_id: &'a [u8],
    pub(crate) artifact: Artifact<'a>,
}

impl<'a> Query<'a> {
    pub(crate) fn new(build_id: &'a [u8], artifact: Artifact<'a>) -> Result<Self, Error> {
        if !(1..=MAX_BUILD_ID_BYTES).contains(&build_id.len()) {
            return Err(Error::InvalidQuery(
                "a build ID that is empty or over 64 bytes",
            ));
        }
        if let Artifact::Source(path) = artifact
            && segments(path.as_os_str().as_bytes()).is_empty()
        {
            return Err(Error::InvalidQuery("a source path without a file name"));
        }
        Ok(Self { build_id, artifact })
    }

    pub(crate) fn hex_id(&self) -> String {
        hex::encode(self.build_id)
    }

    /// The percent-encoded path below a server's prefix, without a leading slash.
    pub(crate) fn route(&self) -> String {
        let id = self.hex_id();
        match self.artifact {
            Artifact::Debuginfo => format!("buildid/{id}/debuginfo"),
            Artifact::Executable => format!("buildid/{id}/executable"),
            Artifact::Source(path) => {
                // The path is normalised first, because a URL parser would let `..` remove parts of
                // the route.
                let path = segments(path.as_os_str().as_bytes()).join(&b'/');
                format!("buildid/{id}/source/{}", percent_encode(&path, ESCAPED))
            }
        }
    }
}

/// Removes `.`, `..` and `//` textually, as the server does.
pub(crate) fn normalise(path: &[u8]) -> Vec<u8> {
    let mut normal = segments(path).join(&b'/');
    if path.starts_with(b"/") {
        normal.insert(0, b'/');
    }
    normal
}

fn segments(path: &[u8]) -> Vec<&[u8]> {
    let mut kept = Vec::new();
    for segment in path.split(|&byte| byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::cache::names::Names;

    fn query(path: &[u8]) -> Result<Query<'_>, Error> {
        Query::new(
            &[0x0a, 0xbc],
            Artifact::Source(Path::new(OsStr::from_bytes(path))),
        )
    }

    #[test]
    fn source_routes_are_normalised_and_encoded() {
        for (path, expected) in [
            (
                &b"/usr/include/c++/a b.h"[..],
                "usr/include/c%2B%2B/a%20b.h",
            ),
            (b"/a/./b//../c~_-.c", "a/c~_-.c"),
            (b"../../x.c", "x.c"),
            (b"/%2e%2e/\xff?#\\", "%252e%252e/%FF%3F%23%5C"),
        ] {
            assert_eq!(
                query(path).unwrap().route(),
                format!("buildid/0abc/source/{expected}")
            );
        }
    }

    #[test]
    fn inexpressible_queries_are_refused() {
        assert!(query(b"/a/..").is_err());
        assert!(Query::new(&[], Artifact::Debuginfo).is_err());
        assert!(Query::new(&[1; 65], Artifact::Debuginfo).is_err());
    }

    fn paths() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![Just(b'/'), Just(b'.'), any::<u8>()];
        prop::collection::vec(byte, 0..300)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn normalising_twice_changes_nothing(path in paths()) {
            let normal = normalise(&path);
            prop_assert_eq!(normalise(&normal), normal);
        }

        #[test]
        fn a_route_survives_url_parsing_and_decodes_to_the_path(path in paths()) {
            let Ok(query) = query(&path) else { return Ok(()) };
            let url = reqwest::Url::parse(&format!("http://localhost/{}", query.route())).unwrap();
            let encoded = url.path().strip_prefix("/buildid/0abc/source").unwrap();
            let decoded: Vec<u8> = percent_decode_str(encoded).collect();
            prop_assert_eq!(decoded, normalise(&[b"/", &path[..]].concat()));
        }

        #[test]
        fn cache_names_are_valid_file_names(path in paths()) {
            let Ok(query) = query(&path) else { return Ok(()) };
            for name in Names::of(&query).all() {
                let name = name.as_bytes();
                prop_assert!(name.len() <= 255 && !name.contains(&b'/') && !name.contains(&0));
            }
        }
    }
}
