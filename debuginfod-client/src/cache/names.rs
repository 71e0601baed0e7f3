//! File names inside the directory of a build ID.

use std::ffi::{OsStr, OsString, c_char};
use std::iter;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::Artifact;
use crate::query::{Query, normalise};

pub(super) const TEMPORARY_PREFIX: &str = ".partial-";
const MISS_PREFIX: &str = "miss-";
const STALL_PREFIX: &str = "stall-";
const MAX_NAME_BYTES: usize = 255;
/// elfutils keeps this many bytes of the end of a path in a hashed name.
const HASHED_TAIL_BYTES: usize = 117;

/// The names under which some release of elfutils looks for one artifact.
pub(crate) struct Names {
    pub(crate) primary: String,
    pub(super) aliases: Vec<OsString>,
}

impl Names {
    pub(crate) fn of(query: &Query<'_>) -> Self {
        match query.artifact {
            Artifact::Debuginfo => Self::only("debuginfo".to_owned()),
            Artifact::Executable => Self::only("executable".to_owned()),
            Artifact::Source(path) => Self::of_source(path.as_os_str().as_bytes()),
        }
    }

    pub(super) fn only(primary: String) -> Self {
        Self {
            primary,
            aliases: Vec::new(),
        }
    }

    /// elfutils names a source file as its caller spelled the path, so both the raw and the
    /// normalised spelling get names.
    fn of_source(raw: &[u8]) -> Self {
        let normal = normalise(raw);
        let mut names = Self::only(hashed(&normal));
        let aliases = [Some(hashed(raw).into()), escaped(&normal), escaped(raw)];
        for alias in aliases.into_iter().flatten() {
            if !names.all().any(|name| name == alias) {
                names.aliases.push(alias);
            }
        }
        names
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &OsStr> {
        iter::once(self.primary.as_ref()).chain(self.aliases.iter().map(OsString::as_os_str))
    }

    /// Returns the name for an empty source file. Under a usual name, elfutils would take an empty
    /// file for a miss.
    pub(super) fn empty(&self) -> String {
        format!("{}.empty", self.primary)
    }

    pub(super) fn miss(&self) -> String {
        format!("{MISS_PREFIX}{}", self.primary)
    }

    pub(super) fn stall(&self) -> String {
        format!("{STALL_PREFIX}{}", self.primary)
    }
}

/// Whether this client or elfutils made the file, so that a sweep may remove it.
pub(super) fn is_cache_file(name: &OsStr) -> bool {
    let name = name.as_bytes();
    let prefixes = [
        "source#",
        "source-",
        "section-",
        "hdr-",
        MISS_PREFIX,
        STALL_PREFIX,
        TEMPORARY_PREFIX,
    ];
    matches!(name, b"debuginfo" | b"executable")
        || prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Names a source file as elfutils 0.192 and later do: with the djb2 hash of its path, and the end
/// of that path.
fn hashed(path: &[u8]) -> String {
    // elfutils hashes C chars, whose sign depends on the architecture.
    let hash = path.iter().fold(5381u32, |hash, &byte| {
        hash.wrapping_mul(33)
            .wrapping_add_signed(i32::from(byte as c_char))
    });
    let tail: String = path[path.len().saturating_sub(HASHED_TAIL_BYTES)..]
        .iter()
        .map(|&byte| match byte {
            b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-' => char::from(byte),
            _ => '#',
        })
        .collect();
    format!("source-{hash:08x}-{tail}")
}

/// Names a source file as elfutils did up to 0.191. That scheme has no name for a long or relative
/// path.
fn escaped(path: &[u8]) -> Option<OsString> {
    let mut name = b"source".to_vec();
    for &byte in path {
        match byte {
            b'/' => name.extend(b"##"),
            b'#' => name.extend(b"#_"),
            0 => return None,
            _ => name.push(byte),
        }
    }
    (path.starts_with(b"/") && name.len() <= MAX_NAME_BYTES).then(|| OsString::from_vec(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_elfutils() {
        assert_eq!(
            hashed(b"/usr/include/stdio.h"),
            "source-d8d56a69-#usr#include#stdio.h"
        );
        let hash = if c_char::MIN == 0 {
            "0bbf42f1"
        } else {
            "0b2ea0f1"
        };
        assert_eq!(hashed("/é.c".as_bytes()), format!("source-{hash}-###.c"));
        assert_eq!(hashed(&[b'a'; 300]).len(), "source-12345678-".len() + 117);
        assert_eq!(escaped(b"/usr/a#b.h").unwrap(), "source##usr##a#_b.h");
    }
}
