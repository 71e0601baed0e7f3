//! The critical path through waits that have no plain wakeup, and the gains that are predicted from a recording.

mod cgroups;
mod paths;
mod screen;
mod what_if;

use crate::support::Sandbox;

fn built() -> Sandbox {
    Sandbox::built(
        "gains.c",
        "gcc -w -g -O1 -fopenmp -pthread gains.c -o p -lutil",
    )
}

/// Returns the `FILE:LINE` of the line of `gains.c` that has a marker.
fn line(sandbox: &Sandbox, marker: &str) -> String {
    format!(
        "gains.c:{}",
        sandbox.line_of("gains.c", &format!("// {marker}"))
    )
}

/// Returns a sandbox with `gains.c`, and with profiles of it that were recorded on an idle machine.
fn recorded(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with_recorded(names);
    sandbox.copy_in("programs/gains.c", "gains.c");
    sandbox
}
