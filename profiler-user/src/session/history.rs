//! Where recordings go when no file is named, and how the earlier ones are kept.
//!
//! The latest is `lineheat.data`. Each new one moves the others down a list of names, from `lineheat.data.old` to
//! `lineheat.data.old.9`. Only directory entries are renamed, so a symbolic link of such a name is never followed.

use crate::{elf::content_hash, files};
use rustix::fs::{FlockOperation, flock};
use std::{
    fs::{self, DirBuilder, File, Metadata},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
    path::{Path, PathBuf},
};

pub const LATEST: &str = "lineheat.data";
/// The number of recordings that are kept, with the latest.
const LENGTH: usize = 10;
/// lineheat's directory within cargo's target directory.
const IN_TARGET_DIRECTORY: &str = "lineheat";
const CACHE_DIRECTORY_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

/// Returns the endless list of names in the history whose latest recording is at `latest`, newest
/// first.
fn names(latest: &Path) -> impl Iterator<Item = PathBuf> {
    let previous = latest.with_added_extension("old");
    let first_two = [latest.to_owned(), previous.clone()];
    first_two
        .into_iter()
        .chain((2u32..).map(move |age| previous.with_added_extension(age.to_string())))
}

/// Returns the files in the history of `latest` that exist, newest first.
pub fn recordings(latest: &Path) -> Vec<PathBuf> {
    names(latest)
        .take(LENGTH)
        .filter(|name| name.is_file())
        .collect()
}

/// Keeps two lineheat processes from renaming the same history at once, until the result is dropped. After 200 ms
/// it goes on without the lock.
pub fn lock(latest: &Path) -> Option<File> {
    let directory = File::open(files::directory_of(latest)).ok()?;
    // The wait is bounded, since the user's own script may hold a lock on the directory for as long as it runs.
    for _ in 0..100 {
        if flock(&directory, FlockOperation::NonBlockingLockExclusive)
            != Err(rustix::io::Errno::WOULDBLOCK)
        {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    Some(directory)
}

/// Frees the name `latest` by renaming the files down the list, and deletes at most one. That is `expendable`, a recording
/// that the caller saved and no longer needs, or else the oldest recording of a full history. A file that is no saved
/// profile is renamed, but never deleted.
pub fn make_way(latest: &Path, expendable: Option<&Metadata>) -> io::Result<()> {
    let mut chain = Vec::new();
    for (age, name) in names(latest).enumerate() {
        let may_be_replaced = fs::symlink_metadata(&name).ok().is_none_or(|found| {
            let is_too_old = age + 1 >= LENGTH && found.is_file() && files::is_saved_profile(&name);
            is_too_old || expendable.is_some_and(|expendable| is_same_file(expendable, &found))
        });
        chain.push(name);
        if may_be_replaced {
            break;
        }
    }
    for [newer, older] in chain.array_windows().rev() {
        fs::rename(newer, older)?;
    }
    Ok(())
}

fn is_same_file(first: &Metadata, second: &Metadata) -> bool {
    first.ino() == second.ino() && first.modified().ok() == second.modified().ok()
}

/// Returns the recording that a reader opens when it is given no file. The file need not exist.
pub fn latest() -> PathBuf {
    latest_around(Path::new("")).unwrap_or_else(|| LATEST.into())
}

/// The newer of the recording in `directory` and the one that `cargo lineheat` saved for the workspace around it.
/// Cargo is not asked, because a repository can make it run any program.
pub fn latest_around(directory: &Path) -> Option<PathBuf> {
    let mut candidates = vec![directory.join(LATEST)];
    let absolute = directory.join(".").canonicalize().unwrap_or_default();
    for package in absolute
        .ancestors()
        .filter(|ancestor| ancestor.join("Cargo.toml").is_file())
    {
        let elsewhere = link_for_workspace(package).and_then(|link| fs::read_link(link).ok());
        for saved_in in elsewhere.into_iter().chain([usual_directory(package)]) {
            candidates.push(saved_in.join(LATEST));
        }
    }
    let dated = candidates
        .into_iter()
        .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
    dated.max().map(|(_, path)| path)
}

/// Makes the directory in which `cargo lineheat` saves, and returns the path of its latest recording.
pub fn prepare_for_cargo(workspace: &Path, target_directory: &Path) -> io::Result<PathBuf> {
    let directory = std::path::absolute(target_directory.join(IN_TARGET_DIRECTORY))?;
    if !target_directory.exists() {
        fs::create_dir_all(target_directory)?;
        // Cargo tags only a directory that it made itself. Backups skip a tagged one, and so does `--own`.
        fs::write(target_directory.join("CACHEDIR.TAG"), CACHE_DIRECTORY_TAG)?;
    }
    DirBuilder::new()
        .recursive(true)
        .mode(files::PRIVATE_DIRECTORY)
        .create(&directory)?;
    let workspace = workspace.canonicalize()?;
    if directory != usual_directory(&workspace)
        && let Some(link) = link_for_workspace(&workspace)
    {
        // A failure is harmless, because the screen then prints the path of the recording.
        let _ = fs::remove_file(&link);
        let _ = symlink(&directory, link);
    }
    Ok(directory.join(LATEST))
}

fn usual_directory(workspace: &Path) -> PathBuf {
    workspace.join("target").join(IN_TARGET_DIRECTORY)
}

/// The link in lineheat's cache that leads readers to a workspace's recordings, if its target directory is elsewhere.
fn link_for_workspace(workspace: &Path) -> Option<PathBuf> {
    let name = format!(
        "workspace-{}",
        content_hash(workspace.as_os_str().as_encoded_bytes())
    );
    Some(files::cache_directory(|_| true)?.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(latest: &Path, text: &str, expendable: Option<&Metadata>) -> Metadata {
        make_way(latest, expendable).unwrap();
        fs::write(latest, text).unwrap();
        latest.metadata().unwrap()
    }

    fn last_words(latest: &Path) -> String {
        let texts = names(latest).map_while(|name| fs::read_to_string(name).ok());
        Vec::from_iter(texts.map(|text| text.rsplit(' ').next().unwrap().to_owned())).join(" ")
    }

    #[test]
    fn ten_recordings_are_kept_and_no_other_file_is_deleted() {
        let directory = tempfile::tempdir().unwrap();
        let latest = directory.path().join(LATEST);
        add(&latest, "my notes", None);
        for number in 1..=12 {
            add(&latest, &format!("lineheat profile {number}"), None);
        }
        assert_eq!(last_words(&latest), "12 11 10 9 8 7 6 5 4 3 notes");
    }

    #[test]
    fn an_expendable_recording_drops_out_first() {
        let directory = tempfile::tempdir().unwrap();
        let latest = directory.path().join(LATEST);
        add(&latest, "lineheat profile 1", None);
        let second = add(&latest, "lineheat profile 2", None);
        add(&latest, "lineheat profile 3", None);
        add(&latest, "lineheat profile 4", Some(&second));
        assert_eq!(last_words(&latest), "4 3 1");
    }
}
