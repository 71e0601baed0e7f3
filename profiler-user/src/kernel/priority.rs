//! Running one thread ahead of others for a while.

use super::privileged::Request;
use rustix::{
    process::{getpriority_process, setpriority_process},
    thread::gettid,
};

/// Restores the calling thread's niceness when it is dropped.
pub struct Priority {
    previous_niceness: Option<i32>,
}

impl Priority {
    /// Sets the calling thread's niceness, or does nothing if lineheat has no right to. Threads
    /// that are started meanwhile inherit the niceness.
    pub fn raise(niceness: i32) -> Self {
        let previous_niceness = getpriority_process(Some(gettid())).ok();
        let request = Request::SetNiceness {
            tid: gettid().as_raw_pid() as u32,
            niceness,
        };
        let _ = request.call::<()>(&[]);
        Self { previous_niceness }
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        if let Some(niceness) = self.previous_niceness {
            let _ = setpriority_process(Some(gettid()), niceness);
        }
    }
}
