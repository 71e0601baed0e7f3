//! The record by which a thread that waits for user space knows whether an answer can come.

record! {
    /// User space rewrites all of it at each beat.
    Heartbeat, 16 {
        beats: u64,
        /// The id of the thread that beats, as lineheat's PID namespace numbers it.
        thread: u32,
        /// The programs set it when that thread exits or misses its beats.
        is_stopped: u32,
    }
}
