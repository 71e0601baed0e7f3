//! The target runs as it would without lineheat, and nothing of the user's is lost.

mod files;
mod input;
mod outputs;
mod privacy;
mod recordings;
mod streams;
mod survivors;
mod terminal;
mod undisturbed;

use crate::support::Sandbox;

/// Makes a sandbox with `awkward`, linked statically so that probes on its allocator touch no other process.
fn awkward() -> Sandbox {
    Sandbox::built(
        "awkward.c",
        "gcc -g -O1 -static -pthread awkward.c -o awkward",
    )
}
