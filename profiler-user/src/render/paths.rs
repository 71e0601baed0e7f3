//! Paths that open from the working directory.

use crate::console::{self, printable};
use lineheat_analysis::query::short_paths;
use lineheat_model::profile::{FileId, Profile, SourceFile, Table, path};
use std::{
    env,
    io::{self, Write},
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

/// A library's longer path would crowd out all else in a row.
const LONGEST: usize = 48;

/// `None` if the file is not on this machine.
pub fn openable(file: &SourceFile) -> Option<String> {
    static HERE: LazyLock<PathBuf> = LazyLock::new(|| env::current_dir().unwrap_or_default());
    // A container's file was read through a descriptor, which only this process has.
    let found = file
        .found_at
        .as_ref()
        .filter(|at| !at.starts_with(b"/proc/"));
    let found = found
        .map(|at| path::as_path(at))
        .filter(|at| at.is_file())?;
    let ways = [Some(found.to_owned()), found.canonicalize().ok()]
        .into_iter()
        .flatten();
    let shortest = ways
        .map(|way| from(&HERE, &way))
        .min_by_key(|way| way.as_os_str().len())?;
    Some(printable(path::from_path(&shortest)))
}

/// Relative, where that is shorter and does not climb to the root.
fn from(directory: &Path, file: &Path) -> PathBuf {
    let ways = directory
        .ancestors()
        .enumerate()
        .filter(|(_, above)| above.parent().is_some());
    let mut ways = ways.filter_map(|(steps, above)| {
        Some(
            PathBuf::from_iter(vec![Component::ParentDir; steps])
                .join(file.strip_prefix(above).ok()?),
        )
    });
    ways.next()
        .filter(|way| way.as_os_str().len() < file.as_os_str().len())
        .unwrap_or(file.to_owned())
}

/// The same, unless it is too long for a row.
pub fn for_row(file: &SourceFile) -> Option<String> {
    openable(file).filter(|path| file.is_own == Some(true) || path.len() <= LONGEST)
}

/// What each file is called in a row.
pub fn shown(profile: &Profile) -> Table<FileId, String> {
    let short_paths = short_paths(profile);
    profile
        .files
        .entries()
        .map(|(id, file)| for_row(file).unwrap_or_else(|| printable(&short_paths[id])))
        .collect()
}

/// A row of `PATH:LINE: TEXT` for each entry that has a line on this machine. A note counts the others.
pub fn write_quickfix<'a>(
    out: &mut dyn Write,
    entries: impl Iterator<Item = (Option<(&'a SourceFile, u32)>, String)>,
) -> io::Result<()> {
    let mut left_out = 0;
    for (place, text) in entries {
        match place.and_then(|(file, line)| Some((openable(file)?, line))) {
            Some((path, line)) => writeln!(out, "{path}:{line}: {text}")?,
            None => left_out += 1,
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
                super::from("/me/app/build".as_ref(), file.as_ref()).to_str(),
                Some(expected)
            );
        }
    }
}
