//! The end of every command that annotates: resolving a recording, and writing
//! all that the output flags ask for.

use super::{
    Context,
    output_file::{OutputFile, unwritable},
    overwriting::Named,
    pager,
    resolve::{Reading, Wanted, advise, charge, resolve},
    saved,
};
use crate::{
    analysis::View,
    console::{self, Held, printable},
    profile::{ModuleId, Profile, function::brief, path},
    recording::Recording,
    render::{
        Report,
        digest::{Circumstances, Digest, digest},
        directory::{self, Places, Staging},
        json,
        listing::{self, Listing, Terminal},
        paint, status, summary,
    },
    store,
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use bstr::BString;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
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
    /// Whether it is saved where `record` saves by itself, beside the one before.
    pub keeps_last: bool,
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
    context: &'a Context,
    pub symbolizer: Arc<Symbolizer>,
    json: Option<OutputFile>,
    save: Option<OutputFile>,
    /// Whether the summary is shown. It is on a terminal, and a command may ask for it.
    pub summary: bool,
    /// Whether printed sources are fitted to the terminal, and go to a pager.
    pub is_paged: bool,
}

impl<'a> Answer<'a> {
    /// Fails now, before a target starts, if the output cannot be written.
    pub fn prepare(context: &'a Context, options: &'a Outputs) -> Result<Self> {
        if options.has_directories {
            stage(options)?;
        }
        let save = |path| match OutputFile::create(path) {
            Ok(file) if options.keeps_last => Ok(file.keeping_last_as(Path::new(saved::PREVIOUS))),
            Err(error) if options.keeps_last => Err(anyhow!("{error}, with --save FILE")),
            created => created,
        };
        Ok(Self {
            options,
            context,
            json: options.json.as_deref().map(OutputFile::create).transpose()?,
            save: options.save.as_deref().map(save).transpose()?,
            symbolizer: context.symbolizer(options.reading.search.clone()),
            summary: options.summary || context.screen.is_terminal,
            is_paged: false,
        })
    }

    /// `record`'s own file stays on this machine, where its readers can find the libraries' sources when they need them.
    fn wanted(&self, profile: &Profile) -> Wanted {
        match self.options.total || (self.json.is_some() && profile.has_callers()) {
            _ if self.save.is_some() && !self.options.keeps_last => Wanted::All,
            true => Wanted::Callers,
            false if self.options.print || self.options.has_directories || self.options.summary => Wanted::Charged,
            false => Wanted::Own,
        }
    }

    pub fn resolve(&self, recording: &mut Recording) -> Result<View> {
        resolve(recording, &self.symbolizer, &self.options.reading, self.wanted(&recording.profile))
    }

    /// Resolves and writes, for a command that adds nothing in between.
    pub fn give(self, mut recording: Recording) -> Result<()> {
        let view = self.resolve(&mut recording)?;
        self.write(&Report::new(&recording.profile, &view), listing::Remarks::default())
    }

    /// Writes every output. One that fails does not keep the others from being written.
    pub fn write(mut self, report: &Report, remarks: listing::Remarks) -> Result<()> {
        let (options, screen) = (self.options, self.context.screen);
        let saved = save(self.save.take(), options, report.profile);
        let listing = self.listing_options(remarks);
        let listings: Vec<Listing> = Listing::all(report, &listing).collect();
        let names = match options.has_directories {
            true => write_directories(options, report, &listings),
            false => Ok(listings.iter().map(|listing| listing.file.path.clone()).collect()),
        };
        let json = write_file(self.json.take(), report.profile, |out| json::write(out, report));
        let write = |out: &mut dyn Write| {
            status::consumed(out, report)?;
            for (listing, name) in listings.iter().zip(names.iter().flatten()) {
                status::file(out, report, name, listing.hits(), listing.counts.len())?;
            }
            status::unknown_sources(out, report)?;
            if options.print {
                self.print(out, report, &listings)?;
            }
            if self.summary { summary::write(out, screen, report) } else { Ok(()) }
        };
        if self.is_paged && options.print { pager::print(self.context, write) } else { console::print(write) }?;
        if listings.is_empty() && !options.filter.is_empty() {
            console::note(
                "no line with source passes --function and --threshold; `lineheat report` shows what there is",
            );
        }
        advise(report, &self.symbolizer);
        saved.and(names.map(drop)).and(json)
    }

