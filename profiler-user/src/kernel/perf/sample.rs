//! The parser of `PERF_RECORD_SAMPLE`, for both live rings and `perf.data` files.
//!
//! A sample does not describe itself. The attributes of its event select which fields are present,
//! and the fields come in the fixed order that `perf_event_open(2)` lists. A [`SampleLayout`] holds
//! those attributes.
//!
//! Parsing has two steps, because a live ring mixes the samples of several events. All of
//! lineheat's events share one [`SampleHead`], whose event id then selects the layout of the
//! [`SampleData`].

use super::{
    Attributes,
    fields::{Fields, WORD_BYTES, words},
};
use crate::kernel::changes::Task;
use perf_event_open_sys::bindings as abi;

/// `PERF_SAMPLE_BRANCH_HW_INDEX`: one more word comes before the entries of a branch stack.
const BRANCH_HARDWARE_INDEX: u64 = 1 << 17;
/// `PERF_SAMPLE_BRANCH_COUNTERS`: each entry of a branch stack has one more word.
const BRANCH_COUNTERS: u64 = 1 << 19;
/// An entry of a branch stack holds the source, the target and flags.
const BRANCH_ENTRY_WORDS: u64 = 3;

/// The attributes of an event that decide the layout of its records. The fields are named as in
/// `struct perf_event_attr`.
#[derive(Clone, Copy)]
pub struct SampleLayout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    /// Whether records other than samples end with a `struct sample_id`.
    pub sample_id_all: bool,
}

/// The fields of a sample up to its time. A number that the event does not record is 0.
pub struct SampleHead {
    /// `PERF_SAMPLE_IDENTIFIER`.
    pub event_id: u64,
    pub address: u64,
    pub task: Option<Task>,
    pub time: u64,
}

/// The fields after a sample's time that lineheat uses.
#[derive(Default)]
pub struct SampleData<'a> {
    /// The number of events that the sample stands for.
    pub period: Option<u64>,
    /// `PERF_SAMPLE_READ`: pairs of an event's id and its count so far, one for each member of the
    /// group.
    pub counts: Vec<(u64, u64)>,
    /// The addresses and context markers of the callchain, to be split with [`words`].
    pub callchain: &'a [u8],
    /// The registers in `sample_regs_user`, to be split with [`words`]. A kernel thread and a
    /// 32-bit thread have `None`.
    pub user_registers: Option<&'a [u8]>,
    pub user_stack: Option<UserStack<'a>>,
}

/// The kernel's copy of a thread's user stack.
#[derive(Clone, Copy, Default)]
pub struct UserStack<'a> {
    /// The bytes from the stack pointer up.
    pub bytes: &'a [u8],
    /// Whether the copy reached the size limit, so that the stack may go on beyond it.
    pub is_full: bool,
}

impl SampleLayout {
    /// The layout that [`attributes`](super::attributes) gives every event of lineheat's. An event
    /// may add fields of [`SampleData`].
    pub const COMMON: Self = Self {
        sample_type: (abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME) as u64,
        read_format: 0,
        branch_sample_type: 0,
        sample_regs_user: 0,
        sample_id_all: true,
    };

    pub fn of(attributes: &Attributes) -> Self {
        Self {
            sample_type: attributes.sample_type,
            read_format: attributes.read_format,
            branch_sample_type: attributes.branch_sample_type,
            sample_regs_user: attributes.sample_regs_user,
            sample_id_all: attributes.sample_id_all() != 0,
        }
    }

    /// Whether samples have `field`, which is a `PERF_SAMPLE_*` bit.
    #[inline]
    pub fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// Counts how many of `fields`, a set of `PERF_SAMPLE_*` bits, samples have.
    #[inline]
    fn count(&self, fields: u32) -> usize {
        (self.sample_type & u64::from(fields)).count_ones() as usize
    }

    /// Reads a one-word field, or returns 0 if samples do not have the field.
    #[inline]
    fn word_or_zero(&self, field: u32, fields: &mut Fields) -> Option<u64> {
        if self.has(field) {
            fields.u64()
        } else {
            Some(0)
        }
    }

