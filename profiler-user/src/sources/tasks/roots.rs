//! Finds and observes the futures that threads drive themselves, such as the body of `#[tokio::main]`.
//!
//! Such a *root* lies in a frame of its thread's stack, and the runtime keeps no list of roots. So each thread is searched
//! now and then: in the copy of its stack that comes with a sample, or through `/proc` while it is blocked.

use super::{output, process::FollowedProcess};
use crate::{
    kernel::clock,
    process::{Code, Task, procfs},
    runtimes::{NativeFrame, TaskHandle},
    stacks::{
        UnwindContext,
        live::{BlockedThread, ThreadMemory},
    },
    unwind::{Frame, Registers, StackCopy},
};
use lineheat_analysis::tasks::{Description, Identity, Observation, Observed, TaskKey, Tasks};
use lineheat_model::profile::Truncation;
use std::{collections::BTreeMap, ops::ControlFlow};

/// After a failed search through `/proc`, the next one comes this many nanoseconds later. The pause doubles each time.
const FIRST_PAUSE: u64 = 500_000;
/// The main thread nearly always gets a root in the end, so its pause stays short.
const MAX_PAUSE_OF_MAIN_THREAD: u64 = 8_000_000;
const MAX_PAUSE: u64 = 4_000_000_000;
/// A thread's copied stacks are searched at most once in this many nanoseconds.
const COPY_INTERVAL: u64 = 5_000_000;
/// A runtime is looked for in the thread-local storage of this many threads.
const MAX_THREAD_POINTERS: usize = 64;

/// The threads of a process whose runtime has roots.
pub struct Roots {
    is_wanted: bool,
    threads: BTreeMap<u32, RootSearch>,
}

#[derive(Default)]
struct RootSearch {
    root: Option<TaskHandle>,
    /// Whether `root` was at an `.await` when it was last observed. A root that has returned is kept, because the next
    /// `block_on` often puts one of the same type in the same place.
    is_alive: bool,
    next_in_proc: u64,
    pause: u64,
    next_in_copy: u64,
    /// An address close to the thread's thread pointer, once that is known.
    thread_pointer: Option<u64>,
}

impl Roots {
    pub fn new(is_wanted: bool) -> Self {
        Self {
            is_wanted,
            threads: BTreeMap::new(),
        }
    }

    pub fn add_thread(&mut self, tid: u32) {
        if self.is_wanted {
            self.threads.insert(tid, RootSearch::default());
        }
    }

    pub fn remove_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    /// Returns addresses close to the thread pointers of the oldest threads.
    pub fn thread_pointers(&mut self) -> Vec<u64> {
        let mut pointers = Vec::new();
        for (&tid, search) in self.threads.iter_mut().take(MAX_THREAD_POINTERS) {
            search.thread_pointer = search.thread_pointer.or_else(|| procfs::robust_list(tid));
            pointers.extend(search.thread_pointer);
        }
        pointers
    }
}

impl FollowedProcess {
    /// Observes each known root, and searches the main thread and one other for theirs if that is due.
    pub fn observe_roots(&mut self, tasks: &mut Tasks, context: &mut UnwindContext) {
        let now = clock::now();
        let mut may_search_other = true;
        for tid in Vec::from_iter(self.roots.threads.keys().copied()) {
            self.observe_root(tid, tasks, context);
            let search = &self.roots.threads[&tid];
            if !search.is_alive
                && now >= search.next_in_proc
                && (tid == self.pid || std::mem::take(&mut may_search_other))
            {
                self.search_blocked_thread(tid, now, context);
                self.observe_root(tid, tasks, context);
            }
        }
    }

