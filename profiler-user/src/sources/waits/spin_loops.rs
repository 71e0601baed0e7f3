//! Recognises the ticks in which a thread was spinning, and so was waiting although it had a CPU.

use crate::stacks::Recorder;
use lineheat_model::{event::CallStack, profile::LocationId};
use rustc_hash::FxHashMap;

/// The code at an address is read only from this many ticks on. Reading it at every address would map much of a large
/// binary into lineheat's memory, and a spin loop is so small that its addresses are soon hit again.
const TICKS_BEFORE_READING: u8 = 3;

#[derive(Clone, Copy)]
enum Verdict {
    Pending { ticks: u8 },
    Decided { is_spin_loop: bool },
}

/// What is known about each address that a tick has hit.
#[derive(Default)]
pub struct SpinLoops(FxHashMap<LocationId, Verdict>);

impl SpinLoops {
    /// Returns whether the innermost frame of a tick's stack is in a spin loop.
    pub fn hold(&mut self, stack: CallStack, recorder: &Recorder) -> bool {
        let profile = &recorder.builder.profile;
        let Some(stack) = stack.place.stack() else {
            return false;
        };
        let id = profile.stacks[stack].location;
        let verdict = self.0.entry(id).or_insert(Verdict::Pending { ticks: 0 });
        match *verdict {
            Verdict::Decided { is_spin_loop } => is_spin_loop,
            Verdict::Pending { ticks } if ticks + 1 < TICKS_BEFORE_READING => {
                *verdict = Verdict::Pending { ticks: ticks + 1 };
                false
            }
            Verdict::Pending { .. } => {
                let location = &profile.locations[id];
                let code = recorder.binaries[location.module]
                    .elf
                    .as_ref()
                    .zip(location.address);
                let is_spin_loop = code.is_some_and(|(elf, address)| elf.is_in_spin_loop(address));
                *verdict = Verdict::Decided { is_spin_loop };
                is_spin_loop
            }
        }
    }
}
