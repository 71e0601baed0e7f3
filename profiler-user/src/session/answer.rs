//! The end of every command that annotates: resolving a recording, and writing
//! all that the output flags ask for.

use super::{
    Context,
    output_file::{OutputFile, unwritable},
    overwriting::Named,
    resolve::{Reading, Wanted, advise, resolve},
};
use crate::{
    analysis::View,
    console::{self, printable},
    locate::Finder,
    profile::{ModuleId, path},
    recording::Recording,
    render::{
        Report,
        directory::{self, Places, Staging},
        json,
        listing::{self, Listing, Terminal},
        paint::{self, Screen},
        status, summary,
    },
    store,
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use bstr::BString;
use rayon::prelude::*;
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

/// What is to be written.
pub struct Outputs {
    /// Whether annotated sources go to standard output, in place of directories.
    pub print: bool,
    /// Lines shown around each hit line; `None` for whole files.
    pub context: Option<u32>,
    pub directory: Option<PathBuf>,
    pub json: Option<PathBuf>,
    pub save: Option<PathBuf>,
    /// Whether the saved profile goes without source text.
    pub no_sources: bool,
    /// Whether the margin includes what a line inlines or calls.
    pub total: bool,
    pub summary: bool,
    pub reading: Reading,
}

impl Outputs {
    pub fn files(&self) -> [Named<'_>; 2] {
        [("--json", self.json.as_deref()), ("--save", self.save.as_deref())]
    }
}

pub struct Answer<'a> {
    options: &'a Outputs,
    screen: Screen,
    pub symbolizer: Arc<Symbolizer>,
    json: Option<OutputFile>,
    save: Option<OutputFile>,
    /// Whether the summary is shown. It is on a terminal, and a command may ask for it.
    pub summary: bool,
}

impl<'a> Answer<'a> {
    /// Fails now, before a target starts, if the output cannot be written.
    pub fn prepare(context: &Context, options: &'a Outputs) -> Result<Self> {
        if !options.print {
            stage(options)?;
        }
        Ok(Self {
            options,
            screen: context.screen,
            json: options.json.as_deref().map(OutputFile::create).transpose()?,
            save: options.save.as_deref().map(OutputFile::create).transpose()?,
            symbolizer: Symbolizer::new(Finder::new(options.reading.search.clone(), context.signals.clone())),
            summary: options.summary || context.screen.is_terminal,
        })
    }

    pub fn resolve(&self, recording: &mut Recording) -> Result<View> {
        let wanted = match self.options.total || (self.json.is_some() && recording.profile.has_callers()) {
            _ if self.save.is_some() => Wanted::All,
            true => Wanted::Callers,
            false => Wanted::Charged,
        };
        resolve(recording, &self.symbolizer, &self.options.reading, wanted)
    }

    /// Resolves and writes, for a command that adds nothing in between.
    pub fn give(self, mut recording: Recording) -> Result<()> {
        let view = self.resolve(&mut recording)?;
        self.write(&Report::new(&recording.profile, &view), listing::Remarks::default())
    }

    /// Writes every output. One that fails does not keep the others from being written.
    pub fn write(mut self, report: &Report, remarks: listing::Remarks) -> Result<()> {
        let options = self.options;
        let listing = listing::Options { context: options.context, totals: options.total, remarks };
        let write = |file: Option<OutputFile>, content: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
            file.map_or(Ok(()), |file| file.sparing(report.profile)?.write(content))
        };
        let saved = write(self.save.take(), &|out| match options.no_sources {
            true => store::write(out, &store::without_sources(report.profile)),
            false => store::write(out, report.profile),
        });
        let listings: Vec<Listing> = Listing::all(report, &listing).collect();
        let names = match options.print {
            true => Ok(listings.iter().map(|listing| listing.file.path.clone()).collect()),
            false => write_directories(options, report, &listings),
        };
        let json = write(self.json.take(), &|out| json::write(out, report));
        console::print(|out| {
            status::consumed(out, report)?;
            for (listing, name) in listings.iter().zip(names.iter().flatten()) {
                status::file(out, report, name, listing.hits(), listing.counts.len())?;
            }
            status::unknown_sources(out, report)?;
            if options.print {
                self.print(out, report, &listings)?;
            }
            if self.summary { summary::write(out, self.screen, report) } else { Ok(()) }
        })?;
        advise(report, &self.symbolizer);
        saved.and(names.map(drop)).and(json)
    }

    fn print(&self, out: &mut dyn Write, report: &Report, listings: &[Listing]) -> io::Result<()> {
        for listing in listings {
            if self.screen.is_terminal {
                Terminal::new(listing, self.screen).write(out)?;
            } else {
                writeln!(out, "==> {} <==", printable(&listing.file.path))?;
                if !listing.write_plain(out)? {
                    writeln!(out)?;
                }
            }
        }
        for module in lacking_source(report) {
            let title = format!("{}, without source", printable(&report.profile.modules[module].path));
            match self.screen.is_terminal {
                true => writeln!(out, "\n{}", self.screen.paint(paint::BOLD, title))?,
                false => writeln!(out, "==> {title} <==")?,
            }
            listing::without_source(out, report, module)?;
        }
        Ok(())
    }
}

fn lacking_source(report: &Report) -> impl Iterator<Item = ModuleId> {
    report.lines.modules.iter().filter(|(_, coverage)| coverage.with_text < coverage.all).map(|(module, _)| *module)
}

fn output_directory(options: &Outputs) -> &Path {
    options.directory.as_deref().unwrap_or(Path::new("."))
}

fn stage(options: &Outputs) -> Result<Staging> {
    let directory = output_directory(options);
    Staging::new(directory)
        .map_err(|error| anyhow!("cannot write in {}: {error}; pass another directory with -o", directory.display()))
}

/// Returns where each listing went.
fn write_directories(options: &Outputs, report: &Report, listings: &[Listing]) -> Result<Vec<BString>> {
    let (modules, mut taken) = (&report.profile.modules, Places::default());
    let places: Vec<BString> =
        listings.iter().map(|listing| taken.place(&modules[listing.file.module], &listing.file.path)).collect();
    let staging = stage(options)?;
    let write = || {
        let write =
            |(listing, place): (&Listing, &BString)| staging.write(place, |out| listing.write_plain(out).map(drop));
        listings.par_iter().zip(&places).try_for_each(write)?;
        for module in lacking_source(report) {
            let place = path::join(&directory::name_of(&modules[module]), b"unknown-source.txt");
            staging.write(&place, |out| listing::without_source(out, report, module))?;
        }
        staging.commit()
    };
    write().map_err(|error| unwritable(output_directory(options), error))?;
    let output = options.directory.clone().unwrap_or_default();
    Ok(places.iter().map(|place| path::from_path(&output.join(path::as_path(place)))).collect())
}
