//! Groups of flags that several commands share.

use crate::{
    files,
    kernel::privileged::Scope,
    locate::{PathMap, SearchPaths},
    process::{Command, Target, in_path},
    session::{
        answer::Outputs,
        history,
        live::{Mode, Schedule},
        resolve::Reading,
    },
    status::Failure,
};
use anyhow::{Result, bail};
use bstr::BString;
use clap::{ArgGroup, Args, ValueHint, builder::Resettable};
use lineheat_analysis::query::Selection;
use lineheat_model::profile::{FocusRules, path};
use std::{ffi::OsString, path::PathBuf, time::Duration};

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct TargetOptions {
    /// Run this command, and follow all its descendants
    ///
    /// It is split as shell words and run directly, or through `sh -c` if it holds shell operators. It keeps stdin,
    /// stdout and stderr, and its exit status becomes lineheat's.
    #[arg(short = 'c', long, value_name = "CMD", conflicts_with = "program")]
    #[arg(value_hint = ValueHint::CommandString)]
    cmd: Option<String>,

    /// Attach to this running process and all its threads, until it ends (repeatable, or a list)
    #[arg(short = 'x', long, value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=i32::MAX as i64))]
    pid: Vec<u32>,

    /// With -x, also follow the descendants that the processes have already
    #[arg(long, requires = "pid")]
    tree: bool,

    #[command(flatten)]
    timing: TimingOptions,

    /// A command to run, as with -c but without quoting
    #[arg(last = true, value_name = "PROG")]
    program: Vec<OsString>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Target")]
pub struct TimingOptions {
    /// Stop after this long, unless it is 0; the target is never killed
    #[arg(short = 'T', long, value_name = "SECONDS", value_parser = parse_seconds_or_zero)]
    timeout: Option<Duration>,

    /// Start counting after this long; -T runs from then
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds_or_zero)]
    delay: Option<Duration>,
}

impl TimingOptions {
    pub fn schedule(&self, target: Target) -> Schedule {
        let timeout = self.timeout.filter(|timeout| !timeout.is_zero());
        Schedule {
            title: target.title(),
            shareable_title: target.shareable_title(),
            target,
            delay: self.delay.unwrap_or_default(),
            timeout,
            max_overhead: None,
            mode: Mode::DropIn,
        }
    }
}

impl TargetOptions {
    pub fn scope(&self) -> Scope {
        Scope::Processes(self.pid.clone())
    }

    /// Whether a flag names a command or a process.
    pub fn is_given(&self) -> bool {
        self.cmd.is_some() || !self.program.is_empty() || self.pid.iter().any(|&pid| pid != 0)
    }

    /// The command or the processes that the flags name, if they name any.
    pub fn named(&self) -> Result<Option<Target>> {
        // stap-profile-annotate takes `-x 0` to mean no process.
        let pids: Vec<u32> = self.pid.iter().copied().filter(|&pid| pid != 0).collect();
        if !pids.is_empty() && (self.cmd.is_some() || !self.program.is_empty()) {
            bail!(Failure::usage(
                "-x cannot be used with a command; give one or the other"
            ));
        }
        let target = if let Some(line) = &self.cmd {
            Target::Command(Command::parse(line)?)
        } else if !self.program.is_empty() {
            Target::Command(Command::find(self.program.clone())?)
        } else if pids.is_empty() {
            return Ok(None);
        } else if self.tree {
            Target::Trees(pids)
        } else {
            Target::Processes(pids)
        };
        Ok(Some(target))
    }

    pub fn schedule(&self, target: Target) -> Schedule {
        self.timing.schedule(target)
    }

    /// The schedule for a command that cannot work system-wide, and so fails without a target.
    pub fn required(&self) -> Result<Schedule> {
        let missing = || Failure::usage("nothing to profile; give -c CMD, -- PROG or -x PID");
        Ok(self.schedule(self.named()?.ok_or_else(missing)?))
    }
}

// The saved profile that a command reads.
#[derive(Args)]
pub struct ProfileArgument {
    /// A saved profile, or a file of perf or pprof [default: the latest recording]
    profile: Option<PathBuf>,
}

impl ProfileArgument {
    pub fn path(&self) -> PathBuf {
        self.profile.clone().unwrap_or_else(history::latest)
    }
}

// The flags of the outputs that are made to be passed on.
#[derive(Args)]
pub struct SharingOptions {
    /// Show whole command lines, and not only the programs and the arguments that name files
    #[arg(long, help_heading = "Output")]
    pub with_arguments: bool,
}

