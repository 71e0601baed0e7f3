//! The end of every command that annotates: resolving a recording, and writing
//! all that the output flags ask for.

use super::{
    Context,
    options::OutputOptions,
    resolve::{Wanted, advise, resolve},
};
use crate::{
    analysis::Focus,
    console::{self, printable},
    files::Replacement,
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

/// A file that the user named, opened early and put in place late.
pub struct OutputFile {
    path: PathBuf,
    draft: Replacement,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), draft: Replacement::create(path).map_err(|error| unwritable(path, error))? })
    }

    fn fill(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.draft.fill(write).map_err(|error| unwritable(&self.path, error))
    }

    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.fill(write)?;
        self.draft.commit().map_err(|error| unwritable(&self.path, error))
    }
}

fn unwritable(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or write elsewhere",
        io::ErrorKind::NotFound => "create its directory, or write elsewhere",
        _ => "choose a place that you can write to",
    };
    anyhow!("cannot write {}: {error}; {remedy}", path.display())
}

pub struct Answer<'a> {
    options: &'a OutputOptions,
    screen: Screen,
    pub symbolizer: Arc<Symbolizer>,
    json: Option<OutputFile>,
    save: Option<OutputFile>,
    /// Whether the summary is shown. It is on a terminal, and a command may ask for it.
    pub summary: bool,
}

impl<'a> Answer<'a> {
    /// Fails now, before a target starts, if the output cannot be written.
    pub fn prepare(context: &Context, options: &'a OutputOptions) -> Result<Self> {
        if !options.print {
            stage(options)?;
        }
        Ok(Self {
            options,
            screen: context.screen,
            json: options.json.as_deref().map(OutputFile::create).transpose()?,
            save: options.save.as_deref().map(OutputFile::create).transpose()?,
            symbolizer: Symbolizer::new(Finder::new(options.search.paths(), context.signals.clone())),
            summary: options.summary || context.screen.is_terminal,
        })
    }

    pub fn resolve(&self, recording: &mut Recording) -> Result<Focus> {
        let callers_too =
            self.options.total || self.save.is_some() || (self.json.is_some() && recording.profile.has_callers);
        resolve(
            recording,
            &self.symbolizer,
            &self.options.charge,
            if callers_too { Wanted::All } else { Wanted::Charged },
        )
    }

    /// Resolves and writes, for a command that adds nothing in between.
    pub fn give(self, mut recording: Recording) -> Result<()> {
        let focus = self.resolve(&mut recording)?;
        self.write(&Report::new(&recording.profile, &focus), &focus, listing::Remarks::default())
    }

    /// Writes every output. One that fails does not keep the others from being written.
    pub fn write(mut self, report: &Report, focus: &Focus, remarks: listing::Remarks) -> Result<()> {
        let options = self.options;
        let listing = listing::Options { context: options.context(), totals: options.total, remarks };
        let saved = self.save.take().map_or(Ok(()), |file| match options.no_sources {
            true => file.write(|out| store::write(out, &store::without_sources(report.profile))),
            false => file.write(|out| store::write(out, report.profile)),
        });
        let listings: Vec<Listing> = Listing::all(report, &listing).collect();
        let names = match options.print {
            true => Ok(listings.iter().map(|listing| listing.file.path.clone()).collect()),
            false => write_directories(options, report, &listings),
        };
        let json = self.json.take().map_or(Ok(()), |file| file.write(|out| json::write(out, report)));
        console::print(|out| {
            status::consumed(out, report)?;
            for (listing, name) in listings.iter().zip(names.iter().flatten()) {
                status::file(out, report, name, listing.hits(), listing.counts.len())?;
            }
            status::unknown_sources(out, report)?;
            if options.print {
                self.print(out, report, &listings)?;
            }
            if self.summary { summary::write(out, self.screen, report, focus) } else { Ok(()) }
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

fn output_directory(options: &OutputOptions) -> &Path {
    options.output.as_deref().unwrap_or(Path::new("."))
}

fn stage(options: &OutputOptions) -> Result<Staging> {
    let directory = output_directory(options);
    Staging::new(directory)
        .map_err(|error| anyhow!("cannot write in {}: {error}; pass another directory with -o", directory.display()))
}

/// Returns where each listing went.
fn write_directories(options: &OutputOptions, report: &Report, listings: &[Listing]) -> Result<Vec<BString>> {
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
    let output = options.output.clone().unwrap_or_default();
    Ok(places.iter().map(|place| path::from_path(&output.join(path::as_path(place)))).collect())
}
