//! The phrases that explain an entry of the screen, after its arrow.

use crate::{
    console::printable,
    render::{
        Report,
        explanation::{phrase, state_phrases},
        gains,
    },
};
use lineheat_analysis::query::{
    NamedPart, NamingRule, RankedRow, Subject, Tally, Unplaced,
    gains::ranking::{Forecast, Verdict},
    hotspots::{self, Entry, Helper, Hotspots, LineGroup, Members},
    steps,
};
use lineheat_model::numbers::grouped;

/// The remaining entries are summed up by at most this many files or modules.
const MAX_PARTS_OF_REST: usize = 5;
/// Such a file or module needs this share of the whole, in percent.
const MIN_PART_OF_REST: f64 = 2.0;

fn callee_phrases(report: &Report, entry: &RankedRow) -> Vec<String> {
    let mut rule = NamingRule::DEFAULT;
    // The cost of an entry that is not one line is spread over many functions, so smaller callees are named too.
    if entry.source_line().is_none() {
        rule.min_share /= 2.0;
    }
    report.callee_phrases(&entry.breakdown, rule)
}

/// Returns a phrase that names the waker and quotes its line, if the entry has a waker.
fn waker_phrases(report: &Report, entry: &RankedRow) -> Vec<String> {
    let Some(waker) = entry.breakdown.main_waker() else {
        return Vec::new();
    };
    let mut phrase = report.waker_phrase(waker);
    if let Some(text) = report.text(waker.line.frame) {
        phrase += &format!(": {text}");
    }
    vec![phrase]
}

/// Returns phrases such as `in the child process gzip log`, for the work that was done on behalf of an entry's line.
fn helper_phrases(report: &Report, entry: &Entry) -> Vec<String> {
    let words = |helper| match helper {
        Helper::Thread => "in another thread".to_owned(),
        Helper::Step(step) => {
            format!(
                "in the child process {}",
                printable(steps::label(&report.profile.processes[step]))
            )
        }
    };
    let by_words = Tally::from_iter(
        entry
            .helpers
            .iter()
            .map(|&(helper, amount)| (words(helper), amount)),
    );
    let named = NamingRule::DEFAULT.select(by_words.ranked(), entry.amount());
    named
        .into_iter()
        .map(|NamedPart { part, share }| phrase(part, share))
        .collect()
}

/// Returns words such as `4 lines of one loop`.
pub fn extent_of(group: &LineGroup) -> String {
    let count = grouped(group.lines.len() as u64);
    match group.loop_start {
        Some(_) => format!("{count} lines of one loop"),
        None => format!("{count} lines"),
    }
}

/// Returns phrases for an entry's callees, its helpers, its thread states and its waker. `first` comes before them.
pub fn explain_entry(report: &Report, entry: &Entry, first: Option<String>) -> Vec<String> {
    let row = &entry.row;
    let states = match row.subject {
        // The entry's name says already that it is in the kernel.
        Subject::Unplaced(Unplaced::Kernel) => Vec::new(),
        _ => state_phrases(&row.breakdown),
    };
    // The line that woke another program is none of the user's.
    let is_step = matches!(entry.members, Members::Steps(_));
    punctuated([
        Vec::from_iter(first),
        callee_phrases(report, row),
        helper_phrases(report, entry),
        states,
        if is_step {
            Vec::new()
        } else {
            waker_phrases(report, row)
        },
    ])
}

/// Returns the phrases for what removing an entry would gain, in one list for each sentence.
pub fn explain_forecast(report: &Report, forecast: &Forecast) -> Vec<Vec<String>> {
    let gain = gains::spell(forecast.gain);
    let sentence = |parts: [Option<String>; 2]| punctuated(parts.map(Vec::from_iter));
    let removal = Some(format!("removing it would gain {gain}"));
    match &forecast.verdict {
        Verdict::Limited { next, together } => {
            let next = next
                .as_ref()
                .map(|next| format!("then {} limits the run", gains::name_of(report, next)));
            let mut sentences = vec![sentence([
                Some(format!("removing it would gain only {gain}")),
                next,
            ])];
            if let Some((partners, gain)) = together {
                let names = Vec::from_iter(
                    partners
                        .iter()
                        .map(|partner| gains::name_of(report, partner)),
                );
                sentences.push(vec![
                    format!("together with {},", names.join(" and ")),
                    format!("it would gain {}", gains::spell(*gain)),
                ]);
            }
            sentences
        }
        Verdict::TakesCpu => vec![sentence([
            removal,
            Some("it keeps a CPU from other work".to_owned()),
        ])],
        Verdict::HoldsUpWork => vec![sentence([
            removal,
            Some("it keeps its thread from other work".to_owned()),
        ])],
        Verdict::Doubtful | Verdict::AsShare => vec![sentence([removal, None])],
    }
}

/// Returns phrases such as `12% in table.c`, which divide the `rest` of the entries among files or modules.
pub fn explain_rest(report: &Report, hotspots: &Hotspots, rest: &[Entry]) -> Vec<String> {
    let mut phrases = Vec::new();
    for (subject, amount) in hotspots::by_file_or_module(rest)
        .into_iter()
        .take(MAX_PARTS_OF_REST)
    {
        let share = hotspots.share_of(amount);
        let name = match subject {
            Subject::File(file) => report.path(file).to_owned(),
            Subject::Module(module) => printable(report.profile.modules[module].name()),
            _ => continue,
        };
        if share >= MIN_PART_OF_REST {
            phrases.push(format!("{share:.0}% in {name}"));
        }
    }
    // Other shares after an arrow are of their entry, so these say that they are not.
    if let Some(first) = phrases.first_mut() {
        *first = format!("of the whole, {first}");
    }
    punctuated([phrases])
}

/// Returns phrases for a lock wait's callees, and for the line that released the lock.
pub fn explain_lock_wait(report: &Report, wait: &RankedRow) -> Vec<String> {
    punctuated([callee_phrases(report, wait), waker_phrases(report, wait)])
}

/// Joins lists of phrases into one. A comma ends a phrase within a list, and a semicolon ends a list.
fn punctuated(lists: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut phrases: Vec<String> = Vec::new();
    for list in lists {
        for (index, phrase) in list.into_iter().enumerate() {
            if let Some(previous) = phrases.last_mut() {
                previous.push(if index == 0 { ';' } else { ',' });
            }
            phrases.push(phrase);
        }
    }
    phrases
}
