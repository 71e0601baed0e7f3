//! The tree of processes, as any user can read it from `/proc`.

use bstr::ByteSlice;
use std::{fs, path::Path};

/// The fields of `/proc/PID/stat` that lineheat uses.
#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub name: String,
    /// The letter that `ps` shows, such as `R` for running.
    pub state: u8,
    pub parent: u32,
    /// The start time, in clock ticks since boot. It tells a process from an earlier one with the
    /// same id.
    pub start_time: u64,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        /// How many fields lie between the parent's id and the start time.
        const FIELDS_BEFORE_START_TIME: usize = 17;
        // The name is in parentheses, and may itself hold any character.
        let (start, rest) = text.rsplit_once_str(") ")?;
        let (_, name) = start.split_once_str("(")?;
        let mut fields = rest.to_str().ok()?.split(' ');
        Some(Self {
            name: name.to_str_lossy().into_owned(),
            state: fields.next()?.bytes().next()?,
            parent: fields.next()?.parse().ok()?,
            start_time: fields.nth(FIELDS_BEFORE_START_TIME)?.parse().ok()?,
        })
    }

    /// Whether the task has a CPU, waits for one, or waits for a disk.
    pub fn is_active(&self) -> bool {
        matches!(self.state, b'R' | b'D')
    }

    /// Whether the task has exited, and at most waits to be reaped.
    pub fn is_dead(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }
}

/// The ids of all processes, in order.
pub fn processes() -> Vec<u32> {
    numbered_entries(Path::new("/proc"))
}

/// The ids of a process's threads, in order.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(Path::new(&format!("/proc/{pid}/task")))
}

fn numbered_entries(directory: &Path) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut ids: Vec<u32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    ids.sort_unstable();
    ids
}

/// Whether `/proc` numbers processes as this PID namespace does.
pub fn has_own_proc() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str())
}

/// Returns the address that a thread has registered with `set_robust_list`, or 0 if it has registered none.
pub fn robust_list(tid: u32) -> std::io::Result<u64> {
    let mut head = 0u64;
    let mut size = 0usize;
    // SAFETY: the kernel writes one word to each of the two pointers, which are to live variables.
    let status =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut size) };
    if status == 0 {
        Ok(head)
    } else {
        Err(std::io::Error::last_os_error())
    }
}

#[cfg(test)]
mod tests {
    use super::Stat;

    #[test]
    fn a_name_may_look_like_fields() {
        let text = b"7 (a) S 1 (b) R 42 7 7 0 -1 4194560 93 0 0 0 0 0 0 0 20 0 1 0 5150 8192 3";
        let expected = Stat {
            name: "a) S 1 (b".to_owned(),
            state: b'R',
            parent: 42,
            start_time: 5150,
        };
        assert_eq!(Stat::parse(text), Some(expected));
    }
}
