//! One function's lines with their times and successors, as text and as a graph.

use super::{
    Report, amount,
    listing::{Listing, Options, Terminal, windows},
    paint::Screen,
};
use crate::{
    analysis::percent,
    console::{grouped, printable},
    profile::{
        Frame, Id,
        flow::{LineFlow, SourceLine},
    },
};
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

const SUCCESSORS_IN_A_ROW: usize = 5;
/// Lines that ran and are further apart than this are likely in different functions or macros.
const LONGEST_GAP: u32 = 40;
const TOP_LINES: usize = 5;
const LONGEST_LABEL: usize = 60;

type Spelling = fn(&LineFlow) -> String;

/// An empty spelling means that the profile does not know.
pub const TIME_COLUMNS: [(&str, Spelling); 4] = [
    ("average", average),
    ("median", |flow| flow.percentile(50).map(|time| of_one_run(flow, time)).unwrap_or_default()),
    ("p99", |flow| flow.percentile(99).map(|time| of_one_run(flow, time)).unwrap_or_default()),
    ("maximum", maximum),
];

fn time(nanoseconds: u64) -> String {
    amount(nanoseconds, "nanoseconds")
}

fn average(flow: &LineFlow) -> String {
    match (flow.average(), flow.resolution()) {
        (None, _) | (Some(0), 0) => "-".to_owned(),
        (_, resolution) if flow.is_below_resolution() => format!("<{}", time(resolution)),
        (Some(average), _) => time(average),
    }
}

fn maximum(flow: &LineFlow) -> String {
    if flow.longest() > flow.resolution() { of_one_run(flow, flow.longest()) } else { average(flow) }
}

fn of_one_run(flow: &LineFlow, nanoseconds: u64) -> String {
    match flow.resolution() {
        _ if average(flow) == "-" => average(flow),
        _ if flow.is_in_pieces() => format!("≥{}", time(nanoseconds)),
        resolution if nanoseconds < resolution => format!("<{}", time(resolution)),
        _ => time(nanoseconds),
    }
}

/// Rows that say which lines came next, if more than one did. The commonest are first.
pub fn successors(report: &Report, (file, _): SourceLine, flow: &LineFlow) -> Vec<String> {
    let mut successors: Vec<_> = flow.successors.iter().filter(|_| flow.successors.len() > 1).collect();
    successors.sort_by_key(|&(_, count)| Reverse(count));
    let spell = |&(&(other, line), &count): &(&SourceLine, &u64)| match other == file {
        true => format!("→ {line} ({})", grouped(count)),
        false => format!("→ {}:{line} ({})", report.path(other), grouped(count)),
    };
    successors.chunks(SUCCESSORS_IN_A_ROW).map(|row| row.iter().map(spell).collect::<Vec<_>>().join("  ")).collect()
}

/// The source from the first line that ran to the last, or with `context` around each.
pub fn listing(out: &mut dyn Write, screen: Screen, report: &Report, context: Option<u32>) -> io::Result<()> {
    let options = Options { context, ..Options::default() };
    for listing in Listing::with_or_without_text(report, &options) {
        let length = listing.file.lines().len() as u32;
        let mut runs = windows(listing.counts.keys().copied(), context.or(Some(0)), length);
        runs.dedup_by(|next, run| {
            let joins = context.is_none() && *next.end() <= length && next.start() - run.end() <= LONGEST_GAP;
            if joins {
                *run = *run.start()..=*next.end();
            }
            joins
        });
        Terminal::new(&listing, screen).write_runs(out, runs)?;
    }
    Ok(())
}

