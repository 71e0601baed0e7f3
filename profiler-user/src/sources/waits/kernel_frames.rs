//! The kernel's frames, which stand above the user's.

use super::accounts::{FAULT_OR_INTERRUPT, PAGE_FAULT};
use crate::{
    elf::{self, FileOffset},
    kernel::{self, symbols::KernelSymbols},
    recording::Binary,
    stacks::{Recorder, context::Stack},
};
use lineheat_model::profile::{
    Builder, Frame, LabelValue, Module, ModuleId, ModuleKind, Names, Place,
};
use std::thread::{self, JoinHandle};

/// Parts of the names of the functions through which page faults enter the kernel.
const FAULT_ENTRIES: [&str; 3] = ["page_fault", "el0_da", "el0_ia"];

pub struct KernelFrames {
    /// Reading them takes a tenth of a second, which the target's run hides.
    reading: Option<JoinHandle<KernelSymbols>>,
    /// Empty until they are read.
    symbols: KernelSymbols,
    module: Option<ModuleId>,
}

impl KernelFrames {
    pub fn new() -> Self {
        Self {
            reading: thread::Builder::new()
                .name("kallsyms".to_owned())
                .spawn(KernelSymbols::read)
                .ok(),
            symbols: KernelSymbols::default(),
            module: None,
        }
    }

    /// `addresses` come innermost first.
    pub fn above(&mut self, spot: Stack, addresses: &[u64], recorder: &mut Recorder) -> Stack {
        let (Place::Stack(user), [_, ..]) = (spot.place, addresses) else {
            return spot;
        };
        let module = *self.module.get_or_insert_with(|| {
            let id = elf::content_hash(kernel::release().as_bytes());
            let module = Module {
                id,
                has_build_id: false,
                path: "[kernel]".into(),
                kind: ModuleKind::Kernel,
            };
            recorder.add_module(&module, Binary::default())
        });
        if let Some(reading) = self.reading.take_if(|reading| reading.is_finished()) {
            self.symbols = reading.join().unwrap_or_default();
        }
        let stack = addresses
            .iter()
            .enumerate()
            .rev()
            .fold(user, |caller, (depth, &address)| {
                // A caller's place is inside its call.
                let address = address - u64::from(depth > 0);
                // Only the function is ever shown, and a stack for each of its addresses would grow with the run.
                let address = self.symbols.start_of(address).unwrap_or(address);
                let location = recorder.builder.location(module, FileOffset(address), None);
                recorder.builder.stack(Some(caller), location)
            });
        Stack {
            place: Place::Stack(stack),
            ..spot
        }
    }

    /// Names the frames, and drops their addresses, which would tell where the kernel lies in memory.
    /// Where the rights allow no names, the frames go.
    pub fn finish(self, builder: &mut Builder) {
        let Some(module) = self.module else {
            return;
        };
        let symbols = self
            .reading
            .and_then(|thread| thread.join().ok())
            .unwrap_or(self.symbols);
        let profile = &mut builder.profile;
        let mut names = Names::of(profile);
        let mut locations = std::mem::take(&mut profile.locations);
        for location in locations
            .iter_mut()
            .filter(|location| location.module == module)
        {
            let name = location
                .offset
                .take()
                .and_then(|address| symbols.at(address.0));
            location.frames = vec![Frame {
                function: name.map(|name| names.function_named(profile, name)),
                ..Frame::default()
            }];
        }
        profile.locations = locations;

        for row in 0..builder.run().samples.keys.len() {
            let mut key = builder.run().samples.keys[row];
            let profile = &builder.profile;
            let (Place::Stack(stack), Some(labels)) = (key.place, key.labels) else {
                continue;
            };
            let in_kernel = profile
                .walk(stack)
                .map(|id| &profile.locations[id])
                .take_while(|location| location.module == module);
            let functions: Vec<_> = in_kernel
                .map(|location| location.frames[0].function)
                .collect();
            let mut names = functions
                .iter()
                .flatten()
                .map(|&id| &profile.functions[id].name)
                .peekable();
            let is_open = |value: &LabelValue| matches!(value, LabelValue::Text(text) if text == FAULT_OR_INTERRUPT);
            if names.peek().is_none() {
                key.place = profile
                    .nodes(stack)
                    .nth(functions.len())
                    .map_or(key.place, Place::Stack);
            } else if let Some(at) = profile.labels[labels]
                .iter()
                .position(|label| is_open(&label.value))
            {
                let is_fault =
                    names.any(|name| FAULT_ENTRIES.iter().any(|part| name.contains(part)));
                let mut labels = profile.labels[labels].clone();
                labels[at].value =
                    LabelValue::Text(if is_fault { PAGE_FAULT } else { "interrupt" }.to_owned());
                key.labels = Some(builder.labels(labels));
            }
            builder.run().samples.keys[row] = key;
        }
    }
}
