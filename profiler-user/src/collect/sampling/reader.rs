//! Accounts for each record that reaches user space.

use super::{Settings, kernel::KernelCounts};
use crate::{
    collect::Recorder,
    elf::RuntimeAddr,
    kernel::perf::records::{self, Record, Sample},
    process::{Change, Processes},
    profile::Cut,
    unwind::{Registers, StackCopy, Unwinder},
};
use rustc_hash::FxHashMap;

pub struct Reader<'a> {
    pub settings: &'a Settings,
    pub metric_by_id: FxHashMap<u64, usize>,
    pub processes: Processes,
    pub recorder: Recorder,
    pub kernel: Option<KernelCounts>,
    pub unwinder: Option<Unwinder>,
    pub throttled: bool,
}

impl Reader<'_> {
    pub fn record(&mut self, bytes: &[u8]) {
        match records::parse(bytes) {
            Some(Record::Sample(mut sample)) => match (self.metric_by_id.get(&sample.event), &mut self.kernel) {
                (Some(&metric), _) => self.sample(metric, sample),
                (None, Some(kernel)) => {
                    if let (Some(_size), Some(global_tid)) = (sample.rest.u32(), sample.rest.u32()) {
                        kernel.introduce(sample.task, global_tid, &mut self.processes);
                    }
                }
                (None, None) => {}
            },
            Some(Record::Change(change)) => {
                if let (Change::Exit(task) | Change::Exec(task, _), Some(kernel)) = (&change, &mut self.kernel) {
                    kernel.forget(*task);
                }
                self.processes.apply(change);
            }
            Some(Record::Throttled) => self.throttled = true,
            Some(Record::Other) | None => {}
        }
    }

    /// Passes on to the kernel what the records so far have changed.
    pub fn settle(&mut self) {
        let changed = std::mem::take(&mut self.processes.changed);
        if let Some(kernel) = &mut self.kernel {
            kernel.decide(&changed, &mut self.processes, &mut self.recorder.builder.profile);
        }
    }

    fn sample(&mut self, metric: usize, mut sample: Sample) {
        let Some(process) = self.processes.followed(sample.task) else {
            return;
        };
        let is_scheduling = self.settings.events[metric].is_scheduling();
        let has_registers = is_scheduling || self.unwinder.is_some();
        let registers =
            has_registers.then(|| sample.rest.user_registers()).flatten().flatten().map(Registers::from_perf);
        let totals = &mut self.recorder.builder.profile.metrics[metric];
        let address = match registers {
            _ if sample.in_user_code => sample.address,
            Some(registers) if is_scheduling => RuntimeAddr(registers.pc),
            _ => return totals.kernel += 1,
        };
        let Some(mapping) = process.mappings.at(address) else {
            return totals.unknown += 1;
        };
        if mapping.code.module.get().is_none() && !self.processes.covers(&mapping.code) {
            return;
        }
        let leaf = self.recorder.location(&mapping.code, mapping.offset_of(address));
        let (callers, cut) = match (&mut self.unwinder, registers.zip(sample.rest.user_stack())) {
            (None, _) => (None, None),
            (Some(_), None) => (None, Some(Cut::Unwind)),
            (Some(unwinder), Some((registers, (bytes, is_partial)))) => {
                let copy = StackCopy { start: registers.sp, bytes, is_partial };
                unwinder.callers(registers, &copy, &process.mappings, &mut self.recorder)
            }
        };
        let builder = &mut self.recorder.builder;
        let thread = self.processes.thread_id(sample.task, &mut builder.profile);
        let stack = builder.stack(callers, leaf);
        builder.values(stack, thread, cut)[metric] += 1;
    }
}
