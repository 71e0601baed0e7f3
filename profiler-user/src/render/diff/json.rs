//! A comparison as JSON, for scripts.

use bstr::ByteSlice;
use lineheat_analysis::query::diff::{AFTER, BEFORE, Change, Diff, Edit, NoiseSource};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write_json(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let mut lines = Vec::new();
    for (file, line) in diff.ranked_lines() {
        let place = json!({
            "file": file.path.to_str_lossy(),
            "line_before": line.numbers[BEFORE],
            "line_after": line.numbers[AFTER],
        });
        lines.push(with_change(place, line.change));
    }
    let mut unresolved = Vec::new();
    for entry in &diff.unresolved {
        let place = json!({"module": entry.module.to_str_lossy(), "function": entry.function.full});
        unresolved.push(with_change(place, entry.change));
    }
    let mut document = json!({
        "schema": 1,
        "metric": diff.metric,
        "unit": diff.unit,
        "total": with_change(json!({}), diff.total),
        "edits": Vec::from_iter(diff.edits.iter().map(|edit| edit_object(diff, edit))),
        "lines": lines,
        "unresolved": unresolved,
    });

    if let Some(source) = diff.noise_from {
        document["noise_from"] = match source {
            NoiseSource::Sampling => json!("sampling"),
            NoiseSource::FewRuns | NoiseSource::Runs => json!("runs"),
        };
    }
    if diff.discounted != [0, 0] {
        document["load"] = by_side(diff.discounted);
    }
    if diff.runs != [1, 1] {
        document["runs"] = by_side(diff.runs);
    }
    let warnings: Vec<&String> = diff.ending_mismatch.iter().chain(&diff.warnings).collect();
    if !warnings.is_empty() {
        document["warnings"] = json!(warnings);
    }
    writeln!(out, "{document}")
}

fn edit_object(diff: &Diff, edit: &Edit) -> Value {
    let file = &diff.files[edit.file];
    let mut lines = Vec::new();
    for edited in &edit.lines {
        let numbers = file.lines[edited.line].numbers;
        let place = json!({"line_before": numbers[BEFORE], "line_after": numbers[AFTER]});
        lines.push(with_change(place, edited.change));
    }
    let function = edit.function.as_ref();
    json!({
        "file": file.path.to_str_lossy(),
        "function": function.map(|function| with_change(json!({"name": function.name}), function.change)),
        "lines": lines,
    })
}

fn with_change(mut object: Value, change: Change) -> Value {
    object["before"] = change.before.into();
    object["after"] = change.after.into();
    object["noise"] = (change.noise as u64).into();
    object["significant"] = change.is_significant().into();
    object
}

fn by_side([before, after]: [u64; 2]) -> Value {
    json!({"before": before, "after": after})
}
