//! Encoding events as the contents of blocks.

use super::{
    numbers::{self, Packer, encode_delta},
    tag,
};
use crate::sources::memtrace::event::{
    Access, Content, Event, Header, Runs, Step, TracedThread, count_accesses, pack, slot,
};
use lineheat_model::profile::Id;

#[derive(Default)]
pub struct Encoder {
    pub block: Packer,
    /// For each access of each path, its address in the path's last run.
    last_addresses: Vec<Box<[u64]>>,
    /// Buffers for the path numbers and for the addresses of one `Runs` event. The two compress
    /// better when they are stored apart.
    scratch: [Vec<u8>; 2],
}

impl Encoder {
    pub fn header(&mut self, header: &Header) {
        self.block
            .numbers(&[(header.content == Content::Misses).into()]);
        self.block.optional(header.page_size);
        self.block.bytes(header.title.as_bytes());
    }

    pub fn event(&mut self, event: &Event) {
        let block = &mut self.block;
        match *event {
            Event::Space { pid, program } => {
                block.numbers(&[tag::SPACE, pid.into()]);
                block.bytes(program.as_bytes());
            }
            Event::SpaceEnded(space) => block.numbers(&[tag::SPACE_ENDED, space as u64]),
            Event::Module(module, binary) => {
                block.numbers(&[tag::MODULE, module.has_build_id.into()]);
                block.bytes(module.id.as_bytes());
                block.bytes(&module.path);
                block.numbers(&[binary.jit_pid.unwrap_or(0).into()]);
            }
            Event::Region(region) => {
                block.numbers(&[tag::REGION, region.module.index() as u64, region.to_offset]);
                block.optional(region.to_address);
            }
            Event::Page { space, page, frame } => {
                block.numbers(&[tag::PAGE, space as u64, page]);
                block.optional(frame);
            }
            Event::Path(number, steps) => self.path(number, steps),
            Event::Runs(runs) => self.runs(runs),
            Event::Transfers(thread, list) => self.transfers(thread, list),
        }
    }

    fn path(&mut self, number: usize, steps: &[Step]) {
        *slot(&mut self.last_addresses, number) = vec![0; count_accesses(steps)].into();
        self.block
            .numbers(&[tag::PATH, number as u64, steps.len() as u64]);
        let mut pc = 0;
        for step in steps {
            self.block.numbers(&[
                pack(step.op, step.size),
                encode_delta(&mut pc, step.pc),
                step.region.into(),
            ]);
        }
    }

    fn runs(&mut self, runs: Runs) {
        let room = runs.words.len() * numbers::MAX_NUMBER_BYTES;
        let [paths, addresses] = self.scratch.each_mut().map(|scratch| {
            scratch.resize(room.max(scratch.len()), 0);
            &mut scratch[..]
        });
        let mut count = 0;
        let mut paths_end = 0;
        let mut addresses_end = 0;
        for (path, accessed) in runs {
            count += 1;
            paths_end += numbers::put(&mut paths[paths_end..], path as u64);
            for (last, &address) in self.last_addresses[path].iter_mut().zip(accessed) {
                addresses_end +=
                    numbers::put(&mut addresses[addresses_end..], encode_delta(last, address));
            }
        }
        self.block.numbers(&[
            tag::RUNS,
            runs.thread.space as u64,
            runs.thread.tid.into(),
            runs.icount,
            count,
        ]);
        self.block.0.extend_from_slice(&paths[..paths_end]);
        self.block.0.extend_from_slice(&addresses[..addresses_end]);
    }

    fn transfers(&mut self, thread: TracedThread, list: &[Access]) {
        self.block.numbers(&[
            tag::TRANSFERS,
            thread.space as u64,
            thread.tid.into(),
            list.len() as u64,
        ]);
        // Each field is stored as its difference from the same field of the previous transfer.
        let mut icount = 0;
        let mut pc = 0;
        let mut vaddr = 0;
        let mut paddr = 0;
        for access in list {
            self.block.numbers(&[
                pack(access.op, access.size),
                encode_delta(&mut icount, access.icount),
                encode_delta(&mut pc, access.pc),
                encode_delta(&mut vaddr, access.vaddr),
            ]);
            self.block
                .optional(access.paddr.map(|next| encode_delta(&mut paddr, next)));
        }
    }
}
