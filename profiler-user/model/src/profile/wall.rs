//! The metrics and labels of wall time, by their names.

use super::{LabelValue, LabelsId, Profile, StackId};

/// A thread is in one of four states at any moment. In the order of [`METRICS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    User,
    Kernel,
    Blocked,
    Runqueue,
}

impl State {
    pub const ALL: [Self; 4] = [Self::User, Self::Kernel, Self::Blocked, Self::Runqueue];

    pub fn name(self) -> &'static str {
        METRICS[self as usize].trim_end_matches("_ns")
    }

    pub fn is_running(self) -> bool {
        matches!(self, Self::User | Self::Kernel)
    }
}

/// One for each state, and then their sum.
pub const METRICS: [&str; 5] = [
    "user_ns",
    "kernel_ns",
    "blocked_ns",
    "runqueue_ns",
    "wall_ns",
];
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

/// What a thread was doing, by a sample's labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity<'a> {
    pub state: State,
    pub reason: Option<&'a str>,
    pub is_for_disk: bool,
    pub waker: Option<StackId>,
}

impl<'a> Activity<'a> {
    /// `None` for a sample that is not of wall time.
    pub fn of(profile: &'a Profile, labels: Option<LabelsId>) -> Option<Self> {
        let labels = &profile.labels[labels?];
        let value = |name: &str| {
            labels
                .iter()
                .find(|label| label.name == name)
                .map(|label| &label.value)
        };
        let text = |name| {
            if let Some(LabelValue::Text(text)) = value(name) {
                Some(text.as_str())
            } else {
                None
            }
        };
        let state = text(STATE)?;
        Some(Self {
            state: State::ALL.into_iter().find(|known| known.name() == state)?,
            reason: text(REASON),
            is_for_disk: text(DEVICE).is_some(),
            waker: if let Some(&LabelValue::Stack(stack)) = value(WAKER) {
                Some(stack)
            } else {
                None
            },
        })
    }
}
