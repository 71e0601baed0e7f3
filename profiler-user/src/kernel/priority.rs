//! Running one thread ahead of others for a while.

use super::privileged::Request;
use rustix::{
    process::{getpriority_process, setpriority_process},
    thread::gettid,
};

/// The niceness that the calling thread had. It is put back when this is dropped.
pub struct Priority(Option<i32>);

impl Priority {
    /// It does nothing where the right is lacking. Threads that are started meanwhile inherit it.
    pub fn raise(niceness: i32) -> Self {
        let usual = getpriority_process(Some(gettid())).ok();
        let _ = Request::SetNiceness {
            tid: gettid().as_raw_pid() as u32,
            niceness,
        }
        .call::<()>(&[]);
        Self(usual)
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        let _ = self
            .0
            .map(|usual| setpriority_process(Some(gettid()), usual));
    }
}
