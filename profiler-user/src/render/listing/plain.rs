//! The annotated text that goes into files and pipes. Scripts written for stap-profile-annotate read it, so its bytes
//! must not change.

use super::{Filter, Options, windows};
use crate::{console::printable, render::Report};
use lineheat_analysis::query::FileCosts;
use lineheat_model::profile::{ModuleId, Role, SourceFile, flow::SourceLine};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// The margin of a line that has no count.
const BLANK_MARGIN: &str = "        ";

/// One source file of one binary, with the count of each line.
pub struct Listing<'a> {
    report: &'a Report<'a>,
    options: &'a Options,
    costs: &'a FileCosts,
    pub file: &'a SourceFile,
    text: Vec<&'a [u8]>,
    /// The margin of each line that has one.
    pub counts: BTreeMap<u32, u64>,
    /// The lines with counts that pass the filter. The other lines are shown only as their context.
    wanted: Vec<u32>,
}

impl<'a> Listing<'a> {
    /// Returns the files that have both text and counts, hottest first.
    pub fn all(report: &'a Report, options: &'a Options) -> impl Iterator<Item = Self> {
        let lines_of_functions = options
            .filter
            .lines_of_functions(report)
            .map(FxHashSet::from_iter);
        // Splitting the texts into lines takes most of the time, so the files are made in parallel.
        lineheat_analysis::workers::prepare();
        let files = report.lines().files.par_iter();
        let listings: Vec<Self> = files
            .filter_map(|costs| Self::of(report, options, costs, lines_of_functions.as_ref()))
            .collect();
        listings.into_iter()
    }

    fn of(
        report: &'a Report,
        options: &'a Options,
        costs: &'a FileCosts,
        lines_of_functions: Option<&FxHashSet<SourceLine>>,
    ) -> Option<Self> {
        let file = &report.profile.files[costs.file];
        file.text.as_ref()?;
        let mut counts = BTreeMap::new();
        let mut wanted = Vec::new();
        for (&line, cost) in &costs.lines {
            let count = options.margin(cost);
            if count == 0 {
                continue;
            }
            counts.insert(line, count);
            let is_in_function =
                lines_of_functions.is_none_or(|lines| lines.contains(&(costs.file, line)));
            if is_in_function && report.percent(count) >= options.filter.threshold {
                wanted.push(line);
            }
        }
        (!wanted.is_empty()).then(|| Self {
            report,
            options,
            costs,
            file,
            text: file.lines(),
            counts,
            wanted,
        })
    }

    /// Returns the sum of the self costs of the file's lines.
    pub fn hits(&self) -> u64 {
        self.costs.self_cost
    }

    /// Writes the listing, so that taking away the margin gives back the source's own bytes. Returns whether the last
    /// line has a line ending.
    pub fn write_plain(&self, out: &mut dyn Write) -> io::Result<bool> {
        let mut writer = LineWriter {
            out,
            is_at_line_start: true,
        };
        let context = self.options.context;
        for range in windows(self.wanted.iter().copied(), context, self.text.len() as u32) {
            if context.is_some_and(|context| context > 0) {
                let counts = self.counts.range(range.clone()).map(|(_, &count)| count);
                let hits = counts.fold(0, u64::saturating_add);
                let heading = format!(
                    "//Hits: {hits}. Context from lines {} to {}\n",
                    range.start(),
                    range.end()
                );
                writer.write("", heading.as_bytes())?;
            }
            for line in range {
                self.write_line(&mut writer, line)?;
            }
        }
        // The margin has no room for a tilde, and a line in between would move the others.
        let doubtful: Vec<String> = self.doubtful_lines().iter().map(u32::to_string).collect();
        if !doubtful.is_empty() {
            let lines = doubtful.join(", ");
            let comment = format!(
                "//In optimised code, these lines' counts may not be the source's: {lines}\n"
            );
            writer.write("", comment.as_bytes())?;
        }
        Ok(writer.is_at_line_start)
    }

    fn write_line(&self, writer: &mut LineWriter, line: u32) -> io::Result<()> {
        let count = self.counts.get(&line).map(|count| format!("{count:07} "));
        let margin = count.as_deref().unwrap_or(BLANK_MARGIN);
        match self.text.get(line as usize - 1) {
            Some(text) => writer.write(margin, text)?,
            None => writer.write(
                margin,
                format!("//Line {line} is beyond the end of this file\n").as_bytes(),
            )?,
        }
        for remark in self
            .options
            .remarks
            .get(&(self.costs.file, line))
            .into_iter()
            .flatten()
        {
            let count = if remark.count == 0 {
                String::new()
            } else {
                format!("{:07}", remark.count)
            };
            writer.write(
                BLANK_MARGIN,
                format!("//  {count:7} {}\n", remark.text).as_bytes(),
            )?;
        }
        Ok(())
    }

    /// Returns the shown lines whose margin is a count of runs that optimisation may have changed.
    fn doubtful_lines(&self) -> Vec<u32> {
        let Report { profile, view, .. } = *self.report;
        if !view
            .margin
            .iter()
            .any(|&metric| profile.metrics[metric].role() == Role::LineCount)
        {
            return Vec::new();
        }
        let flows = profile.flow_by_line();
        let is_doubtful = |&line: &u32| {
            flows
                .get(&(self.costs.file, line))
                .is_some_and(|flow| flow.is_doubtful)
        };
        self.wanted.iter().copied().filter(is_doubtful).collect()
    }
}

/// Writes lines that bring their own endings. A file's last line may have none, and gets one only if more follows.
struct LineWriter<'a> {
    out: &'a mut dyn Write,
    is_at_line_start: bool,
}

impl LineWriter<'_> {
    fn write(&mut self, margin: &str, text: &[u8]) -> io::Result<()> {
        if !self.is_at_line_start {
            self.out.write_all(b"\n")?;
        }
        self.is_at_line_start = matches!(text.last(), Some(b'\n' | b'\r'));
        self.out.write_all(margin.as_bytes())?;
        self.out.write_all(text)
    }
}

/// How a list of hits names functions.
#[derive(Clone, Copy)]
pub enum FunctionNames {
    /// By the full name without parameters, for scripts.
    Full,
    /// By the brief label, for people.
    Brief,
}

/// Writes the module's hits that no listing shows, with their files, lines and functions.
pub fn without_source(
    out: &mut dyn Write,
    report: &Report,
    filter: &Filter,
    module: ModuleId,
    names: FunctionNames,
) -> io::Result<()> {
    let profile = report.profile;
    for row in &report.lines().rows {
        if row.module != module || row.has_text(profile) || !filter.keeps(report, row) {
            continue;
        }
        let path = row
            .frame
            .file
            .map(|file| printable(&profile.files[file].path));
        let place = match (path, row.frame.line) {
            (None, _) => "(no debuginfo)".to_owned(),
            (Some(path), 0) => format!("{path} (no line)"),
            (Some(path), line) => format!("{path}:{line}"),
        };
        let function = match names {
            FunctionNames::Full => printable(profile.function_name(row.frame.function)),
            FunctionNames::Brief => report.function(row.frame),
        };
        writeln!(out, "{:07} {place} {function}", row.cost.self_cost.margin)?;
    }
    Ok(())
}
