//! The screen of `times`: each timed function's calls, its slowest lines, and its source with the times in the margin.

use super::{
    MAX_ROWS, ROWS_FOR_LATER_NOTES, entries::ranked_row, footer, heading, with_known_width,
};
use crate::{
    console::printable,
    render::{
        Report, amount,
        flow::{self, Extent},
        paint::{self, Screen},
        rows_of,
        screen::Options,
    },
};
use lineheat_analysis::query::line_times;
use lineheat_model::profile::flow::SourceLine;

const MAX_ENTRIES: usize = 5;

pub fn rows(screen: Screen, report: &Report, options: &Options) -> Vec<String> {
    let mut rows = heading::title(with_known_width(screen), report, "");
    let slowest = add_functions(&mut rows, screen, report);
    let saved_as = options.circumstances.saved_as.as_deref();
    let mut closing = Vec::new();
    for legend in flow::legends(report) {
        closing.extend(screen.wrap(&legend));
    }

    if !options.has_listing {
        let listing = |extent| rows_of(|out| flow::listing(out, screen, report, extent));
        let mut source = listing(
            options
                .context
                .map_or(Extent::Whole, Extent::AroundLinesThatRan),
        );
        let room = (MAX_ROWS - ROWS_FOR_LATER_NOTES).saturating_sub(rows.len() + closing.len());
        // A listing that the user has sized with `-w` is shown whatever its length.
        if source.len() > room && options.context.is_none() {
            let more = footer(
                screen,
                saved_as.map(|path| format!("lineheat annotate{path} -p -w 2")),
            );
            let room = room.saturating_sub(more.len());
            let shorter = (0..=3)
                .rev()
                .map(|context| listing(Extent::Around(&slowest, context)));
            source = shorter
                .into_iter()
                .find(|source| source.len() <= room)
                .unwrap_or_default();
            closing.extend(more);
        }
        rows.extend(source);
    }
    if !closing.is_empty() {
        rows.push(String::new());
    }
    rows.extend(closing);
    rows
}

/// Adds the calls and the slowest lines of each timed function, and returns those lines.
fn add_functions(rows: &mut Vec<String>, screen: Screen, report: &Report) -> Vec<SourceLine> {
    let flows = report.engine.flow_by_line();
    let functions = flow::timed_functions(report.profile);
    let entries_each = (2 * MAX_ENTRIES / functions.len().max(1)).clamp(1, MAX_ENTRIES);
    let mut all_slowest = Vec::new();
    for (index, calls) in functions.iter().enumerate() {
        if index != 0 {
            rows.push(String::new());
        }
        for sentence in flow::call_sentences(calls) {
            rows.extend(screen.wrap(&sentence));
        }
        let mut slowest = line_times::slowest_lines(report.profile, &flows, &calls.function);
        slowest.truncate(entries_each);
        if !slowest.is_empty() {
            rows.push(String::new());
            rows.push(match functions {
                [_] => "Most of the time went to".to_owned(),
                _ => format!("Most of the time in {} went to", printable(&calls.function)),
            });
        }
        for (line, share) in slowest {
            let flow = &flows[&line];
            let place = screen.paint(paint::CYAN, flow::place(report, line));
            let place = format!("{place} in {}", report.brief_label(flow.function));
            rows.push(ranked_row(
                screen,
                share,
                &amount(flow.time, "nanoseconds"),
                &place,
            ));
            all_slowest.push(line);
        }
    }
    all_slowest
}
