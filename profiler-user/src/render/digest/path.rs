//! Laying out the hot call path in the rows that the screen has left for it.
//!
//! Each function has a row, with the line that calls it. To save rows, functions that only pass their cost on share one,
//! as in `main → run → parse`. That starts with the outermost functions, since a fix is more often near the cost.

use crate::{
    console::printable,
    render::{
        Report,
        paint::{self, Screen},
        table,
    },
};
use lineheat_analysis::query::{
    AttributedSample, Focus,
    hot_path::{Code, HotCall, HotFunction, HotPath, PathTree},
    hotspots::{Hotspots, Members},
    percent,
    steps::{self, Steps},
};
use lineheat_model::profile::{ProcessId, Profile, library};

/// A function with this share, in percent, is dropped only after all other ways to save rows.
const IMPORTANT_SHARE: f64 = 10.0;
/// A path is not shown if none of its functions has this share, in percent.
const MIN_ROOT_SHARE: f64 = 15.0;
/// The path is that of one step of a script if the step has this share, in percent.
const DOMINANT_STEP_SHARE: f64 = 50.0;
/// A function passes its cost on if its only callee on the path has this percentage of it.
const PASS_THROUGH_SHARE: f64 = 85.0;
/// A call site is shown without its share if this percentage of its callee's cost comes through it.
const ONLY_CALL_SHARE: f64 = 85.0;
/// The functions that are this close to the end of a chain keep their own rows for as long as possible.
const NEAREST_CALLERS: usize = 5;
/// The rows of the title, and of the blank row before it.
const TITLE_ROWS: usize = 2;
/// The width of a share such as `  99%  `.
const SHARE_WIDTH: usize = 7;
const ARROW: &str = " → ";
/// A quoted call is left out if fewer columns than this remain for it.
const MIN_SOURCE_WIDTH: usize = 20;

pub struct PathLayout<'a> {
    screen: Screen,
    report: &'a Report<'a>,
    path: HotPath,
    /// The name of each function of the path.
    names: Vec<String>,
    title: String,
}

/// How the path is shortened.
#[derive(Clone, Copy)]
struct Plan {
    /// The number of functions that are shown.
    functions: usize,
    /// A function shares its caller's row only if at least this many more follow it in an unbranched chain. Nothing is
    /// joined if this is `None`.
    joins_beyond: Option<usize>,
}

/// One row of the path.
struct Row {
    /// The branches of the tree, which are drawn before the names.
    prefix: String,
    /// The functions on the row, each of which calls the next.
    functions: Vec<usize>,
    is_indirect: bool,
}

impl<'a> PathLayout<'a> {
    pub fn new(screen: Screen, report: &'a Report<'a>, focus: &Focus, hotspots: &Hotspots) -> Self {
        let profile = report.profile;
        let mut title = "Hot call path".to_owned();
        let first = hotspots.entries.first();
        let path = match first.map(|entry| (&entry.members, hotspots.share_of(entry.amount()))) {
            _ if !profile.has_callers() => HotPath::default(),
            Some((Members::Steps(group), share)) if share >= DOMINANT_STEP_SHARE => {
                title += &format!(" of {}", printable(&group.label));
                path_of_steps(report, &group.steps)
            }
            // The functions of many different programs make no path.
            Some((Members::Steps(_), _)) if focus.is_empty() => HotPath::default(),
            _ => HotPath::of(&report.engine, focus, |_| true),
        };
        let name = |function: &HotFunction| match function.code {
            Code::Function(id) => report.brief_label(Some(id)),
            Code::Module(id) => format!(
                "[{}]",
                printable(profile.modules[id].name()).trim_matches(['[', ']'])
            ),
        };
        Self {
            screen,
            report,
            names: path.functions.iter().map(name).collect(),
            path,
            title,
        }
    }

    fn share(&self, function: usize) -> f64 {
        self.report.share(self.path.functions[function].inclusive)
    }

    /// Returns the number of functions that have at least this inclusive share.
    pub fn functions_above(&self, share: f64) -> usize {
        (0..self.names.len())
            .filter(|&function| self.share(function) >= share)
            .count()
    }

    /// Functions that do not call each other are no path, and entries name them already.
    fn is_worth_showing(&self) -> bool {
        let tree = self.path.tree(self.names.len());
        tree.roots.len() < self.names.len() && self.share(0) >= MIN_ROOT_SHARE
    }

    /// Returns the number of rows in which the path shows all that is important.
    pub fn wanted_rows(&self) -> usize {
        if !self.is_worth_showing() {
            return 0;
        }
        let plan = Plan {
            functions: self.functions_above(IMPORTANT_SHARE),
            joins_beyond: Some(NEAREST_CALLERS),
        };
        TITLE_ROWS + self.arrange(plan).len()
    }

