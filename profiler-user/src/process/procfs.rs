//! Reading `/proc`, for the threads and mappings that existed before the recording started.

use super::{FileIdentity, MappingRecord};
use crate::{
    elf::{FileOffset, RuntimeAddr},
    kernel::{
        privileged::{ProcEntry, Request},
        tasks::Stat,
    },
};
use bstr::ByteSlice;
use indexmap::IndexSet;
use lineheat_model::event::{FROZEN, PAGE_FAULT, STOPPED};
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    io::{self, Read},
};

/// Opens an entry of one of the target's processes with the rights that lineheat started with, or
/// an entry of any other process with the user's own rights.
pub fn open(tid: u32, entry: ProcEntry) -> io::Result<File> {
    Request::OpenProc { tid, entry }.open(&[]).map(File::from)
}

fn read(tid: u32, entry: ProcEntry) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(tid, entry)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Lists the threads of a process, or all processes.
fn tasks(of: Option<u32>) -> Vec<u32> {
    Request::ListTasks { of }
        .call(&[])
        .map(|(ids, _)| ids)
        .unwrap_or_default()
}

pub fn processes() -> Vec<u32> {
    tasks(None)
}

/// Returns the head of a thread's list of robust mutexes. The C library keeps that in the thread's control block, so it
/// tells where the thread's thread-local storage is without stopping the thread.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (head, _) = Request::FindRobustList { tid }.call(&[]).ok()?;
    (head != 0).then_some(head)
}

fn stat(tid: u32) -> Option<Stat> {
    Stat::parse(&read(tid, ProcEntry::Stat).ok()?)
}

/// Lists the threads of a process. The main thread is left out if it has exited, though it stays in
/// `/proc` until the others end.
pub fn live_threads(pid: u32) -> Vec<u32> {
    let main_thread_is_dead = stat(pid).is_none_or(|stat| stat.is_dead());
    let mut threads = tasks(Some(pid));
    if main_thread_is_dead {
        threads.retain(|&tid| tid != pid);
    }
    threads
}

/// Whether the thread is on a CPU or in a run queue.
pub fn is_runnable(tid: u32) -> bool {
    stat(tid).is_some_and(|stat| stat.state == b'R')
}

/// Returns why a thread that is in no system call is blocked.
pub fn why_blocked(tid: u32) -> &'static str {
    if stat(tid).is_some_and(|stat| matches!(stat.state, b'T' | b't')) {
        return STOPPED;
    }
    // A frozen thread has an ordinary state, so only the kernel function that it sleeps in gives it away.
    let function = std::fs::read_to_string(format!("/proc/{tid}/wchan")).unwrap_or_default();
    let is_frozen = ["refrigerator", "freezer", "get_signal"]
        .iter()
        .any(|part| function.contains(part));
    if is_frozen { FROZEN } else { PAGE_FAULT }
}

/// Lists the processes that descend from any of `roots`, parents first.
pub fn descendants(roots: &[u32]) -> Vec<u32> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in processes() {
        // lineheat leaves itself out, because the target may be the shell that started it.
        if pid != std::process::id()
            && let Some(parent) = status_field(pid, "PPid")
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut family: IndexSet<u32> = roots.iter().copied().collect();
    let mut next = 0;
    while let Some(parent) = family.get_index(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family
        .into_iter()
        .filter(|pid| !roots.contains(pid))
        .collect()
}

/// Returns the thread's name, which is empty if the thread has ended.
pub fn thread_name(tid: u32) -> String {
    let name = read(tid, ProcEntry::Name).unwrap_or_default();
    name.trim_ascii_end().to_str_lossy().into_owned()
}

/// Finds a container's short id in the text of `/proc/PID/cgroup`. Docker, containerd, CRI-O and
/// Podman all name a control group after the 64 digits of the id, and show the first 12.
pub fn container_in(control_groups: &[u8]) -> Option<String> {
    let id = control_groups
        .rsplit(|byte| !byte.is_ascii_hexdigit())
        .find(|word| word.len() == 64)?;
    Some(id[..12].to_str_lossy().into_owned())
}

/// Returns the last number on the named line of `/proc/PID/status`.
pub fn status_field(pid: u32, name: &str) -> Option<u32> {
    let status = read(pid, ProcEntry::Status).ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
    let last_word = line.to_str().ok()?.split_whitespace().next_back()?;
    last_word.parse().ok()
}

/// Reads a process's mappings. This takes the id of any live thread, because the main thread's list
/// is empty once that thread has exited.
pub fn maps(tid: u32) -> io::Result<Vec<u8>> {
    read(tid, ProcEntry::Maps)
}

/// One line of `/proc/PID/maps`.
struct MapsLine<'a> {
    record: MappingRecord<'a>,
    is_executable: bool,
}

