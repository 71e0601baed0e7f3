//! `lineheat view`.

use super::options::ReadingOptions;
use crate::{
    console,
    render::page::{Comparison, Extras, Page},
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
    /// A file that record or --save wrote, or one of perf or pprof
    #[arg(default_value = saved::LATEST)]
    profile: PathBuf,

    /// The profile of a later build, for a page that shows what changed
    after: Option<PathBuf>,

    /// Where the page goes [default: PROFILE.html or AFTER.diff.html, which is opened if there is a display]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl View {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let path = self.output.clone().unwrap_or_else(|| match &self.after {
            Some(after) => after.with_added_extension("diff.html"),
            None => self.profile.with_added_extension("html"),
        });
        let inputs =
            Vec::from_iter([&self.profile].into_iter().chain(&self.after).map(|path| ("the profile", &**path)));
        overwriting::refuse(&inputs, &[("-o", Some(&path))])?;
        let reading = self.reading.reading()?;
        let path = match &self.after {
            Some(after) => write_comparison(context, [&self.profile, after], &reading, &path)?,
            None => write_profile(context, &self.profile, &reading, &path)?,
        };
        let has_display =
            ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some_and(|at| !at.is_empty()));
        let opened = (self.output.is_none() && has_display).then(|| open_browser(&path));
        let remark = match opened {
            Some(Ok(())) => ", and asked your browser to open it".to_owned(),
            Some(Err(error)) => format!("; no browser could be started ({error}), so open it yourself or set BROWSER"),
            None => "; open it in a browser".to_owned(),
        };
        console::message("", &format!("wrote {}{remark}", path.display()));
        Ok(0)
    }
}

fn open_browser(page: &Path) -> Result<()> {
    // A relative path could be taken for a flag or a host.
    Ok(opener::open_browser(std::path::absolute(page)?)?)
}

/// Returns where the page went, as does the next.
fn write_profile(context: &Context, profile: &Path, reading: &Reading, path: &Path) -> Result<PathBuf> {
    let (mut recording, symbolizer) =
        (saved::load(context, profile, reading)?, context.symbolizer(reading.search.clone()));
    resolve(&mut recording, &symbolizer, reading, Wanted::Callers)?;
    if reading.metric.is_none() {
        recording.profile.rank_lines_by_time();
    }
    let page = Page::new(&recording.profile, &reading.selection);
    let listings =
        page.hits().into_iter().filter_map(|(module, hits)| symbolizer.assembly(&recording, module, &hits, false));
    let extras = Extras {
        finder: Some(&symbolizer.finder),
        assembly: listings.flatten().collect(),
        opens_on_everything: reading.is_unfocused,
    };
    let output = OutputFile::create(path)?.sparing(&recording.profile)?;
    let path = output.path().to_owned();
    output.write(|out| page.write(out, &extras)).and(Ok(path))
}

fn write_comparison(context: &Context, profiles: [&Path; 2], reading: &Reading, path: &Path) -> Result<PathBuf> {
    let sides = saved::open_pair(context, profiles, reading, Wanted::Callers)?;
    let output = OutputFile::create(path)?.sparing(&sides[0].0)?.sparing(&sides[1].0)?;
    let page = Comparison::of(sides, reading.is_unfocused).map_err(|fault| anyhow!("cannot compare: {fault}"))?;
    let path = output.path().to_owned();
    output.write(|out| page.write(out)).and(Ok(path))
}
