//! The last step of every command that records or annotates: writing its [`Outputs`].
//!
//! There are two styles. Plain sampling and `annotate` write stap-profile-annotate's *status lines*
//! to standard output. `record`, `heap`, `times` and `memtrace` leave standard output to the target,
//! and end with a *screen* on standard error.
//!
//! In both styles, an output that fails does not keep the others from being written.

pub use super::outputs::Outputs;

use super::{
    Context, directories, history,
    output_file::OutputFile,
    pager,
    resolve::{WantedSources, advise, attribute, resolve},
    saving,
};
use crate::{
    console::{self, Held, printable},
    recording::Recording,
    render::{
        Report,
        digest::Circumstances,
        json,
        listing::{self, FunctionNames, Listing, TerminalListing},
        paint,
        screen::{self, ScreenKind},
        status, summary,
    },
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use lineheat_analysis::query::View;
use lineheat_model::{
    profile::{Profile, path},
    store,
};
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

/// The outputs of one command, which have been checked to be writable.
pub struct Answer<'a> {
    outputs: &'a Outputs,
    context: &'a Context,
    pub symbolizer: Arc<Symbolizer>,
    json: Option<OutputFile>,
    save: Option<OutputFile>,
    /// Whether the profile was read from a file, so that a failed write loses no recording.
    pub is_reread: bool,
    /// Whether printed sources are fitted to the terminal, and go to a pager.
    pub is_paged: bool,
}

impl<'a> Answer<'a> {
    /// Fails now, before a target starts, if an output cannot be written.
    pub fn prepare(context: &'a Context, outputs: &'a Outputs) -> Result<Self> {
        if outputs.has_directories {
            directories::check_writable(outputs)?;
        }
        let json = outputs
            .json
            .as_deref()
            .map(OutputFile::create)
            .transpose()?;
        let save = match &outputs.save {
            Some(path) if outputs.keeps_history => Some(
                OutputFile::in_history(path, None)
                    .map_err(|error| anyhow!("{error}, with --save FILE"))?,
            ),
            Some(path) => Some(OutputFile::create(path)?),
            None => None,
        };
        Ok(Self {
            outputs,
            context,
            json,
            save,
            symbolizer: context.symbolizer(outputs.reading.search.clone()),
            is_reread: false,
            is_paged: false,
        })
    }

    /// Returns the sources that the outputs need. The command needs `minimum` if no flag asks for more.
    fn wanted(&self, profile: &Profile, minimum: WantedSources) -> WantedSources {
        let outputs = self.outputs;
        // The default file stays on this machine, where a reader can find the libraries' sources later.
        if self.save.is_some() && !outputs.keeps_history {
            WantedSources::All
        } else if outputs.total || (self.json.is_some() && profile.has_callers()) {
            WantedSources::Callers
        } else if outputs.print || outputs.has_directories || outputs.summary {
            WantedSources::Attributed
        } else {
            minimum
        }
    }

    /// Gives the recording its lines and the sources that the outputs need.
    pub fn resolve(&self, recording: &mut Recording) -> Result<View> {
        resolve(
            recording,
            &self.symbolizer,
            &self.outputs.reading,
            self.wanted(&recording.profile, WantedSources::Attributed),
        )
    }

    /// Resolves the recording, and writes every output with status lines.
    pub fn resolve_and_write_with_status_lines(self, mut recording: Recording) -> Result<()> {
        let view = self.resolve(&mut recording)?;
        self.write_with_status_lines(
            &Report::new(&recording.profile, &view),
            listing::Remarks::default(),
        )
    }

    /// Writes every output, with stap-profile-annotate's status lines on standard output.
    pub fn write_with_status_lines(
        mut self,
        report: &Report,
        remarks: listing::Remarks,
    ) -> Result<()> {
        let outputs = self.outputs;
        let saved = self
            .save
            .take()
            .map(|file| save(file, outputs, report.profile));
        let options = self.listing_options(remarks);
        let listings: Vec<Listing> = Listing::all(report, &options).collect();
        // The status lines name each file by where it was written, or else by its source's path.
        let paths = if outputs.has_directories {
            directories::write(outputs, report, &listings)
        } else {
            let sources = listings.iter().map(|listing| listing.file.path.clone());
            Ok(sources.collect())
        };
        let json_result = self.write_json(report);

        let write = |out: &mut dyn Write| {
            status::consumed(out, report)?;
            for (listing, path) in listings.iter().zip(paths.iter().flatten()) {
                status::file(out, report, path, listing.hits(), listing.counts.len())?;
            }
            status::unknown_sources(out, report)?;
            if outputs.print {
                self.print(out, report, &options, &listings)?;
            }
            let screen = self.context.screen;
            if outputs.summary || screen.is_terminal {
                summary::write(out, screen, report)?;
            }
            Ok(())
        };
        let print_result = if self.is_paged && outputs.print {
            pager::print(self.context, write)
        } else {
            console::print(write)
        };

        if listings.is_empty() && !outputs.filter.is_empty() {
            console::note(
                "no line with source passes --function and --threshold; `lineheat report` shows what there is",
            );
        }
        advise(report, &self.symbolizer);
        let others = paths.and(json_result).and(print_result);
        self.conclude(report.profile, saved, others)
    }

    /// Writes every output of `record`, whose recording has been symbolized already.
    pub fn write_for_record(self, mut recording: Recording, held: &Held) -> Result<()> {
        let wanted = self.wanted(&recording.profile, WantedSources::Own);
        let view = attribute(
            &mut recording,
            &self.symbolizer,
            &self.outputs.reading,
            wanted,
        );
        self.write_with_screen(&Report::new(&recording.profile, &view), Some(held))
    }

