//! The output of `times`: each timed line with its durations and its successors, as text and as a graph.

use super::{
    Report, amount,
    listing::{Options, TerminalListing, windows},
    paint::Screen,
};
use crate::console::printable;
use lineheat_analysis::query::percent;
use lineheat_model::{
    numbers::grouped,
    profile::{
        Id, Profile,
        flow::{Calls, DOUBT, LineFlow, SourceLine},
    },
};
use std::{
    cmp::Reverse,
    io::{self, Write},
    ops::RangeInclusive,
};

const SUCCESSORS_PER_ROW: usize = 5;
/// Lines that ran and are further apart than this are most likely in different functions or macros.
const MAX_GAP_LINES: u32 = 40;
const MAX_LABEL_CHARACTERS: usize = 60;
/// The figure for a line that was counted but not timed.
const NO_TIME: &str = "-";

/// A statistic of the time that one run of a line takes.
#[derive(Clone, Copy)]
pub enum Statistic {
    Average,
    Median,
    P99,
    Maximum,
}

impl Statistic {
    pub const ALL: [Self; 4] = [Self::Average, Self::Median, Self::P99, Self::Maximum];

    pub fn name(self) -> &'static str {
        match self {
            Self::Average => "average",
            Self::Median => "median",
            Self::P99 => "p99",
            Self::Maximum => "maximum",
        }
    }

    /// Returns `None` if the profile does not have the statistic.
    pub fn spell(self, flow: &LineFlow) -> Option<String> {
        Some(match self {
            Self::Average => average(flow),
            Self::Median => time_of_one_run(flow, flow.percentile(50)?),
            Self::P99 => time_of_one_run(flow, flow.percentile(99)?),
            Self::Maximum if flow.longest() > flow.resolution() => {
                time_of_one_run(flow, flow.longest())
            }
            Self::Maximum => average(flow),
        })
    }
}

fn time(nanoseconds: u64) -> String {
    amount(nanoseconds, "nanoseconds")
}

fn was_timed(flow: &LineFlow) -> bool {
    flow.average()
        .is_some_and(|average| average != 0 || flow.resolution() != 0)
}

fn average(flow: &LineFlow) -> String {
    if !was_timed(flow) {
        NO_TIME.to_owned()
    } else if flow.is_below_resolution() {
        format!("<{}", time(flow.resolution()))
    } else {
        time(flow.average().unwrap_or(0))
    }
}

fn time_of_one_run(flow: &LineFlow, nanoseconds: u64) -> String {
    if !was_timed(flow) {
        NO_TIME.to_owned()
    } else if flow.is_in_pieces() {
        format!("≥{}", time(nanoseconds))
    } else if nanoseconds < flow.resolution() {
        format!("<{}", time(flow.resolution()))
    } else {
        time(nanoseconds)
    }
}

/// Spells a number of runs. A tilde marks a count that is in doubt.
pub fn count(flow: &LineFlow) -> String {
    let mark = if flow.is_doubtful { "~" } else { "" };
    format!("{mark}{}", grouped(flow.count))
}

/// Returns rows that list the lines that ran after a line, the commonest first. A line with one successor gets none.
pub fn successors(report: &Report, (file, _): SourceLine, flow: &LineFlow) -> Vec<String> {
    if flow.successors.len() < 2 {
        return Vec::new();
    }
    let mut successors: Vec<_> = flow.successors.iter().collect();
    successors.sort_by_key(|&(_, count)| Reverse(count));
    let mut arrows = Vec::new();
    for (&(next_file, next_line), &count) in successors {
        if next_file == file {
            arrows.push(format!("→ {next_line} ({})", grouped(count)));
        } else {
            arrows.push(format!(
                "→ {}:{next_line} ({})",
                report.path(next_file),
                grouped(count)
            ));
        }
    }
    arrows
        .chunks(SUCCESSORS_PER_ROW)
        .map(|row| row.join("  "))
        .collect()
}

/// How much of the timed functions' source a listing has.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// Everything from the first line that ran to the last.
    Whole,
    /// This many lines around each line that ran.
    AroundLinesThatRan(u32),
    /// The given lines, and this many around each.
    Around(&'a [SourceLine], u32),
}

/// Writes the source with the measurements of each line in the margin.
pub fn listing(
    out: &mut dyn Write,
    screen: Screen,
    report: &Report,
    extent: Extent,
) -> io::Result<()> {
    let options = Options::default();
    let listing = TerminalListing::new(report, &options, screen);
    for file in listing.files() {
        let length = report.profile.files[file.id].lines().len() as u32;
        let ranges = match extent {
            Extent::Whole => {
                join_near_ranges(windows(file.wanted_lines(), Some(0), length), length)
            }
            Extent::AroundLinesThatRan(context) => {
                windows(file.wanted_lines(), Some(context), length)
            }
            Extent::Around(lines, context) => {
                let chosen = file
                    .wanted_lines()
                    .filter(|&line| lines.contains(&(file.id, line)));
                windows(chosen, Some(context), length)
            }
        };
        if !ranges.is_empty() {
            listing.write_ranges(out, file, ranges)?;
        }
    }
    Ok(())
}

/// Joins the ranges that have only a small gap between them, within a file of `length` lines.
fn join_near_ranges(ranges: Vec<RangeInclusive<u32>>, length: u32) -> Vec<RangeInclusive<u32>> {
    let mut joined: Vec<RangeInclusive<u32>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if *range.end() <= length && range.start() - last.end() <= MAX_GAP_LINES => {
                *last = *last.start()..=*range.end();
            }
            _ => joined.push(range),
        }
    }
    joined
}

