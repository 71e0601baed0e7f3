//! The `bpf` commands that aya does not offer in the form lineheat needs.

use std::{
    ffi::CString,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

/// Makes the system call. `attributes` is the command's part of `union bpf_attr`.
///
/// # Safety
/// `attributes` must have the command's layout, and each address in it must be
/// valid for what the command does there.
pub unsafe fn bpf<T>(command: u32, attributes: &mut T) -> io::Result<i32> {
    let address = std::ptr::from_mut(attributes);
    // SAFETY: the caller guarantees that the contents suit the command, and the size is that of
    // `attributes`.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, address, size_of::<T>()) };
    match result {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Makes a call that yields a new descriptor.
///
/// # Safety
/// As for [`bpf`], and the command must be one that returns a descriptor.
pub unsafe fn create<T>(command: u32, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call, and nothing else owns what it returns.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Attaches `program` for as long as the returned link is open.
///
/// # Safety
/// `details` must have the layout that `attach_type` calls for, and its addresses must be valid.
pub unsafe fn link<T>(
    program: BorrowedFd,
    target: RawFd,
    attach_type: u32,
    details: T,
) -> io::Result<OwnedFd> {
    const LINK_CREATE: u32 = 28;
    #[repr(C)]
    struct LinkCreate<T> {
        program: i32,
        target: i32,
        attach_type: u32,
        flags: u32,
        details: T,
    }
    let mut attributes = LinkCreate {
        program: program.as_raw_fd(),
        target,
        attach_type,
        flags: 0,
        details,
    };
    // SAFETY: the layout is the command's, the caller vouches for the details, and the result is a
    // descriptor.
    unsafe { create(LINK_CREATE, &mut attributes) }
}

/// Runs `program` at each overflow of an event that lineheat opened itself, for
/// as long as the returned link is open.
pub fn link_to_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    const PERF_EVENT: u32 = 41;
    // SAFETY: the details of a perf event link are one 64-bit cookie, with no addresses.
    unsafe { link(program, event.as_raw_fd(), PERF_EVENT, cookie) }
}

/// Runs `program` at a raw tracepoint for as long as the returned link is open. A typed program
/// needs no `name`, because it was loaded for its tracepoint.
pub fn link_to_tracepoint(program: BorrowedFd, name: Option<&str>) -> io::Result<OwnedFd> {
    const RAW_TRACEPOINT_OPEN: u32 = 17;
    let name = name.map(CString::new).transpose()?;
    let name = name.as_ref().map_or(0, |name| name.as_ptr() as u64);
    // SAFETY: the command takes the address of a terminated name, or 0, and then a program, and
    // returns a descriptor.
    unsafe { create(RAW_TRACEPOINT_OPEN, &mut [name, program.as_raw_fd() as u64]) }
}
