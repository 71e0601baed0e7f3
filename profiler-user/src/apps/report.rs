//! `report`: printing a saved profile's ranking, its call trees, a predicted gain, or the screen that its recording ended with.

use crate::{
    console::{self, Held},
    render::{
        self, Format, Report, advice,
        digest::Circumstances,
        gains::{self, WhatIf},
        ranking::{self, Ranking},
        screen,
    },
    session::{
        Context, answer, pager,
        resolve::{self, Reading, WantedSources},
        saved,
    },
    status::Failure,
};
use anyhow::{Error, Result, anyhow, bail, ensure};
use lineheat_analysis::query::{
    GroupBy, callers,
    gains::what_if::{self, Cut, Refusal},
    top_down,
};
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

    /// Prints how much sooner the command would end after the `cuts`.
    pub fn print_what_if(&self, cuts: &[Cut], max_rows: usize, format: Format) -> Result<()> {
        let context = self.context;
        let selection = &self.reading.selection;
        ensure!(
            !selection.has_times() && !selection.has_tasks(),
            Failure::usage(
                "--what-if predicts the end of a whole run; drop --from, --to, --thread and --process"
            )
        );
        let (profile, view) = saved::open(context, self.path, self.reading, WantedSources::Own)?;
        let report = Report::new(&profile, &view);
        let answer = what_if::answer(&report.engine, cuts)
            .map_err(|refusal| explain_refusal(&report, refusal))?;
        let output = WhatIf {
            report: &report,
            cuts,
            answer: &answer,
            max_rows,
        };
        pager::print_as(context, format, |out| {
            output.write(out, context.screen, format)
        })?;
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

fn explain_refusal(report: &Report, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Profile(obstacle) => anyhow!(
            "cannot predict a gain, because {}; record a command to its end with `lineheat record`",
            gains::spell_obstacle(obstacle)
        ),
        Refusal::NoFunction(pattern) => match check_some_function_matches(report.profile, &pattern)
        {
            Ok(()) => anyhow!(
                "{pattern} has no time in this profile; `report --by function --total` lists the functions that have"
            ),
            Err(error) => error,
        },
        Refusal::NoFile(name) => anyhow!(
            "no source file of this profile ends with {name}; `report --by file --total` lists them"
        ),
        Refusal::AmbiguousFile(name, files) => {
            let paths = Vec::from_iter(
                files
                    .iter()
                    .map(|&file| report.profile.files[file].path.to_string()),
            );
            anyhow!(
                "{name} names several files; give more of the path: {}",
                paths.join(", ")
            )
        }
        Refusal::NoTime(code, lines) if lines.is_empty() => anyhow!(
            "{code} has no time in this profile; `report --metric wall_ns` lists the lines that have"
        ),
        Refusal::NoTime(code, lines) => {
            let numbers = Vec::from_iter(lines.iter().map(u32::to_string));
            anyhow!(
                "{code} has no time in this profile; the nearest lines that have some are {}",
                numbers.join(", ")
            )
        }
        Refusal::OnlyCalls(code, function) => {
            let name = report.brief_label(function);
            anyhow!(
                "all the time of {code} is in your own functions, which a line does not include; try --what-if '{name}'"
            )
        }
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
