//! Tracing a command under Valgrind.

mod channel;
mod engine;
mod pagemap;
mod process;
mod records;
mod stream;

pub use channel::Listener;
pub use engine::{Engine, check_traceable};
pub use pagemap::Pagemaps;

use super::Sink;
use crate::{
    collect::Session,
    console,
    kernel::give_up_privilege,
    process::{Processes, Run},
};
use anyhow::{Context, Result, anyhow};
use channel::Channel;
use process::Process;
use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};
use stream::Stream;

/// Files are brought up to date this often, so that a kill loses little.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Ending {
    /// The command's exit status, if it ended; else 0.
    pub status: u8,
    pub warnings: Vec<String>,
    /// What ended the trace early. The events before it are sound.
    pub failure: Option<anyhow::Error>,
}

/// Runs the session's command, which [`Engine::wrap`] made for `listener`, and
/// finishes `sink`. This thread gives up its privilege for good before the command starts.
pub fn trace(session: &Session, listener: Listener, pagemaps: Option<Pagemaps>, sink: &mut dyn Sink) -> Result<Ending> {
    let mut run = Run::prepare(session)?;
    give_up_privilege(session.user.as_ref()).context("cannot become the user who called sudo")?;
    // SAFETY: setting a disposition has no preconditions. `ulimit -f` now fails writes as a full disk does.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let stream = Stream::new(sink, session.on_hit.clone());
    let mut tracer =
        Tracer { session, listener, pagemaps, stream, traced: Vec::new(), buffer: Vec::new(), warnings: Vec::new() };
    run.start(session)?;
    tracer.follow(&mut run)?;
    tracer.read_all(true);

    let Tracer { stream: Stream { failure, instructions, .. }, mut warnings, listener, .. } = tracer;
    drop(listener);
    let status = run.status();
    if instructions == 0 && status != 0 {
        warnings.push("Valgrind ended before the command's first instruction; see what it says above".to_owned());
    }
    Ok(Ending { status, warnings, failure: failure.or(sink.finish().err()) })
}

struct Tracer<'a> {
    session: &'a Session,
    listener: Listener,
    pagemaps: Option<Pagemaps>,
    stream: Stream<'a>,
    traced: Vec<(Channel, Process)>,
    buffer: Vec<u64>,
    warnings: Vec<String>,
}

impl Tracer<'_> {
    fn follow(&mut self, run: &mut Run) -> Result<()> {
        console::show_progress();
        let progress = console::progress_bar("{msg} {human_pos} instructions in {elapsed}", "Traced");
        let (started, mut flushed) = (Instant::now(), Instant::now());
        while self.stream.is_wanted() {
            let channels = self.traced.iter().map(|(channel, _)| channel.as_fd());
            if !run.wait(&channels.chain([self.listener.as_fd()]).collect::<Vec<_>>(), FLUSH_INTERVAL)? {
                break;
            }
            self.read_all(false);
            self.accept()?;
            if flushed.elapsed() >= FLUSH_INTERVAL {
                self.stream.flush();
                flushed = Instant::now();
            }
            // A short command has the terminal to itself.
            if started.elapsed() >= FLUSH_INTERVAL {
                progress.set_position(self.stream.instructions);
            }
        }
        Ok(())
    }

    fn accept(&mut self) -> Result<()> {
        while let Some(accepted) = self.listener.accept() {
            match accepted {
                Ok(channel) => {
                    let tracking = Processes::new(&self.session.target, &[channel.pid])?;
                    let frames = self.pagemaps.as_ref().map(|pagemaps| pagemaps.frames_of(channel.pid));
                    let process = Process::new(channel.pid, tracking, frames);
                    self.traced.push((channel, process));
                }
                Err(error) => self.warnings.push(format!("a process was not traced: {error}; check `ulimit -a`")),
            }
        }
        Ok(())
    }

    /// Reads what each process has written, and lets go of those that are done.
    fn read_all(&mut self, is_last_time: bool) {
        for (mut channel, mut process) in std::mem::take(&mut self.traced) {
            match self.read(&mut channel, &mut process, is_last_time) {
                Ok(true) => self.traced.push((channel, process)),
                Ok(false) => process.end(&mut self.stream),
                Err(error) => {
                    self.warnings.push(format!("the rest of pid {} was not traced: {error}", channel.pid));
                    process.end(&mut self.stream);
                }
            }
        }
    }

    /// Returns whether more may come.
    fn read(&mut self, channel: &mut Channel, process: &mut Process, is_last_time: bool) -> Result<bool> {
        let full = channel.full_chunks();
        for _ in 0..full.unwrap_or(0) {
            let read = process.read(channel.take_full(&mut self.buffer), &mut self.stream);
            read.ok_or_else(|| anyhow!("it overwrote its own records; check it for stray writes"))?;
            if !is_last_time {
                channel.release();
            }
        }
        if full.is_some() && !is_last_time {
            return Ok(true);
        }
        // It was caught in mid-stride, so its last record may make no sense yet.
        let _ = process.read(channel.take_rest(&mut self.buffer), &mut self.stream);
        Ok(false)
    }
}
