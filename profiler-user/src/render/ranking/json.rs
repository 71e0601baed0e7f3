//! `report --format json`. Fields may be added, but never renamed or removed.

use super::Ranking;
use crate::render::{
    full_label,
    json::{ByMetric, Waits, heading},
};
use lineheat_analysis::query::{RankedRow, Subject};
use lineheat_model::profile::{FileId, Profile};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, ranking: &Ranking) -> io::Result<()> {
    let mut document = heading(ranking.report);
    document["rows"] = ranking
        .rows()
        .iter()
        .map(|row| row_object(ranking, row))
        .collect();
    writeln!(out, "{document}")
}

fn row_object<'a>(ranking: &Ranking<'a>, row: &RankedRow<'a>) -> Value {
    let profile = ranking.report.profile;
    let mut object = identify(profile, row);
    object["percent"] = ranking.table.share(row).into();
    object["values"] = json!(ByMetric {
        profile,
        values: &row.cost.self_cost.values
    });
    object["totals"] = json!(ByMetric {
        profile,
        values: &row.cost.inclusive.values
    });
    if profile.flow.is_some() {
        object["below_resolution"] = ranking.is_below_resolution(row).into();
    }
    if ranking.resolutions.is_doubtful(&row.subject) {
        object["count_in_doubt"] = true.into();
    }
    if !ranking.options.is_inclusive
        && !row.breakdown.states.is_empty()
        && let Value::Object(waits) = json!(Waits::of(profile, &row.breakdown))
    {
        for (name, value) in waits {
            object[name] = value;
        }
    }
    object
}

/// Returns the fields that say what a row is about. A line or a file that is in several binaries or functions names
/// the costliest of them.
fn identify(profile: &Profile, row: &RankedRow) -> Value {
    if let Subject::Thread(id) = row.subject {
        let thread = &profile.threads[id];
        return json!({"thread": thread.name, "pid": thread.pid, "tid": thread.tid});
    }
    if let Subject::Process(id) = row.subject {
        let process = &profile.processes[id];
        return json!({
            "process": process.name,
            "pid": process.pid,
            "arguments": Vec::from_iter(process.arguments.iter().map(ToString::to_string)),
            "start_ns": process.start,
            "end_ns": process.end,
        });
    }
    let Some((module, frame)) = row.frame else {
        return json!({});
    };
    let path = |file: Option<FileId>| file.map(|file| profile.files[file].path.to_string());
    let mut object = match row.subject {
        Subject::Line(_) => json!({
            "file": path(frame.file),
            "line": frame.source_line().map(|(_, line)| line),
            "function": full_label(profile, frame.function),
        }),
        Subject::Function(_, id) => {
            let function = id.map(|id| &profile.functions[id]);
            json!({
                "function": full_label(profile, id),
                "declared_in": function.and_then(|function| function.file.as_ref()).map(ToString::to_string),
                "start_line": function.map(|function| function.start_line).filter(|&line| line != 0),
            })
        }
        Subject::File(_) | Subject::NoFile(_) => json!({"file": path(frame.file)}),
        _ => json!({}),
    };
    let module = &profile.modules[module];
    object["module"] = module.path.to_string().into();
    object["build_id"] = module.id.as_str().into();
    object
}
