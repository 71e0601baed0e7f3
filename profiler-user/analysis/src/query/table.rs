//! A query, and the table that answers it.

use super::{Breakdown, Cost, Focus, LineKey, Unplaced, View, costs::CostSum, percent};
use lineheat_model::profile::{
    FileId, Frame, FunctionId, ModuleId, ProcessId, Profile, ThreadId, flow::SourceLine,
};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// A request for ranked rows.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The kind of row.
    pub group_by: GroupBy,
    /// The index of the metric that ranks the rows, and that their shares and breakdowns are of.
    pub metric: usize,
    /// The cost that ranks the rows.
    pub order: Order,
    /// The files whose lines take over the cost of the other code that they call.
    pub focus: &'a Focus,
}

impl<'a> Query<'a> {
    /// Returns the query for the self costs in the view's ranked metric, under the view's focus.
    pub fn new(view: &'a View, group_by: GroupBy) -> Self {
        Self {
            group_by,
            metric: view.ranked,
            order: Order::SelfOnly,
            focus: &view.focus,
        }
    }

    /// Returns the same query with another order.
    pub fn ordered(self, order: Order) -> Self {
        Self { order, ..self }
    }
}

/// The kinds of row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    /// A source line, as [`LineKey`] defines it.
    Line,
    /// One function on one line of one binary. The rows of `--json` are this fine.
    Frame,
    /// A function of one binary.
    Function,
    /// A source file, in all binaries.
    File,
    /// A binary.
    Module,
    /// A thread.
    Thread,
    /// A process, from one fork or exec to the next. Its wall time that has no stack counts too.
    Process,
    /// A line, as for [`Line`](Self::Line), except that code outside the focus is grouped coarsely.
    Hotspot,
}

/// The cost that ranks the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The self cost. The query saves time by not walking callers, so inclusive costs stay zero.
    SelfOnly,
    /// The self cost. Inclusive costs are summed too.
    BySelf,
    /// The inclusive cost.
    ByInclusive,
}

/// The thing that a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject<'a> {
    /// A source line, or a function's code that has no line.
    Line(LineKey),
    /// One function on one line of one binary.
    Frame(ModuleId, Frame),
    /// A function, or a module's code that has no name.
    Function(ModuleId, Option<FunctionId>),
    /// The canonical copy of a source file.
    File(FileId),
    /// A module's code that has no source file.
    NoFile(ModuleId),
    /// A binary.
    Module(ModuleId),
    /// A thread.
    Thread(ThreadId),
    /// A process.
    Process(ProcessId),
    /// The stacks that have no frame in focus.
    OutsideFocus {
        /// The name of the processes that the stacks are of.
        process: &'a str,
        /// Whether the stacks are truncated, so that a missing caller may have been in focus.
        is_truncated: bool,
    },
    /// Cost that has no stack.
    Unplaced(Unplaced),
}

/// One row of a [`Table`].
#[derive(Clone)]
pub struct RankedRow<'a> {
    /// The thing that the row is about.
    pub subject: Subject<'a>,
    /// The frame that contributes the most, after its module. It names the function of a line. Only a row of cost
    /// without a stack has none.
    pub frame: Option<(ModuleId, Frame)>,
    /// The line that contributes the most, if any of the row's cost is on a line.
    pub hottest_line: Option<SourceLine>,
    /// The cost in every metric.
    pub cost: Cost,
    /// The division of the self cost in the query's metric.
    pub breakdown: Breakdown<'a>,
}

impl<'a> RankedRow<'a> {
    /// Returns a row with no cost.
    pub fn empty(profile: &Profile, subject: Subject<'a>) -> Self {
        Self {
            subject,
            frame: None,
            hottest_line: None,
            cost: CostSum::zero(profile).cost,
            breakdown: Breakdown::default(),
        }
    }

    /// Adds another row's self cost to this one's. The subject stays as it is.
    pub fn absorb(&mut self, other: &Self) {
        self.cost.self_cost += &other.cost.self_cost;
        self.breakdown.add(&other.breakdown);
    }

    /// Returns the line that the row is about, if it is about one. The file is the canonical copy.
    pub fn source_line(&self) -> Option<SourceLine> {
        match self.subject {
            Subject::Line(line) => line.frame.source_line(),
            _ => None,
        }
    }
}

/// The answer to a [`Query`].
pub struct Table<'a> {
    /// The index of the query's metric.
    pub metric: usize,
    /// The query's order.
    pub order: Order,
    /// The amount that shares are of.
    pub whole: u64,
    /// Every row that has a cost in any metric, highest first.
    pub rows: Vec<RankedRow<'a>>,
}

impl<'a> Table<'a> {
    /// Returns the first rows, for as long as they have some of the cost that ranks them.
    pub fn ranked(&self) -> &[RankedRow<'a>] {
        let count = self
            .rows
            .partition_point(|row| self.value(row, self.metric) != 0);
        &self.rows[..count]
    }

    /// Returns the first `count` of the [ranked](Self::ranked) rows.
    pub fn top(&self, count: usize) -> &[RankedRow<'a>] {
        let ranked = self.ranked();
        &ranked[..count.min(ranked.len())]
    }

    /// Keeps the `count` costliest rows, in the order that they have. It is for a table that is not sorted by cost.
    pub fn costliest_in_order(mut self, count: usize) -> Self {
        let mut by_cost: Vec<usize> = (0..self.rows.len()).collect();
        by_cost.sort_by_key(|&index| Reverse(self.value(&self.rows[index], self.metric)));
        let kept: FxHashSet<usize> = by_cost.into_iter().take(count).collect();
        let rows = self.rows.into_iter().enumerate();
        self.rows = rows
            .filter_map(|(index, row)| kept.contains(&index).then_some(row))
            .collect();
        self
    }

    /// Returns a row's inclusive cost in `metric` if the table is ranked by inclusive cost, and else its self cost.
    pub fn value(&self, row: &RankedRow, metric: usize) -> u64 {
        self.order.value(&row.cost, metric)
    }

    /// Returns an amount of the table's metric as a percentage.
    pub fn share_of(&self, amount: u64) -> f64 {
        percent(amount, self.whole)
    }

    /// Returns the percentage that ranks a row.
    pub fn share(&self, row: &RankedRow) -> f64 {
        self.share_of(self.value(row, self.metric))
    }

    /// Returns a row's self cost as a percentage.
    pub fn self_share(&self, row: &RankedRow) -> f64 {
        self.share_of(row.cost.self_cost[self.metric])
    }

    /// Returns a row's inclusive cost as a percentage.
    pub fn inclusive_share(&self, row: &RankedRow) -> f64 {
        self.share_of(row.cost.inclusive[self.metric])
    }
}

impl Order {
    pub(super) fn value(self, cost: &Cost, metric: usize) -> u64 {
        match self {
            Self::SelfOnly | Self::BySelf => cost.self_cost[metric],
            Self::ByInclusive => cost.inclusive[metric],
        }
    }
}
