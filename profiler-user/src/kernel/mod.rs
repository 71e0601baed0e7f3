//! The kernel's interfaces: BPF, perf events and uprobes, and the rights that they need.

pub mod bpf;
pub mod clock;
pub mod perf;
pub mod rights;
pub mod uprobe;
mod user;
mod version;

pub use user::{User, give_up_privilege};
pub use version::{release, version};
