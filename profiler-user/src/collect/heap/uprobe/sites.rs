//! The stack of each allocation. Without `-g` it is unwound only as far as the
//! symbols leave in doubt which line requested the memory; the debuginfo settles that later.

use super::{super::Settings, kernel::Kernel};
use crate::{
    collect::Recorder,
    elf::ElfFile,
    process::{Code, Processes, Task},
    profile::{Key, LocationId, ModuleId, Profile, library},
    unwind::{CopyEnd, Frame, Registers, StackCopy, Unwinder},
};
use lineheat_records::heap::{CallSite, Event};
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    ops::{ControlFlow, Range},
    rc::Rc,
};

pub struct Sites<'a> {
    kernel: Rc<Kernel>,
    settings: &'a Settings,
    unwinder: Unwinder,
    plain: PlainCode,
    /// Room for one stack, innermost first.
    frames: Vec<LocationId>,
    /// By process, the return addresses that the kernel was told to copy no stack for.
    told: FxHashMap<u32, FxHashSet<u64>>,
}

impl<'a> Sites<'a> {
    pub fn new(kernel: Rc<Kernel>, settings: &'a Settings) -> Self {
        let (unwinder, (plain, frames, told)) = (Unwinder::new(Box::new(|_| None)), Default::default());
        Self { kernel, settings, unwinder, plain, frames, told }
    }

    /// `None` if the call came from no known code.
    pub fn of(
        &mut self,
        event: &Event,
        bytes: &[u8],
        processes: &mut Processes,
        recorder: &mut Recorder,
    ) -> Option<Key> {
        let Self { settings, plain, frames, .. } = self;
        let task = Task { pid: event.pid, tid: event.tid };
        let registers = Registers::new(event.pc, event.sp, Some(event.fp));
        let end = if event.copied == settings.stack_bytes { CopyEnd::Limit } else { CopyEnd::Unreadable };
        let copy = StackCopy { start: event.sp, bytes, end, has_holes: false };
        let mappings = &processes.followed(task)?.mappings;
        frames.clear();
        let visit = |_: &_, code: &Code, offset| {
            let location = recorder.location(code, offset);
            frames.push(location);
            let is_last = !settings.whole_stacks && plain.holds(code, location, &recorder.builder.profile);
            if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let cut = self.unwinder.walk(Frame::caller(registers), &copy, mappings, visit).err();
        let (stack, profile) = (recorder.stack(frames)?, &mut recorder.builder.profile);
        let needs_no_copy = !bytes.is_empty() && cut.is_none() && profile.stacks[stack].caller.is_none();
        if needs_no_copy && self.told.entry(task.pid).or_default().insert(event.pc) {
            // If the map is full, stacks go on being copied.
            let _ = self.kernel.plain_sites.insert(&CallSite { pid: task.pid.into(), pc: event.pc }, &0);
        }
        Some(Key { cut, ..Key::at(stack, processes.thread_id(task, profile)) })
    }

    /// Call it when the process's addresses may have come to mean other code.
    pub fn forget(&mut self, pid: u32) {
        for pc in self.told.remove(&pid).into_iter().flatten() {
            let _ = self.kernel.plain_sites.remove(&CallSite { pid: pid.into(), pc });
        }
    }
}

/// The code that cannot be a wrapper of the allocator.
#[derive(Default)]
struct PlainCode {
    functions: FxHashMap<ModuleId, Vec<Range<u64>>>,
    known: FxHashMap<LocationId, bool>,
}

impl PlainCode {
    fn holds(&mut self, code: &Code, location: LocationId, profile: &Profile) -> bool {
        *self.known.entry(location).or_insert_with(|| {
            let location = &profile.locations[location];
            let (Some(elf), Some(address)) = (code.elf(), location.address) else {
                return true;
            };
            let is_runtime = library::is_runtime(&profile.modules[location.module]) || elf.was_rewritten();
            let find = || if is_runtime { Vec::new() } else { plain_functions(elf) };
            let functions = self.functions.entry(location.module).or_insert_with(find);
            let before = &functions[..functions.partition_point(|function| function.start <= address.0)];
            before.last().is_some_and(|function| function.contains(&address.0))
        })
    }
}

/// Sorted. A static program has none, since its C library's names look like any other.
fn plain_functions(elf: &ElfFile) -> Vec<Range<u64>> {
    let object = elf.object().ok().filter(|_| !elf.dependencies().needed.is_empty());
    let symbols = object.iter().flat_map(|object| object.symbols().chain(object.dynamic_symbols()));
    let plain = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() != 0);
    let plain = plain.filter(|symbol| symbol.name_bytes().is_ok_and(|name| !library::may_be_wrapper(name)));
    let mut functions: Vec<_> =
        plain.map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size())).collect();
    functions.sort_unstable_by_key(|function| function.start);
    functions
}
