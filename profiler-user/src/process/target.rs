//! What is profiled: starting it or attaching to it, and knowing when to stop.

use super::{
    Command, Survivor,
    launch::Child,
    procfs,
    survivors::{self, Subreaper, SurvivorWatch},
    title,
};
use crate::{
    console,
    kernel::{clock, rights, tasks},
    signals::Signals,
};
use anyhow::{Context, Result, bail, ensure};
use lineheat_model::profile::Ending;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use std::{
    os::fd::{BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// A signal for a whole process group ends the command a moment after it reaches lineheat.
const TO_DIE_OF_A_SIGNAL: Duration = Duration::from_millis(50);
/// A command that ends this soon after Ctrl-C needs no explanation.
const BEFORE_EXPLAINING: Duration = Duration::from_millis(250);
/// Survivors that work for less time than this after the command's end, in nanoseconds, do not lengthen the run.
const NEGLIGIBLE_WORK: u64 = 5_000_000;
/// A recording that goes on for this long after the command's end, in nanoseconds, says why.
const BEFORE_NAMING_SURVIVORS: u64 = 1_000_000_000;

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
            Self::Command(command) if let Some(line) = command.shell_line() => {
                line.to_string_lossy().into_owned()
            }
            Self::Command(command) => {
                shell_words::join(command.arguments.iter().map(|word| word.to_string_lossy()))
            }
            Self::Everything => "all processes".to_owned(),
            Self::Processes(pids) | Self::Trees(pids) => {
                let name = |&pid: &u32| format!("{} (pid {pid})", procfs::thread_name(pid));
                pids.iter().map(name).collect::<Vec<_>>().join(", ")
            }
            Self::Binaries(paths) => paths
                .iter()
                .map(|path| path.to_string_lossy())
                .collect::<Vec<_>>()
                .join(", "),
        }
    }

    /// The title without the arguments that could be secrets.
    pub fn shareable_title(&self) -> String {
        match self {
            Self::Command(command) => title::shareable(
                &self.title(),
                command.directory.as_deref().unwrap_or(Path::new(".")),
            ),
            _ => self.title(),
        }
    }
}

/// What became of a command's descendants after its end. Times are by [`clock::now`].
pub struct Outlasting {
    pub command_end: u64,
    /// When the last descendant stopped working, unless that was at the command's end.
    pub end_of_work: Option<u64>,
    /// The descendants that are still alive.
    pub survivors: Vec<Survivor>,
}