/// The lines that took the time, the number of calls, and what the marks in the margin mean.
pub fn closing(out: &mut dyn Write, report: &Report, function: &str, verb: &str) -> io::Result<()> {
    let (calls, flows) = (report.profile.flow.as_ref().map_or(0, |flow| flow.calls), report.profile.flow_by_line());
    let noun = if calls == 1 { "time" } else { "times" };
    top_lines(out, report, &flows)?;
    writeln!(out, "\n{} was {verb} {} {noun}.", printable(function), grouped(calls))?;
    if !flows.is_empty() {
        writeln!(out, "The probes' own cost is taken off; a time marked < is too short to tell from it.")?;
    }
    if flows.values().any(LineFlow::is_in_pieces) {
        writeln!(out, "A time marked ≥ is of the longest piece of a line that runs in several.")?;
    }
    for (&line, flow) in flows.iter().filter(|(_, flow)| flow.untimed != 0) {
        let (untimed, count, place) = (grouped(flow.untimed), grouped(flow.count), place(report, line));
        writeln!(out, "{place}: {untimed} of {count} runs were not seen to end, and have no time.")?;
    }
    Ok(())
}

/// Each line's share of the time, in percent. There is none if all times are too short to tell.
pub fn time_shares(flows: &BTreeMap<SourceLine, LineFlow>) -> Option<BTreeMap<SourceLine, f64>> {
    let whole = flows.values().fold(0u64, |sum, flow| sum.saturating_add(flow.time));
    let shares = flows.iter().map(|(&line, flow)| (line, percent(flow.time, whole)));
    flows.values().any(|flow| !flow.is_below_resolution()).then(|| shares.collect())
}

fn top_lines(out: &mut dyn Write, report: &Report, flows: &BTreeMap<SourceLine, LineFlow>) -> io::Result<()> {
    let shares = time_shares(flows).unwrap_or_default();
    let mut top =
        Vec::from_iter(shares.into_iter().filter(|(line, share)| *share >= 1.0 && !flows[line].is_below_resolution()));
    top.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    top.truncate(TOP_LINES);
    let width = top.iter().map(|&(line, _)| place(report, line).chars().count()).max().unwrap_or(0);
    top.first().map_or(Ok(()), |_| writeln!(out, "\nMost of the time went to"))?;
    for (line, share) in top {
        let text: String = report.text(frame(line)).unwrap_or_default().chars().take(LONGEST_LABEL).collect();
        writeln!(out, "{share:5.1}% {:>9}  {:width$}  {text}", time(flows[&line].time), place(report, line))?;
    }
    Ok(())
}

fn frame((file, line): SourceLine) -> Frame {
    Frame { function: None, file: Some(file), line }
}

fn place(report: &Report, line: SourceLine) -> String {
    report.place(report.profile.files[line.0].module, frame(line))
}

/// For Graphviz: a node for each line that ran, and an edge to each of its successors.
pub fn dot(out: &mut dyn Write, report: &Report, function: &str) -> io::Result<()> {
    let flows = report.profile.flow_by_line();
    let most = flows.values().flat_map(|flow| flow.successors.values()).max().map_or(1.0, |&most| most as f64);
    let node = |(file, line): SourceLine| format!("f{}_{line}", file.index());
    writeln!(out, "digraph \"{}\" {{", escaped(&printable(function)))?;
    writeln!(out, "  node [shape=box, fontname=monospace];")?;
    for (&line, flow) in &flows {
        let text: String = report.text(frame(line)).unwrap_or_default().chars().take(LONGEST_LABEL).collect();
        let heading = format!("{}: {} runs, average {}", place(report, line), grouped(flow.count), average(flow));
        writeln!(out, "  {} [label=\"{}\\l{}\\l\"];", node(line), escaped(&heading), escaped(&text))?;
    }
    for (&from, flow) in &flows {
        for (&to, &count) in &flow.successors {
            let width = 1.0 + 3.0 * count as f64 / most;
            writeln!(out, "  {} -> {} [label=\"{count}\", penwidth={width:.1}];", node(from), node(to))?;
        }
    }
    writeln!(out, "}}")
}

/// For a quoted string, in which Graphviz reads HTML entities too.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
