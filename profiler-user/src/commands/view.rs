//! `lineheat view`.

use super::options::{ProfileArgument, ReadingOptions, SharingOptions};
use crate::{
    console, files,
    render::page::{self, Comparison, Extras, Page},
    session::{
        Context, OutputFile, overwriting,
        resolve::{Reading, Wanted, resolve},
        saved,
    },
};
use anyhow::{Result, anyhow};
use clap::Args;
use std::{
    env,
    path::{Path, PathBuf},
};

#[derive(Args)]
pub struct View {
    #[command(flatten)]
    profile: ProfileArgument,

    /// The profile of a later build, for a page that shows what changed
    after: Option<PathBuf>,

    /// Where the page goes [default: PROFILE.html or AFTER.diff.html, which is opened if there is a display]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    sharing: SharingOptions,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl View {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let profile = self.profile.path();
        let inputs = Vec::from_iter(
            [&profile]
                .into_iter()
                .chain(&self.after)
                .map(|path| ("the profile", &**path)),
        );
        overwriting::refuse(&inputs, &[("-o", self.output.as_deref())])?;
        let reading = Reading {
            hides_arguments: !self.sharing.with_arguments,
            ..self.reading.reading()?
        };
        let path = match &self.after {
            Some(after) => self.write_comparison(context, [&profile, after], &reading)?,
            None => self.write_profile(context, &profile, &reading)?,
        };
        let has_display = ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| env::var_os(name).is_some_and(|at| !at.is_empty()));
        let opened = (self.output.is_none() && has_display).then(|| open_browser(&path));
        let remark = match opened {
            Some(Ok(())) => ", and asked your browser to open it".to_owned(),
            Some(Err(error)) => format!(
                "; no browser could be started ({error}), so open it yourself or set BROWSER"
            ),
            None => "; open it in a browser".to_owned(),
        };
        console::message("", &format!("wrote {}{remark}", path.display()));
        Ok(0)
    }

    /// Without `-o`, the page replaces only an earlier page of lineheat's, and otherwise gets a numbered name.
    fn output_file(&self, default: &Path) -> Result<OutputFile> {
        match &self.output {
            Some(path) => OutputFile::create(path),
            None => OutputFile::at_default_path(&files::available_name(default, page::is_page)),
        }
    }

    /// Returns where the page went, as does the next.
    fn write_profile(
        &self,
        context: &Context,
        profile: &Path,
        reading: &Reading,
    ) -> Result<PathBuf> {
        let mut recording = saved::load(context, profile, reading)?;
        let symbolizer = context.symbolizer(reading.search.clone());
        resolve(&mut recording, &symbolizer, reading, Wanted::Callers)?;
        if reading.metric.is_none() {
            recording.profile.rank_lines_by_time();
        }
        let page = Page::new(&recording.profile, &reading.selection);
        let listings = page
            .hits()
            .into_iter()
            .filter_map(|(module, hits)| symbolizer.assembly(&recording, module, &hits, false));
        let extras = Extras {
            finder: Some(&symbolizer.finder),
            assembly: listings.flatten().collect(),
            opens_on_everything: reading.is_unfocused,
        };
        let output = self
            .output_file(&profile.with_added_extension("html"))?
            .sparing(&recording.profile)?;
        let path = output.path().to_owned();
        output.write(|out| page.write(out, &extras)).and(Ok(path))
    }

    fn write_comparison(
        &self,
        context: &Context,
        profiles: [&Path; 2],
        reading: &Reading,
    ) -> Result<PathBuf> {
        let sides = saved::open_pair(context, profiles, reading, Wanted::Callers)?;
        let output = self
            .output_file(&profiles[1].with_added_extension("diff.html"))?
            .sparing(&sides[0].0)?
            .sparing(&sides[1].0)?;
        let page = Comparison::of(sides, reading.is_unfocused)
            .map_err(|fault| anyhow!("cannot compare: {fault}"))?;
        let path = output.path().to_owned();
        output.write(|out| page.write(out)).and(Ok(path))
    }
}

fn open_browser(page: &Path) -> Result<()> {
    // A relative path could be taken for a flag or a host.
    Ok(opener::open_browser(std::path::absolute(page)?)?)
}
