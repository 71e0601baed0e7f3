//! The timed functions' lines with their times and successors, as text and as a graph.

use super::{
    Report, amount,
    listing::{Listing, Options, Terminal, windows},
    paint::Screen,
};
use crate::console::printable;
use lineheat_analysis::query::percent;
use lineheat_model::{
    numbers::grouped,
    profile::{
        Frame, Id, Profile,
        flow::{Calls, DOUBT, LineFlow, SourceLine},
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
    ("median", |flow| {
        flow.percentile(50)
            .map(|time| of_one_run(flow, time))
            .unwrap_or_default()
    }),
    ("p99", |flow| {
        flow.percentile(99)
            .map(|time| of_one_run(flow, time))
            .unwrap_or_default()
    }),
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
    if flow.longest() > flow.resolution() {
        of_one_run(flow, flow.longest())
    } else {
        average(flow)
    }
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
    let mut successors: Vec<_> = flow
        .successors
        .iter()
        .filter(|_| flow.successors.len() > 1)
        .collect();
    successors.sort_by_key(|&(_, count)| Reverse(count));
    let spell = |&(&(other, line), &count): &(&SourceLine, &u64)| match other == file {
        true => format!("→ {line} ({})", grouped(count)),
        false => format!("→ {}:{line} ({})", report.path(other), grouped(count)),
    };
    successors
        .chunks(SUCCESSORS_IN_A_ROW)
        .map(|row| row.iter().map(spell).collect::<Vec<_>>().join("  "))
        .collect()
}

/// The source from the first line that ran to the last, or with `context` around each.
pub fn listing(
    out: &mut dyn Write,
    screen: Screen,
    report: &Report,
    context: Option<u32>,
) -> io::Result<()> {
    let options = Options {
        context,
        ..Options::default()
    };
    for listing in Listing::with_or_without_text(report, &options) {
        let length = listing.file.lines().len() as u32;
        let mut runs = windows(listing.counts.keys().copied(), context.or(Some(0)), length);
        runs.dedup_by(|next, run| {
            let joins = context.is_none()
                && *next.end() <= length
                && next.start() - run.end() <= LONGEST_GAP;
            if joins {
                *run = *run.start()..=*next.end();
            }
            joins
        });
        Terminal::new(&listing, screen).write_runs(out, runs)?;
    }
    Ok(())
}

/// A number of runs. A tilde marks one that is in doubt.
pub fn count(flow: &LineFlow) -> String {
    format!(
        "{}{}",
        if flow.is_doubtful { "~" } else { "" },
        grouped(flow.count)
    )
}

/// How often a function was called, and on a second line how long a call took.
fn calls(
    Calls {
        function,
        is_resumed,
        runs,
    }: &Calls,
) -> String {
    let verb = if *is_resumed { "resumed" } else { "called" };
    let noun = if runs.count == 1 { "time" } else { "times" };
    let mut text = format!("{} was {verb} {} {noun}.", printable(function), count(runs));
    let figures = TIME_COLUMNS
        .map(|(name, spell)| (name, spell(runs)))
        .into_iter()
        .filter(|(_, figure)| !figure.is_empty());
    let figures =
        Vec::from_iter(figures.map(|(name, figure)| format!("{name} {figure}"))).join(", ");
    match (runs.count.saturating_sub(runs.untimed), runs.untimed) {
        _ if average(runs) == "-" => {}
        (1, 0) => text += &format!("\nThat took {}.", average(runs)),
        (_, 0) => text += &format!("\nEach call: {figures}."),
        (timed, _) => text += &format!("\nOf the {} seen to end: {figures}.", grouped(timed)),
    }
    text
}

/// What a saved profile's figures are to be read with.
pub fn remarks(profile: &Profile) -> impl Iterator<Item = String> {
    let functions = || profile.flow.iter().flat_map(|flow| &flow.functions);
    let has_doubt =
        profile.has_doubtful_counts() || functions().any(|calls| calls.runs.is_doubtful);
    functions()
        .map(|timed| calls(timed).replace('\n', " "))
        .chain(has_doubt.then(|| DOUBT.to_owned()))
}

/// For each function, the lines that took its time and its calls. Then what the marks in the margin mean.
pub fn closing(out: &mut dyn Write, screen: Screen, report: &Report) -> io::Result<()> {
    let flows = report.profile.flow_by_line();
    let functions = report
        .profile
        .flow
        .as_ref()
        .map_or(&[][..], |flow| &flow.functions);
    let all = || {
        flows
            .values()
            .chain(functions.iter().map(|calls| &calls.runs))
    };
    let mut legends = Vec::new();
    if !flows.is_empty() {
        legends.push(
            "The probes' own cost is taken off; a time marked < is too short to tell from it."
                .to_owned(),
        );
    }
    if all().any(LineFlow::is_in_pieces) {
        legends.push(
            "A time marked ≥ is of the longest piece of a line that runs in several.".to_owned(),
        );
    }
    legends.extend(all().any(|flow| flow.is_doubtful).then(|| DOUBT.to_owned()));
    for (&line, flow) in flows.iter().filter(|(_, flow)| flow.untimed != 0) {
        let untimed = grouped(flow.untimed);
        let count = count(flow);
        let place = place(report, line);
        legends.push(format!(
            "{place}: {untimed} of {count} runs were not seen to end, and have no time."
        ));
    }
    for timed in functions {
        let heading = match functions {
            [_] => "Most of the time went to".to_owned(),
            _ => format!("Most of the time in {} went to", printable(&timed.function)),
        };
        top_lines(out, report, &flows, (&timed.function, &heading))?;
        writeln!(out)?;
        calls(timed)
            .lines()
            .try_for_each(|sentence| screen.prose(out, sentence))?;
    }
    legends
        .iter()
        .try_for_each(|legend| screen.prose(out, legend))
}

/// Each line's share of its function's time, in percent. There is none if all times are too short to tell.
pub fn time_shares(flows: &BTreeMap<SourceLine, LineFlow>) -> Option<BTreeMap<SourceLine, f64>> {
    let mut wholes = BTreeMap::<_, u64>::new();
    for flow in flows.values() {
        let whole = wholes.entry(flow.function).or_default();
        *whole = whole.saturating_add(flow.time);
    }
    let shares = flows
        .iter()
        .map(|(&line, flow)| (line, percent(flow.time, wholes[&flow.function])));
    // The probes' cost is known to about a tenth, and as much time could hide in it.
    let hidden: u128 = flows.values().map(|flow| u128::from(flow.bound / 10)).sum();
    let told: u128 = flows
        .values()
        .filter(|flow| !flow.is_below_resolution())
        .map(|flow| u128::from(flow.time))
        .sum();
    (told > hidden).then(|| shares.collect())
}

fn top_lines(
    out: &mut dyn Write,
    report: &Report,
    flows: &BTreeMap<SourceLine, LineFlow>,
    (function, heading): (&str, &str),
) -> io::Result<()> {
    let is_told = |flow: &LineFlow| {
        flow.function
            .is_some_and(|id| report.profile.functions[id].is_timed_as(function))
            && !flow.is_below_resolution()
    };
    let shares = time_shares(flows).unwrap_or_default();
    let mut top = Vec::from_iter(
        shares
            .into_iter()
            .filter(|(line, share)| *share >= 1.0 && is_told(&flows[line])),
    );
    top.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    top.truncate(TOP_LINES);
    let width = top
        .iter()
        .map(|&(line, _)| place(report, line).chars().count())
        .max()
        .unwrap_or(0);
    top.first()
        .map_or(Ok(()), |_| writeln!(out, "\n{heading}"))?;
    for (line, share) in top {
        let text: String = report
            .text(frame(line))
            .unwrap_or_default()
            .chars()
            .take(LONGEST_LABEL)
            .collect();
        writeln!(
            out,
            "{share:5.1}% {:>9}  {:width$}  {text}",
            time(flows[&line].time),
            place(report, line)
        )?;
    }
    Ok(())
}

fn frame((file, line): SourceLine) -> Frame {
    Frame {
        function: None,
        file: Some(file),
        line,
    }
}

fn place(report: &Report, line: SourceLine) -> String {
    report.place(report.profile.files[line.0].module, frame(line))
}

/// For Graphviz: a node for each line that ran, and an edge to each of its successors.
pub fn dot(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let flows = report.profile.flow_by_line();
    let functions = report
        .profile
        .flow
        .iter()
        .flat_map(|flow| &flow.functions)
        .map(|calls| &*calls.function);
    let most = flows
        .values()
        .flat_map(|flow| flow.successors.values())
        .max()
        .map_or(1.0, |&most| most as f64);
    let node = |(file, line): SourceLine| format!("f{}_{line}", file.index());
    writeln!(
        out,
        "digraph \"{}\" {{",
        escaped(&printable(Vec::from_iter(functions).join(", ")))
    )?;
    if report.profile.has_doubtful_counts() {
        writeln!(out, "  label=\"{DOUBT}\";")?;
    }
    writeln!(out, "  node [shape=box, fontname=monospace];")?;
    for (&line, flow) in &flows {
        let text: String = report
            .text(frame(line))
            .unwrap_or_default()
            .chars()
            .take(LONGEST_LABEL)
            .collect();
        let heading = format!(
            "{}: {} runs, average {}",
            place(report, line),
            count(flow),
            average(flow)
        );
        writeln!(
            out,
            "  {} [label=\"{}\\l{}\\l\"];",
            node(line),
            escaped(&heading),
            escaped(&text)
        )?;
    }
    for (&from, flow) in &flows {
        for (&to, &count) in &flow.successors {
            let width = 1.0 + 3.0 * count as f64 / most;
            let doubt = if flow.is_doubtful || flows.get(&to).is_some_and(|next| next.is_doubtful) {
                "~"
            } else {
                ""
            };
            writeln!(
                out,
                "  {} -> {} [label=\"{doubt}{count}\", penwidth={width:.1}];",
                node(from),
                node(to)
            )?;
        }
    }
    writeln!(out, "}}")
}

/// For a quoted string, in which Graphviz reads HTML entities too.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}
