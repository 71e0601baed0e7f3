//! `view`: writing the page of a profile or of a comparison, and opening it in a browser.

use crate::{
    console, files,
    render::page::{self, Comparison, Extras, Page},
    session::{
        Context, OutputFile, overwriting,
        resolve::{Reading, WantedSources, resolve},
        saved,
    },
};
use anyhow::{Result, anyhow};
use std::{
    env,
    path::{Path, PathBuf},
};

/// The page to write.
pub struct PageRequest<'a> {
    pub context: &'a Context,
    pub profile: &'a Path,
    /// The profile of a later build, if the page is to compare the two.
    pub after: Option<&'a Path>,
    /// Where the page goes. Without a path, it goes beside the profile and is opened.
    pub output: Option<&'a Path>,
    pub reading: &'a Reading,
}

impl PageRequest<'_> {
    pub fn run(&self) -> Result<()> {
        let mut inputs = vec![("the profile", self.profile)];
        inputs.extend(self.after.map(|after| ("the profile", after)));
        overwriting::refuse(&inputs, &[("-o", self.output)])?;
        let path = match self.after {
            Some(after) => self.write_comparison(after)?,
            None => self.write_profile()?,
        };
        let remark = if self.output.is_some() || !has_display() {
            "; open it in a browser".to_owned()
        } else if let Err(error) = open_browser(&path) {
            format!("; no browser could be started ({error}), so open it yourself or set BROWSER")
        } else {
            ", and asked your browser to open it".to_owned()
        };
        console::message("", &format!("wrote {}{remark}", path.display()));
        Ok(())
    }

    /// Without `-o`, the page replaces only an earlier page of lineheat's, and otherwise gets a numbered name.
    fn output_file(&self, default: &Path) -> Result<OutputFile> {
        match self.output {
            Some(path) => OutputFile::create(path),
            None => OutputFile::at_default_path(&files::available_name(default, page::is_page)),
        }
    }

    /// Returns the path of the page.
    fn write_profile(&self) -> Result<PathBuf> {
        let Self {
            context, reading, ..
        } = *self;
        let mut recording = saved::load(context, self.profile, reading)?;
        let symbolizer = context.symbolizer(reading.search.clone());
        resolve(&mut recording, &symbolizer, reading, WantedSources::Callers)?;
        if reading.metric.is_none() {
            recording.profile.rank_lines_by_time();
        }
        let page = Page::new(&recording.profile, &reading.selection);
        let mut extras = Extras {
            finder: Some(&symbolizer.finder),
            ..Extras::default()
        };
        for (module, hits) in page.hits() {
            if let Some(assembly) = symbolizer.assembly(&recording, module, &hits, false) {
                extras.assembly.extend(assembly);
            }
        }
        let output = self
            .output_file(&self.profile.with_added_extension("html"))?
            .avoiding_files_of(&recording.profile)?;
        let path = output.path().to_owned();
        output.write(|out| page.write(out, &extras))?;
        Ok(path)
    }

    /// Returns the path of the page.
    fn write_comparison(&self, after: &Path) -> Result<PathBuf> {
        let sides = saved::open_pair(
            self.context,
            [self.profile, after],
            self.reading,
            WantedSources::Callers,
        )?;
        let mut output = self.output_file(&after.with_added_extension("diff.html"))?;
        for (profile, _) in &sides {
            output = output.avoiding_files_of(profile)?;
        }
        let page = Comparison::of(sides, self.reading.is_unfocused)
            .map_err(|fault| anyhow!("cannot compare: {fault}"))?;
        let path = output.path().to_owned();
        output.write(|out| page.write(out))?;
        Ok(path)
    }
}

fn has_display() -> bool {
    ["DISPLAY", "WAYLAND_DISPLAY"]
        .iter()
        .any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
}

fn open_browser(page: &Path) -> Result<()> {
    // A browser could take a relative path for a flag or a host.
    opener::open_browser(std::path::absolute(page)?)?;
    Ok(())
}
