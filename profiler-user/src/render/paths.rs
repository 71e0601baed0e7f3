//! Spelling the paths of source files so that they open from the working directory.

use crate::console::{self, printable};
use lineheat_analysis::query::short_paths;
use lineheat_model::profile::{FileId, Profile, SourceFile, Table, path};
use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::LazyLock,
};

/// A library's path that is longer than this is not shown whole, since it would crowd out all else in a row.
const MAX_LIBRARY_PATH_LENGTH: usize = 48;

/// Returns the shortest path that opens the file, or `None` if the file is not on this machine.
pub fn openable(file: &SourceFile) -> Option<String> {
    static WORKING_DIRECTORY: LazyLock<PathBuf> =
        LazyLock::new(|| env::current_dir().unwrap_or_default());
    let found_at = file.found_at.as_ref()?;
    let found = path::as_path(found_at);
    // A container's file was read through a descriptor in `/proc`, which only this process has.
    if found_at.starts_with(b"/proc/") || !found.is_file() {
        return None;
    }
    let mut shortest = relative_if_shorter(&WORKING_DIRECTORY, found);
    if let Ok(canonical) = found.canonicalize() {
        let resolved = relative_if_shorter(&WORKING_DIRECTORY, &canonical);
        if resolved.as_os_str().len() < shortest.as_os_str().len() {
            shortest = resolved;
        }
    }
    Some(printable(path::from_path(&shortest)))
}

/// Returns `file` relative to `directory`, if that is shorter and does not climb to the root. Otherwise it is unchanged.
fn relative_if_shorter(directory: &Path, file: &Path) -> PathBuf {
    let mut relative = PathBuf::new();
    for ancestor in directory
        .ancestors()
        .filter(|ancestor| ancestor.parent().is_some())
    {
        if let Ok(below) = file.strip_prefix(ancestor) {
            relative.push(below);
            if relative.as_os_str().len() < file.as_os_str().len() {
                return relative;
            }
            break;
        }
        relative.push("..");
    }
    file.to_owned()
}

/// Returns the [openable] path, unless the file is a library's and the path is too long for a row of a table.
pub fn for_row(file: &SourceFile) -> Option<String> {
    openable(file).filter(|path| file.is_own == Some(true) || path.len() <= MAX_LIBRARY_PATH_LENGTH)
}

/// Returns each file's name in a row: the path from [`for_row`], or else the shortest end of its path that is unique.
pub fn shown(profile: &Profile) -> Table<FileId, String> {
    let short_paths = short_paths(profile);
    profile
        .files
        .entries()
        .map(|(id, file)| for_row(file).unwrap_or_else(|| printable(&short_paths[id])))
        .collect()
}

/// Writes `PATH:LINE: TEXT` for each entry whose source file is on this machine, and a note that counts the others.
pub fn write_quickfix<'a>(
    out: &mut dyn Write,
    entries: impl Iterator<Item = (Option<(&'a SourceFile, u32)>, String)>,
) -> io::Result<()> {
    let mut left_out = 0;
    for (place, text) in entries {
        if let Some((file, line)) = place
            && let Some(path) = openable(file)
        {
            writeln!(out, "{path}:{line}: {text}")?;
        } else {
            left_out += 1;
        }
    }
    if left_out != 0 {
        console::note(&format!(
            "rows with no source file here are left out ({left_out}); --format text shows them"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_is_relative_where_that_helps() {
        for (file, expected) in [
            ("/me/app/build/a.c", "a.c"),
            ("/me/app/src/a.c", "../src/a.c"),
            ("/usr/a.h", "/usr/a.h"),
        ] {
            assert_eq!(
                super::relative_if_shorter("/me/app/build".as_ref(), file.as_ref()).to_str(),
                Some(expected)
            );
        }
    }
}
