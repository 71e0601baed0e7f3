//! Source paths. They can hold any bytes and come from any machine, so nothing here asks the file system.

use bstr::BString;
use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

/// Views bytes as a path.
pub fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// Returns a path's bytes.
pub fn from_path(path: &Path) -> BString {
    path.as_os_str().as_bytes().into()
}

/// Returns the names between the slashes, without empty ones and without `.`.
pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|part| !matches!(*part, b"" | b"."))
}

/// Returns the last component, or the whole path if it has none.
pub fn file_name(path: &[u8]) -> &[u8] {
    components(path).next_back().unwrap_or(path)
}

/// Resolves `.`, `..` and `//`. A relative path keeps the `..`s at its start.
pub fn normalize(path: &[u8]) -> BString {
    let absolute = path.starts_with(b"/");
    let mut kept: Vec<&[u8]> = Vec::new();
    for part in components(path) {
        match kept.last() {
            Some(&last) if part == b".." && last != b".." => {
                kept.pop();
            }
            None if part == b".." && absolute => {}
            _ => kept.push(part),
        }
    }
    let mut normalized = BString::from(if absolute { "/" } else { "" });
    normalized.extend(bstr::join("/", kept));
    normalized
}

/// Returns `name` under `directory`, or `name` itself if that is absolute.
pub fn join(directory: &[u8], name: &[u8]) -> BString {
    if directory.is_empty() || name.starts_with(b"/") {
        return name.into();
    }
    [directory, b"/", name].concat().into()
}

/// Returns the rest of `path` after the directory `prefix`. Both must be normalized.
pub fn strip_prefix<'a>(path: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    match (prefix, path.strip_prefix(prefix)?) {
        // `.` normalizes to nothing, and stands for every relative path.
        (b"", rest) => (!rest.starts_with(b"/")).then_some(rest),
        (b"/", rest) | (_, rest @ b"") => Some(rest),
        (_, rest) => rest.strip_prefix(b"/"),
    }
}

/// Returns how many trailing components two paths have in common.
pub fn shared_suffix(a: &[u8], b: &[u8]) -> usize {
    components(a)
        .rev()
        .zip(components(b).rev())
        .take_while(|(a, b)| a == b)
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn any_path() -> impl Strategy<Value = Vec<u8>> {
        proptest::string::bytes_regex(r"(?-u)(/|\.|\.\.|a|dotdot|\xe9|\x00| |x{130}){0,14}")
            .unwrap()
    }

    #[test]
    fn folds_dots() {
        for (path, folded) in [
            ("./stdlib/../sysdeps//x.c", "sysdeps/x.c"),
            ("/a/../../x.c", "/x.c"),
            ("a/../../../x.c", "../../x.c"),
            (".", ""),
        ] {
            assert_eq!(normalize(path.as_bytes()), folded);
        }
    }

    #[test]
    fn a_prefix_ends_at_a_component() {
        assert_eq!(strip_prefix(b"/src/a.c", b"/src"), Some(&b"a.c"[..]));
        assert_eq!(strip_prefix(b"/src2/a.c", b"/src"), None);
        assert_eq!(strip_prefix(b"/a.c", b"/"), Some(&b"a.c"[..]));
        assert_eq!(strip_prefix(b"src/a.c", b""), Some(&b"src/a.c"[..]));
        assert_eq!(strip_prefix(b"/src/a.c", b""), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn normalizing_is_final(path in any_path()) {
            let once = normalize(&path);
            prop_assert_eq!(&normalize(&once), &once);
            prop_assert_eq!(once.starts_with(b"/"), path.starts_with(b"/"));
            prop_assert!(components(&once).skip_while(|part| part == b"..").all(|part| part != b".."));
        }
    }
}