/// Returns a sentence on how often a function was called or resumed, and more on how long that took if it was timed.
pub fn call_sentences(calls: &Calls) -> Vec<String> {
    let runs = &calls.runs;
    let verb = if calls.is_resumed {
        "resumed"
    } else {
        "called"
    };
    let noun = if runs.count == 1 { "time" } else { "times" };
    let mut sentences = vec![format!(
        "{} was {verb} {} {noun}.",
        printable(&calls.function),
        count(runs)
    )];
    if !was_timed(runs) {
        return sentences;
    }
    let figures: Vec<String> = Statistic::ALL
        .into_iter()
        .filter_map(|statistic| Some(format!("{} {}", statistic.name(), statistic.spell(runs)?)))
        .collect();
    let figures = figures.join(", ");
    sentences.push(if runs.untimed != 0 {
        format!(
            "Of the {} seen to end: {figures}.",
            grouped(runs.timed_runs())
        )
    } else if runs.count == 1 {
        format!("That took {}.", average(runs))
    } else if calls.is_resumed {
        format!("Each resumption: {figures}.")
    } else {
        format!("Each call: {figures}.")
    });
    if calls.is_resumed {
        sentences.push(
            "Time spent suspended is left out, so a whole call can take much longer.".to_owned(),
        );
    }
    sentences
}

pub fn timed_functions(profile: &Profile) -> &[Calls] {
    profile.flow.as_ref().map_or(&[], |flow| &flow.functions)
}

/// Returns the sentences that a reader of a saved profile prints above its rows.
pub fn remarks(profile: &Profile) -> Vec<String> {
    let functions = timed_functions(profile);
    let mut remarks: Vec<String> = functions
        .iter()
        .map(|calls| call_sentences(calls).join(" "))
        .collect();
    if profile.has_doubtful_counts() || functions.iter().any(|calls| calls.runs.is_doubtful) {
        remarks.push(DOUBT.to_owned());
    }
    remarks
}

/// Returns the meaning of the marks in the margin, and the caveats of the figures.
pub fn legends(report: &Report) -> Vec<String> {
    let flows = report.engine.flow_by_line();
    let of_functions = timed_functions(report.profile)
        .iter()
        .map(|calls| &calls.runs);
    let all: Vec<&LineFlow> = flows.values().chain(of_functions).collect();
    let mut legends = Vec::new();
    if !flows.is_empty() {
        legends.push(
            "The probes' own cost is taken off; a time marked < is too short to tell from it."
                .to_owned(),
        );
    }
    if all.iter().any(|flow| flow.is_in_pieces()) {
        legends.push(
            "A time marked ≥ is of the longest piece of a line that runs in several.".to_owned(),
        );
    }
    if all.iter().any(|flow| flow.is_doubtful) {
        legends.push(DOUBT.to_owned());
    }
    for (&line, flow) in flows.iter().filter(|(_, flow)| flow.untimed != 0) {
        let place = place(report, line);
        let untimed = grouped(flow.untimed);
        legends.push(format!(
            "{place}: {untimed} of {} runs were not seen to end, and have no time.",
            count(flow)
        ));
    }
    legends
}

/// Returns `FILE:LINE`.
pub fn place(report: &Report, (file, line): SourceLine) -> String {
    format!("{}:{line}", report.path(file))
}

/// Returns the start of a line's text.
fn label(report: &Report, line: SourceLine) -> String {
    let text = report.text_at(line).unwrap_or_default();
    text.chars().take(MAX_LABEL_CHARACTERS).collect()
}

/// Writes a graph for Graphviz, with a node for each line that ran and an edge to each of its successors.
pub fn dot(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let flows = report.engine.flow_by_line();
    let node = |(file, line): SourceLine| format!("f{}_{line}", file.index());
    let functions: Vec<&str> = timed_functions(report.profile)
        .iter()
        .map(|calls| calls.function.as_str())
        .collect();
    writeln!(
        out,
        "digraph \"{}\" {{",
        escaped(&printable(functions.join(", ")))
    )?;
    if report.profile.has_doubtful_counts() {
        writeln!(out, "  label=\"{DOUBT}\";")?;
    }
    writeln!(out, "  node [shape=box, fontname=monospace];")?;
    for (&line, flow) in &flows {
        let heading = format!(
            "{}: {} runs, average {}",
            place(report, line),
            count(flow),
            average(flow)
        );
        let heading = escaped(&heading);
        let text = escaped(&label(report, line));
        writeln!(out, "  {} [label=\"{heading}\\l{text}\\l\"];", node(line))?;
    }
    let edge_counts = flows.values().flat_map(|flow| flow.successors.values());
    let max_count = edge_counts.copied().max().unwrap_or(0);
    for (&from, flow) in &flows {
        for (&to, &count) in &flow.successors {
            // The commonest edge is four times as wide as the rarest.
            let width = 1.0 + 3.0 * percent(count, max_count) / 100.0;
            let is_doubtful =
                flow.is_doubtful || flows.get(&to).is_some_and(|next| next.is_doubtful);
            let mark = if is_doubtful { "~" } else { "" };
            writeln!(
                out,
                "  {} -> {} [label=\"{mark}{count}\", penwidth={width:.1}];",
                node(from),
                node(to)
            )?;
        }
    }
    writeln!(out, "}}")
}

/// Escapes text for a quoted string, in which Graphviz also reads HTML entities.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}
