//! Keeps an output from overwriting an input, or another output.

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

/// The file that a path leads to, however the path is spelt.
#[derive(PartialEq)]
enum Identity {
    File {
        device: u64,
        inode: u64,
    },
    /// A file that does not exist yet, by its canonical directory and its name.
    Name(PathBuf, OsString),
}

/// Returns `None` for a pipe or a device, where nothing can be overwritten.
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

/// The words for an input, such as "the trace", and its file.
pub type Input<'a> = (&'static str, &'a Path);

/// Fails if any output is the same file as an input, or as another output.
pub fn refuse(inputs: &[Input], outputs: &[Named]) -> Result<()> {
    // Each file that is in use, with the words that describe it.
    let mut in_use: Vec<(Identity, String)> = Vec::new();
    for &(what, path) in inputs {
        if let Some(file) = identity(path) {
            in_use.push((file, format!("{what} {}", path.display())));
        }
    }
    for &(flag, path) in outputs {
        let Some(path) = path else { continue };
        let Some(file) = identity(path) else { continue };
        if let Some((_, description)) = in_use.iter().find(|(other, _)| *other == file) {
            bail!(Failure::usage(format!(
                "{flag} would overwrite {description}; name another file"
            )));
        }
        in_use.push((file, format!("{flag}'s file {}", path.display())));
    }
    Ok(())
}

/// Returns the files that a target names.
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

/// Returns whether a file is empty, or starts as one of the outputs of lineheat does.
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

/// Returns whether `path` is one of the profile's sources or binaries. Those are known only once
/// the profile is finished.
pub fn is_part_of(path: &Path, profile: &Profile) -> bool {
    let Some(file @ Identity::File { .. }) = identity(path) else {
        return false;
    };
    let sources = profile.files.iter().flat_map(|source| &source.found_at);
    let module_paths = profile.modules.iter().map(|module| &module.path);
    let binaries = module_paths.filter(|path| path.starts_with(b"/"));
    sources
        .chain(binaries)
        .any(|part| identity(as_path(part)).as_ref() == Some(&file))
}