    /// The same for `record`, which ends with its one screen. The recording has its lines.
    pub fn give_digest(mut self, mut recording: Recording, held: &Held, blindness: Option<&str>) -> Result<()> {
        let (options, screen) = (self.options, self.context.screen);
        let wanted = self.wanted(&recording.profile);
        let view = charge(&mut recording, &self.symbolizer, &options.reading, wanted);
        let (report, listing) = (&Report::new(&recording.profile, &view), self.listing_options(Default::default()));
        let saved = save(self.save.take(), options, report.profile);
        let listings = (options.print || options.has_directories).then(|| Listing::all(report, &listing));
        let listings = Vec::from_iter(listings.into_iter().flatten());
        let names = options.has_directories.then(|| write_directories(options, report, &listings)).transpose();
        let json = write_file(self.json.take(), report.profile, |out| json::write(out, report));
        let saved_as = options.save.as_ref().filter(|path| saved.is_ok() && path.is_file()).map(|path| {
            if options.keeps_last {
                String::new()
            } else {
                format!(" {}", shell_words::quote(&printable(path::from_path(path))))
            }
        });
        let circumstances =
            Circumstances { finder: &self.symbolizer.finder, blindness, messages: held.take(), saved_as };
        let Digest { answer, notes } = digest(screen, report, circumstances);
        console::print(|out| {
            if options.print {
                self.print(out, report, &listings).and(writeln!(out))?;
            }
            if options.summary {
                summary::write(out, screen, report).and(writeln!(out))?;
            }
            answer.iter().try_for_each(|row| writeln!(out, "{row}"))
        })?;
        notes.iter().for_each(|row| console::write_error(&format!("{row}\n")));
        saved.and(names.map(drop)).and(json)
    }

    fn listing_options(&self, remarks: listing::Remarks) -> listing::Options {
        let Outputs { context, total, ref filter, .. } = *self.options;
        listing::Options { context, totals: total, remarks, filter: filter.clone() }
    }

    fn print(&self, out: &mut dyn Write, report: &Report, listings: &[Listing]) -> io::Result<()> {
        let (screen, filter) = (self.context.screen, &self.options.filter);
        for listing in listings {
            if screen.is_terminal {
                Terminal::new(listing, screen).write(out)?;
            } else {
                writeln!(out, "==> {} <==", printable(&listing.file.path))?;
                if !listing.write_plain(out)? {
                    writeln!(out)?;
                }
            }
        }
        for module in lacking_source(report, filter) {
            let title = format!("{}, without source", printable(&report.profile.modules[module].path));
            if screen.is_terminal {
                writeln!(out, "\n{}", screen.paint(paint::BOLD, title))?;
                listing::without_source(out, (report, filter), module, brief)?;
            } else {
                writeln!(out, "==> {title} <==")?;
                listing::without_source(out, (report, filter), module, str::to_owned)?;
            }
        }
        Ok(())
    }
}

fn write_file(
    file: Option<OutputFile>,
    profile: &Profile,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    file.map_or(Ok(()), |file| file.sparing(profile)?.write(content))
}

fn save(file: Option<OutputFile>, options: &Outputs, profile: &Profile) -> Result<()> {
    write_file(file, profile, |out| match options.no_sources {
        true => store::write(out, &store::without_sources(profile)),
        false => store::write(out, profile),
    })
}

fn lacking_source(report: &Report, filter: &listing::Filter) -> impl Iterator<Item = ModuleId> {
    let rows = report.lines.rows.iter().filter(|row| !row.has_text(report.profile) && filter.keeps(report, row));
    let lacking = FxHashSet::from_iter(rows.map(|row| row.module));
    report.lines.modules.iter().map(|(module, _)| *module).filter(move |module| lacking.contains(module))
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
        for module in lacking_source(report, &options.filter) {
            let place = path::join(&directory::name_of(&modules[module]), b"unknown-source.txt");
            staging
                .write(&place, |out| listing::without_source(out, (report, &options.filter), module, str::to_owned))?;
        }
        staging.commit()
    };
    write().map_err(|error| unwritable(output_directory(options), error))?;
    let output = options.directory.clone().unwrap_or_default();
    Ok(places.iter().map(|place| path::from_path(&output.join(path::as_path(place)))).collect())
}
