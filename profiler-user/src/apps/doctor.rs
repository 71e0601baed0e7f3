//! `lineheat doctor`: checking what this machine allows, and giving the fix for each thing that is missing.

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
use std::{fmt::Display, path::Path};

const OLDEST_KERNEL: [u32; 3] = [6, 1, 0];

/// The result of a check: a description of what works, or else the problem with its fix.
type Outcome = Result<String, String>;

/// One row of the report.
struct Check {
    subject: &'static str,
    outcome: Outcome,
}

impl Check {
    fn new(subject: &'static str, outcome: Outcome) -> Self {
        Self { subject, outcome }
    }
}

pub fn run(context: &Context) -> Result<u8> {
    let system_wide = check_system_wide();
    let mut checks = vec![
        Check::new("kernel", check_kernel_version()),
        Check::new("perf events", check_own_processes()),
        Check::new("system-wide", system_wide.clone()),
        Check::new("BPF", check_bpf(system_wide)),
        Check::new("uprobes", check_uprobes()),
        Check::new(
            "software events",
            check_event("page-faults", "such as -e page-faults"),
        ),
        Check::new(
            "hardware events",
            check_event("cycles", "such as -e cycles"),
        ),
        Check::new("Valgrind", check_valgrind()),
    ];
    let finder = Finder::new(SearchPaths::default(), context.signals.clone());
    for outcome in check_servers(&finder) {
        checks.push(Check::new("debuginfod server", outcome));
    }
    checks.push(Check::new("debuginfod cache", check_cache(&finder)));
    for warning in finder.take_warnings() {
        checks.push(Check::new("debuginfod setting", Err(warning)));
    }

    console::print(|out| {
        for Check { subject, outcome } in &checks {
            let (mark, text) = match outcome {
                Ok(text) => (context.screen.paint(paint::GREEN, "ok"), text),
                Err(text) => (context.screen.paint(paint::RED, "no"), text),
            };
            writeln!(out, "{mark}  {subject:<18} {}", printable(text))?;
        }
        Ok(())
    })?;
    Ok(0)
}

fn check_kernel_version() -> Outcome {
    let release = kernel::release();
    if kernel::version() < OLDEST_KERNEL {
        let [major, minor, _] = OLDEST_KERNEL;
        return Err(format!(
            "Linux {release}; upgrade to {major}.{minor} or later"
        ));
    }
    Ok(format!("Linux {release}"))
}

/// Checks that the event called `name` can be sampled. `description` is shown if it can.
fn check_event(name: &str, description: &str) -> Outcome {
    for event in events::parse_list(name, |_| true)? {
        sampling::check(&event).map_err(|error| error.to_string())?;
    }
    Ok(description.to_owned())
}

fn check_own_processes() -> Outcome {
    let level = match rights::kernel_setting("perf_event_paranoid") {
        Some(level) => level.to_string(),
        None => "unknown".to_owned(),
    };
    check_event(
        "timer.profile",
        &format!("on your own processes (perf_event_paranoid is {level})"),
    )
}

/// Appends the way to get the missing capabilities.
fn with_capability_fix(error: impl Display) -> String {
    format!("{error}; {}", rights::bpf_remedy())
}

fn check_system_wide() -> Outcome {
    let first_cpu = perf::online_cpus().first().copied();
    PerfEvent::open(perf::dummy(), None, first_cpu).map_err(with_capability_fix)?;
    Ok("-d, kernel hits and short processes".to_owned())
}

/// The BPF sampler is of no use without events on every CPU, so this check fails if `system_wide` did.
fn check_bpf(system_wide: Outcome) -> Outcome {
    sampling::check_bpf().map_err(with_capability_fix)?;
    system_wide?;
    Ok("the sampler loads".to_owned())
}

fn check_uprobes() -> Outcome {
    uprobe::check().map_err(|error| error.to_string())?;
    if !Path::new("/sys/bus/event_source/devices/uprobe").exists() {
        return Err("this kernel has none; use one built with CONFIG_UPROBE_EVENTS".to_owned());
    }
    match uprobe::multi_support() {
        MultiSupport::Full => Ok("for times and heap -x".to_owned()),
        _ => Ok("for times and heap -x; Linux 6.10 or later removes them faster".to_owned()),
    }
}

fn check_valgrind() -> Outcome {
    Engine::prepare().map_err(|error| format!("{error:#}"))?;
    Ok("for memtrace".to_owned())
}

/// Returns an outcome for each debuginfod server, or one failure if no server is set.
fn check_servers(finder: &Finder) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for (url, answer) in finder.check_servers() {
        outcomes.push(match answer {
            Ok(time) => Ok(format!("{url} answers in {} ms", time.as_millis())),
            Err(fault) => Err(format!(
                "{url}: {fault}; fix it, or take it out of DEBUGINFOD_URLS"
            )),
        });
    }
    if outcomes.is_empty() {
        let fix = "none is set; run `export DEBUGINFOD_URLS=https://debuginfod.elfutils.org/`, or name your own";
        outcomes.push(Err(fix.to_owned()));
    }
    outcomes
}

fn check_cache(finder: &Finder) -> Outcome {
    let cache = finder.cache_dir();
    // The cache is created on first use, so the nearest directory that exists decides.
    let existing = cache.ancestors().find(|path| path.exists());
    if existing.is_some_and(|path| access(path, Access::WRITE_OK).is_err()) {
        return Err(format!(
            "{} cannot be written; set DEBUGINFOD_CACHE_PATH",
            cache.display()
        ));
    }
    Ok(cache.display().to_string())
}