    /// Returns the path with its title in at most `room` rows, or nothing if it does not fit.
    pub fn rows(&self, room: usize) -> Vec<String> {
        let room = room.saturating_sub(TITLE_ROWS);
        if !self.is_worth_showing() || room < 2 {
            return Vec::new();
        }
        let rows = self.fit(room);
        let label = |row: &Row| self.label(row);
        let with_calls = rows.iter().filter(|row| self.calls_of(row).is_some());
        let longest_label = with_calls
            .map(|row| paint::width(&label(row)))
            .max()
            .unwrap_or(0);
        let label_width = longest_label.min(self.width() / 2);
        let noun = if self.report.is_by_wall_time() {
            "time"
        } else {
            "cost"
        };
        let title = format!(
            "{}{}",
            self.screen.paint(paint::BOLD, &self.title),
            format_args!(", by inclusive {noun}")
        );
        let mut texts = vec![String::new(), title];
        texts.extend(rows.iter().map(|row| self.spell(row, label_width)));
        texts
    }

    fn width(&self) -> usize {
        self.screen.width.unwrap_or(usize::MAX / 2)
    }

    /// Tries ever shorter plans until one fits.
    fn fit(&self, room: usize) -> Vec<Row> {
        let all = self.names.len();
        let important = self.functions_above(IMPORTANT_SHARE).max(2);
        let plan = |functions, joins_beyond| Plan {
            functions,
            joins_beyond,
        };
        let mut plans = vec![plan(all, None)];
        plans.extend(
            (important..=all)
                .rev()
                .map(|count| plan(count, Some(NEAREST_CALLERS))),
        );
        plans.extend(
            (0..NEAREST_CALLERS)
                .rev()
                .map(|nearest| plan(important, Some(nearest))),
        );
        let essential = self.functions_above(3.0 * IMPORTANT_SHARE).max(2);
        plans.extend(
            (essential..important)
                .rev()
                .map(|count| plan(count, Some(0))),
        );

        let mut rows = Vec::new();
        for plan in plans {
            rows = self.arrange(plan);
            if rows.len() <= room {
                return rows;
            }
        }
        // The outermost calls go last, unless they are in a loop. The row after a gap is marked as an indirect call.
        while rows.len() > room {
            let outermost = rows
                .iter()
                .position(|row| !self.is_called_in_loop(row.functions[0]));
            let index = outermost
                .filter(|&index| index < rows.len() / 2)
                .unwrap_or(0);
            rows.remove(index);
            if let Some(next) = rows.get_mut(index) {
                next.is_indirect = true;
            }
        }
        rows
    }

    fn arrange(&self, plan: Plan) -> Vec<Row> {
        let tree = self.path.tree(plan.functions);
        let mut rows = Vec::new();
        self.add_siblings(&mut rows, &tree, plan, &tree.roots, "");
        rows
    }

    /// Adds the rows of some functions that have one parent, each followed by the rows of its callees.
    fn add_siblings(
        &self,
        rows: &mut Vec<Row>,
        tree: &PathTree,
        plan: Plan,
        siblings: &[usize],
        indent: &str,
    ) {
        for (position, &function) in siblings.iter().enumerate() {
            // An only callee stands straight under its caller, so that a long chain stays narrow.
            let (branch, continuation) = match siblings.len() {
                1 => ("", ""),
                count if position + 1 == count => ("└ ", "  "),
                _ => ("├ ", "┊ "),
            };
            let node = &tree.nodes[function];
            match rows.last_mut() {
                Some(row) if siblings.len() == 1 && self.may_join(row, function, tree, plan) => {
                    row.functions.push(function)
                }
                _ => rows.push(Row {
                    prefix: format!("{indent}{branch}"),
                    functions: vec![function],
                    is_indirect: node.is_indirect,
                }),
            }
            self.add_siblings(
                rows,
                tree,
                plan,
                &node.children,
                &format!("{indent}{continuation}"),
            );
        }
    }

    /// Whether `function` may be added to the row of its caller. A call in a loop always keeps its line on the screen.
    fn may_join(&self, row: &Row, function: usize, tree: &PathTree, plan: Plan) -> bool {
        let first = row.functions[0];
        let only_callee = |&caller: &usize| match tree.nodes[caller].children[..] {
            [callee] => Some(callee),
            _ => None,
        };
        let followers = std::iter::successors(only_callee(&function), only_callee).count();
        // The callers of a branching are as far from the cost as those of a long chain are.
        let mut chain = std::iter::successors(Some(function), only_callee);
        let leads_to_branches = chain.any(|node| tree.nodes[node].children.len() > 1);
        let is_far_from_cost = plan
            .joins_beyond
            .is_some_and(|nearest| followers + if leads_to_branches { 3 } else { 0 } >= nearest);
        let width = SHARE_WIDTH
            + paint::width(&self.label(row))
            + ARROW.len()
            + paint::width(&self.names[function]);
        is_far_from_cost
            && width <= self.width()
            && !tree.nodes[function].is_indirect
            && !self.is_called_in_loop(first)
            && !self.is_called_in_loop(function)
            && percent(
                self.path.functions[function].inclusive,
                self.path.functions[first].inclusive,
            ) >= PASS_THROUGH_SHARE
    }

