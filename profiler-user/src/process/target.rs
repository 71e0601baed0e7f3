//! The target of a recording: starting it or attaching to it, and deciding when the recording is
//! over.

use super::{
    Command, Survivor,
    launch::Child,
    procfs,
    survivors::{self, Subreaper, SurvivorWatch},
    title,
    usage::FinalCounters,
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

/// How long lineheat waits for the command to die of a signal that ended the recording. A signal
/// for a whole process group can reach lineheat first.
const SIGNAL_GRACE_PERIOD: Duration = Duration::from_millis(50);
/// A command that ends this soon after Ctrl-C needs no explanation.
const INTERRUPT_NOTE_DELAY: Duration = Duration::from_millis(250);
/// Survivors that work for less time than this after the command's end, in nanoseconds, do not
/// lengthen the run.
const NEGLIGIBLE_WORK: u64 = 5_000_000;
/// A recording that goes on for this long after the command's end, in nanoseconds, says why.
const SURVIVOR_NOTE_DELAY: u64 = 1_000_000_000;

#[derive(Clone)]
pub enum Target {
    /// A command that lineheat starts, and all its descendants.
    Command(Command),
    /// Running processes, and the children that they start from now on.
    Processes(Vec<u32>),
    /// Running processes, and all their present and future descendants.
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

    /// Describes the target for the heading of a report.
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

    /// Returns the title without the arguments that could be secrets.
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

/// The descendants that outlived a command, and how long they worked. Times are from
/// [`clock::now`].
pub struct SurvivorSummary {
    pub command_end: u64,
    /// When the last descendant stopped working, unless that was at the command's end.
    pub end_of_work: Option<u64>,
    /// The descendants that are still alive.
    pub survivors: Vec<Survivor>,
}

/// A target, from just before the recording starts until it ends. lineheat never kills a target.
pub struct Running {
    /// The forked command, or the processes that lineheat attached to. The list is empty in a
    /// system-wide recording.
    pub pids: Vec<u32>,
    child: Option<Child>,
    subreaper: Option<Subreaper>,
    /// Whether the recording goes on after the command's end, while its descendants work.
    pub awaits_survivors: bool,
    /// When the command ended, if it has.
    command_end: Option<u64>,
    /// This is set once the command has ended.
    watch: Option<SurvivorWatch>,
    has_named_survivors: bool,
    /// A pidfd for each process that has not ended.
    alive: Vec<OwnedFd>,
    signals: Signals,
    interrupt: Interrupt,
}

/// The state of a Ctrl-C that lineheat left to the command to handle.
enum Interrupt {
    None,
    /// The Ctrl-C came at this time.
    At(Instant),
    /// The user has been told that the recording goes on.
    Explained,
}

impl Running {
    /// Forks a command and holds it before exec, or checks that processes exist.
    pub fn prepare(target: &Target, signals: Signals) -> Result<Self> {
        let subreaper = matches!(target, Target::Command(_)).then(Subreaper::start);
        let mut child = None;
        let mut pids = Vec::new();
        match target {
            Target::Command(command) => {
                let forked = Child::fork(command)?;
                pids.push(forked.pid.as_raw_pid() as u32);
                child = Some(forked);
            }
            Target::Processes(ids) | Target::Trees(ids) => {
                for &id in ids {
                    pids.push(running_process(id)?);
                }
            }
            Target::Everything | Target::Binaries(_) => {}
        }
        ensure!(
            child.is_some() || tasks::has_own_proc(),
            "/proc belongs to another PID namespace; run `mount -t proc proc /proc` in this one"
        );
        rights::raise_open_file_limit();
        pids.sort_unstable();
        pids.dedup();
        let alive = pids
            .iter()
            .copied()
            .map(open_pidfd)
            .collect::<Result<_>>()?;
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
        let Some(child) = &mut self.child else {
            return Ok(());
        };
        self.signals.command_starts(child.pid);
        child.release()
    }

    /// Sleeps until one of `sources` is readable, for at most `longest`. Returns false once the
    /// recording is over, because the target has ended or a signal came.
    pub fn wait(&mut self, sources: &[BorrowedFd], longest: Duration) -> Result<bool> {
        let longest = match self.watch {
            Some(_) => longest.min(survivors::POLL_INTERVAL),
            None => longest.min(self.explain_interrupt()),
        };
        let got_signal = self.poll(sources, longest)?;
        let is_stopped = got_signal && self.signals.ends_recording();
        if is_stopped {
            self.wait_for_command_to_die()?;
        }
        let has_ended = self.alive.is_empty() && !self.pids.is_empty();
        if (got_signal || has_ended)
            && let Some(child) = &mut self.child
        {
            child.reap();
        }
        if is_stopped {
            return Ok(false);
        }
        Ok(!has_ended || self.has_working_survivors(got_signal))
    }

    /// Waits for a source, a signal or the exit of a process, and drops the processes that have
    /// exited from `alive`. Returns whether a signal came, which may be `SIGCHLD`.
    fn poll(&mut self, sources: &[BorrowedFd], longest: Duration) -> Result<bool> {
        let mut polled = vec![PollFd::from_borrowed_fd(
            self.signals.received(),
            PollFlags::IN,
        )];
        polled.extend(
            self.alive
                .iter()
                .map(|pidfd| PollFd::new(pidfd, PollFlags::IN)),
        );
        polled.extend(
            sources
                .iter()
                .map(|source| PollFd::new(source, PollFlags::IN)),
        );
        match poll(&mut polled, Some(&longest.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => bail!("cannot wait for the target: {error}"),
        }
        let is_ready = |polled: &PollFd| !polled.revents().is_empty();
        let got_signal = is_ready(&polled[0]);
        let has_exited: Vec<bool> = polled[1..=self.alive.len()].iter().map(is_ready).collect();
        let mut has_exited = has_exited.into_iter();
        self.alive.retain(|_| has_exited.next() == Some(false));
        Ok(got_signal)
    }

    /// Gives the command a moment to die of the signal that lineheat got, so that its status can be
    /// reported.
    fn wait_for_command_to_die(&self) -> Result<()> {
        if self.child.is_some()
            && let [command] = &self.alive[..]
        {
            let mut polled = [PollFd::new(command, PollFlags::IN)];
            let _ = poll(&mut polled, Some(&SIGNAL_GRACE_PERIOD.try_into()?));
        }
        Ok(())
    }

    /// Whether the recording must go on for the descendants of a target that has ended. `is_due`
    /// forces a poll before the usual interval has passed, as after a child's exit.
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
        if !is_due && now - watch.history.last_poll < survivors::POLL_INTERVAL.as_nanos() as u64 {
            return true;
        }
        let goes_on = watch.poll(subreaper.family(), now);
        if goes_on && now - command_end >= SURVIVOR_NOTE_DELAY && !self.has_named_survivors {
            self.has_named_survivors = true;
            let names = Survivor::list(&watch.survivors);
            console::urgent_note(&format!(
                "the command has ended, and the recording goes on while {names} is working; Ctrl-C ends it"
            ));
        }
        goes_on
    }

    /// Tells the user why the recording goes on after Ctrl-C, if that note is due. Returns the time
    /// until the note will be due.
    fn explain_interrupt(&mut self) -> Duration {
        if matches!(self.interrupt, Interrupt::None) && self.signals.is_command_interrupted() {
            self.interrupt = Interrupt::At(Instant::now());
        }
        let Interrupt::At(moment) = self.interrupt else {
            return Duration::MAX;
        };
        if let Some(remaining) = INTERRUPT_NOTE_DELAY.checked_sub(moment.elapsed()) {
            return remaining;
        }
        console::urgent_note(
            "the command goes on after Ctrl-C, and so does the recording; a second Ctrl-C ends it",
        );
        self.interrupt = Interrupt::Explained;
        Duration::MAX
    }

    /// How the command ended, if it has.
    pub fn ending(&mut self) -> Option<Ending> {
        let child = self.child.as_mut()?;
        child.reap();
        child.ending
    }

    /// Returns the command's counters, if it has ended.
    pub fn final_counters(&self) -> Option<FinalCounters> {
        let child = self.child.as_ref()?;
        child.ending.map(|_| child.final_counters.clone())
    }

    /// Returns what outlived the command, or `None` unless the target is a command that has ended.
    pub fn survivor_summary(&mut self) -> Option<SurvivorSummary> {
        let command_end = self.command_end?;
        let watch = self.watch.take()?;
        let end_of_work =
            Some(watch.history.end_of_work).filter(|&end| end > command_end + NEGLIGIBLE_WORK);
        Some(SurvivorSummary {
            command_end,
            end_of_work,
            survivors: watch.survivors,
        })
    }
}

/// Opens a descriptor that becomes readable when the process exits.
fn open_pidfd(pid: u32) -> Result<OwnedFd> {
    Pid::from_raw(pid as i32)
        .ok_or(Errno::SRCH)
        .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()))
        .with_context(|| format!("cannot attach to pid {pid}"))
}

/// Returns the id of the running process that `pid` names. The user may give the id of any of its
/// threads.
fn running_process(pid: u32) -> Result<u32> {
    let process = procfs::status_field(pid, "Tgid")
        .filter(|&process| !procfs::live_threads(process).is_empty());
    process.with_context(|| {
        format!("cannot attach to pid {pid}: no such process is running; check the id with ps")
    })
}
