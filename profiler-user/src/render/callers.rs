//! `report --callers`.

use super::{
    Format, Report, json,
    paint::{self, Screen},
    paths,
    table::{self, Cell},
};
use lineheat_analysis::query::{callers::Callers, percent};
use lineheat_model::profile::{Frame, ModuleId};
use serde_json::{Value, json};
use std::io::{self, Write};

/// One function or calling line.
struct Branch {
    /// What is drawn before it.
    twigs: String,
    module: ModuleId,
    frame: Frame,
    amount: u64,
}

pub fn write(
    out: &mut dyn Write,
    screen: Screen,
    format: Format,
    report: &Report,
    tree: &Callers,
) -> io::Result<()> {
    let metric = report.view.ranked;
    let mut branches = Vec::new();
    for (&(module, frame), function) in &tree.callers {
        branches.push(Branch {
            twigs: String::new(),
            module,
            frame,
            amount: function.amount,
        });
        flatten(function, "", true, &mut branches);
    }
    let share = |branch: &Branch| percent(branch.amount, report.whole(metric));
    let row = |branch: &Branch| {
        vec![
            Cell::heat(share(branch)),
            Cell::number(report.amount(metric, branch.amount)),
            Cell::text(format!("{}{}", branch.twigs, report.function(branch.frame))),
            Cell::place(report.place(branch.module, branch.frame)),
        ]
    };
    let name = crate::console::printable(&report.profile.metrics[metric].name);
    let heading = [
        Cell::number("total"),
        Cell::number(name),
        Cell::text("function, and its callers"),
        Cell::text("at"),
    ];
    let rows = [heading.map(|cell| cell.styled(paint::DIM)).into()]
        .into_iter()
        .chain(branches.iter().map(row));
    match format {
        Format::Text => table::write(out, screen, &Vec::from_iter(rows)),
        Format::Markdown => table::write_markdown(out, &Vec::from_iter(rows)),
        Format::Quickfix => {
            let entries = branches
                .iter()
                .filter(|branch| !branch.twigs.is_empty())
                .map(|branch| {
                    let amount = report.amount(metric, branch.amount);
                    let function = report.function(branch.frame);
                    let place = branch
                        .frame
                        .source_line()
                        .map(|(file, line)| (&report.profile.files[file], line));
                    (
                        place,
                        format!("{:.1}% ({amount}) by way of {function}", share(branch)),
                    )
                });
            paths::write_quickfix(out, entries)
        }
        Format::Json => {
            let mut document = json::heading(report);
            document["functions"] = nested(report, tree);
            writeln!(out, "{document}")
        }
    }
}

/// A caller that accounts for all of the row above stands straight under it, so that a long chain stays narrow.
fn flatten(node: &Callers, indent: &str, must_branch: bool, branches: &mut Vec<Branch>) {
    for (index, (&(module, frame), caller)) in node.callers.iter().enumerate() {
        let (twig, trunk) = match index + 1 == node.callers.len() {
            true if caller.amount == node.amount && !must_branch => ("", ""),
            true => ("└ ", "  "),
            false => ("├ ", "│ "),
        };
        branches.push(Branch {
            twigs: format!("{indent}{twig}"),
            module,
            frame,
            amount: caller.amount,
        });
        flatten(caller, &format!("{indent}{trunk}"), false, branches);
    }
}

fn nested(report: &Report, node: &Callers) -> Value {
    let profile = report.profile;
    let object = |(&(module, frame), caller): (&(ModuleId, Frame), &Callers)| {
        json!({
            "module": profile.modules[module].path.to_string(),
            "function": profile.function_name(frame.function),
            "file": frame.file.map(|file| profile.files[file].path.to_string()),
            "line": frame.source_line().map(|(_, line)| line),
            "value": caller.amount,
            "callers": nested(report, caller),
        })
    };
    node.callers.iter().map(object).collect()
}
