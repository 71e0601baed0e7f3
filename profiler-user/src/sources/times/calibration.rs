//! What a probe costs on this machine, measured on two functions of lineheat's own.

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
use lineheat_records::times::Site;
use std::{arch::naked_asm, fs, hint::black_box, path::Path};

pub const SITES: u32 = 2;
/// From the start to the first site, and from either site to either.
pub const TRANSITIONS: u32 = 5;

/// Short batches and their median, so that being preempted spoils only a few.
const BATCHES: usize = 31;
const HITS_IN_A_BATCH: u64 = 16;

#[unsafe(naked)]
extern "C" fn starts_emulated() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("jmp 2f", "2: ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("b 2f", "2: ret");
}

#[unsafe(naked)]
extern "C" fn starts_stepped() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor eax, eax", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, 0", "ret");
}

pub struct Calibration {
    emulated: u32,
    stepped: u32,
    /// Removing them takes a while, which is better spent at the end.
    pub probes: Probes,
}

impl Calibration {
    /// Runs the real program, with the sites from `first_site` on.
    pub fn run(object: &Object, sites: &Map<u32, Site>, first_site: u32) -> Result<Self> {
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
            sites.insert(
                &site,
                &Site {
                    roles: 0,
                    line: 0,
                    cost: 0,
                    function: 0,
                },
            )?;
        }
        let probes = uprobe::attach(
            object,
            PROGRAM,
            &elf,
            &points,
            ProbeScope::Processes(&[std::process::id()]),
        )?;
        let [emulated, stepped] = functions.map(nanoseconds_a_call);
        log::info!(
            "a probe costs {emulated} ns where the kernel emulates the instruction, and {stepped} ns where it steps"
        );
        Ok(Self {
            emulated,
            stepped,
            probes,
        })
    }

    /// In nanoseconds.
    pub fn cost(&self, handling: Handling) -> u32 {
        if handling == Handling::Emulated {
            self.emulated
        } else {
            self.stepped
        }
    }
}

fn nanoseconds_a_call(function: extern "C" fn()) -> u32 {
    let mut batches = [(); BATCHES].map(|()| {
        let start = clock::now();
        (0..HITS_IN_A_BATCH).for_each(|_| black_box(function)());
        clock::now() - start
    });
    (*batches.select_nth_unstable(BATCHES / 2).1 / HITS_IN_A_BATCH) as u32
}
