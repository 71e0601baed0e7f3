//! What differs among CPUs' counters: kinds of core, precision, and taking turns.

use super::Event;
use crate::kernel::perf::{self, Attributes, Opened};
use perf_event_open_sys::bindings as abi;
use std::{fs, io, path::Path};

const BEST_PRECISION: u8 = 3;

/// The PMUs of a machine that has several kinds of core: each one's type, and its CPUs.
pub struct Cores(Vec<(u32, Vec<u32>)>);

impl Cores {
    pub fn of_this_machine() -> Self {
        Self::read(Path::new("/sys/bus/event_source/devices"))
    }

    fn read(devices: &Path) -> Self {
        // Only a core's PMU has a file of this name.
        let pmu = |entry: fs::DirEntry| {
            let read = |name| fs::read_to_string(entry.path().join(name)).ok();
            Some((
                read("type")?.trim().parse().ok()?,
                perf::parse_cpus(&read("cpus")?)?,
            ))
        };
        let pmus: Vec<_> = fs::read_dir(devices)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(pmu)
            .collect();
        Self(if pmus.len() > 1 { pmus } else { Vec::new() })
    }

    /// The ways to ask for `event` on `cpu`, best first. Each PMU refuses some of them.
    pub fn variants(&self, event: &Event, plain: Attributes, cpu: Option<u32>) -> Vec<Attributes> {
        if !event.is_hardware() {
            return vec![plain];
        }
        let pmu = self
            .0
            .iter()
            .find(|(_, cpus)| cpu.is_some_and(|cpu| cpus.contains(&cpu)));
        let for_this_core = pmu.and_then(|&(pmu, _)| match event.kind {
            abi::PERF_TYPE_RAW => Some(Attributes {
                type_: pmu,
                ..plain
            }),
            abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE
                if plain.config >> abi::PERF_PMU_TYPE_SHIFT == 0 =>
            {
                Some(Attributes {
                    config: plain.config | u64::from(pmu) << abi::PERF_PMU_TYPE_SHIFT,
                    ..plain
                })
            }
            _ => None,
        });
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

/// The share of the time in which an event had a counter. With more events than counters, they take turns.
pub fn share_counted<'a>(
    opened: impl Iterator<Item = &'a Opened>,
    is_per_thread: bool,
) -> io::Result<f64> {
    let mut enabled = 0.0;
    let mut running = 0.0;
    let mut cpus = Vec::new();
    for Opened { cpu, event, .. } in opened {
        let reading = event.read()?;
        enabled = enabled + reading.enabled as f64;
        running = running + reading.running as f64;
        cpus.push(*cpu);
    }
    cpus.dedup();
    // A thread's event for one CPU stays enabled while the thread runs on another.
    let possible = enabled
        / if is_per_thread {
            cpus.len() as f64
        } else {
            1.0
        };
    Ok(if possible > 0.0 {
        running / possible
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
