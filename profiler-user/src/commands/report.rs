//! `lineheat report`.

use super::options::{ProfileArgument, ReadingOptions, SharingOptions};
use crate::{
    console::{self, Held},
    render::{self, Format, advice, callers, digest::Circumstances, ranking, screen},
    session::{
        Context, answer, pager,
        resolve::{self, Reading, Wanted},
        saved,
    },
};
use anyhow::{Result, bail};
use clap::Args;
use lineheat_analysis::query::callers::Callers;
use lineheat_model::profile::{function::brief, names_function};

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    profile: ProfileArgument,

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

    /// Print the screen that the recording ended with
    #[arg(long, conflicts_with_all = ["by", "top", "total", "callers", "format"])]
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
        if self.summary {
            return self.print_screen(context).map(|()| 0);
        }
        let hides_arguments = self.format == Format::Markdown && !self.sharing.with_arguments;
        let reading = Reading {
            hides_arguments,
            ..self.reading.reading()?
        };
        let wanted = match self.by {
            ranking::By::Line if self.total => Wanted::Callers,
            ranking::By::Line => Wanted::Attributed,
            _ => Wanted::Paths,
        };
        let (profile, view) = saved::open(context, &self.profile.path(), &reading, wanted)?;
        let report = render::Report::new(&profile, &view);
        let top = if self.top == 0 { usize::MAX } else { self.top };
        let options = ranking::Options {
            by: self.by,
            top,
            by_total: self.total,
        };
        let tree = self
            .callers
            .as_deref()
            .map(|pattern| callers_of(&report, pattern, top))
            .transpose()?;
        pager::print_as(context, self.format, |out| match &tree {
            Some(tree) => callers::write(out, context.screen, self.format, &report, tree),
            None => {
                ranking::Ranking::new(&report, &options).write(out, context.screen, self.format)
            }
        })?;
        if tree.is_some() && !profile.has_callers() {
            console::note("only inlined callers are known; record with -g");
        }
        advice::say_stale_sources(&report);
        advice::cut_stacks(&profile, &view).inspect(|note| console::note(note));
        Ok(0)
    }

    fn print_screen(&self, context: &Context) -> Result<()> {
        let held = Held::start();
        let path = self.profile.path();
        let reading = self.reading.reading()?;
        let mut recording = saved::load(context, &path, &reading)?;
        let symbolizer = context.symbolizer(reading.search.clone());
        let view = resolve::resolve(&mut recording, &symbolizer, &reading, Wanted::Own)?;
        let report = render::Report::new(&recording.profile, &view);
        let has_own_notes = screen::Kind::of(&report) == screen::Kind::Hotspots;
        let circumstances = Circumstances {
            finder: &symbolizer.finder,
            messages: if has_own_notes {
                held.take()
            } else {
                Vec::new()
            },
            saved_as: path.is_file().then(|| answer::as_argument(&path)),
        };
        let options = screen::Options {
            circumstances,
            has_listing: false,
            context: None,
        };
        let mut notes = Vec::new();
        pager::print(context, |out| {
            screen::write(out, context.screen, &report, options).map(|rows| notes = rows)
        })?;
        for row in notes {
            console::write_error(&format!("{row}\n"));
        }
        if !has_own_notes {
            resolve::advise(&report, &symbolizer);
        }
        Ok(())
    }
}

fn callers_of(report: &render::Report, pattern: &str, top: usize) -> Result<Callers> {
    let names = || {
        report
            .profile
            .functions
            .iter()
            .map(|function| &function.name)
    };
    let mut functions = report.profile.functions.iter();
    if !functions.any(|function| names_function(pattern, function)) {
        match names()
            .map(|name| brief(name))
            .filter(|name| name.contains(pattern))
            .min_by_key(String::len)
        {
            Some(similar) => {
                bail!("no function matches {pattern}; try {similar}, or '*{pattern}*'")
            }
            None => bail!(
                "no function matches {pattern}; `report --by function --total --no-focus` gives their names"
            ),
        }
    }
    let mut tree = Callers::of(report.profile, report.view, pattern);
    tree.prune(top, tree.amount / 100);
    Ok(tree)
}
