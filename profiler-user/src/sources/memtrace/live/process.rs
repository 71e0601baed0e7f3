//! Turning the records of one process into events.

use super::{
    pagemap::PageFrames,
    records::{Note, RunHead},
    stream::Stream,
};
use crate::{
    elf::RuntimeAddr,
    process::{Change, Processes, Task},
    sources::memtrace::event::{
        Event, Runs, Step, TracedThread, count_accesses, count_instructions, with_addresses,
    },
    stacks::Recorder,
};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;
use std::ops::Range;

const RECENT_BITS: u32 = 12;

#[derive(Clone, Copy, Default)]
struct KnownPath {
    number: u32,
    instructions: u32,
}

/// The state of one traced address space. Its methods return `None` for a record that the tool
/// cannot have written.
pub struct TracedProcess {
    task: Task,
    /// A process table with only this process, which keeps its mappings.
    tracking: Processes,
    frames: Option<PageFrames>,
    space: Option<usize>,
    thread: Option<TracedThread>,
    /// The steps of all blocks that the tool has described.
    steps: Vec<Step>,
    /// The index in `steps` at which each block starts.
    blocks: Vec<usize>,
    /// The path for each run head. A block has several paths if it can be left at several points.
    paths: FxHashMap<RunHead, KnownPath>,
    /// A direct-mapped cache in front of `paths`.
    recent: Box<[(RunHead, KnownPath); 1 << RECENT_BITS]>,
    /// The range in `steps` of each path, by the path's number.
    steps_of_paths: FxHashMap<usize, Range<usize>>,
}

impl TracedProcess {
    /// `tracking` must be waiting for this process's exec.
    pub fn new(pid: u32, tracking: Processes, frames: Option<PageFrames>) -> Self {
        Self {
            task: Task { pid, tid: pid },
            tracking,
            frames,
            space: None,
            thread: None,
            steps: Vec::new(),
            blocks: Vec::new(),
            paths: FxHashMap::default(),
            recent: Box::new([(RunHead::NONE, KnownPath::default()); 1 << RECENT_BITS]),
            steps_of_paths: FxHashMap::default(),
        }
    }

    /// Emits the events for the records in `words`.
    pub fn read(
        &mut self,
        mut words: &mut [u64],
        stream: &mut Stream,
        recorder: &mut Recorder,
    ) -> Option<()> {
        while let Some(&first) = words.first() {
            let used = match RunHead::parse(first) {
                Some(_) => self.runs(words, stream)?,
                None => {
                    let (note, used) = Note::parse(words)?;
                    self.note(note, stream, recorder)?;
                    used
                }
            };
            words = &mut words[used..];
        }
        Some(())
    }

    pub fn end(self, stream: &mut Stream) {
        stream.free_paths.extend(self.steps_of_paths.keys());
        if let Some(space) = self.space {
            stream.emit(&Event::SpaceEnded(space));
        }
    }

    fn note(&mut self, note: Note, stream: &mut Stream, recorder: &mut Recorder) -> Option<()> {
        match note {
            Note::Program(name) => {
                self.tracking.apply(Change::Exec(self.task, name));
                self.space = Some(stream.add_space(self.task.pid, &name.to_str_lossy()));
            }
            Note::Thread(tid) => {
                self.thread = Some(TracedThread {
                    space: self.space?,
                    tid,
                })
            }
            Note::Code(mapping) => self.tracking.apply(Change::Map(self.task, mapping)),
            Note::Block => self.blocks.push(self.steps.len()),
            Note::Step { op, size, pc } => {
                let mapping = self
                    .tracking
                    .followed(self.task)?
                    .mappings
                    .at(RuntimeAddr(pc))?;
                self.steps.push(Step {
                    pc,
                    region: stream.region_of(mapping, pc, recorder),
                    size,
                    op,
                });
            }
            Note::Stale { start, length } => self.frames.as_mut()?.forget(start, length),
        }
        Some(())
    }

    /// Emits the runs that `words` starts with, and returns how many words they take. Their heads
    /// are rewritten in place from the tool's format to that of [`Runs`], which saves a copy.
    fn runs(&mut self, words: &mut [u64], stream: &mut Stream) -> Option<usize> {
        let mut end = 0;
        let mut instructions = 0;
        while let Some(head) = words.get(end).copied().and_then(RunHead::parse)
            && end + head.addresses() < words.len()
        {
            let path = match self.recent[head.digest(RECENT_BITS)] {
                (known, path) if known == head => path,
                _ => self.find_path(head, stream)?,
            };
            words[end] = Runs::head(path.number as usize, head.addresses());
            instructions += u64::from(path.instructions);
            end += 1 + head.addresses();
        }
        if end == 0 {
            // The first run claims more addresses than the chunk holds.
            return None;
        }
        let thread = self.thread?;
        let icount = stream
            .icounts
            .entry((self.task.pid, thread.tid))
            .or_default();
        let runs = Runs {
            thread,
            icount: *icount,
            words: &words[..end],
        };
        *icount += instructions;
        stream.instructions += instructions;
        self.report_pages(runs, stream);
        stream.emit(&Event::Runs(runs));
        Some(end)
    }

    #[cold]
    fn find_path(&mut self, head: RunHead, stream: &mut Stream) -> Option<KnownPath> {
        let path = self
            .paths
            .get(&head)
            .copied()
            .or_else(|| self.add_path(head, stream))?;
        self.recent[head.digest(RECENT_BITS)] = (head, path);
        Some(path)
    }

    fn add_path(&mut self, head: RunHead, stream: &mut Stream) -> Option<KnownPath> {
        let block = *self.blocks.get(head.block())?;
        let range = block + head.steps().start..block + head.steps().end;
        let steps = self
            .steps
            .get(range.clone())
            .filter(|steps| count_accesses(steps) == head.addresses())?;
        let number = stream.add_path(steps);
        let path = KnownPath {
            number: number as u32,
            instructions: count_instructions(steps) as u32,
        };
        self.paths.insert(head, path);
        self.steps_of_paths.insert(number, range);
        Some(path)
    }

    /// Emits a `Page` event for each page that `runs` touch and whose frame has changed.
    fn report_pages(&mut self, runs: Runs, stream: &mut Stream) {
        let Some(frames) = &mut self.frames else {
            return;
        };
        let mut moved = Vec::new();
        for (path, addresses) in runs {
            let steps = &self.steps[self.steps_of_paths[&path].clone()];
            for (step, address) in with_addresses(steps, addresses) {
                frames.look_up(address, step.size, &mut moved);
            }
        }
        for (page, frame) in moved {
            stream.emit(&Event::Page {
                space: runs.thread.space,
                page,
                frame,
            });
        }
    }
}
