//! `report`: printing a saved profile's ranking, its call trees, or the screen that its recording ended with.

use crate::{
    console::{self, Held},
    render::{
        self, Format, Report, advice,
        digest::Circumstances,
        ranking::{self, Ranking},
        screen,
    },
    session::{
        Context, answer, pager,
        resolve::{self, Reading, WantedSources},
        saved,
    },
};
use anyhow::{Result, bail, ensure};
use lineheat_analysis::query::{GroupBy, callers, top_down};
use lineheat_model::profile::{Profile, function::brief, names_function};
use std::path::Path;

/// The profile to report on, and how to read it.
pub struct Reporter<'a> {
    pub context: &'a Context,
    pub path: &'a Path,
    pub reading: &'a Reading,
}

impl Reporter<'_> {
    pub fn print_ranking(&self, options: &ranking::Options, format: Format) -> Result<()> {
        let context = self.context;
        let wanted = match options.group_by {
            GroupBy::Line if options.is_inclusive => WantedSources::Callers,
            GroupBy::Line => WantedSources::Attributed,
            _ => WantedSources::Paths,
        };
        let (profile, view) = saved::open(context, self.path, self.reading, wanted)?;
        ensure!(
            options.group_by != GroupBy::Process || !profile.processes.is_empty(),
            "this profile does not list its processes; use --by thread, or record it again with `lineheat record`"
        );
        let report = Report::new(&profile, &view);
        let ranking = Ranking::new(&report, options);
        pager::print_as(context, format, |out| {
            ranking.write(out, context.screen, format)
        })?;
        print_caveats(&report);
        Ok(())
    }

    /// Prints the tree of the callers of the functions that match `pattern`.
    pub fn print_callers(&self, pattern: &str, max_callers: usize, format: Format) -> Result<()> {
        let context = self.context;
        let (profile, view) =
            saved::open(context, self.path, self.reading, WantedSources::Attributed)?;
        check_some_function_matches(&profile, pattern)?;
        let mut tree = callers::tree(&profile, &view, pattern);
        let one_percent = tree.total() / 100;
        tree.prune(max_callers, one_percent);
        let report = Report::new(&profile, &view);
        pager::print_as(context, format, |out| {
            render::callers::write(out, context.screen, format, &report, &tree)
        })?;
        if !profile.has_callers() {
            console::note("only inlined callers are known; record with -g");
        }
        print_caveats(&report);
        Ok(())
    }

    /// Prints the call tree from the top down.
    pub fn print_tree(&self, max_callees: usize, format: Format) -> Result<()> {
        let context = self.context;
        let (profile, view) = saved::open(context, self.path, self.reading, WantedSources::Own)?;
        let mut tree = top_down::tree(&profile, &view);
        // With no limit on the callees, the user has asked for all of the tree.
        let min_amount = if max_callees == usize::MAX {
            0
        } else {
            tree.total() / 100
        };
        tree.prune(max_callees, min_amount);
        let report = Report::new(&profile, &view);
        pager::print_as(context, format, |out| {
            render::top_down::write(out, context.screen, format, &report, &tree)
        })?;
        if !profile.has_callers() {
            console::note("only inlined callers are known; record with -g");
        }
        print_caveats(&report);
        Ok(())
    }

    pub fn print_screen(&self) -> Result<()> {
        let Self {
            context,
            path,
            reading,
        } = *self;
        let held = Held::start();
        let mut recording = saved::load(context, path, reading)?;
        let symbolizer = context.symbolizer(reading.search.clone());
        let view = resolve::resolve(&mut recording, &symbolizer, reading, WantedSources::Own)?;
        let report = Report::new(&recording.profile, &view);
        // The screen of hotspots ends with the messages and its own choice of notes. The other screens do not.
        let screen_has_notes = screen::ScreenKind::of(&report) == screen::ScreenKind::Hotspots;
        let circumstances = Circumstances {
            finder: &symbolizer.finder,
            messages: if screen_has_notes {
                held.take()
            } else {
                Vec::new()
            },
            saved_as: path.is_file().then(|| answer::as_argument(path)),
        };
        let options = screen::Options {
            circumstances,
            has_listing: false,
            context: None,
        };
        let mut notes = Vec::new();
        pager::print(context, |out| {
            notes = screen::write(out, context.screen, &report, options)?;
            Ok(())
        })?;
        for row in notes {
            console::write_error(&format!("{row}\n"));
        }
        if !screen_has_notes {
            resolve::advise(&report, &symbolizer);
        }
        Ok(())
    }
}

fn print_caveats(report: &Report) {
    advice::say_stale_sources(report);
    if let Some(note) = advice::truncated_stacks(report.profile, report.view) {
        console::note(&note);
    }
}

fn check_some_function_matches(profile: &Profile, pattern: &str) -> Result<()> {
    if profile
        .functions
        .iter()
        .any(|function| names_function(pattern, function))
    {
        return Ok(());
    }
    let names = profile
        .functions
        .iter()
        .map(|function| brief(&function.name));
    match names
        .filter(|name| name.contains(pattern))
        .min_by_key(String::len)
    {
        Some(similar) => bail!("no function matches {pattern}; try {similar}, or '*{pattern}*'"),
        None => bail!(
            "no function matches {pattern}; `report --by function --total --no-focus` gives their names"
        ),
    }
}
