//! What an editor shows beside a line, and over it.

use super::{Report, advice, flow, markdown, resolution::Resolutions};
use crate::console::{WARNING, printable};
use lineheat_analysis::query::{Cost, FileCosts, Site, Tally, View, percent};
use lineheat_model::profile::{
    Frame, ModuleId, Origin, SourceFile,
    flow::{LineFlow, SourceLine},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// In percent. A line with less, even with all that it calls, gets no hint.
const WORTH_A_HINT: f64 = 0.1;
const MAX_NEIGHBOURS: usize = 5;

pub struct Hint {
    pub label: String,
    /// In Markdown.
    pub hover: String,
}

pub struct FileHints {
    /// With the text that the lines' numbers are of.
    pub file: SourceFile,
    pub lines: BTreeMap<u32, Hint>,
}

/// The lines that call a line's function, and the functions that the line calls.
#[derive(Default)]
struct Neighbours {
    callers: Tally<(ModuleId, Frame)>,
    callees: Tally<(ModuleId, Frame)>,
}

struct Hinter<'a> {
    report: &'a Report<'a>,
    resolutions: Resolutions<Option<SourceLine>>,
    flows: BTreeMap<SourceLine, LineFlow>,
}

pub fn of(report: &Report) -> Vec<FileHints> {
    let &Report { profile, view, .. } = report;
    let metric = report.view.ranked;
    let hinter = Hinter {
        report,
        resolutions: Resolutions::by(report, |_, site| site.frame.source_line()),
        flows: profile.flow_by_line(),
    };
    let matters =
        |cost: &Cost| hinter.share(cost.total[metric]) >= WORTH_A_HINT || !hinter.flows.is_empty();
    let lines = report.lines.files.iter().flat_map(|costs| {
        costs
            .lines
            .iter()
            .filter(|(_, cost)| matters(cost))
            .map(|(&line, _)| (costs.file, line))
    });
    let mut neighbours = FxHashMap::from_iter(lines.map(|line| (line, Neighbours::default())));
    let mut seen = FxHashSet::default();
    for sample in view
        .samples
        .iter()
        .filter(|sample| sample.amounts[metric] != 0)
    {
        let sites = Vec::from_iter(View::all_sites(profile, sample));
        let amount = sample.amounts[metric];
        seen.clear();
        for (depth, site) in sites.iter().enumerate() {
            if let Some(found) = site
                .frame
                .source_line()
                .filter(|&line| seen.insert(line))
                .and_then(|line| neighbours.get_mut(&line))
            {
                let function = |callee: &Site| {
                    (
                        callee.module,
                        Frame {
                            function: callee.frame.function,
                            ..Frame::default()
                        },
                    )
                };
                sites[..depth]
                    .last()
                    .inspect(|callee| found.callees.add(function(callee), amount));
                sites
                    .get(depth + 1)
                    .inspect(|caller| found.callers.add((caller.module, caller.frame), amount));
            }
        }
    }
    let of_file = |costs: &FileCosts| {
        let file = &profile.files[costs.file];
        let doubt = (file.origin == Origin::Stale).then(|| advice::stale_source(profile, file));
        let hint = |(&line, cost)| {
            Some((
                line,
                hinter.hint(
                    (costs.file, line),
                    cost,
                    neighbours.remove(&(costs.file, line))?,
                    doubt.as_ref(),
                ),
            ))
        };
        FileHints {
            file: file.clone(),
            lines: costs.lines.iter().filter_map(hint).collect(),
        }
    };
    report
        .lines
        .files
        .iter()
        .map(of_file)
        .filter(|hints| !hints.lines.is_empty())
        .collect()
}

impl Hinter<'_> {
    fn share(&self, amount: u64) -> f64 {
        percent(amount, self.report.whole(self.report.view.ranked))
    }

    /// `doubt` says why the line's text may not be the one that ran.
    fn hint(
        &self,
        line: SourceLine,
        cost: &Cost,
        Neighbours { callers, callees }: Neighbours,
        doubt: Option<&(&str, String)>,
    ) -> Hint {
        let report = self.report;
        let metric = self.report.view.ranked;
        let amount = |metric| {
            self.resolutions
                .amount(report, &Some(line), metric, cost.own[metric])
        };
        let [own, total] =
            [&cost.own, &cost.total].map(|amounts| format!("{:.1}%", self.share(amounts[metric])));
        let causes = report
            .causes
            .get(&Some(line))
            .map(|causes| report.explain(causes));
        let mut parts =
            Vec::from_iter((cost.own[metric] != 0).then(|| format!("{own} {}", amount(metric))));
        parts.extend((total != own).then(|| format!("{total} with calls")));
        parts.extend(causes.clone().filter(|causes| causes != "user"));
        parts.extend(
            self.flows
                .get(&line)
                .map(|flow| format!("{} runs", flow::count(flow))),
        );
        parts.extend(doubt.map(|(kind, _)| {
            if *kind == WARNING {
                "stale"
            } else {
                "may be stale"
            }
            .to_owned()
        }));

        let name = |metric: usize| markdown::code(&printable(&report.profile.metrics[metric].name));
        let mut hover = vec![format!(
            "**{own}** of {} is on this line, and **{total}** with all that it calls.\n",
            name(metric)
        )];
        let metrics = report
            .shown_metrics()
            .into_iter()
            .filter(|&metric| cost.own[metric] != 0);
        hover.extend(
            metrics
                .map(|metric| format!("- {}: {}", name(metric), markdown::prose(&amount(metric)))),
        );
        hover.extend(causes.map(|causes| format!("- Spent in: {}", markdown::prose(&causes))));
        for (title, neighbours) in [
            ("Called from", callers.ranked()),
            ("Calls", callees.ranked()),
        ] {
            hover.extend((!neighbours.is_empty()).then(|| format!("\n**{title}**\n")));
            for ((module, frame), amount) in neighbours.into_iter().take(MAX_NEIGHBOURS) {
                let [function, place] = [report.function(frame), report.place(module, frame)]
                    .map(|text| markdown::code(&text));
                hover.push(format!(
                    "- {:.1}% {function} in {place}",
                    self.share(amount)
                ));
            }
        }
        hover.extend(doubt.map(|(_, text)| format!("\n{}", markdown::prose(&printable(text)))));
        Hint {
            label: parts.join(", "),
            hover: hover.join("\n"),
        }
    }
}
