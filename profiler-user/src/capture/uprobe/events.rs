//! One perf event for each probe, where the kernel has no `uprobe_multi`.

use super::{Moment, Point};
use crate::{
    capture::{
        bpf,
        perf::{self, PerfEvent},
    },
    console,
};
use indicatif::{ProgressBar, ProgressDrawTarget};
use std::{
    ffi::CStr,
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Mutex,
    thread,
};

const EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
const CONFIG_AT_RETURN: u64 = 1;
/// Each close waits for RCU grace periods, some of which concurrent closes share.
const CLOSING_THREADS: usize = 64;
/// Fewer probes than this come and go too quickly for a bar.
const WORTH_A_BAR: usize = 8;

/// Adds a link to `links` for each point. The link keeps its event open.
pub fn attach(
    program: BorrowedFd,
    path: &CStr,
    points: &[Point],
    moment: Moment,
    pid: Option<u32>,
    links: &mut Vec<OwnedFd>,
) -> io::Result<()> {
    let kind = fs::read_to_string(EVENT_TYPE)?.trim().parse().map_err(io::Error::other)?;
    let mut attributes = perf::attributes(kind, if moment == Moment::Return { CONFIG_AT_RETURN } else { 0 });
    attributes.set_disabled(0);
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    // The program runs on every CPU and for all threads, whichever the event names.
    let cpu = if pid.is_none() { perf::online_cpus().first().copied() } else { None };
    let bar = progress_bar("Placing probes", points.len());
    for point in points {
        attributes.__bindgen_anon_4.probe_offset = point.offset.0;
        let event = PerfEvent::open(attributes, pid, cpu)?;
        links.push(bpf::attach_to_perf_event(program, event.as_fd(), point.cookie)?);
        bar.inc(1);
    }
    Ok(())
}

pub fn close_all(links: Vec<OwnedFd>) {
    let bar = progress_bar("Removing probes", links.len());
    let helpers = links.len().min(CLOSING_THREADS).saturating_sub(1);
    let remaining = Mutex::new(links);
    let next = || remaining.lock().ok()?.pop();
    let close = || {
        while let Some(link) = next() {
            drop(link);
            bar.inc(1);
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // What a thread that cannot start would have done is left to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, close);
        }
        close();
    });
}

/// It shows at once, since no target is running with probes half in place.
fn progress_bar(label: &str, length: usize) -> ProgressBar {
    if length < WORTH_A_BAR {
        return ProgressBar::hidden();
    }
    let bar = console::progress_bar("{msg} [{bar:30}] {pos}/{len}", label);
    bar.set_draw_target(ProgressDrawTarget::stderr());
    bar.set_length(length as u64);
    bar
}
