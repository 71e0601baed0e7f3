//! Events on every CPU that write to one set of rings.

use super::{Attributes, PerfEvent, Ring};
use std::io;

/// The smallest ring that still holds two of the largest records.
const SMALLEST_RING: usize = 128 << 10;

/// The threads that an event observes.
#[derive(Clone, PartialEq)]
pub enum EventScope {
    Everything,
    /// These threads, and whatever they start.
    Threads(Vec<u32>),
}

/// An event that is open on one CPU.
pub struct OpenEvent {
    pub cpu: u32,
    pub event: PerfEvent,
    /// Whether a sample has the address of the instruction that caused the event, with no skid.
    pub is_precise: bool,
}

/// One ring for each of `cpus`, in the same order, and the events that write to those rings.
pub struct Stream {
    pub events: Vec<OpenEvent>,
    pub rings: Vec<Ring>,
    pub cpus: Vec<u32>,
}

impl Stream {
    /// Makes rings of `size` bytes, or smaller ones if that much memory cannot be locked. Given the
    /// size of a ring, `wake_at` returns the number of bytes at which the ring becomes readable.
    pub fn new(cpus: &[u32], mut size: usize, wake_at: fn(usize) -> usize) -> io::Result<Self> {
        loop {
            let rings = cpus.iter().map(|&cpu| Ring::new(cpu, size, wake_at(size)));
            match rings.collect() {
                Ok(rings) => {
                    return Ok(Self {
                        events: Vec::new(),
                        rings,
                        cpus: cpus.to_vec(),
                    });
                }
                Err(error)
                    if error.kind() == io::ErrorKind::OutOfMemory && size > SMALLEST_RING =>
                {
                    size /= 2
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Opens an event on each CPU that supports it, and returns the new events.
    pub fn add(&mut self, attributes: Attributes, scope: &EventScope) -> io::Result<&[OpenEvent]> {
        self.add_best(|_| vec![attributes], scope)
    }

    /// Like [`Self::add`], but opens the first of the `variants` that each CPU accepts.
    pub fn add_best(
        &mut self,
        variants: impl Fn(u32) -> Vec<Attributes>,
        scope: &EventScope,
    ) -> io::Result<&[OpenEvent]> {
        let threads: Vec<Option<u32>> = match scope {
            EventScope::Everything => vec![None],
            EventScope::Threads(threads) => threads.iter().copied().map(Some).collect(),
        };
        let first = self.events.len();
        let mut skipped = None;
        for (&cpu, ring) in self.cpus.iter().zip(&self.rings) {
            let mut variants = variants(cpu);
            for variant in &mut variants {
                variant.set_inherit(u64::from(*scope != EventScope::Everything));
            }
            for &thread in &threads {
                match PerfEvent::open_best(&variants, thread, Some(cpu)) {
                    Ok((event, attributes)) => {
                        // The other threads need not try the variants that this CPU has refused.
                        variants = vec![attributes];
                        event.write_to(ring)?;
                        self.events.push(OpenEvent {
                            cpu,
                            event,
                            is_precise: attributes.precise_ip() != 0,
                        });
                    }
                    Err(error) if is_target_missing(&error) => skipped = Some(error),
                    Err(error) => return Err(error),
                }
            }
        }
        match skipped {
            Some(error) if self.events.len() == first => Err(error),
            _ => Ok(&self.events[first..]),
        }
    }

    /// Returns how many of the event's records were lost because the ring was full.
    ///
    /// Recent kernels also count a few records as lost while the ring is empty. Nothing shows that
    /// those records were the target's, so they are left out.
    pub fn lost_records(&self, opened: &OpenEvent) -> io::Result<u64> {
        let lost = opened.event.read()?.lost;
        let mut rings = self.cpus.iter().zip(&self.rings);
        let was_half_full = rings.any(|(&cpu, ring)| cpu == opened.cpu && ring.was_half_full);
        if lost == 0 || was_half_full {
            return Ok(lost);
        }
        log::info!(
            "cpu {}: the kernel skipped {lost} samples, though there was room for them",
            opened.cpu
        );
        Ok(0)
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        for opened in &self.events {
            opened.event.set_enabled(enabled)?;
        }
        Ok(())
    }
}

/// Whether an event failed to open because the thread has ended, the CPU is offline, or the CPU is
/// a kind of core without that event.
fn is_target_missing(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ESRCH | libc::ENODEV | libc::ENOENT)
    )
}
