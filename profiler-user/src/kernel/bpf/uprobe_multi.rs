//! The `uprobe_multi` link of Linux 6.6, which holds any number of probes.

use super::{program::Program, syscall::link};
use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

/// The probes to place in one file.
pub struct MultiLink<'a> {
    pub path: &'a CStr,
    /// Each probe's file offset and cookie.
    pub points: &'a [(u64, u64)],
    /// The process to probe, or 0 for every process.
    pub pid: u32,
}

/// The `uprobe_multi` part of the attributes of `BPF_LINK_CREATE`. The 64-bit fields are addresses.
#[repr(C)]
struct Details {
    path: u64,
    offsets: u64,
    semaphores: u64,
    cookies: u64,
    count: u32,
    flags: u32,
    pid: u32,
    padding: u32,
}

impl MultiLink<'_> {
    /// `BPF_TRACE_UPROBE_MULTI`. The program must have been loaded with this attach type.
    pub const ATTACH_TYPE: u32 = 48;

    /// Places the probes, which stay for as long as the returned link is open.
    pub fn create(&self, program: BorrowedFd) -> io::Result<OwnedFd> {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) = self.points.iter().copied().unzip();
        let details = Details {
            path: self.path.as_ptr() as u64,
            offsets: offsets.as_ptr() as u64,
            semaphores: 0,
            cookies: cookies.as_ptr() as u64,
            count: self.points.len() as u32,
            flags: 0,
            pid: self.pid,
            padding: 0,
        };
        // SAFETY: the layout is this link's, both arrays hold at least `count` words, and the path
        // is terminated.
        unsafe { link(program, 0, Self::ATTACH_TYPE, details) }
    }
}

/// How well the running kernel supports `uprobe_multi` links.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum MultiSupport {
    None,
    /// Before Linux 6.10, a link for one process fired for its main thread only.
    WithoutPidFilter,
    Full,
}

impl MultiSupport {
    /// Tests the running kernel. Its version would not tell, because distributions backport both
    /// the link and the fix of its pid filter.
    pub(in crate::kernel) fn detect() -> Self {
        /// The instructions `r0 = 0` and `exit`.
        const RETURN_ZERO: [[u8; 8]; 2] =
            [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];
        let trivial = Program {
            name: "detect",
            kind: aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE,
            instructions: &aya_obj::copy_instructions(RETURN_ZERO.as_flattened())
                .unwrap_or_default(),
            license: c"Dual MIT/GPL",
            attach_type: MultiLink::ATTACH_TYPE,
            target_type: 0,
            is_sleepable: false,
            btf: None,
        };
        let Ok(program) = trivial.load(&mut []) else {
            return Self::None;
        };
        // A directory cannot be probed, so each attempt fails. A kernel that knows the link gets as
        // far as checking the path, and gives `EBADF`.
        let errno_for = |pid| {
            let link = MultiLink {
                path: c"/",
                points: &[(0, 0)],
                pid,
            };
            link.create(program.as_fd())
                .err()
                .and_then(|error| error.raw_os_error())
        };
        match (errno_for(0), errno_for(u32::MAX)) {
            // The check for a negative pid came with the fix of the pid filter.
            (Some(libc::EBADF), Some(libc::EINVAL)) => Self::Full,
            (Some(libc::EBADF), _) => Self::WithoutPidFilter,
            _ => Self::None,
        }
    }
}
