//! Groups of flags that several commands share.

use crate::{
    locate::{PathMap, SearchPaths},
    process::{Command, Target},
    profile::path,
    session::live::Schedule,
    status::Failure,
};
use anyhow::{Result, bail};
use bstr::BString;
use clap::{Args, ValueHint};
use std::{env, ffi::OsString, path::PathBuf, time::Duration};

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct TargetOptions {
    /// Run this command, and follow all its descendants
    ///
    /// It is split as shell words and run directly, or through `sh -c` if it holds shell operators. It keeps stdin,
    /// stdout and stderr, and its exit status becomes lineheat's.
    #[arg(short = 'c', long, value_name = "CMD", conflicts_with_all = ["pid", "program"])]
    #[arg(value_hint = ValueHint::CommandString)]
    cmd: Option<String>,

    /// Attach to this running process and all its threads, until it ends (repeatable)
    #[arg(short = 'x', long, value_name = "PID", conflicts_with = "program")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pid: Vec<u32>,

    /// Stop after this long; the target is never killed
    #[arg(short = 'T', long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,

    /// Start counting after this long; -T runs from then
    #[arg(long, value_name = "SECONDS", value_parser = parse_moment)]
    delay: Option<Duration>,

    /// A command to run, as with -c but without quoting
    #[arg(last = true, value_name = "PROG")]
    program: Vec<OsString>,
}

impl TargetOptions {
    /// `None` if no flag names one.
    pub fn named(&self) -> Result<Option<Target>> {
        Ok(match &self.cmd {
            Some(line) => Some(Target::Command(Command::parse(line)?)),
            None if !self.program.is_empty() => Some(Target::Command(Command::find(self.program.clone())?)),
            None => (!self.pid.is_empty()).then(|| Target::Processes(self.pid.clone())),
        })
    }

    pub fn schedule(&self, target: Target) -> Schedule {
        Schedule { title: target.title(), target, delay: self.delay.unwrap_or_default(), timeout: self.timeout }
    }

    /// For commands that cannot work system-wide.
    pub fn required(&self) -> Result<Schedule> {
        let missing = || Failure::usage("nothing to profile; give -c CMD, -- PROG or -x PID");
        Ok(self.schedule(self.named()?.ok_or_else(missing)?))
    }
}

fn parse_moment(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number of seconds, such as 2.5")
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    parse_moment(text)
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

    /// Use only local files and the debuginfod cache
    #[arg(long)]
    offline: bool,
}

impl SearchOptions {
    pub fn paths(&self) -> SearchPaths {
        for (flag, directories) in [("--source-dir", &self.source_dir), ("--debug-dir", &self.debug_dir)] {
            for directory in directories.iter().filter(|directory| !directory.is_dir()) {
                log::warn!("{flag} {} is not a directory; check the path", directory.display());
            }
        }
        SearchPaths {
            debug_dirs: self.debug_dir.clone(),
            source_dirs: self.source_dir.clone(),
            path_maps: self.path_map.clone(),
            offline: self.offline,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct ChargeOptions {
    /// Charge each hit to the innermost frame whose file is under DIR (repeatable)
    ///
    /// Frames are inlined functions, and with -g callers too. A hit with no such frame stays where it fell.
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    focus: Vec<PathBuf>,

    /// Show this metric in the margin
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
}

impl ChargeOptions {
    /// Each `--focus` directory in every way that a compiler may have spelt it.
    pub fn focus_directories(&self) -> Vec<BString> {
        let spellings = self.focus.iter().flat_map(|directory| {
            let by_shell = env::var_os("PWD").map(|here| PathBuf::from(here).join(directory));
            let by_shell = by_shell.filter(|path| path.canonicalize().ok() == directory.canonicalize().ok());
            [Some(directory.clone()), std::path::absolute(directory).ok(), directory.canonicalize().ok(), by_shell]
        });
        // `.` folds to nothing, which every library's relative path would be under.
        spellings
            .flatten()
            .map(|path| path::normalize(&path::from_path(&path)))
            .filter(|path| !path.is_empty())
            .collect()
    }

    /// Which of the metrics called `names` was asked for, if any was.
    pub fn metric_among(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some(wanted) = &self.metric else {
            return Ok(None);
        };
        match names.iter().position(|name| name == wanted) {
            None => bail!(Failure::usage(format!("there is no metric {wanted}; choose from {}", names.join(", ")))),
            found => Ok(found),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// Print annotated sources, hottest first, and write no directories
    #[arg(short, long)]
    pub print: bool,

    /// Show only N lines before and after each hit line [default: whole files]
    #[arg(short = 'w', long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..=i64::from(u32::MAX)))]
    context_width: Option<i64>,

    /// Where the profile-BUILDID directories go [default: the working directory]
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub output: Option<PathBuf>,

    /// Also write the result as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Also save the whole profile, for annotate, report, view, export, diff and merge
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,

    /// Leave source text out of the saved profile
    #[arg(long, requires = "save")]
    pub no_sources: bool,

    /// Put each line's total in the margin: its own cost, and that of all it inlines or calls
    #[arg(long)]
    pub total: bool,

    /// End with the hottest lines, as on a terminal
    #[arg(long)]
    pub summary: bool,

    #[command(flatten)]
    pub charge: ChargeOptions,

    #[command(flatten)]
    pub search: SearchOptions,
}

impl OutputOptions {
    /// `None` for whole files, which stap-profile-annotate spells -1.
    pub fn context(&self) -> Option<u32> {
        self.context_width?.try_into().ok()
    }
}
