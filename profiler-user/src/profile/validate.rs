//! What must hold of a profile that was read from a file, for nothing to panic on it.

use super::{Id, Period, Profile};
use rustc_hash::FxHashSet;

/// Far above what any capture records.
const DEEPEST_STACK: u32 = 1 << 16;

impl Profile {
    /// Fails with what is wrong.
    pub fn validate(&self) -> Result<(), &'static str> {
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(fault) };
        let names: FxHashSet<&String> = self.metrics.iter().map(|metric| &metric.name).collect();
        require(!names.is_empty() && names.len() == self.metrics.len(), "its metrics are missing or repeated")?;
        let is_zero = |period| matches!(period, Period::Nanoseconds(0) | Period::Events(0) | Period::Hertz(0));
        require(!self.metrics.iter().filter_map(|metric| metric.period).any(is_zero), "a period is zero")?;
        let is_hex = |id: &str| !id.is_empty() && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        require(self.modules.iter().all(|module| is_hex(&module.id)), "a module's id is not in hex")?;
        require(self.files.iter().all(|file| self.modules.holds(file.module)), "a file has no module")?;
        for location in self.locations.iter() {
            require(self.modules.holds(location.module) && !location.frames.is_empty(), "a location is incomplete")?;
            for frame in &location.frames {
                require(frame.function.is_none_or(|id| self.functions.holds(id)), "a frame has no function")?;
                require(frame.file.is_none_or(|id| self.files.holds(id)), "a frame has no file")?;
            }
        }
        let mut depths: Vec<u32> = Vec::with_capacity(self.stacks.len());
        for node in self.stacks.iter() {
            let depth = node.caller.map_or(Some(&0), |caller| depths.get(caller.index())).ok_or("a stack loops")? + 1;
            require(self.locations.holds(node.location) && depth <= DEEPEST_STACK, "a stack is malformed")?;
            depths.push(depth);
        }
        for sample in &self.samples {
            let is_whole = self.stacks.holds(sample.stack) && self.threads.holds(sample.thread);
            require(is_whole && sample.values.len() == self.metrics.len(), "a sample is incomplete")?;
        }
        require(self.flow.as_ref().is_none_or(|flow| flow.fits(self)), "its control flow is malformed")?;
        require(self.grand_total() <= i64::MAX as u128, "its values are too large to add up")
    }

    /// The sum of all values of all metrics, which bounds every other sum.
    pub fn grand_total(&self) -> u128 {
        let unlocated = self.metrics.iter().flat_map(|metric| [metric.kernel, metric.unknown, metric.lost]);
        self.samples.iter().flat_map(|sample| &sample.values).copied().chain(unlocated).map(u128::from).sum()
    }
}
