//! A `perf.data` file as a source of events.
//!
//! `file` reads the records, `queue` puts them in order of time, and `replay` turns them into the same
//! events as live sampling emits. lineheat has its own parser, because the linux-perf-data crate
//! allocates by the sizes that a file claims, and cannot read a truncated file.

mod events;
mod file;
mod machine;
mod queue;
mod replay;
mod stacks;

use crate::sources::import::{Source, damaged};
use crate::{kernel::perf::records::Fields, recording::Recording};
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use events::Event;
use file::{feature, kind, kind_of};
use lineheat_model::limits::IMPORTED_METRICS;
use machine::Machine;
use perf_event_open_sys::bindings as abi;
use queue::Queue;
use replay::Replay;
use std::io::{Read, Seek};

/// How perf's files start. Only the first kind can be read: the others are big-endian, or very old.
const MAGICS: [&[u8; 8]; 3] = [b"PERFILE2", b"2ELIFREP", b"PERFFILE"];
/// The maximum memory for records that are held back until older ones have come.
const MAX_WAITING_BYTES: usize = 256 << 20;
const TRUNCATED_BEFORE_SAMPLES: &str =
    "it is cut short before its first sample; copy or record it again";
/// The type of an event update that gives the event its name.
const UPDATE_OF_NAME: u64 = 2;

pub fn starts(start: &[u8]) -> bool {
    MAGICS.iter().any(|magic| start.starts_with(*magic))
}

pub fn read(input: impl Read + Seek, source: &Source) -> Result<Recording> {
    let (header, mut records) = file::open(input)?;
    let mut preamble = Preamble {
        events: header.events,
        machine: Machine::default(),
    };
    for (feature, bytes) in &header.features {
        preamble.add_feature(*feature, Fields(bytes))?;
    }
    // A file that perf wrote to a pipe has no such header. It describes its events and its machine in
    // records, which all come before the first sample. Other records among those are held back.
    let mut early = Vec::new();
    let mut early_bytes = 0;
    while let Some(record) = records.next()? {
        let is_last =
            kind_of(&record) == abi::PERF_RECORD_SAMPLE || early_bytes > MAX_WAITING_BYTES;
        if !preamble.add(&record)? {
            early_bytes += record.capacity();
            early.push(record);
        }
        if is_last {
            break;
        }
    }
    let Preamble { events, machine } = preamble;
    ensure!(
        !events.is_empty() || !records.is_truncated,
        TRUNCATED_BEFORE_SAMPLES
    );
    let mut replay = Replay::new(events, machine, source)?;
    let mut queue = Queue::default();
    let mut early = early.into_iter();
    while let Some(record) = early
        .next()
        .map_or_else(|| records.next(), |record| Ok(Some(record)))?
    {
        if kind_of(&record) == kind::FINISHED_ROUND {
            queue.finish_round(&mut replay);
        } else {
            queue.push(record, &mut replay);
        }
    }
    queue.release_until(u64::MAX, &mut replay);
    replay.finish(records.is_truncated)
}

/// Everything that must be known before the first sample can be read.
struct Preamble {
    events: Vec<Event>,
    machine: Machine,
}

impl Preamble {
    /// Takes in a record if it describes the events or the machine, and returns whether it does.
    fn add(&mut self, record: &[u8]) -> Result<bool> {
        let mut body = Fields(&record[8..]);
        let incomplete = || damaged("a description of its events is incomplete");
        match kind_of(record) {
            kind::ATTRIBUTES => {
                ensure!(
                    self.events.len() < IMPORTED_METRICS,
                    "it has more than the limit of {IMPORTED_METRICS} events"
                );
                // The attributes start with their type and their size. The event's ids follow them.
                let type_and_size = Fields(body.0).u64().ok_or_else(incomplete)?;
                let size = (type_and_size >> 32) as usize;
                let attributes = body.bytes(size).ok_or_else(incomplete)?;
                self.events.push(Event::new(attributes, body.0));
            }
            kind::FEATURE => self.add_feature(body.u64().ok_or_else(incomplete)?, body)?,
            kind::BUILD_ID => {
                self.machine.add_build_id(&mut Fields(record));
            }
            kind::EVENT_UPDATE => {
                if let (Some(UPDATE_OF_NAME), Some(id)) = (body.u64(), body.u64()) {
                    for event in &mut self.events {
                        if event.ids.contains(&id) {
                            event.name = Some(body.text().to_str_lossy().into_owned());
                        }
                    }
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_feature(&mut self, feature: u64, mut fields: Fields) -> Result<()> {
        match feature {
            feature::DIRECTORY => {
                bail!("its samples are in other files; record it without --threads")
            }
            feature::EVENT_NAMES => {
                let _event_count = fields.u32();
                let attributes_size = fields
                    .u32()
                    .context("it is damaged (its events have no names)")?;
                // Each event has its attributes, the number of its ids, its name, and then the ids.
                for event in &mut self.events {
                    let id_count = fields.bytes(attributes_size as usize).and(fields.u32());
                    event.name = machine::string(&mut fields).filter(|name| !name.is_empty());
                    fields.bytes(8 * id_count.unwrap_or(0) as usize);
                }
            }
            _ => self.machine.add_feature(feature, fields),
        }
        Ok(())
    }
}
