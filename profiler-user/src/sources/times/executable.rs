//! Finding the file to probe. A uprobe belongs to an inode, so this must be the very file that the
//! target maps, and not a copy.

use crate::{
    elf::{self, ElfFile},
    files,
    kernel::privileged::ProcEntry,
    process::{Code, Command, Target, find_program, in_path, live, procfs},
    recording::Binary,
};
use anyhow::{Context, Result, anyhow, ensure};
use bstr::ByteSlice;
use lineheat_model::profile::{
    Module,
    path::{self, from_path},
};
use object::{Object, ObjectSymbol};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The functions of the C library that start a process.
const SPAWNERS: [&str; 12] = [
    "fork",
    "_Fork",
    "vfork",
    "forkpty",
    "daemon",
    "clone",
    "__clone",
    "posix_spawn",
    "posix_spawnp",
    "pidfd_spawnp",
    "system",
    "popen",
];

/// The device and the inode number of a file.
pub(super) type Inode = (u64, u64);

/// Returns the file that the user named, or else the target's executable.
pub fn probed_file(target: &Target, name: Option<&Path>) -> Result<(Module, Binary)> {
    if let Target::Processes(pids) | Target::Trees(pids) = target
        && let Some(&pid) = pids.first()
        && let Some(mapped) = find_mapped(pid, name)?
    {
        return Ok(mapped);
    }
    let remedy = "name the function's executable or library with --binary";
    match (name, target) {
        (Some(name), _) => open(&in_path(name), remedy),
        (None, Target::Command(command)) => open(&program_of(command), remedy),
        (None, _) => Err(anyhow!(remedy)),
    }
}

/// Returns the command's program. For a shell command line, that is the first word which names a
/// binary.
fn program_of(command: &Command) -> PathBuf {
    let line = command
        .shell_line()
        .and_then(|line| line.to_str())
        .unwrap_or_default();
    let words = line
        .split(|c: char| c.is_whitespace() || ";|&<>()'\"".contains(c))
        .filter(|word| !word.is_empty());
    // A path is more likely the user's own program than a tool that feeds it.
    let (paths, names): (Vec<&str>, Vec<&str>) = words.partition(|word| word.contains('/'));
    let mut programs = paths
        .into_iter()
        .chain(names)
        .filter_map(|word| find_program(word.as_ref()).ok());
    programs
        .find(|program| ElfFile::open(program).is_ok())
        .unwrap_or_else(|| command.program.clone())
}

/// Opens the binary at `path`. `remedy` ends the error message.
pub fn open(path: &Path, remedy: &str) -> Result<(Module, Binary)> {
    let unusable =
        |error: anyhow::Error| anyhow!("cannot use {}: {error:#}; {remedy}", path.display());
    let elf = ElfFile::open(path).map_err(unusable)?;
    let path = from_path(
        &path
            .canonicalize()
            .map_err(|error| unusable(error.into()))?,
    );
    let id = elf
        .build_id
        .as_ref()
        .map_or_else(|| elf::content_hash(elf.bytes()), hex::encode);
    let module = Module::new(id, elf.build_id.is_some(), path);
    Ok((
        module,
        Binary {
            elf: Some(Arc::new(elf)),
            ..Binary::default()
        },
    ))
}

/// Returns the file that a running process has mapped under `name`, which is a path or a file name.
/// Without a name, returns the process's executable.
fn find_mapped(pid: u32, name: Option<&Path>) -> Result<Option<(Module, Binary)>> {
    let thread = procfs::live_threads(pid).first().copied();
    let thread = thread.with_context(|| {
        format!("cannot attach to pid {pid}: no such process is running; check the id with ps")
    })?;
    let processes = live::track(&Target::Processes(vec![pid]), &[pid])?;
    let file = match name {
        Some(name) => inode_at(name),
        None => procfs::open(thread, ProcEntry::Executable)
            .ok()
            .and_then(|executable| inode_at(&files::path_of(&executable))),
    };
    let is_same_file =
        |code: &&Code| file.is_some() && code.elf().and_then(|elf| inode_of(elf)) == file;
    let mut spellings = Vec::new();
    if let Some(name) = name {
        spellings.push(from_path(name));
        if let Ok(canonical) = name.canonicalize() {
            spellings.push(from_path(&canonical));
        }
    }
    let is_named = |code: &&Code| {
        spellings
            .iter()
            .any(|name| code.path == *name || path::file_name(&code.path) == name.as_bytes())
    };
    let all = || processes.all_code().map(|code| &**code);
    let found = all().find(is_same_file).or_else(|| all().find(is_named));
    ensure!(
        found.is_some() || name.is_some(),
        "cannot open the executable of pid {pid}; use sudo, or pass --binary"
    );
    Ok(found.map(Code::describe))
}

fn inode_at(path: &Path) -> Option<Inode> {
    fs::metadata(path)
        .ok()
        .map(|metadata| (metadata.dev(), metadata.ino()))
}

pub(super) fn inode_of(elf: &ElfFile) -> Option<Inode> {
    Some(elf.mapped()?.device_and_inode())
}

/// Whether the command is `elf` itself, is linked dynamically, and imports no function that starts
/// a process.
pub fn starts_no_process(command: &Command, elf: &ElfFile) -> bool {
    let Ok(object) = elf.object() else {
        return false;
    };
    let imports: Vec<&str> = object
        .dynamic_symbols()
        .filter_map(|symbol| symbol.name().ok())
        .collect();
    let is_dynamic = imports.contains(&"__libc_start_main");
    inode_at(&command.program) == inode_of(elf)
        && is_dynamic
        && !imports.iter().any(|name| SPAWNERS.contains(name))
}
