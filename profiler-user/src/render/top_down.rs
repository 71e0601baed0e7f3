//! The output of `report --tree`: the call tree from the top down, with the line of each call.

use super::{
    Format, Report, branches, full_label, json,
    paint::{self, Screen},
    paths,
    table::{self, Cell},
};
use crate::console::printable;
use lineheat_analysis::query::{
    call_tree::NodeId,
    outline,
    top_down::{Call, TopDown},
};
use lineheat_model::profile::Profile;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write(
    out: &mut dyn Write,
    screen: Screen,
    format: Format,
    report: &Report,
    tree: &TopDown,
) -> io::Result<()> {
    let mut rows = Vec::new();
    for &root in tree.roots() {
        rows.push((String::new(), root));
        rows.extend(branches::under(tree, root));
    }
    match format {
        Format::Text => table::write(out, screen, &cells(report, tree, &rows)),
        Format::Markdown => table::write_markdown(out, &cells(report, tree, &rows)),
        Format::Quickfix => write_quickfix(out, report, tree, &rows),
        Format::Json => {
            let mut document = json::heading(report);
            document["tree"] = to_json(report.profile, tree, tree.roots());
            writeln!(out, "{document}")
        }
    }
}

fn label(report: &Report, call: Call) -> String {
    match call.function {
        Some(_) => report.brief_label(call.function),
        None => printable(report.profile.modules[call.module].name()),
    }
}

fn is_in_loop(profile: &Profile, call: Call) -> bool {
    let caller_and_callee = call.caller.zip(call.function);
    caller_and_callee
        .is_some_and(|((_, caller), callee)| outline::is_call_in_loop(profile, caller, callee))
}

/// Each of `rows` is a node after the branches that are drawn before it.
fn cells(report: &Report, tree: &TopDown, rows: &[(String, NodeId)]) -> Vec<Vec<Cell>> {
    let metric = report.view.ranked;
    let heading = [
        Cell::number("inclusive"),
        Cell::number("self"),
        Cell::number(report.metric_name(metric)),
        Cell::text("function, and its callees"),
        Cell::text("called at"),
    ];
    let mut cells = vec![heading.map(|cell| cell.styled(paint::DIM)).into()];
    for (prefix, node) in rows {
        let call = tree.frame(*node);
        let caller = call.caller.filter(|(_, frame)| frame.file.is_some());
        let mut row = vec![
            Cell::heat(report.share(tree.inclusive(*node))),
            Cell::percent(report.share(tree.self_amount(*node))),
            Cell::number(report.amount(metric, tree.inclusive(*node))),
            Cell::text(format!("{prefix}{}", label(report, call))),
            Cell::place(
                caller
                    .map(|(module, frame)| report.place(module, frame))
                    .unwrap_or_default(),
            ),
        ];
        if is_in_loop(report.profile, call) {
            row.push(Cell::text("(loop)"));
        }
        cells.push(row);
    }
    cells
}

fn write_quickfix(
    out: &mut dyn Write,
    report: &Report,
    tree: &TopDown,
    rows: &[(String, NodeId)],
) -> io::Result<()> {
    let entries = rows.iter().filter_map(|&(_, node)| {
        let call = tree.frame(node);
        let (_, caller) = call.caller?;
        let place = caller
            .source_line()
            .map(|(file, line)| (&report.profile.files[file], line));
        let share = report.share(tree.inclusive(node));
        let amount = report.amount(report.view.ranked, tree.inclusive(node));
        Some((
            place,
            format!(
                "{share:.1}% ({amount}) in the call of {}",
                label(report, call)
            ),
        ))
    });
    paths::write_quickfix(out, entries)
}

fn to_json(profile: &Profile, tree: &TopDown, nodes: &[NodeId]) -> Value {
    let mut objects = Vec::new();
    for &node in nodes {
        let call = tree.frame(node);
        let caller = call.caller.map(|(_, frame)| frame).unwrap_or_default();
        objects.push(json!({
            "module": profile.modules[call.module].path.to_string(),
            "function": full_label(profile, call.function),
            "file": caller.file.map(|file| profile.files[file].path.to_string()),
            "line": caller.source_line().map(|(_, line)| line),
            "in_loop": is_in_loop(profile, call),
            "value": tree.inclusive(node),
            "self": tree.self_amount(node),
            "callees": to_json(profile, tree, tree.children(node)),
        }));
    }
    Value::Array(objects)
}