    fn is_called_in_loop(&self, function: usize) -> bool {
        self.path.functions[function]
            .call_sites
            .iter()
            .any(|call| call.is_in_loop)
    }

    /// Returns the branches and the names of a row.
    fn label(&self, row: &Row) -> String {
        let names: Vec<&str> = row
            .functions
            .iter()
            .map(|&function| self.names[function].as_str())
            .collect();
        let gap = if row.is_indirect { "… " } else { "" };
        format!("{}{gap}{}", row.prefix, names.join(ARROW))
    }

    /// Returns the function whose call sites a row shows. A row of several functions shows none.
    fn calls_of(&self, row: &Row) -> Option<&HotFunction> {
        let [function] = row.functions[..] else {
            return None;
        };
        Some(&self.path.functions[function]).filter(|function| !function.call_sites.is_empty())
    }

    fn spell(&self, row: &Row, label_width: usize) -> String {
        // The last function of a row has the least of its cost, so this share holds for all of them.
        let share = self.share(row.functions[row.functions.len() - 1]);
        let share = format!("{share:4.0}%  ");
        let label = self.label(row);
        let Some(function) = self.calls_of(row) else {
            return share
                + &table::elide_middle(&label, self.width().saturating_sub(SHARE_WIDTH).max(2));
        };
        let calls: Vec<String> = function
            .call_sites
            .iter()
            .map(|call| self.spell_call(function, call))
            .collect();
        let room_for_label = self
            .width()
            .saturating_sub(SHARE_WIDTH + 2 + paint::width(&calls[0]));
        let label = shorten_name(&label, room_for_label.max(label_width).max(2));
        let padding = " ".repeat(
            label_width
                .min(room_for_label)
                .saturating_sub(paint::width(&label)),
        );
        let mut text = format!("{share}{label}{padding}  {}", calls[0]);

        let mut extras = Vec::from_iter(calls[1..].iter().map(|call| format!(", {call}")));
        if function.is_recursive {
            extras.push("; recursive".to_owned());
        }
        for extra in extras {
            if paint::width(&text) + paint::width(&extra) <= self.width() {
                text += &extra;
            }
        }
        if let [call] = &function.call_sites[..]
            && call.is_in_loop
            && paint::width(&text) + MIN_SOURCE_WIDTH <= self.width()
            && let Some(source) = self.report.text(call.frame)
        {
            text += &format!("  {}", self.screen.paint(paint::DIM, source));
        }
        text
    }

    /// Returns words such as `in a loop at clean.cc:299`.
    fn spell_call(&self, function: &HotFunction, call: &HotCall) -> String {
        let place = self
            .screen
            .paint(paint::CYAN, self.report.place(call.module, call.frame));
        let mut text = format!("at {place}");
        if call.is_in_loop {
            text = format!("{} {text}", self.screen.paint(paint::BOLD, "in a loop"));
        }
        if percent(call.amount, function.inclusive) < ONLY_CALL_SHARE {
            text = format!("{:.0}% {text}", self.report.share(call.amount));
        }
        text
    }
}

/// Shortens a label by taking out its middle, and keeps more of its end, which has the function's own name.
fn shorten_name(label: &str, width: usize) -> String {
    if paint::width(label) <= width {
        return label.to_owned();
    }
    let head: String = label.chars().take(width / 4).collect();
    let mut tail = label;
    while paint::width(&head) + 1 + paint::width(tail) > width && !tail.is_empty() {
        tail = &tail[tail.ceil_char_boundary(1)..];
    }
    format!("{head}…{tail}")
}

/// Returns the path within the runs of one program. The inside of a compiler is of no use to its user.
fn path_of_steps(report: &Report, wanted: &[ProcessId]) -> HotPath {
    let profile = report.profile;
    if wanted.iter().any(|&step| is_build_tool(profile, step)) {
        return HotPath::default();
    }
    let steps = Steps::of(profile);
    let is_wanted = |sample: &AttributedSample| {
        steps
            .of_thread(profile, sample.thread)
            .is_some_and(|step| wanted.contains(&step))
    };
    HotPath::of(&report.engine, &Focus::default(), is_wanted)
}

fn is_build_tool(profile: &Profile, step: ProcessId) -> bool {
    let process = &profile.processes[step];
    let as_if_installed = [&b"/bin/"[..], steps::program(process)].concat();
    library::is_toolchain(&as_if_installed)
        || process
            .arguments
            .first()
            .is_some_and(|program| library::is_toolchain(program))
}
