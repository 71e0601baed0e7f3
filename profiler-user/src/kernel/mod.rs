//! The kernel's interfaces: BPF, perf events and uprobes, and the rights that they need.

pub mod bpf;
pub mod btf;
pub mod changes;
pub mod clock;
pub mod inheritance;
pub mod load;
pub mod perf;
pub mod priority;
pub mod privileged;
pub mod rights;
pub mod symbols;
pub mod tasks;
pub mod uprobe;
mod user;
mod version;

pub use user::{become_nobody, give_up_privilege, has_path_of_sudo};
pub use version::{release, version};

/// Lists the signals that have no fixed meaning, and that end a process which does not handle them.
/// A user who sends one to a whole job, as in `kill -USR1 %1`, means it for the target.
pub fn application_signals() -> impl Iterator<Item = std::ffi::c_int> {
    let classic = [
        libc::SIGUSR1,
        libc::SIGUSR2,
        libc::SIGALRM,
        libc::SIGVTALRM,
        libc::SIGPROF,
        libc::SIGIO,
        libc::SIGPWR,
        libc::SIGSTKFLT,
    ];
    classic
        .into_iter()
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}