    /// Resolves the recording, and writes every output with a screen.
    pub fn resolve_and_write_with_screen(self, mut recording: Recording) -> Result<()> {
        let view = self.resolve(&mut recording)?;
        self.write_with_screen(&Report::new(&recording.profile, &view), None)
    }

    /// Writes every output, and ends with the screen on standard error. Standard output gets only
    /// what `-p` asks for. The `held` messages go under the screen.
    pub fn write_with_screen(mut self, report: &Report, held: Option<&Held>) -> Result<()> {
        let outputs = self.outputs;
        let saved = self.save.take().map(|file| {
            let file = saving::divert_false_start(file, report)?;
            save(file, outputs, report.profile)
        });
        let options = self.listing_options(listing::Remarks::default());
        let mut listings = Vec::new();
        if outputs.print || outputs.has_directories {
            listings.extend(Listing::all(report, &options));
        }
        let directories_result = if outputs.has_directories {
            directories::write(outputs, report, &listings).map(drop)
        } else {
            Ok(())
        };
        let json_result = self.write_json(report);
        let print_result = if outputs.print {
            console::print(|out| self.print(out, report, &options, &listings))
        } else {
            Ok(())
        };

        let circumstances = Circumstances {
            finder: &self.symbolizer.finder,
            messages: held.map(Held::take).unwrap_or_default(),
            saved_as: match &saved {
                Some(Ok(path)) if path.is_file() => Some(as_argument(path)),
                _ => None,
            },
        };
        let screen_result = self.show_screen(report, circumstances);
        let others = directories_result
            .and(json_result)
            .and(print_result)
            .and(screen_result);
        self.conclude(report.profile, saved, others)
    }

    fn show_screen(&self, report: &Report, circumstances: Circumstances) -> Result<()> {
        let kind = ScreenKind::of(report);
        let error_screen = self.context.error_screen;
        let has_listing = self.outputs.print && self.context.screen.is_terminal;
        let mut text = Vec::new();
        if has_listing {
            writeln!(text)?;
        }
        if self.outputs.summary {
            summary::write(&mut text, error_screen, report)?;
            writeln!(text)?;
        }
        let options = screen::Options {
            circumstances,
            has_listing,
            context: self.outputs.context,
        };
        for note in screen::write(&mut text, error_screen, report, options)? {
            writeln!(text, "{note}")?;
        }
        console::write_error(&String::from_utf8_lossy(&text));
        if kind != ScreenKind::Hotspots {
            advise(report, &self.symbolizer);
        }
        Ok(())
    }

    fn write_json(&mut self, report: &Report) -> Result<()> {
        let Some(file) = self.json.take() else {
            return Ok(());
        };
        file.avoiding_files_of(report.profile)?
            .write(|out| json::write(out, report))
    }

    /// Returns the first error of the outputs. If a new recording would be lost by that error, it
    /// is saved elsewhere.
    fn conclude(
        &self,
        profile: &Profile,
        saved: Option<Result<PathBuf>>,
        others: Result<()>,
    ) -> Result<()> {
        let is_on_disk = self.is_reread || matches!(saved, Some(Ok(_)));
        match saved.transpose().and(others) {
            Err(error) if !is_on_disk => Err(saving::rescue(profile, error)),
            result => result,
        }
    }

    fn listing_options(&self, remarks: listing::Remarks) -> listing::Options {
        let Outputs {
            context,
            total,
            ref filter,
            ..
        } = *self.outputs;
        listing::Options {
            context,
            is_inclusive: total,
            remarks,
            filter: filter.clone(),
        }
    }

    /// Prints the annotated sources for `-p`, and then the hits that have no source text.
    fn print(
        &self,
        out: &mut dyn Write,
        report: &Report,
        options: &listing::Options,
        listings: &[Listing],
    ) -> io::Result<()> {
        let screen = self.context.screen;
        let filter = &self.outputs.filter;
        if screen.is_terminal {
            TerminalListing::new(report, options, screen).write(out)?;
        } else {
            for listing in listings {
                writeln!(out, "==> {} <==", printable(&listing.file.path))?;
                if !listing.write_plain(out)? {
                    writeln!(out)?;
                }
            }
        }
        for module in directories::modules_without_source(report, filter) {
            let title = format!(
                "{}, without source",
                printable(&report.profile.modules[module].path)
            );
            if screen.is_terminal {
                writeln!(out, "\n{}", screen.paint(paint::BOLD, title))?;
                listing::without_source(out, report, filter, module, FunctionNames::Brief)?;
            } else {
                writeln!(out, "==> {title} <==")?;
                listing::without_source(out, report, filter, module, FunctionNames::Full)?;
            }
        }
        Ok(())
    }
}

/// Saves the profile, and returns the path that it was saved under.
fn save(file: OutputFile, outputs: &Outputs, profile: &Profile) -> Result<PathBuf> {
    let file = file.avoiding_files_of(profile)?;
    let path = file.path().to_owned();
    if outputs.no_sources {
        file.save(&store::without_sources(profile))?;
    } else {
        file.save(profile)?;
    }
    Ok(path)
}

/// Returns the text that names a saved profile in a suggested command: a space and the quoted path.
/// The text is empty if commands find the file by default.
pub fn as_argument(saved_at: &Path) -> String {
    if saved_at == history::latest() {
        return String::new();
    }
    format!(
        " {}",
        shell_words::quote(&printable(path::from_path(saved_at)))
    )
}
