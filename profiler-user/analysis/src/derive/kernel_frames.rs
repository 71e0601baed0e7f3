//! Corrects the keys of wall time, once the kernel's frames have their names.
//!
//! The names arrive only at the end of a run, and not at all if the user may not read them.

use lineheat_model::{
    event::{FAULT_OR_INTERRUPT, INTERRUPT, PAGE_FAULT},
    profile::{Builder, Label, ModuleKind, Place, Profile, StackId, wall},
};

/// Parts of the names of the functions through which a page fault enters the kernel, on x86-64
/// and on aarch64.
const FAULT_ENTRY_POINTS: [&str; 3] = ["page_fault", "el0_da", "el0_ia"];

/// Removes the kernel's frames from the stacks where none has a name. Where they have names, it
/// tells page faults from interrupts.
pub fn apply_names(builder: &mut Builder) {
    let undecided = Label::text(wall::REASON, FAULT_OR_INTERRUPT);
    for row in 0..builder.run().samples.keys.len() {
        let mut key = builder.run().samples.keys[row];
        let (Place::Stack(stack), Some(labels)) = (key.place, key.labels) else {
            continue;
        };
        let profile = &builder.profile;
        let frames = KernelFrames::of(profile, stack);
        let labels = &profile.labels[labels];
        if frames.names.is_empty() {
            key.place = frames.user_stack.map_or(key.place, Place::Stack);
        } else if let Some(position) = labels.iter().position(|label| *label == undecided) {
            let mut labels = labels.clone();
            labels[position] = Label::text(wall::REASON, frames.reason());
            key.labels = Some(builder.labels(labels));
        }
        builder.run().samples.keys[row] = key;
    }
}

/// The kernel's frames at the top of one stack.
struct KernelFrames<'a> {
    /// The names of the frames that have one.
    names: Vec<&'a str>,
    /// The rest of the stack, below the kernel's frames.
    user_stack: Option<StackId>,
}

impl<'a> KernelFrames<'a> {
    fn of(profile: &'a Profile, stack: StackId) -> Self {
        let mut names = Vec::new();
        let mut user_stack = None;
        for node in profile.nodes(stack) {
            let location = &profile.locations[profile.stacks[node].location];
            if profile.modules[location.module].kind != ModuleKind::Kernel {
                user_stack = Some(node);
                break;
            }
            if let Some(function) = location.frames[0].function {
                names.push(profile.functions[function].name.as_str());
            }
        }
        Self { names, user_stack }
    }

    /// Returns why the thread entered the kernel, given that it made no system call.
    fn reason(&self) -> &'static str {
        let is_fault_entry =
            |name: &&str| FAULT_ENTRY_POINTS.iter().any(|part| name.contains(part));
        if self.names.iter().any(is_fault_entry) {
            PAGE_FAULT
        } else {
            INTERRUPT
        }
    }
}
