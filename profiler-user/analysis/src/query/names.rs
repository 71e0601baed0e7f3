//! Short names for source files.

use bstr::BString;
use lineheat_model::profile::{FileId, Profile, SourceFile, Table, path};
use rustc_hash::FxHashMap;

/// The shortest end of each path that tells it from the others, and from the
/// `mod.rs` and `src/lib.rs` of every other crate.
pub fn short_paths(profile: &Profile) -> Table<FileId, BString> {
    let mut by_name = FxHashMap::<&[u8], Vec<&SourceFile>>::default();
    for file in profile.files.iter() {
        by_name
            .entry(path::file_name(&file.path))
            .or_default()
            .push(file);
    }
    profile.files.map(|file| {
        // rustc gives its library's files two paths when rust-src is installed.
        let is_another =
            |other: &&&SourceFile| file.found_at.is_none() || other.found_at != file.found_at;
        let namesakes = by_name[path::file_name(&file.path)]
            .iter()
            .filter(is_another);
        shorten(
            &file.path,
            &namesakes.map(|other| &other.path[..]).collect::<Vec<_>>(),
        )
    })
}

fn shorten(whole: &[u8], namesakes: &[&[u8]]) -> BString {
    const SAYS_LITTLE: [&[u8]; 4] = [b"mod.rs", b"lib.rs", b"main.rs", b"src"];
    let parts: Vec<&[u8]> = path::components(whole).collect();
    let others = namesakes.iter().filter(|&&other| other != whole);
    let mut length = others
        .map(|other| path::shared_suffix(whole, other))
        .max()
        .unwrap_or(0)
        + 1;
    if whole.ends_with(b".rs") {
        length = length.max(2);
    }
    while length < parts.len() && SAYS_LITTLE.contains(&parts[parts.len() - length]) {
        length += 1;
    }
    if length >= parts.len() {
        whole.into()
    } else {
        bstr::join("/", &parts[parts.len() - length..]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::shorten;

    #[test]
    fn paths_are_cut_no_shorter_than_tells_them_apart() {
        assert_eq!(shorten(b"/home/me/app/a.c", &[]), "a.c");
        assert_eq!(
            shorten(b"/l/core/src/ptr/mod.rs", &[b"/l/core/src/iter/mod.rs"]),
            "ptr/mod.rs"
        );
        assert_eq!(
            shorten(b"/l/core/src/fmt/mod.rs", &[b"/l/alloc/src/fmt/mod.rs"]),
            "core/src/fmt/mod.rs"
        );
        assert_eq!(shorten(b"/home/me/app/src/lib.rs", &[]), "app/src/lib.rs");
        assert_eq!(shorten(b"/x/a.c", &[b"x/a.c"]), "/x/a.c");
    }
}
