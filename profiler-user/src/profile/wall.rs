//! The metrics and labels of wall time, by their names.

use super::{Label, LabelValue};

/// A thread is in one of four states at any moment. In the order of [`METRICS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    User,
    Kernel,
    Blocked,
    Runqueue,
}

impl State {
    pub fn name(self) -> &'static str {
        METRICS[self as usize].trim_end_matches("_ns")
    }

    pub fn is_running(self) -> bool {
        matches!(self, Self::User | Self::Kernel)
    }
}

/// One for each state, and then their sum.
pub const METRICS: [&str; 5] = ["user_ns", "kernel_ns", "blocked_ns", "runqueue_ns", "wall_ns"];
pub const WALL: usize = 4;
/// The wall time on which a command's end depended.
pub const CRITICAL: &str = "critical_ns";
/// The wall time of the threads that did not merely idle. It stands in where there is no critical path.
pub const ACTIVE: &str = "active_ns";

/// A text: the name of the [`State`].
pub const STATE: &str = "state";
/// A text: why the thread was in the kernel, or blocked.
pub const REASON: &str = "reason";
/// A text: `disk`, where the kernel says that a wait was for one.
pub const DEVICE: &str = "device";
/// A stack: where another thread ended the wait.
pub const WAKER: &str = "waker";

/// The name of the state that a sample's labels give.
pub fn state_of(labels: &[Label]) -> Option<&str> {
    labels.iter().find_map(|label| match &label.value {
        LabelValue::Text(state) if label.name == STATE => Some(state.as_str()),
        _ => None,
    })
}
