//! One process whose tasks are followed. This file puts what its runtime reports into the terms of the profile.

use super::{
    observing::Listings, probing::Probing, programs::Program, roots::Roots, signals::Polls,
};
use crate::{
    elf::{ElfAddr, RuntimeAddr},
    kernel::privileged::ProcEntry,
    process::{Code, Mapping, Task, procfs},
    runtimes::{self, Image, PagedMemory, TaskFrame, TaskHandle, ThreadRole},
    stacks::UnwindContext,
    symbolize::{Interner, dwarf::DwarfFrame},
};
use lineheat_analysis::tasks::{Description, Group, GroupKind, Identity, Role, TaskKey};
use lineheat_model::{
    event::{CallStack, task_id},
    profile::{LocationId, Place, StackId, Thread, Truncation},
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, rc::Rc, sync::Arc};

pub struct FollowedProcess {
    pub pid: u32,
    pub program: Arc<Program>,
    pub code: Rc<Code>,
    /// When the process began to be followed, on the source's clock.
    pub followed_since: u64,
    pub probing: Probing,
    pub polls: Polls,
    pub listings: Listings,
    pub roots: Roots,
    /// The amount that loading added to each of the program's addresses.
    bias: u64,
    /// This is `None` inside if the user may not read the process's memory.
    memory: OnceCell<Option<PagedMemory>>,
    groups_by_entry: FxHashMap<ElfAddr, Group>,
    groups_by_name: FxHashMap<String, Group>,
    roles: FxHashMap<StackId, Role>,
    /// The location of each `.await` that has been met.
    awaits: FxHashMap<*const DwarfFrame, LocationId>,
    interner: Option<Interner>,
}

impl FollowedProcess {
    /// `mapping` is one of the program's. Returns `None` if it lies outside the program's segments.
    pub fn new(
        pid: u32,
        program: Arc<Program>,
        mapping: &Mapping,
        time: u64,
        context: &UnwindContext,
    ) -> Option<Self> {
        let (text_offset, text_address) = program.file.segments.text()?;
        let loaded_text = mapping.addresses.start.0;
        let loaded_text = loaded_text.wrapping_add(text_offset.0.wrapping_sub(mapping.offset.0));
        let mut roots = Roots::new(program.runtime.scheduling().has_roots);
        for &tid in context
            .processes
            .followed(Task { pid, tid: pid })?
            .threads()
        {
            roots.add_thread(tid);
        }
        Some(Self {
            pid,
            program,
            code: Rc::clone(&mapping.code),
            followed_since: time,
            probing: Probing::starting_at(time),
            polls: Polls::default(),
            listings: Listings::default(),
            roots,
            bias: loaded_text.wrapping_sub(text_address.0),
            memory: OnceCell::new(),
            groups_by_entry: FxHashMap::default(),
            groups_by_name: FxHashMap::default(),
            roles: FxHashMap::default(),
            awaits: FxHashMap::default(),
            interner: None,
        })
    }

    pub fn task(&self, tid: u32) -> Task {
        Task { pid: self.pid, tid }
    }

