//! Puts the kernel's frames on top of user stacks, and names them at the end of the run.

use crate::{
    elf::{self, FileOffset},
    kernel::{self, symbols::KernelSymbols},
    recording::Binary,
    stacks::Recorder,
};
use lineheat_model::profile::{Frame, Module, ModuleId, ModuleKind, Names, Profile, StackId};
use std::{
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

/// While no CPU is idle, the reader of the kernel's symbols pauses this long after each millisecond of work. It would
/// otherwise halve the speed of one of the target's threads.
const PAUSE_IF_BUSY: Duration = Duration::from_millis(15);

pub struct KernelFrames {
    /// The thread that reads the kernel's symbols. That takes a tenth of a second, so it happens
    /// while the target runs.
    symbol_reader: Option<JoinHandle<KernelSymbols>>,
    /// The reader makes no more pauses once this is dropped.
    recording: mpsc::Sender<()>,
    /// This is empty until that thread has finished.
    symbols: KernelSymbols,
    /// The kernel's module in the profile, once a stack has needed it.
    module: Option<ModuleId>,
}

impl KernelFrames {
    pub fn new() -> Self {
        let (recording, ended) = mpsc::channel();
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let pause = move || {
            if kernel::load::runnable_threads() > Some(cpus) {
                let _ = ended.recv_timeout(PAUSE_IF_BUSY);
            }
        };
        Self {
            recording,
            symbol_reader: thread::Builder::new()
                .name("kallsyms".to_owned())
                .spawn(move || KernelSymbols::read_paced(&pause))
                .ok(),
            symbols: KernelSymbols::default(),
            module: None,
        }
    }

    /// Returns the user's stack with the kernel's frames on top. `addresses` come innermost first.
    pub fn on_top_of(
        &mut self,
        user_stack: StackId,
        addresses: &[u64],
        recorder: &mut Recorder,
    ) -> StackId {
        if let Some(reader) = self.symbol_reader.take_if(|reader| reader.is_finished()) {
            self.symbols = reader.join().unwrap_or_default();
        }
        let mut stack = user_stack;
        for (depth, &address) in addresses.iter().enumerate().rev() {
            let module = *self.module.get_or_insert_with(|| add_module(recorder));
            // A caller's address is a return address, so the call itself is one byte earlier.
            let address = address - u64::from(depth > 0);
            // Only the function is ever shown. A stack for each address in it would make the profile
            // grow with the length of the run.
            let address = self.symbols.start_of(address).unwrap_or(address);
            let location = recorder.builder.location(module, FileOffset(address), None);
            stack = recorder.builder.stack(Some(stack), location);
        }
        stack
    }

    /// Names the frames as far as the user's rights allow. It also erases their addresses, which
    /// would tell a reader of the profile where the kernel lies in memory.
    pub fn name_frames(self, profile: &mut Profile) {
        drop(self.recording);
        let Some(module) = self.module else {
            return;
        };
        let symbols = self
            .symbol_reader
            .and_then(|reader| reader.join().ok())
            .unwrap_or(self.symbols);
        let mut names = Names::of(profile);
        let mut locations = std::mem::take(&mut profile.locations);
        for location in locations.iter_mut() {
            if location.module != module {
                continue;
            }
            let address = location.offset.take();
            let name = address.and_then(|address| symbols.at(address.0));
            location.frames = vec![Frame {
                function: name.map(|name| names.function_named(profile, name)),
                ..Frame::default()
            }];
        }
        profile.locations = locations;
    }
}

fn add_module(recorder: &mut Recorder) -> ModuleId {
    let module = Module {
        id: elf::content_hash(kernel::release().as_bytes()),
        has_build_id: false,
        path: Module::KERNEL.into(),
        kind: ModuleKind::Kernel,
    };
    recorder.add_module(&module, Binary::default())
}
