//! What `/proc` says about processes that were running before the recording.

use super::{FileIdentity, MappingRecord};
use crate::{
    elf::{FileOffset, RuntimeAddr},
    kernel::privileged::{ProcEntry, Request},
};
use bstr::ByteSlice;
use indexmap::IndexSet;
use std::{
    fs::{self, File},
    io::{self, Read},
};

/// Opens an entry of one of the target's processes with the rights that lineheat started with, or an entry of any
/// other process with the user's own rights.
pub fn open(tid: u32, entry: ProcEntry) -> io::Result<File> {
    Request::OpenProc { tid, entry }.open(&[]).map(File::from)
}

fn read(tid: u32, entry: ProcEntry) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(tid, entry)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn tasks(of: Option<u32>) -> Vec<u32> {
    Request::ListTasks { of }
        .call(&[])
        .map(|(ids, _)| ids)
        .unwrap_or_default()
}

pub fn processes() -> Vec<u32> {
    tasks(None)
}

/// Without a main thread that has exited and waits for the others.
pub fn live_threads(pid: u32) -> Vec<u32> {
    let stat = read(pid, ProcEntry::Stat).unwrap_or_default();
    let leader_is_dead = stat
        .rsplit_once_str(") ")
        .is_none_or(|(_, state)| matches!(state.first(), Some(b'Z' | b'X')));
    let mut threads = tasks(Some(pid));
    threads.retain(|&tid| tid != pid || !leader_is_dead);
    threads
}

pub fn is_runnable(tid: u32) -> bool {
    read(tid, ProcEntry::Stat).is_ok_and(|stat| {
        stat.rsplit_once_str(") ")
            .is_some_and(|(_, rest)| rest.starts_with(b"R"))
    })
}

/// The processes that descend from any of `roots`, parents first.
pub fn descendants(roots: &[u32]) -> Vec<u32> {
    let parents: Vec<(u32, Option<u32>)> = processes()
        .into_iter()
        .map(|pid| (pid, status_field(pid, "PPid")))
        .collect();
    let mut family: IndexSet<u32> = roots.iter().copied().collect();
    let mut next = 0;
    while let Some(&parent) = family.get_index(next) {
        // lineheat may have been started by the target, as from a shell.
        family.extend(
            parents
                .iter()
                .filter(|&&(pid, of)| of == Some(parent) && pid != std::process::id())
                .map(|&(pid, _)| pid),
        );
        next += 1;
    }
    family
        .into_iter()
        .filter(|pid| !roots.contains(pid))
        .collect()
}

pub fn thread_name(tid: u32) -> String {
    read(tid, ProcEntry::Name)
        .unwrap_or_default()
        .trim_ascii_end()
        .to_str_lossy()
        .into_owned()
}

/// Docker, containerd, CRI-O and Podman all name a control group after the container's id. Tools show its start.
pub fn container_in(control_groups: &[u8]) -> Option<String> {
    let id = control_groups
        .rsplit(|byte| !byte.is_ascii_hexdigit())
        .find(|word| word.len() == 64)?;
    Some(id[..12].to_str_lossy().into_owned())
}

/// The last number on a line of the process's `status`.
pub fn status_field(pid: u32, name: &str) -> Option<u32> {
    let status = read(pid, ProcEntry::Status).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
    line.to_str()
        .ok()?
        .split_whitespace()
        .next_back()?
        .parse()
        .ok()
}

/// By a thread's id, since the process's own list is empty once its main thread exits.
pub fn maps(tid: u32) -> io::Result<Vec<u8>> {
    read(tid, ProcEntry::Maps)
}

pub fn executable_mappings(maps: &[u8]) -> impl Iterator<Item = MappingRecord<'_>> {
    let all = Vec::from_iter(mappings(maps));
    (0..all.len()).filter_map(move |index| {
        let (record, _) = all.get(index).filter(|(_, is_executable)| *is_executable)?;
        let around = index
            .checked_sub(1)
            .and_then(|before| all.get(before..index + 2));
        Some(
            around
                .and_then(moved_text)
                .unwrap_or_else(|| record.clone()),
        )
    })
}

/// Anonymous memory that fills a hole among a file's mappings is that file's text, copied onto huge pages.
fn moved_text<'a>(three: &[(MappingRecord<'a>, bool)]) -> Option<MappingRecord<'a>> {
    let [(before, is_text_before), (hole, _), (after, is_text_after)] = three else {
        return None;
    };
    let fits =
        before.addresses.end == hole.addresses.start && hole.addresses.end == after.addresses.start;
    let [by_before, by_after] = [before, after].map(|file| {
        hole.addresses
            .start
            .offset_in(file.addresses.start, file.offset)
    });
    // Another segment may lie at another distance from its offset.
    let offset = if *is_text_before {
        Some(by_before)
    } else {
        Some(by_after).filter(|_| *is_text_after || by_before == by_after)
    };
    let is_in_file = fits
        && before.file().is_some()
        && (before.path, &before.identity) == (after.path, &after.identity);
    Some(MappingRecord {
        addresses: hole.addresses.clone(),
        offset: offset?,
        ..before.clone()
    })
    .filter(|_| is_in_file && hole.file().is_none())
}

/// Each with whether it is executable.
fn mappings(maps: &[u8]) -> impl Iterator<Item = (MappingRecord<'_>, bool)> {
    maps.split_str("\n").filter_map(|line| {
        let mut fields = line.splitn_str(6, " ");
        let mut text = || fields.next()?.to_str().ok();
        let range = text()?;
        let permissions = text()?;
        let offset = text()?;
        let _device = text()?;
        let inode = text()?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = range.split_once('-')?;
        let record = MappingRecord {
            addresses: RuntimeAddr(hex(start)?)..RuntimeAddr(hex(end)?),
            offset: FileOffset(hex(offset)?),
            identity: FileIdentity::Inode {
                number: inode.parse().ok()?,
                generation: 0,
            },
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        };
        Some((record, permissions.contains('x')))
    })
}

/// The inode that the kernel reports for lineheat's own map at `address`.
pub fn own_inode_at(address: usize) -> Option<u64> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let start = format!("{address:08x}-");
    maps.lines()
        .find(|line| line.starts_with(start.as_bytes()))?
        .split_str(" ")
        .nth(4)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_keep_their_spaces() {
        let maps = b"1000-2000 r--p 00000000 fe:01 7    /a\n2000-3000 r-xp 00001000 fe:01 7    /my app (deleted)\n\
                     4000-5000 rwxp 00000000 00:00 0 \n";
        let found: Vec<_> = super::executable_mappings(maps)
            .map(|map| (map.offset.0, map.path))
            .collect();
        assert_eq!(found, [(0x1000, &b"/my app (deleted)"[..]), (0, b"")]);
    }
}
