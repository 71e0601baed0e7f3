//! Short names for source files.

use bstr::BString;
use lineheat_model::profile::{FileId, Profile, SourceFile, Table, path};
use rustc_hash::FxHashMap;

/// A path is not shortened so far that it starts with one of these, which every Rust crate has.
const COMMON_COMPONENTS: [&[u8]; 4] = [b"mod.rs", b"lib.rs", b"main.rs", b"src"];

/// Returns the shortest end of each path that tells it from the profile's other paths.
pub fn short_paths(profile: &Profile) -> Table<FileId, BString> {
    let mut by_name = FxHashMap::<&[u8], Vec<&SourceFile>>::default();
    for file in profile.files.iter() {
        by_name
            .entry(path::file_name(&file.path))
            .or_default()
            .push(file);
    }
    profile.files.map(|file| {
        let mut namesakes: Vec<&[u8]> = Vec::new();
        for other in &by_name[path::file_name(&file.path)] {
            // rustc gives each file of its library two paths when rust-src is installed.
            let is_same_file = file.found_at.is_some() && other.found_at == file.found_at;
            if !is_same_file && other.path != file.path {
                namesakes.push(&other.path);
            }
        }
        shorten(&file.path, &namesakes)
    })
}

/// `namesakes` are the other paths that have the same file name.
fn shorten(whole: &[u8], namesakes: &[&[u8]]) -> BString {
    let components: Vec<&[u8]> = path::components(whole).collect();
    let longest_shared = namesakes
        .iter()
        .map(|other| path::shared_suffix(whole, other))
        .max();
    let mut kept = longest_shared.unwrap_or(0) + 1;
    if whole.ends_with(b".rs") {
        kept = kept.max(2);
    }
    while kept < components.len()
        && COMMON_COMPONENTS.contains(&components[components.len() - kept])
    {
        kept += 1;
    }
    if kept >= components.len() {
        whole.into()
    } else {
        bstr::join("/", &components[components.len() - kept..]).into()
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
