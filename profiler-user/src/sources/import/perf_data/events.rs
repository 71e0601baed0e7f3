//! The events of a recording, each of which says how its records are laid out.

use crate::{kernel::perf::records::Fields, process::Task};
use lineheat_model::profile::{Accuracy, Metric, Period, Unit};
use perf_event_open_sys::bindings as abi;

const SECOND: u64 = 1_000_000_000;
/// Of the flags.
const IS_BY_FREQUENCY: u64 = 1 << 10;
const EXCLUDES_KERNEL: u64 = 1 << 5;
const HAS_TRAILERS: u64 = 1 << 18;
/// Of the branch sample type.
const HAS_HARDWARE_INDEX: u64 = 1 << 17;
const HAS_BRANCH_COUNTERS: u64 = 1 << 19;

pub struct Event {
    pub name: Option<String>,
    pub ids: Vec<u64>,
    kind: u32,
    config: u64,
    /// A period or a frequency.
    rate: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_type: u64,
    pub register_mask: u64,
}

#[derive(Default)]
pub struct Sample<'a> {
    pub address: u64,
    pub task: Option<Task>,
    pub time: u64,
    pub period: u64,
    /// Where an event samples for its group: the id and the count so far of each member.
    pub counts: Vec<(u64, u64)>,
    pub callchain: &'a [u8],
    /// Of a 64-bit thread: its registers, its stack, and whether that filled its room.
    pub copy: Option<(&'a [u8], &'a [u8], bool)>,
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> + Clone {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

impl Event {
    /// Fields that an older perf did not have are 0.
    pub fn new(attributes: &[u8], ids: &[u8]) -> Self {
        let word = |index| words(attributes).nth(index).unwrap_or(0);
        Self {
            name: None,
            ids: words(ids).collect(),
            kind: word(0) as u32,
            config: word(1),
            rate: word(2),
            sample_type: word(3),
            read_format: word(4),
            flags: word(5),
            branch_type: word(9),
            register_mask: word(10),
        }
    }

    fn has(&self, field: abi::perf_event_sample_format) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    fn is_software(&self, config: u32) -> bool {
        (self.kind, self.config) == (abi::PERF_TYPE_SOFTWARE, config.into())
    }

    /// Whether it only brings forks, mappings and the like.
    pub fn is_dummy(&self) -> bool {
        self.is_software(abi::PERF_COUNT_SW_DUMMY)
    }

    pub fn sees_kernel(&self) -> bool {
        self.flags & EXCLUDES_KERNEL == 0
    }

    pub fn has_callers(&self) -> bool {
        self.has(abi::PERF_SAMPLE_CALLCHAIN)
    }

    pub fn copies_stacks(&self) -> bool {
        self.has(abi::PERF_SAMPLE_STACK_USER)
    }

    pub fn has_branches(&self) -> bool {
        self.has(abi::PERF_SAMPLE_BRANCH_STACK)
    }

    pub fn metric(&self) -> Metric {
        let is_clock = self.is_software(abi::PERF_COUNT_SW_CPU_CLOCK)
            || self.is_software(abi::PERF_COUNT_SW_TASK_CLOCK);
        let is_by_frequency = self.flags & IS_BY_FREQUENCY != 0;
        let period = match self.rate {
            _ if self.has(abi::PERF_SAMPLE_READ) => None,
            0 => None,
            hertz if is_clock && is_by_frequency => {
                Some(Period::Nanoseconds((SECOND / hertz).max(1)))
            }
            period if is_clock => Some(Period::Nanoseconds(period)),
            _ if is_by_frequency || self.has(abi::PERF_SAMPLE_PERIOD) => None,
            period => Some(Period::Events(period)),
        };
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| match (self.kind, self.config) {
                _ if is_clock => "cpu-clock".to_owned(),
                (abi::PERF_TYPE_HARDWARE, 0) => "cycles".to_owned(),
                (kind, config) => format!("event-{kind}-{config:#x}"),
            });
        let (unit, accuracy) = period.map_or(
            (
                "events",
                Accuracy::Weighted {
                    samples: 0,
                    events: 0,
                },
            ),
            |period| ("samples", Accuracy::Sampled(period)),
        );
        Metric {
            accuracy,
            ..Metric::exact(&name, Unit::named(unit))
        }
    }

    /// How many of these `fields` its records have. Each takes a word.
    fn count(&self, fields: &[abi::perf_event_sample_format]) -> usize {
        fields.iter().filter(|&&field| self.has(field)).count()
    }

    /// The id of a sample's event. All events of a file have it in the same place.
    pub fn id_of_sample(&self, body: &[u8]) -> Option<u64> {
        let before = self.count(&[
            abi::PERF_SAMPLE_IP,
            abi::PERF_SAMPLE_TID,
            abi::PERF_SAMPLE_TIME,
            abi::PERF_SAMPLE_ADDR,
        ]);
        let index = if self.has(abi::PERF_SAMPLE_IDENTIFIER) {
            Some(0)
        } else {
            self.has(abi::PERF_SAMPLE_ID).then_some(before)
        };
        words(body).nth(index?)
    }

    /// The word of another record that has so many `after` it.
    fn in_trailer(&self, body: &[u8], after: usize) -> Option<u64> {
        Fields(body.get(body.len().checked_sub(8 * (after + 1))?..)?)
            .u64()
            .filter(|_| self.flags & HAS_TRAILERS != 0)
    }

    /// The same for the kernel's other records.
    pub fn id_of_other(&self, body: &[u8]) -> Option<u64> {
        let after = self.count(&[abi::PERF_SAMPLE_STREAM_ID, abi::PERF_SAMPLE_CPU]);
        self.in_trailer(
            body,
            if self.has(abi::PERF_SAMPLE_IDENTIFIER) {
                Some(0)
            } else {
                self.has(abi::PERF_SAMPLE_ID).then_some(after)
            }?,
        )
    }

    pub fn time_of(&self, body: &[u8], is_sample: bool) -> Option<u64> {
        let before = self.count(&[
            abi::PERF_SAMPLE_IDENTIFIER,
            abi::PERF_SAMPLE_IP,
            abi::PERF_SAMPLE_TID,
        ]);
        let after = self.count(&[
            abi::PERF_SAMPLE_ID,
            abi::PERF_SAMPLE_STREAM_ID,
            abi::PERF_SAMPLE_CPU,
            abi::PERF_SAMPLE_IDENTIFIER,
        ]);
        let time = if is_sample {
            words(body).nth(before)
        } else {
            self.in_trailer(body, after)
        };
        time.filter(|_| self.has(abi::PERF_SAMPLE_TIME))
    }

    /// `None` if it lacks a field that it should have.
    pub fn sample<'a>(&self, body: &'a [u8]) -> Option<Sample<'a>> {
        let mut fields = Fields(body);
        let mut sample = Sample::default();
        let word = |fields: &mut Fields, field, otherwise| {
            if self.has(field) {
                fields.u64()
            } else {
                Some(otherwise)
            }
        };
        word(&mut fields, abi::PERF_SAMPLE_IDENTIFIER, 0)?;
        sample.address = word(&mut fields, abi::PERF_SAMPLE_IP, 0)?;
        sample.task = if self.has(abi::PERF_SAMPLE_TID) {
            Some(fields.task()?)
        } else {
            None
        };
        sample.time = word(&mut fields, abi::PERF_SAMPLE_TIME, 0)?;
        fields.bytes(
            8 * self.count(&[
                abi::PERF_SAMPLE_ADDR,
                abi::PERF_SAMPLE_ID,
                abi::PERF_SAMPLE_STREAM_ID,
                abi::PERF_SAMPLE_CPU,
            ]),
        )?;
        sample.period = word(&mut fields, abi::PERF_SAMPLE_PERIOD, self.rate)?;
        if self.has(abi::PERF_SAMPLE_READ) {
            sample.counts = self.counts(&mut fields)?;
        }
        let entries = word(&mut fields, abi::PERF_SAMPLE_CALLCHAIN, 0)?;
        sample.callchain = fields.bytes(usize::try_from(entries.checked_mul(8)?).ok()?)?;
        if self.has(abi::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size as usize)?;
        }
        if self.has_branches() {
            let entry_words = 3 + u64::from(self.branch_type & HAS_BRANCH_COUNTERS != 0);
            let all = fields
                .u64()?
                .checked_mul(entry_words)?
                .checked_add((self.branch_type & HAS_HARDWARE_INDEX != 0).into())?;
            fields.bytes(usize::try_from(all.checked_mul(8)?).ok()?)?;
        }
        let width = word(&mut fields, abi::PERF_SAMPLE_REGS_USER, 0)?;
        let registers = fields.bytes(if width == 0 {
            0
        } else {
            8 * self.register_mask.count_ones() as usize
        })?;
        if self.copies_stacks() && width == u64::from(abi::PERF_SAMPLE_REGS_ABI_64) {
            let (stack, is_full) = fields.user_stack().unwrap_or_default();
            sample.copy = Some((registers, stack, is_full));
        }
        Some(sample)
    }

    fn counts(&self, fields: &mut Fields) -> Option<Vec<(u64, u64)>> {
        let has = |part: u32| self.read_format & u64::from(part) != 0;
        let first = fields.u64()?;
        let is_group = has(abi::PERF_FORMAT_GROUP);
        let times = [
            abi::PERF_FORMAT_TOTAL_TIME_ENABLED,
            abi::PERF_FORMAT_TOTAL_TIME_RUNNING,
        ];
        fields.bytes(8 * times.into_iter().filter(|&time| has(time)).count())?;
        let member = |_| {
            let count = if is_group { fields.u64()? } else { first };
            let id = if has(abi::PERF_FORMAT_ID) {
                fields.u64()?
            } else {
                0
            };
            fields
                .bytes(8 * usize::from(has(abi::PERF_FORMAT_LOST)))
                .map(|_| (id, count))
        };
        (0..if is_group { first } else { 1 }).map(member).collect()
    }
}
