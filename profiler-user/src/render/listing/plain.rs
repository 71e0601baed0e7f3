//! The annotated text that goes into files and pipes.

use super::{Filter, Listing};
use crate::{console::printable, render::Report};
use lineheat_model::profile::{
    ModuleId,
    flow::{COUNT, METRICS},
};
use std::io::{self, Write};

impl Listing<'_> {
    /// Taking away the margin gives back the source's own bytes. Returns whether
    /// the last line was ended.
    pub fn write_plain(&self, out: &mut dyn Write) -> io::Result<bool> {
        let mut ended = true;
        let mut write_line = |parts: &[&[u8]]| {
            if !std::mem::replace(
                &mut ended,
                matches!(
                    parts.last().and_then(|text| text.last()),
                    Some(b'\n' | b'\r')
                ),
            ) {
                out.write_all(b"\n")?;
            }
            parts.iter().try_for_each(|part| out.write_all(part))
        };
        for run in self.runs() {
            if self.options.context.is_some_and(|context| context > 0) {
                let hits = self
                    .counts
                    .range(run.clone())
                    .fold(0u64, |sum, (_, &count)| sum.saturating_add(count));
                write_line(&[format!(
                    "//Hits: {hits}. Context from lines {} to {}\n",
                    run.start(),
                    run.end()
                )
                .as_bytes()])?;
            }
            for line in run {
                let count = self.counts.get(&line).map(|count| format!("{count:07} "));
                let margin = count
                    .as_ref()
                    .map_or(&b"        "[..], |count| count.as_bytes());
                match self.text_of(line) {
                    Some(text) => write_line(&[margin, text])?,
                    None => write_line(&[
                        margin,
                        format!("//Line {line} is beyond the end of this file\n").as_bytes(),
                    ])?,
                }
                for remark in self.remarks(line) {
                    let count = if remark.count == 0 {
                        String::new()
                    } else {
                        format!("{:07}", remark.count)
                    };
                    write_line(&[format!("        //  {count:7} {}\n", remark.text).as_bytes()])?;
                }
            }
        }
        // The margin has no room for a tilde, and a line in between would move the others.
        let doubtful = self.doubtful_lines();
        if !doubtful.is_empty() {
            let lines = Vec::from_iter(doubtful.iter().map(u32::to_string)).join(", ");
            write_line(&[format!(
                "//In optimised code, these lines' counts may not be the source's: {lines}\n"
            )
            .as_bytes()])?;
        }
        Ok(ended)
    }

    fn doubtful_lines(&self) -> Vec<u32> {
        let Report { profile, view, .. } = *self.report;
        let counts_runs = view
            .margin
            .iter()
            .any(|&metric| profile.metrics[metric].name == METRICS[COUNT]);
        let flows = if counts_runs {
            profile.flow_by_line()
        } else {
            Default::default()
        };
        let is_doubtful = |line: &u32| {
            flows
                .get(&(self.costs.file, *line))
                .is_some_and(|flow| flow.is_doubtful)
        };
        self.wanted.iter().copied().filter(is_doubtful).collect()
    }
}

/// The module's hits that no listing shows, by file, line and function. `name` spells the last of these.
pub fn without_source(
    out: &mut dyn Write,
    (report, filter): (&Report, &Filter),
    module: ModuleId,
    name: impl Fn(&str) -> String,
) -> io::Result<()> {
    let profile = report.profile;
    let rows = report
        .lines
        .rows
        .iter()
        .filter(|row| row.module == module && !row.has_text(profile));
    for row in rows.filter(|row| filter.keeps(report, row)) {
        let place = match (
            row.frame
                .file
                .map(|file| printable(&profile.files[file].path)),
            row.frame.line,
        ) {
            (None, _) => "(no debuginfo)".to_owned(),
            (Some(file), 0) => format!("{file} (no line)"),
            (Some(file), line) => format!("{file}:{line}"),
        };
        let function = printable(name(profile.function_name(row.frame.function)));
        writeln!(out, "{:07} {place} {function}", row.cost.own.margin)?;
    }
    Ok(())
}
