//! `report --format json`. Fields may be added, but never renamed or removed.

use super::{Ranking, Subject};
use crate::render::json::{ByMetric, Waits, heading};
use lineheat_analysis::query::Cost;
use lineheat_model::profile::{FileId, ModuleId, Profile};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, ranking: &Ranking) -> io::Result<()> {
    let profile = ranking.report.profile;
    let row = |row @ (subject, cost): &(Subject, Cost)| {
        let mut object = identify(profile, *subject);
        object["percent"] = ranking.share(ranking.options.shown(cost)).into();
        object["values"] = json!(ByMetric(profile, &cost.own.values));
        object["totals"] = json!(ByMetric(profile, &cost.total.values));
        if profile.flow.is_some() {
            object["below_resolution"] = ranking.is_bound(row).into();
        }
        if ranking.resolutions.is_doubtful(subject) {
            object["count_in_doubt"] = true.into();
        }
        let waits = ranking
            .causes
            .get(subject)
            .map(|causes| json!(Waits::of(profile, causes)));
        for (name, value) in waits.iter().filter_map(Value::as_object).flatten() {
            object[name] = value.clone();
        }
        object
    };
    let mut document = heading(ranking.report);
    document["rows"] = ranking.rows.iter().map(row).collect();
    writeln!(out, "{document}")
}

fn identify(profile: &Profile, subject: Subject) -> Value {
    let path = |file: Option<FileId>| file.map(|file| profile.files[file].path.to_string());
    let within = |module: ModuleId, mut object: Value| {
        let module = &profile.modules[module];
        (object["module"], object["build_id"]) =
            (module.path.to_string().into(), module.id.as_str().into());
        object
    };
    match subject {
        Subject::Line(module, frame) => {
            let function = profile.function_name(frame.function);
            let line = frame.source_line().map(|(_, line)| line);
            within(
                module,
                json!({"file": path(frame.file), "line": line, "function": function}),
            )
        }
        Subject::Function(module, function) => {
            within(module, json!({"function": profile.function_name(function)}))
        }
        Subject::File(module, file) => within(module, json!({"file": path(file)})),
        Subject::Module(module) => within(module, json!({})),
        Subject::Thread(id) => {
            let thread = &profile.threads[id];
            json!({"thread": thread.name, "pid": thread.pid, "tid": thread.tid})
        }
    }
}
