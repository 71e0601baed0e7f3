//! Helpers that the tests of queries share, for making small profiles and views of them.

use super::{Focus, RankedRow, Selection, View};
use lineheat_model::profile::{
    Accuracy, Count, Key, Label, LabelValue, Metric, Profile, Unit, example::Example, wall,
};

pub fn wall_time(name: &str) -> Metric {
    Metric {
        accuracy: Accuracy::Apportioned,
        ..Metric::exact(name, Unit::Nanoseconds)
    }
}

/// Takes the files under `/app` for the user's own.
pub fn with_own_code(mut profile: Profile) -> Profile {
    for file in profile.files.iter_mut() {
        file.is_own = Some(file.path.starts_with(b"/app/"));
    }
    profile.focus.own = true;
    profile
}

pub fn unfocused(profile: &Profile) -> View {
    View::of(profile, &Selection::default())
}

pub fn focused(profile: &Profile) -> View {
    View {
        focus: Focus::on_own_code(profile),
        ..unfocused(profile)
    }
}

/// Adds time that was blocked in a system call.
pub fn add_wait(example: &mut Example, stack: &str, call: &str, amount: u64) {
    let stack = example.stack(stack);
    let label = |name: &str, text: &str| Label {
        name: name.to_owned(),
        value: LabelValue::Text(text.to_owned()),
    };
    let profile = &mut example.builder.profile;
    let labels = profile.labels.push(vec![
        label(wall::STATE, "blocked"),
        label(wall::REASON, call),
    ]);
    let (thread, _) = profile.threads.entries().next().unwrap();
    let key = Key {
        labels: Some(labels),
        ..Key::at(stack, thread)
    };
    example.builder.add(
        key,
        0,
        Count {
            amount,
            variance: 0.0,
            time: Some(0),
        },
    );
}

pub fn line_number(row: &RankedRow) -> u32 {
    row.source_line().unwrap().1
}

/// Gives every file this text, and makes each function start at the line that defines it, as `NAME() {` does.
pub fn with_source(mut profile: Profile, text: &str) -> Profile {
    for file in profile.files.iter_mut() {
        file.text = Some(text.into());
    }
    for function in profile.functions.iter_mut() {
        let header = format!("{}() {{", function.name);
        if let Some(index) = text.lines().position(|line| line.starts_with(&header)) {
            function.file = Some("/app/a.c".into());
            function.start_line = index as u32 + 1;
        }
    }
    profile
}
