//! Accounts for each record that reaches user space.

use super::{Settings, hits, kernel::KernelCounts};
use crate::{
    collect::Recorder,
    elf::RuntimeAddr,
    kernel::perf::records::{self, Record, Sample},
    process::{Change, Processes},
    profile::{Cut, Key, LocationId, Place},
    unwind::{Frame, Registers, StackCopy, Unwinder},
};
use lineheat_records::sampler::Hits;
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;

pub struct Reader<'a> {
    pub settings: &'a Settings,
    pub metric_by_id: FxHashMap<u64, usize>,
    pub processes: Processes,
    pub kernel: Option<KernelCounts>,
    pub unwinder: Option<Unwinder>,
    /// Room for one stack, innermost first.
    pub frames: Vec<LocationId>,
    pub was_throttled: bool,
    /// When counting started.
    pub start: u64,
}

impl Reader<'_> {
    pub fn read(&mut self, bytes: &[u8], recorder: &mut Recorder) {
        match records::parse(bytes) {
            Some(Record::Sample(mut sample)) => match (self.metric_by_id.get(&sample.event), &mut self.kernel) {
                (Some(&metric), _) => self.sample(metric, sample, recorder),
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
            Some(Record::Throttled) => self.was_throttled = true,
            Some(Record::Other) | None => {}
        }
    }

    fn sample(&mut self, metric: usize, mut sample: Sample, recorder: &mut Recorder) {
        let weight = self.settings.events[metric].is_weighted().then(|| sample.rest.u64()).flatten().unwrap_or(0);
        let (task, time) = (sample.task, sample.time.saturating_sub(self.start));
        if let Some((place, cut)) = self.place_of(metric, sample, recorder) {
            let builder = &mut recorder.builder;
            let key = Key { cut, ..Key::of(place, Some(self.processes.thread_id(task, &mut builder.profile))) };
            hits::add(builder, key, metric, Hits { samples: 1, weight }, Some(time));
        }
    }

    /// `None` for a sample that is not the target's.
    fn place_of(&mut self, metric: usize, mut sample: Sample, recorder: &mut Recorder) -> Option<(Place, Option<Cut>)> {
        let process = self.processes.followed(sample.task)?;
        let is_scheduling = self.settings.events[metric].is_scheduling();
        let has_registers = is_scheduling || self.unwinder.is_some();
        let registers =
            has_registers.then(|| sample.rest.user_registers()).flatten().flatten().map(Registers::from_perf);
        let address = match registers {
            _ if sample.in_user_code => sample.address,
            Some(registers) if is_scheduling => RuntimeAddr(registers.pc),
            _ => return Some((Place::Kernel, None)),
        };
        let Some(mapping) = process.mappings.at(address) else {
            return Some((Place::Unknown, None));
        };
        if mapping.code.module.get().is_none() && !self.processes.covers(&mapping.code) {
            return None;
        }
        let leaf = recorder.location(&mapping.code, mapping.offset_of(address));
        self.frames.clear();
        let cut = match (&mut self.unwinder, registers.zip(sample.rest.user_stack())) {
            (None, _) => None,
            (Some(_), None) => Some(Cut::Unwind),
            (Some(unwinder), Some((registers, (bytes, is_partial)))) => {
                let copy = StackCopy { start: registers.sp, bytes, is_partial };
                let visit = |code: &_, offset| {
                    self.frames.push(recorder.location(code, offset));
                    ControlFlow::Continue(())
                };
                unwinder.walk(Frame { registers, has_called: false }, &copy, &process.mappings, visit).err()
            }
        };
        // A precise event's address can differ from the one in the registers.
        let callers = recorder.stack(self.frames.get(1..).unwrap_or_default());
        Some((Place::Stack(recorder.builder.stack(callers, leaf)), cut))
    }
}
