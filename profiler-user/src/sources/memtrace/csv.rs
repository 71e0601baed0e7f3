//! A trace as CSV, an access to a row.

use super::{
    Output,
    event::{Access, Event, Header, Op, Runs, Sink, Step, Thread, slot, with_addresses},
    pages::PageTables,
};
use anyhow::Result;

const COLUMNS: &str = "thread,icount,op,size,pc,vaddr,paddr";
const BUFFER_BYTES: usize = 1 << 16;

pub struct Csv {
    rows: Rows,
    paths: Vec<Box<[Step]>>,
    pages: Option<PageTables>,
}

struct Rows {
    output: Output,
    text: Vec<u8>,
    /// Of each space, if that column is wanted.
    pids: Option<Vec<u32>>,
}

impl Csv {
    pub fn new(output: Output, header: &Header, with_process: bool) -> Self {
        let text =
            format!("{COLUMNS}{}\n", if with_process { ",process" } else { "" }).into_bytes();
        let rows = Rows {
            output,
            text,
            pids: with_process.then(Vec::new),
        };
        Self {
            rows,
            paths: Vec::new(),
            pages: PageTables::of(header),
        }
    }

    fn write_runs(&mut self, runs: Runs) -> Result<()> {
        let Runs {
            thread, mut icount, ..
        } = runs;
        let steps = runs.flat_map(|(path, addresses)| with_addresses(&self.paths[path], addresses));
        for (&Step { op, size, pc, .. }, vaddr) in steps {
            if op == Op::Fetch {
                icount = icount.wrapping_add(1);
                continue;
            }
            let access = Access {
                icount,
                op,
                size,
                pc,
                vaddr,
                paddr: None,
            };
            let Some(pages) = &self.pages else {
                self.rows.add(thread, &access)?;
                continue;
            };
            // Each page has its own physical address, so it gets its own row.
            let first = pages.within_page(vaddr, size);
            for (vaddr, size) in [
                (vaddr, first),
                (vaddr.wrapping_add(first.into()), size - first),
            ] {
                if size != 0 {
                    self.rows.add(
                        thread,
                        &Access {
                            size,
                            vaddr,
                            paddr: pages.physical(thread.space, vaddr),
                            ..access
                        },
                    )?;
                }
            }
        }
        Ok(())
    }
}

impl Sink for Csv {
    fn accept(&mut self, event: &Event) -> Result<()> {
        if let Some(pages) = &mut self.pages {
            pages.follow(event);
        }
        match *event {
            Event::Space { pid, .. } => self.rows.pids.iter_mut().for_each(|pids| pids.push(pid)),
            Event::Path(path, steps) => *slot(&mut self.paths, path) = steps.into(),
            Event::Runs(runs) => self.write_runs(runs)?,
            Event::Transfers(thread, list) => list
                .iter()
                .try_for_each(|access| self.rows.add(thread, access))?,
            _ => {}
        }
        Ok(())
    }

    fn wants_more(&self) -> bool {
        self.rows.output.is_read()
    }

    fn flush(&mut self) -> Result<()> {
        self.rows.flush()
    }
}

impl Rows {
    fn add(&mut self, thread: Thread, access: &Access) -> Result<()> {
        let text = &mut self.text;
        digits::<10>(text, b"", thread.tid.into());
        digits::<10>(text, b",", access.icount);
        digits::<10>(
            text,
            if access.op == Op::Write {
                b",W,"
            } else {
                b",R,"
            },
            access.size.into(),
        );
        digits::<16>(text, b",0x", access.pc);
        digits::<16>(text, b",0x", access.vaddr);
        match access.paddr {
            Some(paddr) => digits::<16>(text, b",0x", paddr),
            None => text.push(b','),
        }
        if let Some(pids) = &self.pids {
            digits::<10>(text, b",", pids[thread.space].into());
        }
        text.push(b'\n');
        if text.len() >= BUFFER_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.output.write(&self.text);
        self.text.clear();
        written
    }
}

/// Rows come by the billion, which is too many for `write!`.
#[inline]
fn digits<const BASE: u64>(text: &mut Vec<u8>, prefix: &[u8], mut number: u64) {
    let mut buffer = [0; 20];
    let mut start = buffer.len();
    while number != 0 || start == buffer.len() {
        start -= 1;
        buffer[start] = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
    text.extend_from_slice(prefix);
    text.extend_from_slice(&buffer[start..]);
}