// The flags of the commands that place probes.
#[derive(Args)]
pub struct BudgetOptions {
    /// Remove the probes once they take more than this share of one CPU from the target
    ///
    /// The share is averaged over two seconds. A command has no limit unless this is given. With -x the default is 10
    /// for times and 50 for heap, and 0 means no limit.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, help_heading = "Target")]
    max_overhead: Option<f64>,
}

impl BudgetOptions {
    /// The limit in percent, if there is one. `when_attached` is the default for a process that is running already, since
    /// that may be serving users.
    pub fn max_overhead(&self, target: &Target, when_attached: f64) -> Option<f64> {
        let percent = match self.max_overhead {
            Some(percent) => percent,
            None if matches!(target, Target::Command(_)) => return None,
            None => when_attached,
        };
        (percent != 0.0).then_some(percent)
    }
}

/// Rewords the help of the output flags for a command with [`Outputs::saved_by_default`].
pub fn saving_by_default(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "no_sources" => flag.requires(Resettable::Reset),
        "output" => flag.help("Also write profile-BUILDID directories of annotated sources, here"),
        "print" => flag.help("Print annotated sources on standard output, before the screen"),
        "summary" => flag.help("Print the tables of hottest lines and binaries before the screen"),
        "save" => {
            flag.help("Save the profile here [default: lineheat.data, keeping the nine before it]")
        }
        _ => flag,
    }
}

// The flags of the commands that watch processes which are running already.
#[derive(Args)]
#[command(next_help_heading = "Target", group = ArgGroup::new("watched").required(true))]
pub struct WatchOptions {
    /// Attach to this running process and all its threads, until it ends (repeatable, or a list)
    #[arg(
        short = 'x',
        long,
        value_name = "PID",
        value_delimiter = ',',
        group = "watched"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pid: Vec<u32>,

    /// With -x, also follow the descendants that the processes have already
    #[arg(long, requires = "pid")]
    tree: bool,

    /// Sample system-wide, in these binaries and the libraries they need (repeatable)
    #[arg(short = 'd', value_name = "BINARY", num_args = 1.., group = "watched")]
    binaries: Vec<PathBuf>,

    /// Sample every process on the machine
    #[arg(short, long, group = "watched")]
    all: bool,
}

impl WatchOptions {
    pub fn scope(&self) -> Scope {
        if self.pid.is_empty() {
            Scope::Everything
        } else {
            Scope::Processes(self.pid.clone())
        }
    }

    pub fn target(&self) -> Target {
        if self.all {
            Target::Everything
        } else if self.pid.is_empty() {
            Target::Binaries(self.binaries.iter().map(|binary| in_path(binary)).collect())
        } else if self.tree {
            Target::Trees(self.pid.clone())
        } else {
            Target::Processes(self.pid.clone())
        }
    }
}

fn parse_seconds_or_zero(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number of seconds, such as 2.5")
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage of 0 or more, such as 10")
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    parse_seconds_or_zero(text)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or("give a number of seconds above 0, such as 2.5")
}

#[derive(Args)]
#[command(next_help_heading = "Finding debuginfo and sources")]
pub struct SearchOptions {
    /// Search here for sources, by the longest matching end of their paths (repeatable)
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    source_dir: Vec<PathBuf>,

    /// Rewrite the start of source paths (repeatable)
    #[arg(long, value_name = "FROM=TO")]
    path_map: Vec<PathMap>,

    /// Search here for debuginfo, before /usr/lib/debug (repeatable)
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    debug_dir: Vec<PathBuf>,

    /// The root directory of the machine that the profile is from
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    sysroot: Option<PathBuf>,

    /// Use only local files and the debuginfod cache
    #[arg(long)]
    offline: bool,

    /// Wait for every download, however few hits its file has
    #[arg(long)]
    fetch_all: bool,
}