    /// Returns `None` if the process's memory cannot be read.
    pub fn image(&self) -> Option<Image<'_>> {
        let open = || procfs::open(self.pid, ProcEntry::Memory).ok();
        let memory = self.memory.get_or_init(|| open().map(PagedMemory::new));
        Some(Image {
            memory: memory.as_ref()?,
            bias: self.bias,
        })
    }

    /// Returns the address in the program's file of an address in the process.
    pub fn in_file(&self, address: u64) -> ElfAddr {
        ElfAddr(address.wrapping_sub(self.bias))
    }

    pub fn describe(&mut self, handle: &TaskHandle, context: &mut UnwindContext) -> Description {
        Description {
            key: TaskKey::Spawned(handle.address),
            identity: Identity {
                id: handle.id,
                entry: handle.entry.0,
            },
            group: self.group_of(handle.entry, context),
        }
    }

    /// Returns the group of the tasks with this entry, and gives the group its row at the first call.
    fn group_of(&mut self, entry: ElfAddr, context: &mut UnwindContext) -> Group {
        if let Some(&group) = self.groups_by_entry.get(&entry) {
            return group;
        }
        let kind = self.program.runtime.kind_of(entry);
        let mut group = Group {
            kind,
            ..self.group_of_thread(self.pid, context)
        };
        if kind != GroupKind::Main {
            let threads = &mut context.recorder.builder.profile.threads;
            let name = self.program.runtime.entry_name(entry);
            group = *self.groups_by_name.entry(name).or_insert_with_key(|name| {
                let row = threads.push(Thread {
                    tid: task_id(threads.len() as u32),
                    name: name.clone(),
                    ..threads[group.row].clone()
                });
                Group { row, kind }
            });
        }
        self.groups_by_entry.insert(entry, group);
        group
    }

    /// Returns the group of a task that stands for a thread, as a root future and the main goroutine do.
    pub fn group_of_thread(&self, tid: u32, context: &mut UnwindContext) -> Group {
        let profile = &mut context.recorder.builder.profile;
        Group {
            row: context.processes.thread_id(self.task(tid), profile),
            kind: if tid == self.pid {
                GroupKind::Main
            } else {
                GroupKind::Ordinary
            },
        }
    }

    /// Returns what a thread with this stack is doing for the runtime.
    pub fn role_at(&mut self, stack: CallStack, context: &mut UnwindContext) -> Role {
        let Some(stack) = stack.place.stack() else {
            return Role::Other;
        };
        if let Some(&role) = self.roles.get(&stack) {
            return role;
        }
        let profile = &context.recorder.builder.profile;
        let module = self.code.module.get();
        let locations = profile.walk(stack).map(|id| &profile.locations[id]);
        let in_program = locations.filter(|location| Some(location.module) == module);
        let addresses = Vec::from_iter(in_program.filter_map(|location| location.address));
        let role = match self.program.runtime.role_of(&addresses) {
            ThreadRole::Task(entry) => Role::Task(self.group_of(entry, context)),
            ThreadRole::MainTask => Role::Task(self.group_of_thread(self.pid, context)),
            ThreadRole::Idle => Role::Idle,
            ThreadRole::Other => Role::Other,
        };
        self.roles.insert(stack, role);
        role
    }

    /// Returns the profile's stack for a suspended task.
    pub fn stack_of(
        &mut self,
        suspension: &runtimes::Suspension,
        context: &mut UnwindContext,
    ) -> CallStack {
        let mut is_truncated = suspension.is_truncated;
        let mut locations = Vec::with_capacity(suspension.frames.len());
        for frame in &suspension.frames {
            let Some(location) = self.location_of(frame, context) else {
                is_truncated = true;
                break;
            };
            locations.push(location);
        }
        match context.recorder.stack(&locations) {
            Some(stack) => CallStack {
                place: Place::Stack(stack),
                truncation: is_truncated.then_some(Truncation::Unwind),
            },
            None => CallStack::UNKNOWN,
        }
    }

    fn location_of(
        &mut self,
        frame: &TaskFrame,
        context: &mut UnwindContext,
    ) -> Option<LocationId> {
        let recorder = &mut *context.recorder;
        match frame {
            &TaskFrame::Address(address) => {
                let address = RuntimeAddr(address);
                let process = context.processes.followed(self.task(self.pid))?;
                let mapping = process.mappings.at(address)?;
                Some(recorder.location(&mapping.code, mapping.offset_of(address)))
            }
            TaskFrame::Source(frame) => {
                let add = || {
                    let module = recorder.module(&self.code);
                    let profile = &mut recorder.builder.profile;
                    let interner = self.interner.get_or_insert_with(|| Interner::of(profile));
                    let frame = interner.frame(frame, module, profile);
                    recorder.builder.location_of_frames(module, vec![frame])
                };
                Some(*self.awaits.entry(Arc::as_ptr(frame)).or_insert_with(add))
            }
        }
    }
}
