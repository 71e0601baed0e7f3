//! Whether return probes are safe in a process under seccomp.
//!
//! From Linux 6.11, x86-64 returns from a probed function through a system call. A filter that forbids it
//! crashes the process, until a fix let that call pass every filter.

use crate::kernel::version;
use rustix::process::{Pid, WaitOptions, waitpid};
use std::ffi::c_int;

const URETPROBE: u32 = 335;
const PASSED: c_int = 0;

pub fn endangers_filtered() -> bool {
    // Distributions take the fix and keep their version, so within this range the kernel is asked.
    cfg!(target_arch = "x86_64") && ([6, 11, 0]..[6, 14, 0]).contains(&version()) && !passes_filters()
}

/// Makes the call in a child that has forbidden it. If it gets through, the kernel answers with SIGILL.
fn passes_filters() -> bool {
    extern "C" fn passed(_: c_int) {
        // SAFETY: it ends the process without running the parent's exit handlers.
        unsafe { libc::_exit(PASSED) }
    }
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, URETPROBE, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the child makes only async-signal-safe calls, with a filter that is alive, and ends in _exit.
    let forked = unsafe {
        let forked = libc::fork();
        if forked == 0 {
            libc::signal(libc::SIGILL, passed as *const () as libc::sighandler_t);
            if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) == 0
            {
                libc::syscall(URETPROBE.into());
            }
            libc::_exit(1);
        }
        forked
    };
    let ended = Pid::from_raw(forked.max(0)).and_then(|child| waitpid(Some(child), WaitOptions::empty()).ok()?);
    ended.is_some_and(|(_, status)| status.exit_status() == Some(PASSED))
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn the_call_passes_filters_where_the_kernel_is_known_to_let_it() {
        let passes = passes_filters();
        assert!(if passes { version() >= [6, 11, 0] } else { version() < [6, 14, 0] });
    }
}
