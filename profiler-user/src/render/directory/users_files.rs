//! Keeping what the user added to, or edited in, a `profile-BUILDID` directory that a new run replaces.

use super::{UNKNOWN_SOURCE, staging::create_parents};
use crate::{
    elf::content_hash,
    files::{self, marks::Mark},
};
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};
use walkdir::WalkDir;

/// The value of the mark on a directory, which says that lineheat's files in it are marked too.
const HAS_MARKED_FILES: &[u8] = b"1";

/// Marks a finished file as lineheat's. `relative` is its path within its `profile-BUILDID` directory.
pub fn mark_file(file: &File, relative: &Path) -> io::Result<()> {
    Mark::Annotation.set(file, fingerprint(file, relative)?.as_bytes());
    Ok(())
}

/// A hash of the file's path, size and modification time. An edit or a rename changes it, which makes the file the user's.
fn fingerprint(file: &File, relative: &Path) -> io::Result<String> {
    let metadata = file.metadata()?;
    let facts = format!(
        "{} {} {}.{}",
        relative.display(),
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec()
    );
    Ok(content_hash(facts.as_bytes()))
}

/// Gives the `new` directory every file of the `old` one that lineheat did not write. They are linked and not moved, so
/// a kill at any moment loses none of them.
pub fn carry_over(old: &Path, new: &Path) -> io::Result<()> {
    Mark::Annotation.set(&File::open(new)?, HAS_MARKED_FILES);
    match fs::symlink_metadata(old) {
        Err(_) => return Ok(()),
        // A file or a link that has the directory's name is the user's, and is moved to a numbered name.
        Ok(found) if !found.is_dir() => {
            return fs::rename(old, files::available_name(old, |_| false));
        }
        Ok(_) => {}
    }
    let has_marks = Mark::Annotation.is_on(&File::open(old)?, HAS_MARKED_FILES);
    for entry in WalkDir::new(old) {
        let entry = entry?;
        let relative = entry.path().strip_prefix(old).map_err(io::Error::other)?;
        let kind = entry.file_type();
        if kind.is_dir()
            || (kind.is_file()
                && was_written_by_lineheat(entry.path(), relative, has_marks).unwrap_or(false))
        {
            continue;
        }
        let kept = unused_path(new, relative);
        create_parents(&kept)?;
        // Some file systems have no hard links.
        if let Err(error) = fs::hard_link(entry.path(), &kept) {
            if !kind.is_file() {
                return Err(error);
            }
            fs::copy(entry.path(), &kept)?;
        }
    }
    Ok(())
}

/// `relative` within `directory`, with a number in each part whose name a new file has taken.
fn unused_path(directory: &Path, relative: &Path) -> PathBuf {
    let mut path = directory.to_owned();
    for part in relative.parent().into_iter().flatten() {
        path.push(part);
        if !path.is_dir() {
            path = files::available_name(&path, |_| false);
        }
    }
    files::available_name(&path.join(relative.file_name().unwrap_or_default()), |_| {
        false
    })
}

/// Whether the file is an unchanged output of lineheat.
///
/// Without marks, as on a file system that has no extended attributes, a file is known by its place and its margin.
fn was_written_by_lineheat(path: &Path, relative: &Path, has_marks: bool) -> io::Result<bool> {
    let file = files::open_regular(path)?;
    if has_marks {
        return Ok(Mark::Annotation.is_on(&file, fingerprint(&file, relative)?.as_bytes()));
    }
    let is_at_usual_place = relative.starts_with("source") || relative == Path::new(UNKNOWN_SOURCE);
    if !is_at_usual_place || file.metadata()?.len() == 0 {
        return Ok(false);
    }
    for line in BufReader::new(file).split(b'\n') {
        if !has_margin(&line?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the line starts as the lines of an annotated source do: with a count, a blank margin, or a heading.
fn has_margin(line: &[u8]) -> bool {
    let starts_with_count = line
        .get(..7)
        .is_some_and(|start| start.iter().all(u8::is_ascii_digit));
    let other_starts = ["        ", "//Hits: ", "//In optimised code"];
    starts_with_count
        || other_starts
            .iter()
            .any(|start| line.starts_with(start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_marks_only_annotated_sources_are_replaced() {
        let top = tempfile::tempdir().unwrap();
        let old = top.path().join("old");
        let new = top.path().join("new");
        for (path, text) in [
            (
                old.join("source/cold.c"),
                "0000003 int x;\n        int y;\n",
            ),
            (old.join("source/a.c"), "0000003 int x;\nThis is slow.\n"),
            (old.join("counts.txt"), "0000003 int x;\n"),
            (new.join("source/a.c"), "0000004 int x;\n"),
        ] {
            create_parents(&path).unwrap();
            fs::write(path, text).unwrap();
        }
        carry_over(&old, &new).unwrap();
        let entries = WalkDir::new(&new).sort_by_file_name().into_iter().flatten();
        let files = Vec::from_iter(
            entries
                .filter(|entry| entry.file_type().is_file())
                .map(|entry| entry.into_path()),
        );
        assert_eq!(
            files,
            ["counts.txt", "source/a.2.c", "source/a.c"].map(|name| new.join(name))
        );
        assert_eq!(
            fs::read_to_string(new.join("source/a.c")).unwrap(),
            "0000004 int x;\n"
        );
    }
}
