//! The output of `report --callers`: some functions, each with the tree of its callers.

use super::{
    Format, Report, branches, json,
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
        .filter_map(|&root| function_at(profile, tree.frame(root)))
        .collect();
    let mut rows = Vec::new();
    for (&root, suffix) in tree
        .roots()
        .iter()
        .zip(namesakes::suffixes(&root_functions))
    {
        rows.push(Row {
            prefix: String::new(),
            label: brief_label(profile, tree.frame(root)) + &printable(suffix),
            site: tree.frame(root),
            amount: tree.inclusive(root),
        });
        for (prefix, caller) in branches::under(tree, root) {
            rows.push(Row {
                prefix,
                label: brief_label(profile, tree.frame(caller)),
                site: tree.frame(caller),
                amount: tree.inclusive(caller),
            });
        }
    }
    rows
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
        let site = tree.frame(node);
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
            "value": tree.inclusive(node),
            "callers": to_json(profile, tree, tree.children(node)),
        }));
    }
    Value::Array(objects)
}
