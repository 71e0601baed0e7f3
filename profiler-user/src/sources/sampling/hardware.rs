//! Adapting a hardware event to the CPU: its kind of core, the precision that it supports, and
//! multiplexing.

use super::Event;
use crate::kernel::perf::{self, Attributes, OpenEvent};
use perf_event_open_sys::bindings as abi;
use std::{fs, io, path::Path};

/// The highest `precise_ip`, which asks for no skid at all.
const BEST_PRECISION: u8 = 3;

/// The PMUs of a hybrid machine, which has several kinds of core. The list is empty on any other
/// machine.
pub struct Cores(Vec<CorePmu>);

/// The performance monitoring unit of one kind of core.
struct CorePmu {
    /// The event type that selects this PMU.
    kind: u32,
    cpus: Vec<u32>,
}

impl CorePmu {
    /// Reads a PMU's directory in sysfs. Only the PMU of a core has a `cpus` file there.
    fn read(directory: &Path) -> Option<Self> {
        let read = |name| fs::read_to_string(directory.join(name)).ok();
        Some(Self {
            kind: read("type")?.trim().parse().ok()?,
            cpus: perf::parse_cpus(&read("cpus")?)?,
        })
    }

    /// Directs an event to this PMU. Returns `None` if the event names a PMU already.
    fn direct(&self, mut attributes: Attributes) -> Option<Attributes> {
        let names_pmu = attributes.config >> abi::PERF_PMU_TYPE_SHIFT != 0;
        match attributes.type_ {
            abi::PERF_TYPE_RAW => attributes.type_ = self.kind,
            abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE if !names_pmu => {
                attributes.config |= u64::from(self.kind) << abi::PERF_PMU_TYPE_SHIFT;
            }
            _ => return None,
        }
        Some(attributes)
    }
}

impl Cores {
    pub fn of_this_machine() -> Self {
        Self::read(Path::new("/sys/bus/event_source/devices"))
    }

    fn read(devices: &Path) -> Self {
        let entries = fs::read_dir(devices).into_iter().flatten().flatten();
        let pmus: Vec<_> = entries
            .filter_map(|entry| CorePmu::read(&entry.path()))
            .collect();
        Self(if pmus.len() > 1 { pmus } else { Vec::new() })
    }

    /// Lists the attributes with which to try `event` on `cpu`, best first. Only opening them shows
    /// which ones the PMU accepts.
    pub fn variants(&self, event: &Event, plain: Attributes, cpu: Option<u32>) -> Vec<Attributes> {
        if !event.is_hardware() {
            return vec![plain];
        }
        let pmu = cpu.and_then(|cpu| self.0.iter().find(|pmu| pmu.cpus.contains(&cpu)));
        let for_this_core = pmu.and_then(|pmu| pmu.direct(plain));
        let mut variants = Vec::new();
        for mut attributes in for_this_core.into_iter().chain([plain]) {
            for precision in (event.modifiers.min_precision..=BEST_PRECISION).rev() {
                attributes.set_precise_ip(precision.into());
                // Apple's PMU needs guests left out, and some others cannot do that.
                for excludes_guests in [1, 0] {
                    attributes.set_exclude_guest(excludes_guests);
                    variants.push(attributes);
                }
            }
        }
        variants
    }
}

/// Returns the share of the time in which an event had a counter. It is below 1 if the kernel
/// multiplexed more events than there are counters.
pub fn share_counted<'a>(
    opened: impl Iterator<Item = &'a OpenEvent>,
    is_per_thread: bool,
) -> io::Result<f64> {
    let mut enabled = 0.0;
    let mut running = 0.0;
    let mut cpus = Vec::new();
    for OpenEvent { cpu, event, .. } in opened {
        let reading = event.read()?;
        enabled += reading.enabled as f64;
        running += reading.running as f64;
        cpus.push(*cpu);
    }
    cpus.dedup();
    if is_per_thread && !cpus.is_empty() {
        // A thread has one event for each CPU, and all of them are enabled wherever it runs.
        enabled /= cpus.len() as f64;
    }
    Ok(if enabled > 0.0 {
        running / enabled
    } else {
        1.0
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::sampling::events::parse_list;

    #[test]
    fn each_kind_of_core_is_asked_by_its_own_type() {
        let devices = tempfile::tempdir().unwrap();
        for (name, kind, file, cpus) in [
            ("cpu_core", "4\n", "cpus", "0-3\n"),
            ("cpu_atom", "10\n", "cpus", "4-7\n"),
            ("uncore", "12\n", "cpumask", "0\n"),
        ] {
            let pmu = devices.path().join(name);
            fs::create_dir(&pmu).unwrap();
            fs::write(pmu.join("type"), kind)
                .and_then(|()| fs::write(pmu.join(file), cpus))
                .unwrap();
        }
        let variants = |name: &str, cpu| {
            let event = parse_list(name, |_| true).unwrap().remove(0);
            let all = Cores::read(devices.path()).variants(
                &event,
                perf::attributes(event.kind, event.config),
                Some(cpu),
            );
            Vec::from_iter(
                all.iter()
                    .map(|one| (one.type_, one.config, one.precise_ip(), one.exclude_guest())),
            )
        };
        assert_eq!(
            (variants("rc2", 0)[0], variants("rc2", 5)[0]),
            ((4, 0xc2, 3, 1), (10, 0xc2, 3, 1))
        );
        assert_eq!(variants("LLC-loads", 5)[0], (3, 10 << 32 | 2, 3, 1));
        assert_eq!(variants("cycles", 5).last(), Some(&(0, 0, 0, 0)));
        assert_eq!(variants("cycles:pp", 5).last(), Some(&(0, 0, 2, 0)));
        assert_eq!(variants("faults", 5), [(1, 2, 0, 0)]);
    }
}
