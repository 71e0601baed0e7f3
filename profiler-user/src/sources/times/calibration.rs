//! Measuring what a probe hit costs on this machine.
//!
//! Before the target starts, lineheat probes two tiny functions of its own and times calls of them.
//! The kernel emulates the first instruction of one, and single-steps that of the other. The BPF
//! program later subtracts these costs from the measured times.

use super::PROGRAM;
use crate::{
    code::Handling,
    elf::{ElfFile, RuntimeAddr},
    kernel::{
        bpf::{Map, Object},
        clock,
        uprobe::{self, Point, ProbeScope, Probes},
    },
    process::procfs,
};
use anyhow::{Context, Result};
use lineheat_records::times::ProbeSite;
use std::{arch::naked_asm, fs, hint::black_box, path::Path};

/// The number of sites that the calibration needs.
pub const SITES: u32 = 2;
/// The number of transitions that it can cause: one from the start to the first site, and four
/// between the two sites.
pub const TRANSITIONS: u32 = 5;

/// The cost is the median of many short batches, so that preemption spoils only a few of them.
const BATCHES: usize = 31;
const HITS_PER_BATCH: u64 = 16;

// SAFETY: the body follows the C calling convention. It changes no register, and returns.
#[unsafe(naked)]
extern "C" fn starts_emulated() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("jmp 2f", "2: ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("b 2f", "2: ret");
}

// SAFETY: the body follows the C calling convention. It changes only scratch registers, and
// returns.
#[unsafe(naked)]
extern "C" fn starts_stepped() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor eax, eax", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, 0", "ret");
}

/// The cost of each kind of hit, in nanoseconds.
pub struct Calibration {
    emulated: u32,
    stepped: u32,
    /// The calibration's own probes. Removing probes is slow, so they stay until the end of the
    /// run.
    pub probes: Probes,
}

impl Calibration {
    /// Measures the real BPF program, using the sites from `first_site` on.
    pub fn run(object: &Object, sites: &Map<u32, ProbeSite>, first_site: u32) -> Result<Self> {
        let functions: [extern "C" fn(); SITES as usize] = [starts_emulated, starts_stepped];
        let elf = ElfFile::open(Path::new("/proc/self/exe"))
            .context("cannot open lineheat's own file; mount /proc")?;
        let maps = fs::read("/proc/self/maps")?;
        let mut points = Vec::new();
        for (site, function) in (first_site..).zip(functions) {
            let address = RuntimeAddr(function as usize as u64);
            let mapping = procfs::executable_mappings(&maps)
                .find(|mapping| mapping.addresses.contains(&address));
            let mapping = mapping.context("cannot find lineheat's own code in /proc/self/maps")?;
            points.push(Point {
                offset: address.offset_in(mapping.addresses.start, mapping.offset),
                cookie: site.into(),
            });
            sites.insert(&site, &ProbeSite::PLAIN)?;
        }
        let probes = uprobe::attach(
            object,
            PROGRAM,
            &elf,
            &points,
            ProbeScope::Processes(&[std::process::id()]),
        )?;
        let [emulated, stepped] = functions.map(nanoseconds_per_call);
        log::info!(
            "a probe costs {emulated} ns where the kernel emulates the instruction, and {stepped} ns where it steps"
        );
        Ok(Self {
            emulated,
            stepped,
            probes,
        })
    }

    /// Returns the cost of one hit, in nanoseconds.
    pub fn cost(&self, handling: Handling) -> u32 {
        if handling == Handling::Emulated {
            self.emulated
        } else {
            self.stepped
        }
    }
}

fn nanoseconds_per_call(function: extern "C" fn()) -> u32 {
    let mut batches = [(); BATCHES].map(|()| {
        let start = clock::now();
        for _ in 0..HITS_PER_BATCH {
            black_box(function)();
        }
        clock::now() - start
    });
    batches.sort_unstable();
    (batches[BATCHES / 2] / HITS_PER_BATCH) as u32
}
