//! The events of a `perf.data` file: what each one measures, and how its records are laid out.

pub use crate::kernel::perf::words;

use crate::{
    kernel::perf::{SampleLayout, UserStack, records::Fields},
    process::Task,
};
use lineheat_model::profile::{Accuracy, Metric, Period, Unit};
use perf_event_open_sys::bindings as abi;

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// The position of each field in `struct perf_event_attr`, in 64-bit words.
mod attribute {
    pub const TYPE_AND_SIZE: usize = 0;
    pub const CONFIG: usize = 1;
    pub const PERIOD_OR_FREQUENCY: usize = 2;
    pub const SAMPLE_TYPE: usize = 3;
    pub const READ_FORMAT: usize = 4;
    pub const FLAGS: usize = 5;
    pub const BRANCH_SAMPLE_TYPE: usize = 9;
    pub const SAMPLE_REGS_USER: usize = 10;
}

/// The bits of the attributes' flags.
mod flag {
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
}

/// An event that perf recorded.
pub struct Event {
    pub name: Option<String>,
    /// The ids that this event's records carry. perf opens an event once for each CPU or thread.
    pub ids: Vec<u64>,
    /// Which user registers the samples hold.
    pub register_mask: u64,
    kind: u32,
    config: u64,
    /// A frequency if `flags` has `flag::FREQUENCY`, and otherwise a period.
    rate: u64,
    flags: u64,
    layout: SampleLayout,
}

/// A sample of a recorded event. A number that the event does not record is 0.
pub struct Sample<'a> {
    pub address: u64,
    pub task: Option<Task>,
    pub time: u64,
    /// The number of events that the sample stands for.
    pub period: u64,
    /// If the event samples for a group: each member's id and its count so far.
    pub counts: Vec<(u64, u64)>,
    pub callchain: &'a [u8],
    /// The input for DWARF unwinding, which only a 64-bit thread has: the user registers, the copy
    /// of the stack, and whether that copy reached its size limit.
    pub copy: Option<(&'a [u8], &'a [u8], bool)>,
}

impl Event {
    /// Parses a `struct perf_event_attr` and a list of ids. An older perf wrote a shorter
    /// structure, whose missing fields count as 0.
    pub fn new(attributes: &[u8], ids: &[u8]) -> Self {
        let word = |index| words(attributes).nth(index).unwrap_or(0);
        let flags = word(attribute::FLAGS);
        let layout = SampleLayout {
            sample_type: word(attribute::SAMPLE_TYPE),
            read_format: word(attribute::READ_FORMAT),
            branch_sample_type: word(attribute::BRANCH_SAMPLE_TYPE),
            sample_regs_user: word(attribute::SAMPLE_REGS_USER),
            sample_id_all: flags & flag::SAMPLE_ID_ALL != 0,
        };
        Self {
            name: None,
            ids: words(ids).collect(),
            register_mask: layout.sample_regs_user,
            kind: word(attribute::TYPE_AND_SIZE) as u32,
            config: word(attribute::CONFIG),
            rate: word(attribute::PERIOD_OR_FREQUENCY),
            flags,
            layout,
        }
    }

    fn is_software(&self, config: u32) -> bool {
        self.kind == abi::PERF_TYPE_SOFTWARE && self.config == u64::from(config)
    }

    fn is_clock(&self) -> bool {
        self.is_software(abi::PERF_COUNT_SW_CPU_CLOCK)
            || self.is_software(abi::PERF_COUNT_SW_TASK_CLOCK)
    }

    /// Whether the event takes no samples, and only reports forks, mappings and the like.
    pub fn is_dummy(&self) -> bool {
        self.is_software(abi::PERF_COUNT_SW_DUMMY)
    }

    pub fn sees_kernel(&self) -> bool {
        self.flags & flag::EXCLUDE_KERNEL == 0
    }

    pub fn has_callers(&self) -> bool {
        self.layout.has(abi::PERF_SAMPLE_CALLCHAIN)
    }

    pub fn copies_stacks(&self) -> bool {
        self.layout.has(abi::PERF_SAMPLE_STACK_USER)
    }

    pub fn has_branches(&self) -> bool {
        self.layout.has(abi::PERF_SAMPLE_BRANCH_STACK)
    }

    /// Returns a metric that counts samples if they all have one period, and otherwise sums their
    /// periods.
    pub fn metric(&self) -> Metric {
        let name = self.name.clone().unwrap_or_else(|| self.default_name());
        match self.fixed_period() {
            Some(period) => Metric {
                accuracy: Accuracy::Sampled(period),
                ..Metric::exact(&name, Unit::named("samples"))
            },
            None => Metric {
                accuracy: Accuracy::Weighted {
                    samples: 0,
                    events: 0,
                },
                ..Metric::exact(&name, Unit::named("events"))
            },
        }
    }

    /// Returns the period of every sample, or `None` if each sample has a weight of its own.
    fn fixed_period(&self) -> Option<Period> {
        if self.rate == 0 || self.layout.has(abi::PERF_SAMPLE_READ) {
            return None;
        }
        let is_frequency = self.flags & flag::FREQUENCY != 0;
        if self.is_clock() {
            // The kernel turns a clock's frequency into a fixed period.
            let nanoseconds = if is_frequency {
                (NANOSECONDS_PER_SECOND / self.rate).max(1)
            } else {
                self.rate
            };
            return Some(Period::Nanoseconds(nanoseconds));
        }
        if is_frequency || self.layout.has(abi::PERF_SAMPLE_PERIOD) {
            return None;
        }
        Some(Period::Events(self.rate))
    }

    /// Names an event that the file does not name, as when perf was killed.
    fn default_name(&self) -> String {
        if self.is_clock() {
            "cpu-clock".to_owned()
        } else if self.kind == abi::PERF_TYPE_HARDWARE
            && self.config == u64::from(abi::PERF_COUNT_HW_CPU_CYCLES)
        {
            "cycles".to_owned()
        } else {
            format!("event-{}-{:#x}", self.kind, self.config)
        }
    }

    /// Returns the event id in a sample. perf puts the id in the same place for all events of a
    /// file, so any event can be asked.
    pub fn id_of_sample(&self, body: &[u8]) -> Option<u64> {
        self.layout.sample_event_id(body)
    }

    /// Returns the event id in a kernel record that is not a sample. Any event of the file can be
    /// asked.
    pub fn id_of_trailer(&self, body: &[u8]) -> Option<u64> {
        self.layout.trailer_event_id(body)
    }

    /// Returns the time of one of this event's records, if the event records times.
    pub fn time_of(&self, body: &[u8], is_sample: bool) -> Option<u64> {
        if is_sample {
            self.layout.sample_time(body)
        } else {
            self.layout.trailer_time(body)
        }
    }

    /// Parses one of this event's samples. Returns `None` if the sample is too short for its
    /// fields.
    pub fn sample<'a>(&self, body: &'a [u8]) -> Option<Sample<'a>> {
        let mut fields = Fields(body);
        let head = self.layout.parse_head(&mut fields)?;
        let data = self.layout.parse_data(fields)?;
        let UserStack { bytes, is_full } = data.user_stack.unwrap_or_default();
        let copy = match data.user_registers {
            Some(registers) if self.copies_stacks() => Some((registers, bytes, is_full)),
            _ => None,
        };
        Some(Sample {
            address: head.address,
            task: head.task,
            time: head.time,
            period: data.period.unwrap_or(self.rate),
            counts: data.counts,
            callchain: data.callchain,
            copy,
        })
    }
}