/// A target from before the recording starts until it ends. Nothing here ever kills it.
pub struct Running {
    /// The forked command, or the processes attached to. Empty when system-wide.
    pub pids: Vec<u32>,
    child: Option<Child>,
    subreaper: Option<Subreaper>,
    /// Whether the recording goes on after the command's end, while its descendants work.
    pub awaits_survivors: bool,
    /// When the command ended, if it has.
    command_end: Option<u64>,
    /// Present once the command has ended and left descendants.
    watch: Option<SurvivorWatch>,
    has_named_survivors: bool,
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
        let subreaper = matches!(target, Target::Command(_)).then(Subreaper::start);
        let (child, mut pids) = match target {
            Target::Command(command) => {
                let child = Child::fork(command)?;
                let pid = child.pid.as_raw_pid() as u32;
                (Some(child), vec![pid])
            }
            Target::Processes(pids) | Target::Trees(pids) => (
                None,
                pids.iter()
                    .map(|&pid| running_process(pid))
                    .collect::<Result<_>>()?,
            ),
            Target::Everything | Target::Binaries(_) => (None, Vec::new()),
        };
        ensure!(
            child.is_some() || tasks::has_own_proc(),
            "/proc belongs to another PID namespace; run `mount -t proc proc /proc` in this one"
        );
        rights::raise_open_file_limit();
        pids.sort_unstable();
        pids.dedup();
        let watch = |&pid: &u32| {
            let opened = Pid::from_raw(pid as i32)
                .ok_or(Errno::SRCH)
                .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()));
            opened.with_context(|| format!("cannot attach to pid {pid}"))
        };
        let alive = pids.iter().map(watch).collect::<Result<_>>()?;
        if let Target::Trees(_) = target {
            pids.extend(procfs::descendants(&pids));
        }
        Ok(Self {
            pids,
            child,
            subreaper,
            awaits_survivors: false,
            command_end: None,
            watch: None,
            has_named_survivors: false,
            alive,
            signals,
            interrupt: Interrupt::None,
        })
    }

    /// Lets the command run.
    pub fn release(&mut self) -> Result<()> {
        self.child
            .iter()
            .for_each(|child| self.signals.command_starts(child.pid));
        self.child.as_mut().map_or(Ok(()), Child::release)
    }

    /// Sleeps until one of `sources` is readable, for at most `longest`. Returns
    /// false when the recording is over: by the target's end, or by a signal.
    pub fn wait(&mut self, sources: &[BorrowedFd], longest: Duration) -> Result<bool> {
        let longest = match self.watch {
            Some(_) => longest.min(survivors::BETWEEN_LOOKS),
            None => longest.min(self.explain_interrupt()),
        };
        let mut polled: Vec<PollFd> = (self
            .alive
            .iter()
            .map(|process| PollFd::new(process, PollFlags::IN)))
        .chain([PollFd::from_borrowed_fd(
            self.signals.received(),
            PollFlags::IN,
        )])
        .chain(
            sources
                .iter()
                .map(|source| PollFd::new(source, PollFlags::IN)),
        )
        .collect();
        match poll(&mut polled, Some(&longest.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => bail!("cannot wait for the target: {error}"),
        }
        let ready: Vec<bool> = polled[..=self.alive.len()]
            .iter()
            .map(|fd| !fd.revents().is_empty())
            .collect();
        let mut ready = ready.into_iter();
        self.alive.retain(|_| ready.next() == Some(false));
        let was_woken = ready.next() == Some(true);
        let signalled = was_woken && self.signals.ends_recording();
        if signalled && let (Some(_), [command]) = (&self.child, &self.alive[..]) {
            let _ = poll(
                &mut [PollFd::new(command, PollFlags::IN)],
                Some(&TO_DIE_OF_A_SIGNAL.try_into()?),
            );
        }
        let ended = self.alive.is_empty() && !self.pids.is_empty();
        if let Some(child) = self.child.as_mut().filter(|_| was_woken || ended) {
            child.reap();
        }
        Ok(!signalled && (!ended || self.has_working_survivors(was_woken)))
    }

    /// Call it once the target has ended. `is_due` forces a new look, as after a child's exit.
    fn has_working_survivors(&mut self, is_due: bool) -> bool {
        let Some(subreaper) = &self.subreaper else {
            return false;
        };
        let now = clock::now();
        let command_end = *self.command_end.get_or_insert(now);
        let Some(watch) = &mut self.watch else {
            self.signals.command_ended();
            let survivors = subreaper.family();
            let goes_on =
                !survivors.is_empty() && self.awaits_survivors && !self.signals.was_signalled();
            self.watch = Some(SurvivorWatch::start(survivors, now));
            return goes_on;
        };
        if !is_due && now - watch.activity.last_look < survivors::BETWEEN_LOOKS.as_nanos() as u64 {
            return true;
        }
        let goes_on = watch.look(subreaper.family(), now);
        if goes_on && now - command_end >= BEFORE_NAMING_SURVIVORS && !self.has_named_survivors {
            self.has_named_survivors = true;
            let names = Survivor::list(&watch.survivors);
            console::urgent_note(&format!(
                "the command has ended, and the recording goes on while {names} is working; Ctrl-C ends it"
            ));
        }
        goes_on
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
    pub fn ending(&mut self) -> Option<Ending> {
        let child = self.child.as_mut()?;
        child.reap();
        child.ending
    }

    /// `None` unless the target is a command that has ended.
    pub fn outlasting(&mut self) -> Option<Outlasting> {
        let command_end = self.command_end?;
        let watch = self.watch.take()?;
        let end_of_work =
            Some(watch.activity.end_of_work).filter(|&end| end > command_end + NEGLIGIBLE_WORK);
        Some(Outlasting {
            command_end,
            end_of_work,
            survivors: watch.survivors,
        })
    }
}

/// The process that `pid`, which may be one of its threads, belongs to.
fn running_process(pid: u32) -> Result<u32> {
    let process = procfs::status_field(pid, "Tgid")
        .filter(|&process| !procfs::live_threads(process).is_empty());
    process.with_context(|| {
        format!("cannot attach to pid {pid}: no such process is running; check the id with ps")
    })
}
