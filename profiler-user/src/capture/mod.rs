//! Everything that needs the kernel's help, and so may need privilege.
//!
//! A capture runs on a thread of its own and never waits on anything else in
//! lineheat. It yields a [`Recording`].

pub mod bpf;
pub mod heap;
pub mod perf;
pub mod rights;
pub mod sampling;
pub mod target;
pub mod times;
pub mod tracking;
pub mod uprobe;

use crate::{
    profile::{Binary, Module, Recording},
    signals::Signals,
};
use std::{any::Any, sync::Arc, time::Duration};
use target::{Target, User};

/// What every kind of capture is given.
pub struct Session {
    pub target: Target,
    pub timeout: Option<Duration>,
    pub signals: Signals,
    /// Whom a command is run as, if not as lineheat's own user.
    pub user: Option<User>,
    /// To be called once the capture is live, before the target is released.
    pub announce: Box<dyn Fn() + Send>,
    pub on_hit: OnHit,
}

/// Told of each module when it is first hit. It does not block.
pub type OnHit = Arc<dyn Fn(&Module, &Binary) + Send + Sync>;

pub struct Captured {
    pub recording: Recording,
    /// The command's exit status, if it ended; else 0.
    pub status: u8,
    pub warnings: Vec<String>,
    /// Kernel objects that are slow to release. They are dropped while the answer is worked out.
    pub teardown: Box<dyn Any>,
}
