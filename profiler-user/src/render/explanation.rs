//! The phrases that explain a row's cost: its callees, its thread states, and the line that ended its waits.
//!
//! The query crate decides which parts are named and gives the states their words. Every text output gets its phrases
//! here, and `viewer/profile/spending.js` puts the same parts together in the same way.

use super::Report;
use crate::console::printable;
use lineheat_analysis::query::{
    Breakdown, Callee, DetailedState, NamedPart, NamingRule, Tally, Waker, WakerRole,
};

/// Puts a share before `words`, unless the words stand for the whole.
pub fn phrase(words: String, share: Option<u32>) -> String {
    match share {
        Some(share) => format!("{share}% {words}"),
        None => words,
    }
}

/// Returns phrases such as `70% asleep`. There are none for a row that only ran user code.
pub fn state_phrases(breakdown: &Breakdown) -> Vec<String> {
    let states = breakdown.main_states().into_iter();
    states
        .map(|NamedPart { part, share }| phrase(printable(part.words()), share))
        .collect()
}

impl Report<'_> {
    /// Returns phrases such as `80% in std::sort`.
    pub(super) fn callee_phrases(&self, breakdown: &Breakdown, rule: NamingRule) -> Vec<String> {
        // The instances of a template have one brief label, as do a function and its PLT stub, so they add up.
        let by_label: Tally<String> = breakdown
            .callees
            .iter()
            .map(|&(callee, amount)| (self.callee_label(callee), amount))
            .collect();
        let callees = rule.select(by_label.ranked(), breakdown.amount).into_iter();
        callees
            .map(|NamedPart { part, share }| phrase(format!("in {part}"), share))
            .collect()
    }

    fn callee_label(&self, callee: Callee) -> String {
        match callee.function {
            Some(_) => self
                .brief_label(callee.function)
                .trim_end_matches("@plt")
                .to_owned(),
            None => printable(self.profile.modules[callee.module].name()),
        }
    }

    /// Returns a phrase such as `woken by pool.c:31`.
    pub(super) fn waker_phrase(&self, waker: Waker) -> String {
        let verb = match waker.role {
            WakerRole::ReleasedLock => "held until",
            WakerRole::BlockedExecutor => "held up by",
            WakerRole::Woke => "woken by",
        };
        format!("{verb} {}", self.place_of(waker.line))
    }

    /// Returns the reason for a row's cost, such as `80% waiting for a lock; held until pool.c:31`. There is none for
    /// a row that only ran user code, or whose profile has no wall time.
    pub(super) fn reason(&self, breakdown: &Breakdown) -> Option<String> {
        let mut clauses = Vec::new();
        let states = state_phrases(breakdown);
        if !states.is_empty() {
            clauses.push(states.join(", "));
        }
        if let Some(waker) = breakdown.main_waker() {
            clauses.push(self.waker_phrase(waker));
        }
        (!clauses.is_empty()).then(|| clauses.join("; "))
    }

    /// Like [`reason`](Self::reason), but also says so if a row mostly ran user code. A column needs that.
    pub(super) fn reason_or_user_code(&self, breakdown: &Breakdown) -> Option<String> {
        let (main_state, _) = breakdown.states.first()?;
        self.reason(breakdown)
            .or_else(|| (*main_state == DetailedState::User).then(|| main_state.words()))
    }
}