impl SearchOptions {
    /// Returns the search paths, and warns of each that is not a directory.
    pub fn paths(&self) -> SearchPaths {
        for (flag, directories) in [
            ("--source-dir", &self.source_dir[..]),
            ("--debug-dir", &self.debug_dir),
            ("--sysroot", self.sysroot.as_slice()),
        ] {
            for directory in directories.iter().filter(|directory| !directory.is_dir()) {
                log::warn!(
                    "{flag} {} is not a directory; check the path",
                    directory.display()
                );
            }
        }
        SearchPaths {
            debug_dirs: self.debug_dir.clone(),
            source_dirs: self.source_dir.clone(),
            path_maps: self.path_map.clone(),
            sysroot: self.sysroot.clone(),
            offline: self.offline,
            fetch_all: self.fetch_all,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionOptions {
    /// Count only from this long after the start of the recording
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds_or_zero)]
    from: Option<Duration>,

    /// Count only until this long after the start of the recording
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    to: Option<Duration>,

    /// Count only this thread (repeatable)
    #[arg(long, value_name = "NAME|TID")]
    thread: Vec<String>,

    /// Count only this process (repeatable)
    #[arg(long, value_name = "NAME|PID")]
    process: Vec<String>,
}

impl SelectionOptions {
    pub fn selection(&self) -> Result<Selection> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            bail!(Failure::usage(
                "--to must be later than --from; both count from the start of the recording"
            ));
        }
        Ok(Selection {
            from: self.from,
            to: self.to,
            threads: self.thread.clone(),
            processes: self.process.clone(),
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct ReadingOptions {
    /// Attribute each hit to the innermost frame whose file is under DIR (repeatable)
    ///
    /// Frames are inlined functions, and with -g callers too. A hit with no such frame stays where it fell.
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    focus: Vec<PathBuf>,

    /// Focus on your own code: that of the project around here and around the program's main
    #[arg(long)]
    own: bool,

    /// Leave each cost where it fell, whatever focus and skips the profile was saved with
    #[arg(long, conflicts_with_all = ["focus", "own"])]
    no_focus: bool,

    /// Attribute the cost of these functions to their callers; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<String>,

    /// Show this metric in the margin, and rank by it
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,

    #[command(flatten)]
    selection: SelectionOptions,

    #[command(flatten)]
    search: SearchOptions,
}

impl ReadingOptions {
    pub fn reading(&self) -> Result<Reading> {
        let selection = self.selection.selection()?;
        Ok(Reading {
            metric: self.metric.clone(),
            rules: FocusRules {
                own: self.own,
                directories: self.focus_directories(),
                skip: self.skip.clone(),
            },
            is_unfocused: self.no_focus,
            project: None,
            hides_arguments: false,
            selection,
            search: self.search.paths(),
        })
    }

    /// Each `--focus` directory in every way that a compiler may have spelt it.
    fn focus_directories(&self) -> Vec<BString> {
        let spellings = self
            .focus
            .iter()
            .flat_map(|directory| files::spellings(directory));
        spellings
            .map(|path| path::normalize(&path::from_path(&path)))
            // `.` normalizes to nothing, and every library's relative path would be under that.
            .filter(|path| !path.is_empty())
            .collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Print annotated sources, hottest first, and write no directories
    #[arg(short, long)]
    print: bool,

    /// Show only N lines before and after each hit line [default: whole files]
    #[arg(short = 'w', long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..=i64::from(u32::MAX)))]
    context_width: Option<i64>,

    /// Where the profile-BUILDID directories go [default: the working directory]
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,

    /// Also write the result as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also save the whole profile, for annotate, report, view, export, diff and merge
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Leave source text out of the saved profile
    #[arg(long, requires = "save")]
    no_sources: bool,

    /// Put each line's inclusive cost in the margin: its self cost, and that of all it inlines or calls
    #[arg(long)]
    total: bool,

    /// End with the hottest lines, as on a terminal
    #[arg(long)]
    summary: bool,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl OutputOptions {
    pub fn outputs(&self) -> Result<Outputs> {
        Ok(Outputs {
            print: self.print,
            has_directories: !self.print,
            filter: Default::default(),
            keeps_history: false,
            // stap-profile-annotate takes `-w -1` to mean whole files.
            context: self.context_width.and_then(|width| width.try_into().ok()),
            directory: self.output.clone(),
            json: self.json.clone(),
            save: self.save.clone(),
            no_sources: self.no_sources,
            total: self.total,
            summary: self.summary,
            reading: self.reading.reading()?,
        })
    }

    pub fn has_context(&self) -> bool {
        self.context_width.is_some()
    }

    /// The outputs of a command that counts `metrics` exactly and keeps no timeline. Other metrics, `--from` and `--to` are
    /// refused.
    pub fn outputs_of_exact(&self, metrics: &[&str]) -> Result<Outputs> {
        let outputs = self.outputs()?;
        outputs.reading.metric_among(metrics)?;
        if outputs.reading.selection.has_times() {
            bail!(Failure::usage(
                "only samples and heaps have times for --from and --to; record a part with --delay and -T"
            ));
        }
        Ok(outputs)
    }
}
