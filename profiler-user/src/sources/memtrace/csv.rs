//! Writing a trace as CSV, with one row for each access.

use super::{
    Output,
    event::{Access, Event, Header, Op, Runs, Sink, Step, TracedThread, slot, with_addresses},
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
    /// The pid of each address space, if the `process` column is wanted.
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
            self.rows.add_physical(thread, &access, pages)?;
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
            Event::Space { pid, .. } => {
                if let Some(pids) = &mut self.rows.pids {
                    pids.push(pid);
                }
            }
            Event::Path(path, steps) => *slot(&mut self.paths, path) = steps.into(),
            Event::Runs(runs) => self.write_runs(runs)?,
            Event::Transfers(thread, accesses) => {
                for access in accesses {
                    self.rows.add(thread, access)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn wants_more(&self) -> bool {
        self.rows.output.has_reader()
    }

    fn flush(&mut self) -> Result<()> {
        self.rows.flush()
    }
}

impl Rows {
    /// Adds an access with its physical address. One that spans two pages has two, and gets two rows.
    fn add_physical(
        &mut self,
        thread: TracedThread,
        access: &Access,
        pages: &PageTables,
    ) -> Result<()> {
        let piece = |vaddr, size| Access {
            size,
            vaddr,
            paddr: pages.physical(thread.space, vaddr),
            ..*access
        };
        let first_size = pages.within_page(access.vaddr, access.size);
        self.add(thread, &piece(access.vaddr, first_size))?;
        if first_size < access.size {
            let next_page = access.vaddr.wrapping_add(first_size.into());
            self.add(thread, &piece(next_page, access.size - first_size))?;
        }
        Ok(())
    }

    fn add(&mut self, thread: TracedThread, access: &Access) -> Result<()> {
        let text = &mut self.text;
        push_number::<10>(text, b"", thread.tid.into());
        push_number::<10>(text, b",", access.icount);
        let op = if access.op == Op::Write {
            b",W,"
        } else {
            b",R,"
        };
        push_number::<10>(text, op, access.size.into());
        push_number::<16>(text, b",0x", access.pc);
        push_number::<16>(text, b",0x", access.vaddr);
        match access.paddr {
            Some(paddr) => push_number::<16>(text, b",0x", paddr),
            None => text.push(b','),
        }
        if let Some(pids) = &self.pids {
            push_number::<10>(text, b",", pids[thread.space].into());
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

/// Appends `prefix` and a number. A trace has billions of rows, and `write!` is too slow for that
/// many.
#[inline]
fn push_number<const BASE: u64>(text: &mut Vec<u8>, prefix: &[u8], mut number: u64) {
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
