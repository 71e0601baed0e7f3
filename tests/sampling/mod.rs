//! The main job: sampling a program and annotating its sources.

mod bad_input;
mod builds;
mod drop_in;
mod faults;
mod go_stacks;
mod languages;
mod mapped;
mod names;
mod output;
mod privileges;
mod processes;
mod servers;
mod sources;
mod stalls;
pub mod symbolization;
mod targets;

use crate::support::{Json, Sandbox};

/// Makes a sandbox with `a.c` and `p`, its plain build.
pub fn plain() -> Sandbox {
    Sandbox::built("a.c", "gcc -g -O2 a.c -o p")
}

pub fn phases() -> Sandbox {
    Sandbox::built("phases.c", "gcc -g -O1 phases.c -o phases -pthread")
}

pub fn tricks() -> Sandbox {
    let sandbox = Sandbox::with(&["a.c", "tricks.c"]);
    sandbox.sh("gcc -g -O2 -fno-builtin -w -DNO_MAIN a.c tricks.c -o tricks -pthread -ldl");
    sandbox
}

/// Asserts that most samples are on the hot line of `a.c`, in the function inlined there, and that its source was found.
#[track_caller]
pub fn assert_baseline(sandbox: &Sandbox, json: &Json) {
    let line = sandbox.line_of("a.c", "hot line");
    let is_right = |row: &serde_json::Value| {
        row["line"] == line && row["function"] == "step" && row["source"] == "local"
    };
    json.has_share(is_right, 65..=100);
}
