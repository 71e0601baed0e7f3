//! What is profiled: starting it or attaching to it, and knowing when to stop.

use super::{Command, launch::Child, procfs};
use crate::{console, kernel::rights, profile::Ending, signals::Signals};
use anyhow::{Context, Result, bail, ensure};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use std::{
    os::fd::{BorrowedFd, OwnedFd},
    path::PathBuf,
    time::{Duration, Instant},
};

/// A signal for a whole process group ends the command a moment after it reaches lineheat.
const TO_DIE_OF_A_SIGNAL: Duration = Duration::from_millis(50);
/// A command that ends this soon after Ctrl-C needs no explanation.
const BEFORE_EXPLAINING: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Target {
    /// With all its descendants.
    Command(Command),
    /// With the children they start from now on.
    Processes(Vec<u32>),
    /// The same, with the descendants that they have already.
    Trees(Vec<u32>),
    /// Every process on the machine.
    Everything,
    /// Every process that maps one of these files.
    Binaries(Vec<PathBuf>),
}

impl Target {
    pub fn is_system_wide(&self) -> bool {
        matches!(self, Self::Everything | Self::Binaries(_))
    }

    pub fn title(&self) -> String {
        match self {
            Self::Command(command) if let Some(line) = command.shell_line() => line.to_string_lossy().into_owned(),
            Self::Command(command) => shell_words::join(command.arguments.iter().map(|word| word.to_string_lossy())),
            Self::Everything => "all processes".to_owned(),
            Self::Processes(pids) | Self::Trees(pids) => {
                let name = |&pid: &u32| format!("{} (pid {pid})", procfs::thread_name(pid));
                pids.iter().map(name).collect::<Vec<_>>().join(", ")
            }
            Self::Binaries(paths) => paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", "),
        }
    }
}

/// A target from before the recording starts until it ends. Nothing here ever kills it.
pub struct Running {
    /// The forked command, or the processes attached to. Empty when system-wide.
    pub pids: Vec<u32>,
    child: Option<Child>,
    /// A pidfd for each process that has not ended.
    alive: Vec<OwnedFd>,
    signals: Signals,
    interrupt: Interrupt,
}

/// A Ctrl-C that was left to the command.
enum Interrupt {
    None,
    At(Instant),
    Explained,
}

impl Running {
    /// Forks a command and holds it before exec, or checks that processes exist.
    pub fn prepare(target: &Target, signals: Signals) -> Result<Self> {
        let (child, mut pids) = match target {
            Target::Command(command) => {
                let child = Child::fork(command)?;
                let pid = child.pid.as_raw_pid() as u32;
                (Some(child), vec![pid])
            }
            Target::Processes(pids) | Target::Trees(pids) => {
                (None, pids.iter().map(|&pid| running_process(pid)).collect::<Result<_>>()?)
            }
            Target::Everything | Target::Binaries(_) => (None, Vec::new()),
        };
        ensure!(
            child.is_some() || procfs::is_own(),
            "/proc belongs to another PID namespace; run `mount -t proc proc /proc` in this one"
        );
        rights::raise_open_file_limit();
        pids.sort_unstable();
        pids.dedup();
        let watch = |&pid: &u32| {
            let opened =
                Pid::from_raw(pid as i32).ok_or(Errno::SRCH).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()));
            opened.with_context(|| format!("cannot attach to pid {pid}"))
        };
        let alive = pids.iter().map(watch).collect::<Result<_>>()?;
        if let Target::Trees(_) = target {
            pids.extend(procfs::descendants(&pids));
        }
        Ok(Self { pids, child, alive, signals, interrupt: Interrupt::None })
    }

    /// Lets the command run.
    pub fn release(&mut self) -> Result<()> {
        self.child.iter().for_each(|child| self.signals.command_starts(child.pid));
        self.child.as_mut().map_or(Ok(()), Child::release)
    }

    /// Sleeps until one of `sources` is readable, for at most `longest`. Returns
    /// false when the recording is over: by the target's end, or by a signal.
    pub fn wait(&mut self, sources: &[BorrowedFd], longest: Duration) -> Result<bool> {
        let longest = longest.min(self.explain_interrupt());
        let mut polled: Vec<PollFd> = (self.alive.iter().map(|process| PollFd::new(process, PollFlags::IN)))
            .chain([PollFd::from_borrowed_fd(self.signals.received(), PollFlags::IN)])
            .chain(sources.iter().map(|source| PollFd::new(source, PollFlags::IN)))
            .collect();
        match poll(&mut polled, Some(&longest.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => bail!("cannot wait for the target: {error}"),
        }
        let ready: Vec<bool> = polled[..=self.alive.len()].iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        self.alive.retain(|_| ready.next() == Some(false));
        let signalled = ready.next() == Some(true) && self.signals.ends_recording();
        if signalled && let (Some(_), [command]) = (&self.child, &self.alive[..]) {
            let _ = poll(&mut [PollFd::new(command, PollFlags::IN)], Some(&TO_DIE_OF_A_SIGNAL.try_into()?));
        }
        let ended = self.alive.is_empty() && !self.pids.is_empty();
        Ok(!(signalled || ended))
    }

    /// Says why the recording goes on after Ctrl-C, when that is due. Returns how long it is until then.
    fn explain_interrupt(&mut self) -> Duration {
        if matches!(self.interrupt, Interrupt::None) && self.signals.is_command_interrupted() {
            self.interrupt = Interrupt::At(Instant::now());
        }
        let Interrupt::At(moment) = self.interrupt else {
            return Duration::MAX;
        };
        BEFORE_EXPLAINING.checked_sub(moment.elapsed()).unwrap_or_else(|| {
            console::urgent_note(
                "the command goes on after Ctrl-C, and so does the recording; a second Ctrl-C ends it",
            );
            self.interrupt = Interrupt::Explained;
            Duration::MAX
        })
    }

    /// How the command ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        self.child.as_ref()?.ending()
    }
}

/// The process that `pid`, which may be one of its threads, belongs to.
fn running_process(pid: u32) -> Result<u32> {
    let process = procfs::status_field(pid, "Tgid").filter(|&process| !procfs::live_threads(process).is_empty());
    process.with_context(|| format!("cannot attach to pid {pid}: no such process is running; check the id with ps"))
}
