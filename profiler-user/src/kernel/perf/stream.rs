//! Events on every CPU that write to one set of rings.

use super::{Attributes, PerfEvent, Ring};
use std::io;

/// The smallest ring that still holds two of the largest records.
const SMALLEST_RING: usize = 128 << 10;

/// Whose activity events see.
#[derive(Clone, PartialEq)]
pub enum EventScope {
    Everything,
    /// These threads, and whatever they start.
    Threads(Vec<u32>),
}

pub struct Opened {
    pub cpu: u32,
    pub event: PerfEvent,
    /// Whether a sample names the very instruction, and not where the interrupt came.
    pub is_precise: bool,
}

pub struct Stream {
    pub events: Vec<Opened>,
    pub rings: Vec<Ring>,
    pub cpus: Vec<u32>,
}

impl Stream {
    /// Makes rings of `size`, or smaller if that much memory cannot be locked.
    /// `wake_at` turns the size into the fill at which a ring is readable.
    pub fn new(cpus: &[u32], mut size: usize, wake_at: fn(usize) -> usize) -> io::Result<Self> {
        loop {
            match cpus
                .iter()
                .map(|&cpu| Ring::new(cpu, size, wake_at(size)))
                .collect()
            {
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

    /// Opens an event on each CPU that has it, and returns those.
    pub fn add(&mut self, attributes: Attributes, scope: &EventScope) -> io::Result<&[Opened]> {
        self.add_best(|_| vec![attributes], scope)
    }

    /// The same, with the first of each CPU's `variants` that opens.
    pub fn add_best(
        &mut self,
        variants: impl Fn(u32) -> Vec<Attributes>,
        scope: &EventScope,
    ) -> io::Result<&[Opened]> {
        let threads: Vec<Option<u32>> = match scope {
            EventScope::Everything => vec![None],
            EventScope::Threads(threads) => threads.iter().copied().map(Some).collect(),
        };
        let first = self.events.len();
        let mut skipped = None;
        for (&cpu, ring) in self.cpus.iter().zip(&self.rings) {
            let mut variants = variants(cpu);
            variants
                .iter_mut()
                .for_each(|one| one.set_inherit(u64::from(*scope != EventScope::Everything)));
            for &thread in &threads {
                match PerfEvent::open_best(&variants, thread, Some(cpu)) {
                    Ok((event, attributes)) => {
                        variants = vec![attributes];
                        event.write_to(ring)?;
                        self.events.push(Opened {
                            cpu,
                            event,
                            is_precise: attributes.precise_ip() != 0,
                        });
                    }
                    // The thread has ended, the CPU has gone offline, or it is another kind of core.
                    Err(error)
                        if matches!(
                            error.raw_os_error(),
                            Some(libc::ESRCH | libc::ENODEV | libc::ENOENT)
                        ) =>
                    {
                        skipped = Some(error);
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        match skipped {
            Some(error) if self.events.len() == first => Err(error),
            _ => Ok(&self.events[first..]),
        }
    }

    /// The event's records that found no room. Recent kernels also report a few as
    /// lost while the ring is empty, with nothing to say that they were the target's.
    pub fn overflow(&self, opened: &Opened) -> io::Result<u64> {
        let lost = opened.event.read()?.lost;
        if lost == 0
            || self
                .cpus
                .iter()
                .zip(&self.rings)
                .any(|(&cpu, ring)| cpu == opened.cpu && ring.was_crowded)
        {
            return Ok(lost);
        }
        log::info!(
            "cpu {}: the kernel skipped {lost} samples, though there was room for them",
            opened.cpu
        );
        Ok(0)
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        self.events
            .iter()
            .try_for_each(|opened| opened.event.set_enabled(enabled))
    }
}
