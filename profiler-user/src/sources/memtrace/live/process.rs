//! Turning the records of one process into events.

use super::{
    pagemap::Frames,
    records::{Note, RunHead},
    stream::Stream,
};
use crate::{
    elf::RuntimeAddr,
    process::{Change, Processes, Task},
    sources::memtrace::event::{
        Event, Runs, Step, Thread, count_accesses, count_instructions, with_addresses,
    },
    stacks::Recorder,
};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;
use std::ops::Range;

const RECENT_BITS: u32 = 12;

#[derive(Clone, Copy, Default)]
struct Path {
    number: u32,
    instructions: u32,
}

/// One address space. Methods give `None` for a record that the tool cannot have written.
pub struct Process {
    task: Task,
    /// Holds this process alone, for its mappings.
    tracking: Processes,
    frames: Option<Frames>,
    space: Option<usize>,
    thread: Option<Thread>,
    steps: Vec<Step>,
    /// Where in `steps` each block starts.
    blocks: Vec<usize>,
    paths: FxHashMap<RunHead, Path>,
    /// Some of `paths`, found with less work.
    recent: Box<[(RunHead, Path); 1 << RECENT_BITS]>,
    /// By the path's number.
    steps_of_paths: FxHashMap<usize, Range<usize>>,
}

impl Process {
    /// `tracking` awaits the process.
    pub fn new(pid: u32, tracking: Processes, frames: Option<Frames>) -> Self {
        Self {
            task: Task { pid, tid: pid },
            tracking,
            frames,
            space: None,
            thread: None,
            steps: Vec::new(),
            blocks: Vec::new(),
            paths: FxHashMap::default(),
            recent: Box::new([(RunHead::NONE, Path::default()); 1 << RECENT_BITS]),
            steps_of_paths: FxHashMap::default(),
        }
    }

    pub fn read(
        &mut self,
        mut words: &mut [u64],
        stream: &mut Stream,
        recorder: &mut Recorder,
    ) -> Option<()> {
        while let Some(&first) = words.first() {
            let used = match RunHead::parse(first) {
                Some(_) => self.runs(words, stream)?,
                None => Note::parse(words)
                    .and_then(|(note, used)| self.note(note, stream, recorder).map(|()| used))?,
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
                self.thread = Some(Thread {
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

    /// Emits the runs that `words` starts with, once their heads are rewritten in
    /// place. Returns how many words they take.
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
        let thread = self.thread.filter(|_| end != 0)?;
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
    fn find_path(&mut self, head: RunHead, stream: &mut Stream) -> Option<Path> {
        let path = self
            .paths
            .get(&head)
            .copied()
            .or_else(|| self.add_path(head, stream))?;
        self.recent[head.digest(RECENT_BITS)] = (head, path);
        Some(path)
    }

    fn add_path(&mut self, head: RunHead, stream: &mut Stream) -> Option<Path> {
        let block = *self.blocks.get(head.block())?;
        let range = block + head.steps().start..block + head.steps().end;
        let steps = self
            .steps
            .get(range.clone())
            .filter(|steps| count_accesses(steps) == head.addresses())?;
        let number = stream.add_path(steps);
        let path = Path {
            number: number as u32,
            instructions: count_instructions(steps) as u32,
        };
        self.paths.insert(head, path);
        self.steps_of_paths.insert(number, range);
        Some(path)
    }

    fn report_pages(&mut self, runs: Runs, stream: &mut Stream) {
        let Some(frames) = &mut self.frames else {
            return;
        };
        let mut moved = Vec::new();
        for (path, addresses) in runs {
            for (step, address) in
                with_addresses(&self.steps[self.steps_of_paths[&path].clone()], addresses)
            {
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
