//! The record that tells a waiting thread whether user space can still answer.

record! {
    /// The sign that lineheat is running. User space rewrites the whole record at each beat.
    Heartbeat, 16 {
        /// The number of beats so far.
        beats: u64,
        /// The id of the thread that beats, as lineheat's PID namespace numbers it.
        thread: u32,
        /// Not 0 once the programs have seen that thread exit or miss its beats.
        is_stopped: u32,
    }
}