impl<'a> MapsLine<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        // The sixth field is the path, which may hold spaces.
        let mut fields = line.splitn_str(6, " ");
        let mut next_text = || fields.next()?.to_str().ok();
        let (start, end) = next_text()?.split_once('-')?;
        let permissions = next_text()?;
        let offset = next_text()?;
        let _device = next_text()?;
        let inode = next_text()?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let record = MappingRecord {
            addresses: RuntimeAddr(hex(start)?)..RuntimeAddr(hex(end)?),
            offset: FileOffset(hex(offset)?),
            identity: FileIdentity::Inode {
                number: inode.parse().ok()?,
                generation: 0,
            },
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        };
        Some(Self {
            record,
            is_executable: permissions.contains('x'),
        })
    }
}

fn maps_lines(maps: &[u8]) -> impl Iterator<Item = MapsLine<'_>> {
    maps.split_str("\n").filter_map(MapsLine::parse)
}

/// Lists the executable mappings in the text of `/proc/PID/maps`.
pub fn executable_mappings(maps: &[u8]) -> impl Iterator<Item = MappingRecord<'_>> {
    let lines: Vec<MapsLine> = maps_lines(maps).collect();
    let mut mappings = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        if !line.is_executable {
            continue;
        }
        if index > 0
            && let Some(after) = lines.get(index + 1)
            && let Some(text) = moved_text(&lines[index - 1], &line.record, after)
        {
            mappings.push(text);
        } else {
            mappings.push(line.record.clone());
        }
    }
    mappings.into_iter()
}

/// Recognises code that a program has copied onto huge pages, which shows as anonymous memory in a
/// hole between two mappings of one file. Returns the mapping of the file that `hole` has replaced.
fn moved_text<'a>(
    before: &MapsLine<'a>,
    hole: &MappingRecord,
    after: &MapsLine,
) -> Option<MappingRecord<'a>> {
    let fills_hole = before.record.addresses.end == hole.addresses.start
        && hole.addresses.end == after.record.addresses.start;
    let is_one_file = before.record.file().is_some()
        && before.record.path == after.record.path
        && before.record.identity == after.record.identity;
    if !fills_hole || !is_one_file || hole.file().is_some() {
        return None;
    }
    // Each segment can have its own distance between addresses and offsets. So the offset comes
    // from a neighbour that is part of the text, or else both neighbours must agree on it.
    let offset_by = |neighbour: &MappingRecord| {
        hole.addresses
            .start
            .offset_in(neighbour.addresses.start, neighbour.offset)
    };
    let by_before = offset_by(&before.record);
    let by_after = offset_by(&after.record);
    let offset = if before.is_executable {
        by_before
    } else if after.is_executable || by_before == by_after {
        by_after
    } else {
        return None;
    };
    Some(MappingRecord {
        addresses: hole.addresses.clone(),
        offset,
        ..before.record.clone()
    })
}

/// Returns the inode that the kernel reports for lineheat's own mapping that starts at `address`.
pub fn own_inode_at(address: usize) -> Option<u64> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let start = RuntimeAddr(address as u64);
    let line = maps_lines(&maps).find(|line| line.record.addresses.start == start)?;
    match line.record.identity {
        FileIdentity::Inode { number, .. } => Some(number),
        FileIdentity::BuildId(_) => None,
    }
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
