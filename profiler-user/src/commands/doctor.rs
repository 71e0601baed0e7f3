//! `lineheat doctor`: what this machine allows, and what mends each lack.

use crate::{
    console::{self, printable},
    kernel::{
        self,
        bpf::MultiSupport,
        perf::{self, PerfEvent},
        rights, uprobe,
    },
    locate::{Finder, SearchPaths},
    render::paint,
    session::Context,
    sources::{
        memtrace::live::Engine,
        sampling::{self, events},
    },
};
use anyhow::Result;
use rustix::fs::{Access, access};
use std::path::Path;

const OLDEST_KERNEL: [u32; 3] = [6, 1, 0];

/// A subject, and what is well with it or what it lacks.
type Finding = (&'static str, Result<String, String>);

pub fn run(context: &Context) -> Result<u8> {
    let mut findings = examine_kernel();
    let valgrind = Engine::prepare().map(|_| "for memtrace".to_owned());
    findings.push(("Valgrind", valgrind.map_err(|error| format!("{error:#}"))));
    findings.extend(examine_debuginfod(&Finder::new(
        SearchPaths::default(),
        context.signals.clone(),
    )));
    console::print(|out| {
        findings.iter().try_for_each(|(subject, finding)| {
            let (mark, text) = match finding {
                Ok(text) => (context.screen.paint(paint::GREEN, "ok"), text),
                Err(text) => (context.screen.paint(paint::RED, "no"), text),
            };
            writeln!(out, "{mark}  {subject:<18} {}", printable(text))
        })
    })?;
    Ok(0)
}

fn examine_kernel() -> Vec<Finding> {
    let release = kernel::release();
    let kernel = match kernel::version() >= OLDEST_KERNEL {
        true => Ok(format!("Linux {release}")),
        false => Err(format!(
            "Linux {release}; upgrade to {}.{} or later",
            OLDEST_KERNEL[0], OLDEST_KERNEL[1]
        )),
    };
    let can_sample = |name: &str, uses: &str| {
        let events = events::parse_list(name, |_| true)?;
        events
            .iter()
            .try_for_each(sampling::check)
            .map(|()| uses.to_owned())
            .map_err(|error| error.to_string())
    };
    let with_remedy = |error: &dyn std::fmt::Display| format!("{error}; {}", rights::bpf_remedy());
    let system_wide = PerfEvent::open(perf::dummy(), None, perf::online_cpus().first().copied());
    let system_wide = system_wide.map_err(|error| with_remedy(&error));
    // The sampler is of no use without events on every CPU.
    let bpf = sampling::check_bpf()
        .map_err(|error| with_remedy(&error))
        .and(system_wide.as_ref().map_err(Clone::clone));
    let bpf = bpf.map(|_| "the sampler loads".to_owned());
    let paranoia = rights::kernel_setting("perf_event_paranoid")
        .map_or("unknown".to_owned(), |level| level.to_string());
    vec![
        ("kernel", kernel),
        (
            "perf events",
            can_sample(
                "timer.profile",
                &format!("on your own processes (perf_event_paranoid is {paranoia})"),
            ),
        ),
        (
            "system-wide",
            system_wide.map(|_| "-d, kernel hits and short processes".to_owned()),
        ),
        ("BPF", bpf),
        ("uprobes", examine_uprobes()),
        (
            "software events",
            can_sample("page-faults", "such as -e page-faults"),
        ),
        ("hardware events", can_sample("cycles", "such as -e cycles")),
    ]
}

fn examine_uprobes() -> Result<String, String> {
    uprobe::check().map_err(|error| error.to_string())?;
    match uprobe::multi_support() {
        _ if !Path::new("/sys/bus/event_source/devices/uprobe").exists() => {
            Err("this kernel has none; use one built with CONFIG_UPROBE_EVENTS".to_owned())
        }
        MultiSupport::Full => Ok("for times and heap -x".to_owned()),
        _ => Ok("for times and heap -x; Linux 6.10 or later removes them faster".to_owned()),
    }
}

fn examine_debuginfod(finder: &Finder) -> Vec<Finding> {
    let answer = |(url, answer): (String, Result<std::time::Duration, String>)| match answer {
        Ok(time) => Ok(format!("{url} answers in {} ms", time.as_millis())),
        Err(fault) => Err(format!(
            "{url}: {fault}; mend it, or take it out of DEBUGINFOD_URLS"
        )),
    };
    let mut findings: Vec<Finding> = finder
        .check_servers()
        .into_iter()
        .map(|server| ("debuginfod server", answer(server)))
        .collect();
    if findings.is_empty() {
        let remedy = "none is set; run `export DEBUGINFOD_URLS=https://debuginfod.elfutils.org/`, or name your own";
        findings.push(("debuginfod server", Err(remedy.to_owned())));
    }
    let cache = finder.cache_dir();
    let is_writable = cache
        .ancestors()
        .find(|path| path.exists())
        .is_none_or(|path| access(path, Access::WRITE_OK).is_ok());
    findings.push(match is_writable {
        true => ("debuginfod cache", Ok(cache.display().to_string())),
        false => (
            "debuginfod cache",
            Err(format!(
                "{} cannot be written; set DEBUGINFOD_CACHE_PATH",
                cache.display()
            )),
        ),
    });
    findings.extend(
        finder
            .take_warnings()
            .into_iter()
            .map(|warning| ("debuginfod setting", Err(warning))),
    );
    findings
}
