//! The target runs as it would alone, and nothing of the user's is lost.

mod alone;
mod files;
mod input;
mod outputs;
mod privacy;
mod recordings;
mod streams;
mod survivors;
mod terminal;

use crate::support::Sandbox;

/// Holds `awkward`, which has an allocator of its own to put probes on.
fn awkward() -> Sandbox {
    Sandbox::built(
        "awkward.c",
        "gcc -g -O1 -static -pthread awkward.c -o awkward",
    )
}
