//! Decoding the contents of blocks into events. Every number is checked here, so that sinks can
//! trust the events.

use super::{
    numbers::{Damage, Unpacker},
    tag,
};
use crate::{
    recording::Binary,
    sources::memtrace::event::{
        Access, Content, Event, Header, MAX_STEP_BYTES, Op, Region, Runs, Sink, Step, TracedThread,
        count_accesses, slot, unpack,
    },
};
use anyhow::{Result, bail, ensure};
use lineheat_model::profile::{Id, Module, ModuleId};

const MAX_STEPS: usize = 4096;
const MAX_PAGE_BYTES: u64 = 1 << 30;

pub fn header(input: &mut Unpacker) -> Result<Header> {
    let content = if input.flag()? {
        Content::Misses
    } else {
        Content::Accesses
    };
    let page_size = input.optional()?;
    let is_possible =
        |size: u64| size.is_power_of_two() && (MAX_STEP_BYTES..=MAX_PAGE_BYTES).contains(&size);
    ensure!(
        page_size.is_none_or(is_possible),
        Damage("its page size is impossible")
    );
    Ok(Header {
        content,
        page_size,
        title: input.text()?,
    })
}

#[derive(Default)]
pub struct Decoder {
    /// Whether the trace's end marker has been read.
    pub has_ended: bool,
    /// The numbers of spaces, modules and regions so far, against which references are checked.
    spaces: usize,
    modules: usize,
    regions: usize,
    /// For each access of each path, its address in the path's last run.
    last_addresses: Vec<Box<[u64]>>,
    /// Buffers for one `Runs` event, which are reused for the next.
    paths: Vec<usize>,
    words: Vec<u64>,
}

impl Decoder {
    pub fn block(&mut self, input: &mut Unpacker, sink: &mut dyn Sink) -> Result<()> {
        while !input.0.is_empty() && !self.has_ended && sink.wants_more() {
            self.event(input, sink)?;
        }
        Ok(())
    }

    fn event(&mut self, input: &mut Unpacker, sink: &mut dyn Sink) -> Result<()> {
        match input.number()? {
            tag::END => {
                self.has_ended = true;
                Ok(())
            }
            tag::SPACE => {
                self.spaces += 1;
                sink.accept(&Event::Space {
                    pid: input.id()?,
                    program: &input.text()?,
                })
            }
            tag::SPACE_ENDED => sink.accept(&Event::SpaceEnded(input.below(self.spaces)?)),
            tag::MODULE => self.module(input, sink),
            tag::REGION => {
                self.regions += 1;
                let module = ModuleId::new(input.below(self.modules)?);
                sink.accept(&Event::Region(Region {
                    module,
                    to_offset: input.number()?,
                    to_address: input.optional()?,
                }))
            }
            tag::PAGE => {
                let space = input.below(self.spaces)?;
                sink.accept(&Event::Page {
                    space,
                    page: input.number()?,
                    frame: input.optional()?,
                })
            }
            tag::PATH => self.path(input, sink),
            tag::RUNS => self.runs(input, sink),
            tag::TRANSFERS => self.transfers(input, sink),
            _ => bail!(Damage("an event is of no known kind")),
        }
    }

    fn module(&mut self, input: &mut Unpacker, sink: &mut dyn Sink) -> Result<()> {
        let has_build_id = input.flag()?;
        let module = Module::new(input.text()?, has_build_id, input.bytes()?.into());
        // The id becomes the name of a directory, so it must not be able to hold a path.
        ensure!(
            hex::decode(&module.id).is_ok_and(|id| !id.is_empty()),
            Damage("a module's id is not in hex")
        );
        let jit_pid = Some(input.id()?).filter(|&pid| pid != 0);
        self.modules += 1;
        sink.accept(&Event::Module(
            &module,
            &Binary {
                jit_pid,
                ..Binary::default()
            },
        ))
    }

    fn path(&mut self, input: &mut Unpacker, sink: &mut dyn Sink) -> Result<()> {
        // A new path has the next free number. Live sources start at 1, so one number may be left
        // out.
        let number = input.below(self.last_addresses.len() + 2)?;
        let mut steps = Vec::new();
        let mut pc = 0;
        for _ in 0..input.below(MAX_STEPS)? {
            let (op, size) = operation(input)?;
            steps.push(Step {
                op,
                size,
                pc: input.delta(&mut pc)?,
                region: input.below(self.regions)? as u32,
            });
        }
        *slot(&mut self.last_addresses, number) = vec![0; count_accesses(&steps)].into();
        sink.accept(&Event::Path(number, &steps))
    }

    fn thread(&self, input: &mut Unpacker) -> Result<TracedThread> {
        Ok(TracedThread {
            space: input.below(self.spaces)?,
            tid: input.id()?,
        })
    }

    fn runs(&mut self, input: &mut Unpacker, sink: &mut dyn Sink) -> Result<()> {
        let thread = self.thread(input)?;
        let icount = input.number()?;
        self.paths.clear();
        for _ in 0..input.number()? {
            self.paths.push(input.below(self.last_addresses.len())?);
        }
        self.words.clear();
        for &path in &self.paths {
            let lasts = &mut self.last_addresses[path];
            self.words.push(Runs::head(path, lasts.len()));
            for last in lasts {
                self.words.push(input.delta(last)?);
            }
        }
        sink.accept(&Event::Runs(Runs {
            thread,
            icount,
            words: &self.words,
        }))
    }

    fn transfers(&mut self, input: &mut Unpacker, sink: &mut dyn Sink) -> Result<()> {
        let thread = self.thread(input)?;
        let mut list = Vec::new();
        // Each field is stored as its difference from the same field of the previous transfer.
        let mut icount = 0;
        let mut pc = 0;
        let mut vaddr = 0;
        let mut paddr = 0;
        for _ in 0..input.number()? {
            let (op, size) = operation(input)?;
            let icount = input.delta(&mut icount)?;
            let pc = input.delta(&mut pc)?;
            let vaddr = input.delta(&mut vaddr)?;
            let paddr = if input.flag()? {
                Some(input.delta(&mut paddr)?)
            } else {
                None
            };
            list.push(Access {
                icount,
                op,
                size,
                pc,
                vaddr,
                paddr,
            });
        }
        sink.accept(&Event::Transfers(thread, &list))
    }
}

fn operation(input: &mut Unpacker) -> Result<(Op, u16), Damage> {
    unpack(input.number()?).ok_or(Damage("an access is of an impossible kind or size"))
}