    fn observe_root(&mut self, tid: u32, tasks: &mut Tasks, context: &mut UnwindContext) {
        let root = self.roots.threads.get(&tid).and_then(|search| search.root);
        let seen = match root {
            Some(root) => self.inspect(&root, context),
            // The main thread is never a pool's worker. If it runs tasks, it has a root even if that is not found.
            None if tid == self.pid => {
                Observation::unchanged(context.recorder.since_start(clock::now()))
            }
            None => return,
        };
        if let Some(search) = self.roots.threads.get_mut(&tid) {
            search.is_alive = matches!(seen.state, Observed::Waiting(_));
            if search.is_alive {
                search.pause = 0;
            }
        }
        let described = Description {
            key: TaskKey::Root(tid),
            identity: Identity::default(),
            group: self.group_of_thread(tid, context),
        };
        tasks.observe(self.pid, described, seen, output(context.recorder));
    }

    fn search_blocked_thread(&mut self, tid: u32, now: u64, context: &mut UnwindContext) {
        let root = self.root_of_blocked_thread(self.task(tid), context);
        let max_pause = if tid == self.pid {
            MAX_PAUSE_OF_MAIN_THREAD
        } else {
            MAX_PAUSE
        };
        if let Some(search) = self.roots.threads.get_mut(&tid) {
            search.root = root.or(search.root);
            search.pause = (2 * search.pause).clamp(FIRST_PAUSE, max_pause);
            search.next_in_proc = now + search.pause;
        }
    }

    fn root_of_blocked_thread(
        &self,
        task: Task,
        context: &mut UnwindContext,
    ) -> Option<TaskHandle> {
        let registers = BlockedThread::of(task).ok()??.registers();
        let mut frames = Vec::new();
        let unwind = |copy: &StackCopy| self.unwind(task, &registers, copy, &mut frames, context);
        let memory = ThreadMemory::open(task).ok()?;
        memory
            .read_stack(registers.sp(), &mut Vec::new(), unwind)
            .ok()?;
        self.root_in(&frames)
    }

    /// Searches a copy of a thread's stack, unless the thread's root is known. The frames of `block_on` are likely to be
    /// still in place.
    pub fn search_copy_for_root(
        &mut self,
        task: Task,
        registers: &Registers,
        copy: &StackCopy,
        context: &mut UnwindContext,
    ) {
        let Some(search) = self.roots.threads.get_mut(&task.tid) else {
            return;
        };
        let now = clock::now();
        if search.is_alive || now < search.next_in_copy {
            return;
        }
        search.next_in_copy = now + COPY_INTERVAL;
        let mut frames = Vec::new();
        self.unwind(task, registers, copy, &mut frames, context);
        if let Some(root) = self.root_in(&frames)
            && let Some(search) = self.roots.threads.get_mut(&task.tid)
        {
            search.root = Some(root);
        }
    }

    fn root_in(&self, frames: &[NativeFrame]) -> Option<TaskHandle> {
        let image = self.image()?;
        image.memory.refresh();
        self.program.runtime.find_root(&image, frames)
    }

    /// Replaces `frames` with those of a stack that are in the program. Returns why the stack is truncated, if it is.
    fn unwind(
        &self,
        task: Task,
        registers: &Registers,
        copy: &StackCopy,
        frames: &mut Vec<NativeFrame>,
        context: &mut UnwindContext,
    ) -> Option<Truncation> {
        frames.clear();
        let mappings = &context.processes.followed(task)?.mappings;
        // This is the last frame so far, if it is in the program. It is complete once its caller is known.
        let mut callee: Option<NativeFrame> = None;
        let visit = |frame: &Frame, code: &Code, offset| {
            let frame_end = frame.registers.sp();
            frames.extend(callee.take().map(|callee| NativeFrame {
                frame_end,
                ..callee
            }));
            let address = self.program.file.segments.address_of(offset);
            callee = address
                .filter(|_| code.id == self.code.id)
                .map(|address| NativeFrame {
                    address,
                    registers: frame.registers,
                    frame_end,
                });
            ControlFlow::Continue(())
        };
        let innermost = Frame::innermost(*registers);
        context
            .unwinder
            .walk(innermost, copy, mappings, visit)
            .err()
    }
}
