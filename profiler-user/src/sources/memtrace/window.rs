//! `--skip` and `--limit`: passing on only some of a trace's instructions.

use super::event::{Event, Op, Runs, Sink, Step, count_instructions, slot, with_addresses};
use anyhow::Result;

/// The path number for the part of a run that lies in the window. Sources number their paths from
/// 1.
pub const PARTIAL_PATH: usize = 0;

/// A sink that passes on only a range of instructions. Instructions are numbered from 1, over all
/// threads in the order of the trace. The caches see nothing before the window, and so are empty
/// when it opens.
pub struct Window<S> {
    pub sink: S,
    skip: u64,
    /// The number of the last instruction to pass on.
    last: u64,
    seen: u64,
    is_closed: bool,
    /// The paths by their number. They are kept only if the window has an edge.
    paths: Vec<PathSteps>,
}

#[derive(Default)]
struct PathSteps {
    instructions: u64,
    steps: Box<[Step]>,
}

impl<S: Sink> Window<S> {
    pub fn new(sink: S, skip: u64, limit: Option<u64>) -> Self {
        let last = limit.map_or(u64::MAX, |limit| skip.saturating_add(limit));
        Self {
            sink,
            skip,
            last,
            seen: 0,
            is_closed: false,
            paths: Vec::new(),
        }
    }

    /// Drops all runs until `open` is called. Instructions are counted from there.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn open(&mut self) {
        self.is_closed = false;
    }

    /// Returns a warning if the trace ended before the window opened.
    pub fn warning(&self) -> Option<String> {
        let is_empty = self.skip != 0 && self.seen <= self.skip;
        is_empty.then(|| {
            format!(
                "--skip {} left nothing of {} instructions; skip fewer",
                self.skip, self.seen
            )
        })
    }

    fn is_everything(&self) -> bool {
        self.skip == 0 && self.last == u64::MAX
    }

    /// Passes on the runs that lie wholly in the window as one event, and splits a run at an edge.
    fn pass_runs_in_window(&mut self, mut rest: Runs) -> Result<()> {
        // The runs from the first one that is wholly inside, until they are passed on.
        let mut inside: Option<Runs> = None;
        loop {
            let from_here = rest;
            let Some((path, addresses)) = rest.next() else {
                return inside.map_or(Ok(()), |runs| self.sink.accept(&Event::Runs(runs)));
            };
            let before = self.seen;
            let instructions = self.paths[path].instructions;
            self.seen += instructions;
            rest.icount = rest.icount.wrapping_add(instructions);
            if before > self.skip && self.seen <= self.last {
                inside.get_or_insert(from_here);
            } else if self.seen > self.skip && before <= self.last {
                if let Some(runs) = inside.take() {
                    let words = &runs.words[..runs.words.len() - from_here.words.len()];
                    self.sink.accept(&Event::Runs(Runs { words, ..runs }))?;
                }
                self.pass_partial_run(from_here, path, addresses, before)?;
            }
        }
    }

    /// Passes on the part of the first of `runs` that lies in the window. `before` is the number of
    /// instructions before that run.
    fn pass_partial_run(
        &mut self,
        runs: Runs,
        path: usize,
        addresses: &[u64],
        before: u64,
    ) -> Result<()> {
        let mut steps = Vec::new();
        let mut words = vec![0];
        let mut number = before;
        for (step, address) in with_addresses(&self.paths[path].steps, addresses) {
            number += u64::from(step.op == Op::Fetch);
            if self.skip < number && number <= self.last {
                steps.push(*step);
                if step.op != Op::Fetch {
                    words.push(address);
                }
            }
        }
        words[0] = Runs::head(PARTIAL_PATH, words.len() - 1);
        let icount = runs.icount.wrapping_add(self.skip.saturating_sub(before));
        self.sink.accept(&Event::Path(PARTIAL_PATH, &steps))?;
        self.sink.accept(&Event::Runs(Runs {
            icount,
            words: &words,
            ..runs
        }))
    }
}

impl<S: Sink> Sink for Window<S> {
    fn accept(&mut self, event: &Event) -> Result<()> {
        match *event {
            Event::Runs(_) if self.is_closed => return Ok(()),
            _ if self.is_everything() => {}
            _ if self.seen > self.last => return Ok(()),
            Event::Runs(runs) => return self.pass_runs_in_window(runs),
            Event::Path(path, steps) => {
                *slot(&mut self.paths, path) = PathSteps {
                    instructions: count_instructions(steps) as u64,
                    steps: steps.into(),
                };
            }
            _ => {}
        }
        self.sink.accept(event)
    }

    fn wants_more(&self) -> bool {
        self.seen <= self.last && self.sink.wants_more()
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn finish(&mut self) -> Result<()> {
        self.sink.finish()
    }
}
