//! `lineheat report`.

use super::options::ReadingOptions;
use crate::{
    analysis::callers::Callers,
    console,
    profile::{function::brief, names_function},
    render::{self, Format, advice, callers, ranking},
    session::{Context, pager, resolve::Wanted, saved},
};
use anyhow::{Result, bail};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Report {
    /// A file that record or --save wrote, or one of perf or pprof
    #[arg(default_value = saved::LATEST)]
    profile: PathBuf,

    /// What to rank
    #[arg(long, value_enum, default_value = "line")]
    by: ranking::By,

    /// How many rows to show; 0 for all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,

    /// Rank by total cost and show that, with all that is inlined or called
    #[arg(long)]
    total: bool,

    /// Show who calls these functions, as a tree; * and ? are wildcards
    ///
    /// It has the callers with 1% of their cost or more, and at most --top for each function.
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["by", "total"])]
    callers: Option<String>,

    /// The format to write
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Report {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let wanted = match self.by {
            ranking::By::Line if self.total => Wanted::Callers,
            ranking::By::Line => Wanted::Charged,
            _ => Wanted::Paths,
        };
        let (profile, view) = saved::open(context, &self.profile, &self.reading.reading()?, wanted)?;
        let report = render::Report::new(&profile, &view);
        let top = if self.top == 0 { usize::MAX } else { self.top };
        let options = ranking::Options { by: self.by, top, by_total: self.total };
        let tree = self.callers.as_deref().map(|pattern| callers_of(&report, pattern, top)).transpose()?;
        pager::print_as(context, self.format, |out| match &tree {
            Some(tree) => callers::write(out, context.screen, self.format, &report, tree),
            None => ranking::Ranking::new(&report, &options).write(out, context.screen, self.format),
        })?;
        if tree.is_some() && !profile.has_callers() {
            console::note("only inlined callers are known; record with -g");
        }
        advice::say_stale_sources(&report);
        advice::cut_stacks(&profile, &view).inspect(|note| console::note(note));
        Ok(0)
    }
}

fn callers_of(report: &render::Report, pattern: &str, top: usize) -> Result<Callers> {
    let names = || report.profile.functions.iter();
    if !names().any(|name| names_function(pattern, name)) {
        match names().map(|name| brief(name)).filter(|name| name.contains(pattern)).min_by_key(String::len) {
            Some(similar) => bail!("no function matches {pattern}; try {similar}, or '*{pattern}*'"),
            None => bail!("no function matches {pattern}; `report --by function --total --no-focus` gives their names"),
        }
    }
    let mut tree = Callers::of(report.profile, report.view, pattern);
    tree.prune(top, tree.amount / 100);
    Ok(tree)
}