    /// Reads the start of a sample's body, and leaves `fields` at the input of
    /// [`Self::parse_data`]. Returns `None` if the sample is too short.
    #[inline]
    pub fn parse_head(&self, fields: &mut Fields) -> Option<SampleHead> {
        let event_id = self.word_or_zero(abi::PERF_SAMPLE_IDENTIFIER, fields)?;
        let address = self.word_or_zero(abi::PERF_SAMPLE_IP, fields)?;
        let task = if self.has(abi::PERF_SAMPLE_TID) {
            Some(fields.task()?)
        } else {
            None
        };
        let time = self.word_or_zero(abi::PERF_SAMPLE_TIME, fields)?;
        Some(SampleHead {
            event_id,
            address,
            task,
            time,
        })
    }

    /// Reads the fields that follow the head. Returns `None` if the sample ends before its user
    /// stack.
    pub fn parse_data<'a>(&self, mut fields: Fields<'a>) -> Option<SampleData<'a>> {
        const UNUSED: u32 = abi::PERF_SAMPLE_ADDR
            | abi::PERF_SAMPLE_ID
            | abi::PERF_SAMPLE_STREAM_ID
            | abi::PERF_SAMPLE_CPU;
        let mut data = SampleData::default();
        fields.bytes(WORD_BYTES * self.count(UNUSED))?;
        if self.has(abi::PERF_SAMPLE_PERIOD) {
            data.period = Some(fields.u64()?);
        }
        if self.has(abi::PERF_SAMPLE_READ) {
            data.counts = self.parse_counts(&mut fields)?;
        }
        if self.has(abi::PERF_SAMPLE_CALLCHAIN) {
            let entries = fields.u64()?;
            data.callchain = fields.words(entries)?;
        }
        if self.has(abi::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size as usize)?;
        }
        if self.has(abi::PERF_SAMPLE_BRANCH_STACK) {
            self.skip_branch_stack(&mut fields)?;
        }
        let register_abi = self.word_or_zero(abi::PERF_SAMPLE_REGS_USER, &mut fields)?;
        if register_abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE) {
            let registers = fields.words(self.sample_regs_user.count_ones().into())?;
            if register_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_64) {
                data.user_registers = Some(registers);
            }
        }
        if self.has(abi::PERF_SAMPLE_STACK_USER) {
            data.user_stack = parse_user_stack(&mut fields);
        }
        Some(data)
    }

    /// Reads a `struct read_format`.
    fn parse_counts(&self, fields: &mut Fields) -> Option<Vec<(u64, u64)>> {
        const TIMES: u32 =
            abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING;
        let has = |part: u32| self.read_format & u64::from(part) != 0;
        let is_group = has(abi::PERF_FORMAT_GROUP);
        // A group starts with its number of members, and a lone event with its count.
        let first_word = fields.u64()?;
        let members = if is_group { first_word } else { 1 };
        let time_words = (self.read_format & u64::from(TIMES)).count_ones();
        fields.words(time_words.into())?;
        let mut counts = Vec::new();
        for _ in 0..members {
            let count = if is_group { fields.u64()? } else { first_word };
            let id = if has(abi::PERF_FORMAT_ID) {
                fields.u64()?
            } else {
                0
            };
            if has(abi::PERF_FORMAT_LOST) {
                fields.u64()?;
            }
            counts.push((id, count));
        }
        Some(counts)
    }

    fn skip_branch_stack(&self, fields: &mut Fields) -> Option<()> {
        let entries = fields.u64()?;
        if self.branch_sample_type & BRANCH_HARDWARE_INDEX != 0 {
            fields.u64()?;
        }
        let has_counters = self.branch_sample_type & BRANCH_COUNTERS != 0;
        let entry_words = BRANCH_ENTRY_WORDS + u64::from(has_counters);
        fields.words(entries.checked_mul(entry_words)?)?;
        Some(())
    }

    /// Returns the event id in a sample's body, without parsing the rest.
    pub fn sample_event_id(&self, body: &[u8]) -> Option<u64> {
        const BEFORE_ID: u32 = abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_ADDR;
        if self.has(abi::PERF_SAMPLE_IDENTIFIER) {
            words(body).next()
        } else if self.has(abi::PERF_SAMPLE_ID) {
            words(body).nth(self.count(BEFORE_ID))
        } else {
            None
        }
    }

    /// Returns the time in a sample's body, without parsing the rest.
    #[inline]
    pub fn sample_time(&self, body: &[u8]) -> Option<u64> {
        const BEFORE_TIME: u32 =
            abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID;
        if !self.has(abi::PERF_SAMPLE_TIME) {
            return None;
        }
        Fields(body.get(WORD_BYTES * self.count(BEFORE_TIME)..)?).u64()
    }

    /// Returns the event id in the `sample_id` that ends a record other than a sample.
    pub fn trailer_event_id(&self, record: &[u8]) -> Option<u64> {
        if self.has(abi::PERF_SAMPLE_IDENTIFIER) {
            self.trailer_field(record, abi::PERF_SAMPLE_IDENTIFIER, 0)?
                .u64()
        } else {
            self.trailer_field(record, abi::PERF_SAMPLE_ID, AFTER_TRAILER_ID)?
                .u64()
        }
    }

    /// Returns the time in the `sample_id` that ends a record other than a sample.
    #[inline]
    pub fn trailer_time(&self, record: &[u8]) -> Option<u64> {
        self.trailer_field(record, abi::PERF_SAMPLE_TIME, AFTER_TRAILER_TIME)?
            .u64()
    }

    /// Returns the running thread in the `sample_id` that ends a record other than a sample.
    #[inline]
    pub fn trailer_task(&self, record: &[u8]) -> Option<Task> {
        self.trailer_field(record, abi::PERF_SAMPLE_TID, AFTER_TRAILER_TASK)?
            .task()
    }

    /// Finds `field` by counting back from the end of the record, over the `later_fields` that are
    /// present.
    #[inline]
    fn trailer_field<'a>(
        &self,
        record: &'a [u8],
        field: u32,
        later_fields: u32,
    ) -> Option<Fields<'a>> {
        if !self.sample_id_all || !self.has(field) {
            return None;
        }
        let from_end = WORD_BYTES * (1 + self.count(later_fields));
        let start = record.len().checked_sub(from_end)?;
        Some(Fields(&record[start..]))
    }
}

