//! Call stacks, saved profiles, and the commands that work on them.

mod diff;
mod export;
mod format;
mod namesakes;
mod released;
mod report;
mod selection;
mod stacks;
mod viewer;

use crate::support::Sandbox;

pub fn callers() -> Sandbox {
    Sandbox::built(
        "callers.c",
        "gcc -g -O2 -fomit-frame-pointer callers.c -o callers -pthread",
    )
}
