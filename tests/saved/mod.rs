//! Call stacks, saved profiles, and the commands that work on them.

mod diff;
mod export;
mod format;
mod identity;
mod namesakes;
mod released;
mod report;
mod selection;
mod stacks;
mod viewer;

use crate::support::Sandbox;

/// One row of a folded export.
pub struct FoldedStack {
    /// The functions, outermost first, joined by semicolons.
    pub frames: String,
    pub count: u64,
}

pub fn folded_stacks(text: &str) -> Vec<FoldedStack> {
    let mut stacks = Vec::new();
    for row in text.lines() {
        let (frames, count) = row.rsplit_once(' ').unwrap();
        stacks.push(FoldedStack {
            frames: frames.to_owned(),
            count: count.parse().unwrap(),
        });
    }
    stacks
}

/// Makes a sandbox with `callers`, built without frame pointers.
pub fn callers() -> Sandbox {
    Sandbox::built(
        "callers.c",
        "gcc -g -O2 -fomit-frame-pointer callers.c -o callers -pthread",
    )
}
