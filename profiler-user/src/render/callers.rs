//! The output of `report --callers`: some functions, each with the tree of its callers.

use super::{
    Format, Report, json,
    paint::{self, Screen},
    paths,
    table::{self, Cell},
};
use crate::console::printable;
use lineheat_analysis::query::{
    call_tree::NodeId,
    callers::{CallSite, Callers},
    namesakes, percent,
};
use lineheat_model::profile::{Function, Profile};
use serde_json::{Value, json};
use std::io::{self, Write};

/// One row of the drawn tree.
struct Row {
    /// The lines of the tree that are drawn before the label. They are empty for a root.
    prefix: String,
    label: String,
    site: CallSite,
    amount: u64,
}

pub fn write(
    out: &mut dyn Write,
    screen: Screen,
    format: Format,
    report: &Report,
    tree: &Callers,
) -> io::Result<()> {
    let rows = rows(report.profile, tree);
    match format {
        Format::Text => table::write(out, screen, &cells(report, &rows)),
        Format::Markdown => table::write_markdown(out, &cells(report, &rows)),
        Format::Quickfix => write_quickfix(out, report, &rows),
        Format::Json => {
            let mut document = json::heading(report);
            document["functions"] = to_json(report.profile, tree, tree.roots());
            writeln!(out, "{document}")
        }
    }
}

fn function_at(profile: &Profile, site: CallSite) -> Option<&Function> {
    site.frame.function.map(|id| &profile.functions[id])
}

fn brief_label(profile: &Profile, site: CallSite) -> String {
    match function_at(profile, site) {
        Some(function) => printable(function.brief_label()),
        None => profile.function_name(None).to_owned(),
    }
}

fn rows(profile: &Profile, tree: &Callers) -> Vec<Row> {
    // A root has no line that would tell it from a namesake, so its label has to. Every root has a function.
    let root_functions: Vec<&Function> = tree
        .roots()
        .iter()
        .filter_map(|&root| function_at(profile, tree.site(root)))
        .collect();
    let mut rows = Vec::new();
    for (&root, suffix) in tree
        .roots()
        .iter()
        .zip(namesakes::suffixes(&root_functions))
    {
        rows.push(Row {
            prefix: String::new(),
            label: brief_label(profile, tree.site(root)) + &printable(suffix),
            site: tree.site(root),
            amount: tree.amount_of(root),
        });
        add_callers(&mut rows, profile, tree, root, "");
    }
    rows
}

/// Adds a row for each caller of `callee`, followed by the rows of that caller's own callers.
fn add_callers(
    rows: &mut Vec<Row>,
    profile: &Profile,
    tree: &Callers,
    callee: NodeId,
    indent: &str,
) {
    // The callers of a root always branch, so that only the roots stand at the left edge.
    let is_under_root = indent.is_empty();
    let callers = tree.callers_of(callee);
    for (index, &caller) in callers.iter().enumerate() {
        let is_last = index + 1 == callers.len();
        let has_whole_amount = tree.amount_of(caller) == tree.amount_of(callee);
        let (branch, continuation) = if !is_last {
            ("├ ", "│ ")
        } else if has_whole_amount && !is_under_root {
            // An only caller stands straight under its callee, so that a long chain stays narrow.
            ("", "")
        } else {
            ("└ ", "  ")
        };
        rows.push(Row {
            prefix: format!("{indent}{branch}"),
            label: brief_label(profile, tree.site(caller)),
            site: tree.site(caller),
            amount: tree.amount_of(caller),
        });
        add_callers(
            rows,
            profile,
            tree,
            caller,
            &format!("{indent}{continuation}"),
        );
    }
}

fn share(report: &Report, row: &Row) -> f64 {
    percent(row.amount, report.whole(report.view.ranked))
}

fn cells(report: &Report, rows: &[Row]) -> Vec<Vec<Cell>> {
    let metric = report.view.ranked;
    let heading = [
        Cell::number("inclusive"),
        Cell::number(printable(&report.profile.metrics[metric].name)),
        Cell::text("function, and its callers"),
        Cell::text("at"),
    ];
    let mut cells = vec![heading.map(|cell| cell.styled(paint::DIM)).into()];
    for row in rows {
        cells.push(vec![
            Cell::heat(share(report, row)),
            Cell::number(report.amount(metric, row.amount)),
            Cell::text(format!("{}{}", row.prefix, row.label)),
            Cell::place(report.place(row.site.module, row.site.frame)),
        ]);
    }
    cells
}

fn write_quickfix(out: &mut dyn Write, report: &Report, rows: &[Row]) -> io::Result<()> {
    let callers = rows.iter().filter(|row| !row.prefix.is_empty());
    let entries = callers.map(|row| {
        let source_line = row.site.frame.source_line();
        let place = source_line.map(|(file, line)| (&report.profile.files[file], line));
        let amount = report.amount(report.view.ranked, row.amount);
        let text = format!(
            "{:.1}% ({amount}) by way of {}",
            share(report, row),
            row.label
        );
        (place, text)
    });
    paths::write_quickfix(out, entries)
}

fn to_json(profile: &Profile, tree: &Callers, nodes: &[NodeId]) -> Value {
    let mut objects = Vec::new();
    for &node in nodes {
        let site = tree.site(node);
        let function = function_at(profile, site);
        let declaration = function.and_then(|function| {
            let file = function.file.as_ref()?;
            Some(json!({"file": file.to_string(), "line": function.start_line}))
        });
        objects.push(json!({
            "module": profile.modules[site.module].path.to_string(),
            "function": function.map_or(profile.function_name(None).to_owned(), Function::label),
            "declaration": declaration,
            "file": site.frame.file.map(|file| profile.files[file].path.to_string()),
            "line": site.frame.source_line().map(|(_, line)| line),
            "value": tree.amount_of(node),
            "callers": to_json(profile, tree, tree.callers_of(node)),
        }));
    }
    Value::Array(objects)
}
