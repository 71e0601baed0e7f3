//! perf's files, in which records of several CPUs come out of order.

mod events;
mod file;
mod machine;
mod replay;

use crate::sources::import::{Source, damaged};
use crate::{kernel::perf::records::Fields, recording::Recording};
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use events::Event;
use file::{feature, kind, kind_of};
use lineheat_model::limits::IMPORTED_METRICS;
use machine::Machine;
use perf_event_open_sys::bindings as abi;
use replay::Replay;
use std::io::{Read, Seek};

/// The first is the one that can be read.
const MAGICS: [&[u8; 8]; 3] = [b"PERFILE2", b"2ELIFREP", b"PERFFILE"];
/// Records wait for older ones until they take this much.
const MAX_WAITING_BYTES: usize = 256 << 20;
const CUT: &str = "it is cut short before its first sample; copy or record it again";
/// In an update of an event.
const NAME: u64 = 2;

pub fn starts(start: &[u8]) -> bool {
    MAGICS.iter().any(|magic| start.starts_with(*magic))
}

pub fn read(input: impl Read + Seek, source: &Source) -> Result<Recording> {
    let (header, mut records) = file::open(input)?;
    let mut preamble = Preamble {
        events: header.events,
        machine: Machine::default(),
    };
    header
        .features
        .iter()
        .try_for_each(|(feature, bytes)| preamble.add_feature(*feature, Fields(bytes)))?;
    // A pipe describes its events and its machine in records, all of which come before the first sample.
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
    ensure!(!events.is_empty() || !records.is_cut, CUT);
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
            queue.push(replay.time_of(&record), record, &mut replay);
        }
    }
    queue.release(u64::MAX, &mut replay);
    replay.finish(records.is_cut)
}

struct Preamble {
    events: Vec<Event>,
    machine: Machine,
}

impl Preamble {
    /// Returns whether the record was one of its own.
    fn add(&mut self, record: &[u8]) -> Result<bool> {
        let mut body = Fields(&record[8..]);
        let incomplete = || damaged("a description of its events is incomplete");
        match kind_of(record) {
            kind::ATTRIBUTES => {
                ensure!(
                    self.events.len() < IMPORTED_METRICS,
                    "it has more than the limit of {IMPORTED_METRICS} events"
                );
                let size = { body }.u64().ok_or_else(incomplete)? >> 32;
                self.events.push(Event::new(
                    body.bytes(size as usize).ok_or_else(incomplete)?,
                    body.0,
                ));
            }
            kind::FEATURE => self.add_feature(body.u64().ok_or_else(incomplete)?, body)?,
            kind::BUILD_ID => _ = self.machine.add_build_id(&mut Fields(record)),
            kind::EVENT_UPDATE => {
                if let (Some(NAME), Some(id)) = (body.u64(), body.u64()) {
                    let events = self
                        .events
                        .iter_mut()
                        .filter(|event| event.ids.contains(&id));
                    events.for_each(|event| {
                        event.name = Some(body.text().to_str_lossy().into_owned())
                    });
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
                let size = fields
                    .u32()
                    .and(fields.u32())
                    .context("it is damaged (its events have no names)")?;
                for event in &mut self.events {
                    let ids = fields.bytes(size as usize).and(fields.u32());
                    event.name = machine::string(&mut fields).filter(|name| !name.is_empty());
                    fields.bytes(8 * ids.unwrap_or(0) as usize);
                }
            }
            _ => self.machine.add_feature(feature, fields),
        }
        Ok(())
    }
}

/// perf reads each CPU's ring once a round. So after a round, nothing older than the round before can come.
#[derive(Default)]
struct Queue {
    waiting: Vec<(u64, Vec<u8>)>,
    bytes: usize,
    latest: u64,
    latest_of_last_round: u64,
}

impl Queue {
    fn push(&mut self, time: Option<u64>, record: Vec<u8>, replay: &mut Replay) {
        // What perf makes up of processes that were there already has no time, and comes first.
        let Some(time) = time.filter(|&time| time != 0 && time != u64::MAX) else {
            return replay.apply(&record);
        };
        self.latest = self.latest.max(time);
        self.bytes = self.bytes + record.capacity() + size_of::<(u64, Vec<u8>)>();
        self.waiting.push((time, record));
        if self.bytes > MAX_WAITING_BYTES {
            self.waiting.sort_by_key(|&(time, _)| time);
            self.release(self.waiting[self.waiting.len() / 2].0, replay);
        }
    }

    fn finish_round(&mut self, replay: &mut Replay) {
        let until = std::mem::replace(&mut self.latest_of_last_round, self.latest);
        self.release(until, replay);
    }

    fn release(&mut self, until: u64, replay: &mut Replay) {
        self.waiting.sort_by_key(|&(time, _)| time);
        let ripe = self.waiting.partition_point(|&(time, _)| time <= until);
        for (_, record) in self.waiting.drain(..ripe) {
            self.bytes -= record.capacity() + size_of::<(u64, Vec<u8>)>();
            replay.apply(&record);
        }
    }
}
