//! Turns the addresses in one of perf's samples into a stack.
//!
//! The user's frames come from a copy of the stack if perf took one, and otherwise from the callchain
//! that the kernel made by following frame pointers. The kernel's own frames come from the callchain.

use super::{
    events::{Event, Sample, words},
    machine::{Kernel, Machine},
};
use crate::{
    elf::RuntimeAddr,
    process::Task,
    stacks::{Callers, Recorder, UnwindContext},
    unwind::{CopyEnd, StackCopy},
};
use lineheat_model::{
    event::CallStack,
    profile::{Place, Truncation},
};

/// In a callchain, an entry from this value up is no address, but says whose addresses follow.
const MIN_CONTEXT_MARKER: u64 = -4095i64 as u64;
const KERNEL_CONTEXT: u64 = -128i64 as u64;
const USER_CONTEXT: u64 = -512i64 as u64;

/// One sample, with what is needed to read its addresses.
pub struct SampledThread<'a> {
    pub event: &'a Event,
    pub sample: &'a Sample<'a>,
    pub task: Task,
    pub in_kernel: bool,
}

impl SampledThread<'_> {
    /// Unwinds perf's copy of the user stack. Returns `None` if the sample has no copy, or is from
    /// an architecture that lineheat cannot unwind.
    pub fn unwind_copy(&self, machine: &Machine, context: &mut UnwindContext) -> Option<CallStack> {
        let (registers, bytes, is_full) = self.sample.copy?;
        let registers = machine
            .architecture()?
            .registers_from_perf(self.event.register_mask, words(registers));
        let copy = StackCopy {
            start: registers.sp(),
            bytes,
            end: CopyEnd::of_fixed_size_copy(is_full),
            has_holes: false,
            go: None,
        };
        let address = RuntimeAddr(self.user_address().unwrap_or(registers.pc));
        let stack = context.unwind(self.task, address, Callers::Copied(&registers, copy));
        Some(stack.unwrap_or(CallStack::UNKNOWN))
    }

    /// Returns the user's frames in the callchain. They end at the first address that is not mapped.
    pub fn follow_callchain(&self, context: &mut UnwindContext) -> CallStack {
        let mut chain = addresses_in_context(self.sample.callchain, USER_CONTEXT);
        let first_in_chain = chain.next();
        let innermost = self.user_address().or(first_in_chain);
        // Some runtimes end a stack with 0. A return address is just after its call.
        let callers = chain
            .take_while(|&address| address != 0)
            .map(|address| address - 1);
        let process = context.processes.followed(self.task);
        let mut locations = Vec::new();
        // An event that copies stacks has no user frames in its callchains.
        let mut is_truncated = self.event.copies_stacks();
        for address in innermost.into_iter().chain(callers).map(RuntimeAddr) {
            let Some(mapping) = process.and_then(|process| process.mappings.at(address)) else {
                is_truncated = true;
                break;
            };
            let offset = mapping.offset_of(address);
            locations.push(context.recorder.location(&mapping.code, offset));
        }
        match context.recorder.stack(&locations) {
            Some(stack) => CallStack {
                place: Place::Stack(stack),
                truncation: is_truncated.then_some(Truncation::Unwind),
            },
            None => CallStack::UNKNOWN,
        }
    }

    /// Puts the kernel's frames on top of the user's, if the sample fell in the kernel.
    pub fn with_kernel_frames(
        &self,
        user_stack: CallStack,
        kernel: &mut Kernel,
        recorder: &mut Recorder,
    ) -> CallStack {
        if !self.in_kernel {
            return user_stack;
        }
        let return_addresses = addresses_in_context(self.sample.callchain, KERNEL_CONTEXT).skip(1);
        let mut addresses = vec![self.sample.address];
        addresses.extend(return_addresses.map(|address| address.wrapping_sub(1)));
        let mut stack = user_stack.place.stack();
        for &address in addresses.iter().rev() {
            let location = kernel.location(address, recorder);
            stack = Some(recorder.builder.stack(stack, location));
        }
        CallStack {
            place: stack.map_or(Place::Unknown, Place::Stack),
            ..user_stack
        }
    }

    fn user_address(&self) -> Option<u64> {
        (!self.in_kernel).then_some(self.sample.address)
    }
}

/// Returns the addresses that follow a context marker in a callchain, innermost first.
fn addresses_in_context(callchain: &[u8], context: u64) -> impl Iterator<Item = u64> {
    words(callchain)
        .skip_while(move |&entry| entry != context)
        .skip(1)
        .take_while(|&entry| entry < MIN_CONTEXT_MARKER)
}
