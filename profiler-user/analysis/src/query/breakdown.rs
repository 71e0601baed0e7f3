//! How a row's self cost divides among thread states, callees and wakers, and which parts are worth naming.

use super::{DetailedState, LineKey, Tally, WaitReason, percent};
use lineheat_model::profile::{FunctionId, ModuleId};
use std::hash::Hash;

/// A function that a line called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Callee {
    /// The function's module.
    pub module: ModuleId,
    /// The function, if its name is known.
    pub function: Option<FunctionId>,
}

/// The division of a row's self cost in the query's metric. Each list comes largest first.
#[derive(Clone, Default)]
pub struct Breakdown<'a> {
    /// The self cost that the lists divide.
    pub amount: u64,
    /// The functions outside the focus whose cost the row took over.
    pub callees: Vec<(Callee, u64)>,
    /// The states of the threads. The list is empty unless the profile has wall time.
    pub states: Vec<(DetailedState<'a>, u64)>,
    /// The system calls and faults as they were recorded, for JSON.
    pub system_calls: Vec<(&'a str, u64)>,
    /// The lines that ended the row's waits.
    pub wakers: Vec<(LineKey, u64)>,
}

/// The line that ended most of a row's waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waker {
    /// The line, attributed under the same focus as the row.
    pub line: LineKey,
    /// The part that the line played in the row's main wait.
    pub role: WakerRole,
}

/// How one line ended the wait of another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WakerRole {
    /// The line released the lock that the other waited for.
    ReleasedLock,
    /// The line held a worker for long, while the other's task was ready.
    BlockedExecutor,
    /// The line woke the other in any other way.
    Woke,
}

impl<'a> Breakdown<'a> {
    /// Adds another breakdown's amounts to this one's.
    pub fn add(&mut self, other: &Self) {
        self.amount += other.amount;
        add_ranked(&mut self.callees, &other.callees);
        add_ranked(&mut self.states, &other.states);
        add_ranked(&mut self.system_calls, &other.system_calls);
        add_ranked(&mut self.wakers, &other.wakers);
    }

    /// Returns the time in the states that pass `is_wanted`.
    pub fn time_in(&self, is_wanted: impl Fn(DetailedState) -> bool) -> u64 {
        let wanted = self.states.iter().filter(|&&(state, _)| is_wanted(state));
        wanted.map(|(_, amount)| amount).sum()
    }

    /// Returns the time that was spent waiting for one reason.
    pub fn time_waiting(&self, reason: WaitReason) -> u64 {
        self.time_in(|state| state == DetailedState::OffCpu(reason))
    }

    /// Returns the states that an output names as the reason for the row's cost.
    pub fn main_states(&self) -> Vec<NamedPart<DetailedState<'a>>> {
        let notable = self
            .states
            .iter()
            .copied()
            .filter(|(state, _)| state.is_notable());
        NamingRule::DEFAULT.select(notable, self.amount)
    }

    /// Returns the waker, if it ended enough of the row's time to be worth naming.
    pub fn main_waker(&self) -> Option<Waker> {
        let &(line, amount) = self.wakers.first()?;
        if percent(amount, self.amount) < NamingRule::DEFAULT.min_share {
            return None;
        }
        // No line ends a wait for a CPU.
        let main_wait = self.states.iter().find_map(|&(state, _)| match state {
            DetailedState::OffCpu(reason) if !state.is_runqueue() => Some(reason),
            _ => None,
        });
        let role = match main_wait {
            Some(WaitReason::Lock) => WakerRole::ReleasedLock,
            // No line ends a sleep, so the waker of a line that sleeps is what kept its task waiting afterwards.
            Some(WaitReason::Worker | WaitReason::Sleep)
                if self.time_waiting(WaitReason::Worker) >= amount =>
            {
                WakerRole::BlockedExecutor
            }
            _ => WakerRole::Woke,
        };
        Some(Waker { line, role })
    }
}

fn add_ranked<K: Copy + Eq + Hash>(amounts: &mut Vec<(K, u64)>, more: &[(K, u64)]) {
    if !more.is_empty() {
        *amounts = Tally::from_iter(amounts.iter().chain(more).copied()).ranked();
    }
}

/// A [`Breakdown`] while it is being summed.
#[derive(Default)]
pub(super) struct BreakdownSums<'a> {
    pub amount: u64,
    pub callees: Tally<Callee>,
    pub states: Tally<DetailedState<'a>>,
    pub system_calls: Tally<&'a str>,
    pub wakers: Tally<LineKey>,
}

impl<'a> BreakdownSums<'a> {
    pub fn finish(self) -> Breakdown<'a> {
        Breakdown {
            amount: self.amount,
            callees: self.callees.ranked(),
            states: self.states.ranked(),
            system_calls: self.system_calls.ranked(),
            wakers: self.wakers.ranked(),
        }
    }
}

/// Decides which parts of a row's cost are named. The viewer is given the same rule.
#[derive(Clone, Copy)]
pub struct NamingRule {
    /// A part with a smaller share of its row, in percent, is left out.
    pub min_share: f64,
    /// A part with a larger share of its row, in percent, stands for the whole row and is named without its share.
    pub whole_share: f64,
    /// The maximum number of parts that are named.
    pub max_parts: usize,
}

/// A part of a row's cost that is worth naming.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedPart<T> {
    /// The state or the callee.
    pub part: T,
    /// The part's share of its row in whole percent, or `None` if the part stands for the whole row.
    pub share: Option<u32>,
}

impl NamingRule {
    /// The rule for the reasons and the callees of a line.
    pub const DEFAULT: Self = Self {
        min_share: 10.0,
        whole_share: 95.0,
        max_parts: 3,
    };

    /// Selects from `parts`, which come largest first and are shares of `whole`.
    pub fn select<T>(
        self,
        parts: impl IntoIterator<Item = (T, u64)>,
        whole: u64,
    ) -> Vec<NamedPart<T>> {
        let mut named = Vec::new();
        for (part, amount) in parts.into_iter().take(self.max_parts) {
            let share = percent(amount, whole);
            if share >= self.min_share {
                let share = (share <= self.whole_share).then_some(share.round() as u32);
                named.push(NamedPart { part, share });
            }
        }
        named
    }
}
