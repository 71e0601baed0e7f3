//! The file that gets the probes. They belong to an inode, so it must be the very one that is mapped.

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

/// The ways that libc has to start a process.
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

/// The file that the user named, or else the target's executable.
pub fn probed_file(target: &Target, name: Option<&Path>) -> Result<(Module, Binary)> {
    let pid = if let Target::Processes(pids) | Target::Trees(pids) = target {
        pids.first().copied()
    } else {
        None
    };
    let remedy = "name the function's executable or library with --binary";
    match (
        pid.map_or(Ok(None), |pid| find_mapped(pid, name))?,
        name,
        target,
    ) {
        (Some(mapped), ..) => Ok(mapped),
        (None, None, Target::Command(command)) => open(&program_of(command), remedy),
        (None, path, _) => open(&in_path(path.context(remedy)?), remedy),
    }
}

/// Of a line for the shell, the first word that names a binary.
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

pub fn open(path: &Path, remedy: &str) -> Result<(Module, Binary)> {
    let open = || Ok::<_, anyhow::Error>((ElfFile::open(path)?, from_path(&path.canonicalize()?)));
    let (elf, path) =
        open().map_err(|error| anyhow!("cannot use {}: {error:#}; {remedy}", path.display()))?;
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

/// The file that a running process has mapped under `name`, a path or a file name; by default its executable.
fn find_mapped(pid: u32, name: Option<&Path>) -> Result<Option<(Module, Binary)>> {
    let thread = procfs::live_threads(pid).first().copied();
    let thread = thread.with_context(|| {
        format!("cannot attach to pid {pid}: no such process is running; check the id with ps")
    })?;
    let processes = live::track(&Target::Processes(vec![pid]), &[pid])?;
    let file = name.map_or_else(
        || {
            identity(&files::path_of(
                &procfs::open(thread, ProcEntry::Executable).ok()?,
            ))
        },
        identity,
    );
    let is_same_file =
        |code: &&Code| file.is_some() && code.elf().and_then(|elf| identity_of(elf)) == file;
    let spellings: Vec<_> = name
        .into_iter()
        .flat_map(|name| {
            [
                Some(from_path(name)),
                name.canonicalize().ok().map(|path| from_path(&path)),
            ]
        })
        .flatten()
        .collect();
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

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path)
        .ok()
        .map(|metadata| (metadata.dev(), metadata.ino()))
}

pub(super) fn identity_of(elf: &ElfFile) -> Option<(u64, u64)> {
    Some(elf.mapped()?.device_and_inode())
}

/// Whether the command is `elf` itself, and imports no function that starts a process.
pub fn keeps_to_itself(command: &Command, elf: &ElfFile) -> bool {
    let Ok(object) = elf.object() else {
        return false;
    };
    let imports: Vec<&str> = object
        .dynamic_symbols()
        .filter_map(|symbol| symbol.name().ok())
        .collect();
    let is_dynamic = imports.contains(&"__libc_start_main");
    identity(&command.program) == identity_of(elf)
        && is_dynamic
        && !imports.iter().any(|name| SPAWNERS.contains(name))
}
