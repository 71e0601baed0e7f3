//! Everything that needs the kernel's help, and so may need privilege.
//!
//! A capture runs on a thread of its own and never waits on anything else in
//! lineheat. It yields a [`Recording`].

pub mod heap;
pub mod memtrace;
mod recorder;
pub mod sampling;
pub mod times;

pub use recorder::Recorder;

use crate::{
    kernel::User,
    process::Target,
    profile::Module,
    recording::{Binary, Recording},
    signals::Signals,
};
use std::{any::Any, sync::Arc, time::Duration};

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
