//! The kernel's interfaces: BPF, perf events and uprobes, and the rights that they need.

pub mod bpf;
pub mod btf;
pub mod changes;
pub mod clock;
pub mod inheritance;
pub mod perf;
pub mod priority;
pub mod privileged;
pub mod rights;
pub mod symbols;
pub mod uprobe;
mod user;
mod version;

pub use user::{become_nobody, give_up_privilege, has_path_of_sudo};
pub use version::{release, version};
