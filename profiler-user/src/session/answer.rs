//! The end of every command that annotates: resolving a recording, and writing
//! all that the output flags ask for.

use super::{
    Context, directories, history,
    output_file::OutputFile,
    overwriting::Named,
    pager,
    resolve::{Reading, Wanted, advise, charge, resolve},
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
        screen::{self, Kind},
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

/// What is to be written.
pub struct Outputs {
    /// Whether annotated sources go to standard output.
    pub print: bool,
    /// Whether they go to `profile-BUILDID` directories.
    pub has_directories: bool,
    /// Lines shown around each hit line; `None` for whole files.
    pub context: Option<u32>,
    pub filter: listing::Filter,
    pub directory: Option<PathBuf>,
    pub json: Option<PathBuf>,
    pub save: Option<PathBuf>,
    /// Whether `save` is the default file, whose earlier contents stay in its [`history`].
    pub keeps_history: bool,
    /// Whether the saved profile goes without source text.
    pub no_sources: bool,
    /// Whether the margin includes what a line inlines or calls.
    pub total: bool,
    pub summary: bool,
    pub reading: Reading,
}

impl Outputs {
    /// With the defaults of the commands that end with a screen: the profile is saved, and directories need `-o`.
    pub fn saved_by_default(mut self) -> Self {
        self.has_directories &= self.directory.is_some();
        self.keeps_history = self.save.is_none();
        self.save.get_or_insert(history::LATEST.into());
        self
    }

    pub fn files(&self) -> [Named<'_>; 2] {
        // The default file replaces nothing, so it may even be the command's own argument.
        [
            ("--json", self.json.as_deref()),
            (
                "--save",
                self.save.as_deref().filter(|_| !self.keeps_history),
            ),
        ]
    }
}

pub struct Answer<'a> {
    options: &'a Outputs,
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
    /// Fails now, before a target starts, if the output cannot be written.
    pub fn prepare(context: &'a Context, options: &'a Outputs) -> Result<Self> {
        if options.has_directories {
            directories::check_writable(options)?;
        }
        let save = |path| match options.keeps_history {
            true => OutputFile::in_history(path, None)
                .map_err(|error| anyhow!("{error}, with --save FILE")),
            false => OutputFile::create(path),
        };
        Ok(Self {
            options,
            context,
            json: options
                .json
                .as_deref()
                .map(OutputFile::create)
                .transpose()?,
            save: options.save.as_deref().map(save).transpose()?,
            symbolizer: context.symbolizer(options.reading.search.clone()),
            is_reread: false,
            is_paged: false,
        })
    }

    /// The default file stays on this machine, where its readers can find the libraries' sources when they need them.
    /// `least` is what the command needs when no flag asks for more.
    fn wanted(&self, profile: &Profile, least: Wanted) -> Wanted {
        let options = self.options;
        if self.save.is_some() && !options.keeps_history {
            Wanted::All
        } else if options.total || (self.json.is_some() && profile.has_callers()) {
            Wanted::Callers
        } else if options.print || options.has_directories || options.summary {
            Wanted::Attributed
        } else {
            least
        }
    }

    pub fn resolve(&self, recording: &mut Recording) -> Result<View> {
        resolve(
            recording,
            &self.symbolizer,
            &self.options.reading,
            self.wanted(&recording.profile, Wanted::Attributed),
        )
    }

    /// Resolves and writes with status lines, for a command that adds nothing in between.
    pub fn give_with_status_lines(self, mut recording: Recording) -> Result<()> {
        let view = self.resolve(&mut recording)?;
        self.write_with_status_lines(
            &Report::new(&recording.profile, &view),
            listing::Remarks::default(),
        )
    }

    /// Writes every output, with stap-profile-annotate's status lines on standard output. An output that fails does
    /// not keep the others from being written.
    pub fn write_with_status_lines(
        mut self,
        report: &Report,
        remarks: listing::Remarks,
    ) -> Result<()> {
        let options = self.options;
        let saved = self
            .save
            .take()
            .map(|file| save(file, options, report.profile));
        let listing = self.listing_options(remarks);
        let listings: Vec<Listing> = Listing::all(report, &listing).collect();
        let names = match options.has_directories {
            true => directories::write(options, report, &listings),
            false => Ok(listings
                .iter()
                .map(|listing| listing.file.path.clone())
                .collect()),
        };
        let json = self.write_json(report);
        let write = |out: &mut dyn Write| {
            status::consumed(out, report)?;
            for (listing, name) in listings.iter().zip(names.iter().flatten()) {
                status::file(out, report, name, listing.hits(), listing.counts.len())?;
            }
            status::unknown_sources(out, report)?;
            if options.print {
                self.print(out, report, &listing, &listings)?;
            }
            let screen = self.context.screen;
            if options.summary || screen.is_terminal {
                summary::write(out, screen, report)
            } else {
                Ok(())
            }
        };
        let printed = if self.is_paged && options.print {
            pager::print(self.context, write)
        } else {
            console::print(write)
        };
        if listings.is_empty() && !options.filter.is_empty() {
            console::note(
                "no line with source passes --function and --threshold; `lineheat report` shows what there is",
            );
        }
        advise(report, &self.symbolizer);
        self.conclude(report.profile, saved, names.and(json).and(printed))
    }

    /// For `record`, whose recording has its lines already, and whose screen shows only the user's own sources.
    pub fn give_hotspots(self, mut recording: Recording, held: &Held) -> Result<()> {
        let wanted = self.wanted(&recording.profile, Wanted::Own);
        let view = charge(
            &mut recording,
            &self.symbolizer,
            &self.options.reading,
            wanted,
        );
        self.write_with_screen(&Report::new(&recording.profile, &view), Some(held))
    }

    /// Resolves and writes with a screen, for a command that adds nothing in between.
    pub fn give_with_screen(self, mut recording: Recording) -> Result<()> {
        let view = self.resolve(&mut recording)?;
        self.write_with_screen(&Report::new(&recording.profile, &view), None)
    }

    /// Writes every output, and ends with the screen on standard error. Standard output belongs to the target, and gets
    /// only what `-p` asks for. The `held` messages go under the screen.
    pub fn write_with_screen(mut self, report: &Report, held: Option<&Held>) -> Result<()> {
        let options = self.options;
        let saved = self.save.take().map(|file| {
            save(
                saving::divert_false_start(file, report)?,
                options,
                report.profile,
            )
        });
        let listing = self.listing_options(Default::default());
        let listings =
            (options.print || options.has_directories).then(|| Listing::all(report, &listing));
        let listings = Vec::from_iter(listings.into_iter().flatten());
        let names = options
            .has_directories
            .then(|| directories::write(options, report, &listings))
            .transpose();
        let json = self.write_json(report);
        let printed = if options.print {
            console::print(|out| self.print(out, report, &listing, &listings))
        } else {
            Ok(())
        };
        let saved_at = saved.iter().flatten().find(|path| path.is_file());
        let circumstances = Circumstances {
            finder: &self.symbolizer.finder,
            messages: held.map(Held::take).unwrap_or_default(),
            saved_as: saved_at.map(|path| as_argument(path)),
        };
        let shown = self.show_screen(report, circumstances);
        self.conclude(
            report.profile,
            saved,
            names.and(json).and(printed).and(shown),
        )
    }

    fn show_screen(&self, report: &Report, circumstances: Circumstances) -> Result<()> {
        let kind = Kind::of(report);
        let error_screen = self.context.error_screen;
        let has_listing = self.options.print && self.context.screen.is_terminal;
        let mut text = Vec::new();
        if has_listing {
            writeln!(text)?;
        }
        if self.options.summary && kind != Kind::Tables {
            summary::write(&mut text, error_screen, report)?;
            writeln!(text)?;
        }
        let options = screen::Options {
            circumstances,
            has_listing,
            context: self.options.context,
        };
        for note in screen::write(&mut text, error_screen, report, options)? {
            writeln!(text, "{note}")?;
        }
        console::write_error(&String::from_utf8_lossy(&text));
        if kind != Kind::Hotspots {
            advise(report, &self.symbolizer);
        }
        Ok(())
    }

    fn write_json(&mut self, report: &Report) -> Result<()> {
        self.json.take().map_or(Ok(()), |file| {
            file.sparing(report.profile)?
                .write(|out| json::write(out, report))
        })
    }

    /// Returns the first error of the outputs. If that would cost a new recording, the recording is saved elsewhere.
    fn conclude(
        &self,
        profile: &Profile,
        saved: Option<Result<PathBuf>>,
        others: Result<()>,
    ) -> Result<()> {
        let is_safe = self.is_reread || matches!(saved, Some(Ok(_)));
        let written = saved.transpose().and(others);
        written.map_err(|error| {
            if is_safe {
                error
            } else {
                saving::rescue(profile, error)
            }
        })
    }

    fn listing_options(&self, remarks: listing::Remarks) -> listing::Options {
        let Outputs {
            context,
            total,
            ref filter,
            ..
        } = *self.options;
        listing::Options {
            context,
            totals: total,
            remarks,
            filter: filter.clone(),
        }
    }

    fn print(
        &self,
        out: &mut dyn Write,
        report: &Report,
        options: &listing::Options,
        listings: &[Listing],
    ) -> io::Result<()> {
        let screen = self.context.screen;
        let filter = &self.options.filter;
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
        for module in directories::lacking_source(report, filter) {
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

/// Returns where the profile went.
fn save(file: OutputFile, options: &Outputs, profile: &Profile) -> Result<PathBuf> {
    let file = file.sparing(profile)?;
    let path = file.path().to_owned();
    match options.no_sources {
        true => file.save(&store::without_sources(profile))?,
        false => file.save(profile)?,
    }
    Ok(path)
}

/// How a reader's command line names a saved profile: with nothing if it finds the file by itself, and otherwise with
/// a space and the path.
pub fn as_argument(saved_at: &Path) -> String {
    if saved_at == history::latest() {
        return String::new();
    }
    format!(
        " {}",
        shell_words::quote(&printable(path::from_path(saved_at)))
    )
}
