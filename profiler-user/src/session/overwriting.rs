//! Keeping outputs off inputs, and off each other.

use crate::{files, process::Target, status::Failure};
use anyhow::{Result, bail};
use lineheat_model::profile::{Profile, path::as_path};
use std::{
    ffi::OsString,
    fs,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// What a path leads to, however it is spelt.
#[derive(PartialEq)]
enum Identity {
    File {
        device: u64,
        inode: u64,
    },
    /// There is no such file yet.
    Name(PathBuf, OsString),
}

/// `None` for a pipe or a device, where nothing is overwritten.
fn identity(path: &Path) -> Option<Identity> {
    match fs::metadata(path) {
        _ if path == Path::new("-") || path == Path::new("/dev/stdout") => None,
        Ok(file) => file.is_file().then(|| Identity::File {
            device: file.dev(),
            inode: file.ino(),
        }),
        Err(_) => Some(Identity::Name(
            files::directory_of(path).canonicalize().ok()?,
            path.file_name()?.to_owned(),
        )),
    }
}

/// An output's flag, and its file if it was given.
pub type Named<'a> = (&'static str, Option<&'a Path>);

/// What an input is, as in "the trace", and its file.
pub type Input<'a> = (&'static str, &'a Path);

pub fn refuse(inputs: &[Input], outputs: &[Named]) -> Result<()> {
    let mut taken: Vec<_> = inputs
        .iter()
        .map(|&(what, path)| (identity(path), what.to_owned(), path))
        .collect();
    for (flag, path) in outputs
        .iter()
        .filter_map(|&(flag, path)| Some((flag, path?)))
    {
        let own = identity(path);
        if let Some((_, what, path)) = taken
            .iter()
            .find(|(other, ..)| own.is_some() && *other == own)
        {
            bail!(Failure::usage(format!(
                "{flag} would overwrite {what} {}; name another file",
                path.display()
            )));
        }
        taken.push((own, format!("{flag}'s file"), path));
    }
    Ok(())
}

/// The files that a target names.
pub fn inputs_of(target: &Target) -> Vec<Input<'_>> {
    match target {
        Target::Binaries(paths) => paths.iter().map(|path| ("the binary", &**path)).collect(),
        Target::Command(command) => {
            let arguments = command.arguments.iter().skip(1).map(Path::new);
            // `--save test -- make test` has to work a second time.
            let files = arguments.filter(|path| path.is_file() && !is_earlier_output(path));
            files
                .map(|path| ("the command's argument", path))
                .chain([("the program", &*command.program)])
                .collect()
        }
        _ => Vec::new(),
    }
}

fn is_earlier_output(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = files::open_regular(path).and_then(|file| file.take(16).read_to_end(&mut start));
    let starts = [
        "lineheat profile",
        "lineheat trace",
        "{\"schema\":",
        "thread,icount,",
        "digraph ",
    ];
    start.is_empty()
        || starts
            .iter()
            .any(|known| start.starts_with(known.as_bytes()))
}

/// Whether `path` is one of the profile's sources or binaries, which only the finished profile can tell.
pub fn is_part_of(path: &Path, profile: &Profile) -> bool {
    let own = identity(path).filter(|found| matches!(found, Identity::File { .. }));
    let sources = profile
        .files
        .iter()
        .filter_map(|file| file.found_at.as_ref());
    let mut parts = sources.chain(
        profile
            .modules
            .iter()
            .map(|module| &module.path)
            .filter(|at| at.starts_with(b"/")),
    );
    own.is_some() && parts.any(|part| identity(as_path(part)) == own)
}
