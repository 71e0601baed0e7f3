//! Why a thread was in the kernel or blocked, as a label of the profile.
//!
//! System calls have other numbers on each architecture, so events carry their names.

use crate::kernel::symbols;
use lineheat_model::profile::{Builder, Label, LabelsId, wall};
use lineheat_records::stacks::NO_SYSTEM_CALL;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    SystemCall(u32),
    /// The thread was in no system call. The text is the label's value.
    Other(&'static str),
}

impl Reason {
    /// Returns the system call with this number, or `otherwise` if the thread was in none.
    pub fn system_call_or(number: u32, otherwise: &'static str) -> Self {
        if number == NO_SYSTEM_CALL {
            Self::Other(otherwise)
        } else {
            Self::SystemCall(number)
        }
    }
}

/// Remembers the label of each reason, because making a label allocates.
#[derive(Default)]
pub struct ReasonLabels(FxHashMap<Reason, LabelsId>);

impl ReasonLabels {
    pub fn id_of(&mut self, reason: Reason, builder: &mut Builder) -> LabelsId {
        *self.0.entry(reason).or_insert_with(|| {
            let text = match reason {
                Reason::SystemCall(number) => symbols::system_call(number),
                Reason::Other(text) => text.to_owned(),
            };
            builder.labels(vec![Label::text(wall::REASON, &text)])
        })
    }
}
