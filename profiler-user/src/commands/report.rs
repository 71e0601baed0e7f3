//! The flags of `lineheat report`.

use super::options::{ProfileArgument, ReadingOptions, SharingOptions};
use crate::{
    apps::report::Reporter,
    render::{Format, ranking},
    session::{Context, resolve::Reading},
};
use anyhow::Result;
use clap::{Args, ValueEnum};
use lineheat_analysis::query::{GroupBy, gains::what_if::Cut};

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Line,
    Function,
    File,
    Module,
    Thread,
    Process,
}

impl From<By> for GroupBy {
    fn from(by: By) -> Self {
        match by {
            By::Line => Self::Line,
            By::Function => Self::Function,
            By::File => Self::File,
            By::Module => Self::Module,
            By::Thread => Self::Thread,
            By::Process => Self::Process,
        }
    }
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    profile: ProfileArgument,

    /// What to rank
    ///
    /// Processes are listed in the order in which they started, with their command lines. --top keeps only the costliest.
    #[arg(long, value_enum, default_value = "line")]
    by: By,

    /// How many rows to show; 0 for all
    #[arg(
        long,
        value_name = "N",
        default_value_t = 20,
        default_value_if("by", "process", "0")
    )]
    top: usize,

    /// Rank by inclusive cost and show it: a row's self cost, and all that it inlines or calls
    #[arg(long)]
    total: bool,

    /// Show who calls these functions, as a tree; * and ? are wildcards
    ///
    /// It has the callers with 1% of their cost or more, and at most --top for each function.
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["by", "total"])]
    callers: Option<String>,

    /// Show the call tree from the top down, with the line of each call
    ///
    /// It has the calls with 1% of the cost or more, and at most --top for each function. With --top 0 it has all.
    #[arg(long, conflicts_with_all = ["by", "total", "callers"])]
    tree: bool,

    /// Predict how much sooner the command would end if this code took PERCENT less time [default: 100]
    ///
    /// CODE is FILE:LINE, which includes the library code that the line calls, or a function's name, which includes all
    /// that the function calls. Give the flag several times for several changes together.
    #[arg(long, value_name = "CODE[=PERCENT]", conflicts_with_all = ["by", "total", "callers", "tree", "summary"])]
    what_if: Vec<Cut>,

    /// Print the screen that the recording ended with
    #[arg(long, conflicts_with_all = ["by", "top", "total", "callers", "tree", "format"])]
    summary: bool,

    /// The format to write
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    sharing: SharingOptions,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Report {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let reading = Reading {
            hides_arguments: self.format == Format::Markdown && !self.sharing.with_arguments,
            ..self.reading.reading()?
        };
        let reporter = Reporter {
            context,
            path: &self.profile.path(),
            reading: &reading,
        };
        let max_rows = if self.top == 0 { usize::MAX } else { self.top };
        if self.summary {
            reporter.print_screen()?;
        } else if !self.what_if.is_empty() {
            reporter.print_what_if(&self.what_if, max_rows, self.format)?;
        } else if self.tree {
            reporter.print_tree(max_rows, self.format)?;
        } else if let Some(pattern) = &self.callers {
            reporter.print_callers(pattern, max_rows, self.format)?;
        } else {
            let options = ranking::Options {
                group_by: self.by.into(),
                max_rows,
                is_inclusive: self.total,
            };
            reporter.print_ranking(&options, self.format)?;
        }
        Ok(0)
    }
}