// A `sample_id` holds, in this order: TID, TIME, ID, STREAM_ID, CPU and IDENTIFIER.
const AFTER_TRAILER_ID: u32 =
    abi::PERF_SAMPLE_STREAM_ID | abi::PERF_SAMPLE_CPU | abi::PERF_SAMPLE_IDENTIFIER;
const AFTER_TRAILER_TIME: u32 = abi::PERF_SAMPLE_ID | AFTER_TRAILER_ID;
const AFTER_TRAILER_TASK: u32 = abi::PERF_SAMPLE_TIME | AFTER_TRAILER_TIME;

/// Reads the size of a buffer, the buffer, and how much of it the kernel filled. Returns `None` if
/// the kernel copied no stack, in which case it writes only a size of 0.
fn parse_user_stack<'a>(fields: &mut Fields<'a>) -> Option<UserStack<'a>> {
    let capacity = usize::try_from(fields.u64()?).ok()?;
    if capacity == 0 {
        return None;
    }
    let buffer = fields.bytes(capacity)?;
    let used = usize::try_from(fields.u64()?).ok()?;
    Some(UserStack {
        bytes: buffer.get(..used)?,
        is_full: used == capacity,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Process 7 and thread 8, as one word.
    const TASK: u64 = 8 << 32 | 7;

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn common_with(fields: u32) -> SampleLayout {
        SampleLayout {
            sample_type: SampleLayout::COMMON.sample_type | u64::from(fields),
            sample_regs_user: 0b101,
            ..SampleLayout::COMMON
        }
    }

    #[test]
    fn every_field_is_found_behind_the_ones_that_are_skipped() {
        let mut layout = common_with(
            abi::PERF_SAMPLE_CPU
                | abi::PERF_SAMPLE_PERIOD
                | abi::PERF_SAMPLE_READ
                | abi::PERF_SAMPLE_CALLCHAIN
                | abi::PERF_SAMPLE_RAW
                | abi::PERF_SAMPLE_BRANCH_STACK
                | abi::PERF_SAMPLE_REGS_USER
                | abi::PERF_SAMPLE_STACK_USER,
        );
        layout.read_format = (abi::PERF_FORMAT_GROUP | abi::PERF_FORMAT_ID).into();
        layout.branch_sample_type = BRANCH_HARDWARE_INDEX;
        let head = [5, 0x1000, TASK, 99].as_slice();
        let cpu_and_period = &[1, 250];
        let counts = &[2, 10, 5, 20, 6];
        let callchain = &[2, 0xa, 0xb];
        let raw = &[4];
        let branches = &[1, 0, 0, 0, 0];
        let registers = &[abi::PERF_SAMPLE_REGS_ABI_64.into(), 11, 12];
        let stack = &[16, 0xc, 0, 8];
        let body = bytes(
            &[
                head,
                cpu_and_period,
                counts,
                callchain,
                raw,
                branches,
                registers,
                stack,
            ]
            .concat(),
        );

        let mut fields = Fields(&body);
        let head = layout.parse_head(&mut fields).unwrap();
        assert_eq!((head.event_id, head.address, head.time), (5, 0x1000, 99));
        assert!(head.task == Some(Task { pid: 7, tid: 8 }));
        assert_eq!(layout.sample_event_id(&body), Some(5));
        assert_eq!(layout.sample_time(&body), Some(99));
        let data = layout.parse_data(fields).unwrap();
        assert_eq!(data.period, Some(250));
        assert_eq!(data.counts, [(5, 10), (6, 20)]);
        assert_eq!(data.callchain, bytes(&[0xa, 0xb]));
        assert_eq!(data.user_registers.unwrap(), bytes(&[11, 12]));
        let stack = data.user_stack.unwrap();
        assert_eq!(stack.bytes, bytes(&[0xc]));
        assert!(!stack.is_full);
    }

    #[test]
    fn only_a_64_bit_thread_has_registers() {
        let layout = common_with(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
        let of_kernel_thread = bytes(&[abi::PERF_SAMPLE_REGS_ABI_NONE.into(), 0]);
        let data = layout.parse_data(Fields(&of_kernel_thread)).unwrap();
        assert!(data.user_registers.is_none() && data.user_stack.is_none());

        let of_32_bit_thread = bytes(&[abi::PERF_SAMPLE_REGS_ABI_32.into(), 11, 12, 8, 0xc, 8]);
        let data = layout.parse_data(Fields(&of_32_bit_thread)).unwrap();
        assert!(data.user_registers.is_none());
        assert!(data.user_stack.unwrap().is_full);
    }

    #[test]
    fn a_length_beyond_the_record_is_refused() {
        let layout = common_with(abi::PERF_SAMPLE_CALLCHAIN);
        for entries in [2, u64::MAX] {
            assert!(layout.parse_data(Fields(&bytes(&[entries, 0xa]))).is_none());
        }
    }

    #[test]
    fn a_trailer_is_read_from_the_end() {
        let mut layout = common_with(abi::PERF_SAMPLE_CPU);
        let record = bytes(&[0xdead, TASK, 99, 1, 5]);
        assert!(layout.trailer_task(&record) == Some(Task { pid: 7, tid: 8 }));
        assert_eq!(layout.trailer_time(&record), Some(99));
        assert_eq!(layout.trailer_event_id(&record), Some(5));
        layout.sample_id_all = false;
        assert_eq!(layout.trailer_time(&record), None);
    }
}
