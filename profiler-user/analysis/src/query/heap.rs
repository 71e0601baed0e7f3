//! Questions about a heap: which lines keep growing, and which lines call its allocation sites.

use super::{AttributedSample, Attributor, LineKey, QueryEngine, Site, Suffix, Tally};
use indexmap::IndexMap;
use lineheat_model::profile::{Attribution, library};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A line grows only if its live bytes rise from each of this many equal parts of the time to the next.
const QUARTERS: usize = 4;

/// A line with an amount.
pub struct LineAmount {
    /// One of the line's frames, which names its function.
    pub site: Site,
    /// The amount, whose meaning the function that returns it gives.
    pub amount: u64,
}

/// The change in one line's live bytes during each quarter of the time.
struct QuarterlyChanges {
    site: Site,
    changes: [i64; QUARTERS],
}

impl QuarterlyChanges {
    /// Returns the live bytes at the end of each quarter.
    fn live_bytes(&self) -> [u64; QUARTERS] {
        let mut live = 0;
        self.changes.map(|change| {
            live += change;
            live.max(0) as u64
        })
    }

    /// Returns the bytes that were gained in the second half, if the line grew steadily. A pool that has filled up
    /// rises only early, or by less and less.
    fn steady_gain(&self) -> Option<u64> {
        let live = self.live_bytes();
        let rises = [1, 2, 3].map(|quarter| live[quarter].saturating_sub(live[quarter - 1]));
        // A rise must matter beside the other rises, and beside the jitter of the bytes that are live already.
        let noise = (rises.iter().max()? / 8).max(live[3] / 100);
        rises
            .iter()
            .all(|&rise| rise > noise)
            .then(|| live[3] - live[1])
    }
}

/// Returns the lines whose live bytes keep growing, largest first. Each has its gain in the second half of the time.
pub fn growing_lines(engine: &QueryEngine) -> Vec<LineAmount> {
    let mut growing = Vec::new();
    for line in quarterly_changes(engine).values() {
        if let Some(amount) = line.steady_gain() {
            growing.push(LineAmount {
                site: line.site,
                amount,
            });
        }
    }
    growing.sort_by_key(|line| Reverse(line.amount));
    growing
}

fn quarterly_changes(engine: &QueryEngine) -> IndexMap<LineKey, QuarterlyChanges> {
    let view = engine.view;
    let mut lines = IndexMap::new();
    // A sample has many changes, so the index of its line is looked up only once.
    let mut line_of_sample = vec![None; view.samples.len()];
    let duration = u128::from(view.span.end.saturating_sub(view.span.start).max(1));
    for change in view
        .live
        .iter()
        .filter(|change| change.time < view.span.end)
    {
        if line_of_sample[change.sample].is_none()
            && let Some(site) = view
                .sites(engine.profile, &view.samples[change.sample])
                .next()
        {
            let entry = lines.entry(engine.sources.line_of(site));
            line_of_sample[change.sample] = Some(entry.index());
            entry.or_insert(QuarterlyChanges {
                site,
                changes: [0; QUARTERS],
            });
        }
        if let Some(index) = line_of_sample[change.sample] {
            let elapsed = u128::from(change.time.saturating_sub(view.span.start));
            let quarter = (elapsed * QUARTERS as u128 / duration) as usize;
            lines[index].changes[quarter] += change.bytes;
        }
    }
    lines
}

/// The ranking that results if the functions that are [named as allocators](library::ALLOCATING) are skipped.
pub struct PastAllocators {
    /// The lines, largest first, each with its amount of the ranked metric.
    pub lines: Vec<LineAmount>,
    /// The amount that skipping those functions moves to another frame.
    pub moved: u64,
}

/// Ranks the lines as if the program's own allocation helpers were wrappers too.
pub fn past_allocators(engine: &QueryEngine) -> PastAllocators {
    let QueryEngine { profile, view, .. } = *engine;
    let attributor = Attributor::of(profile, Attribution::AllocationSite, &library::ALLOCATING);
    let site_past_allocators = |sample: &AttributedSample| {
        let frames = Suffix {
            has_callers: sample.frames.has_callers,
            ..attributor.find(profile, sample.frames.stack)?
        };
        view.focus.sites(profile, frames).next()
    };
    let mut amounts = Tally::default();
    let mut sites = FxHashMap::default();
    let mut moved = 0;
    for sample in view.samples_with(view.ranked) {
        let Some(attributed) = view.sites(profile, sample).next() else {
            continue;
        };
        let amount = sample.amounts[view.ranked];
        let site = site_past_allocators(sample).unwrap_or(attributed);
        if site.location != attributed.location || site.depth != attributed.depth {
            moved += amount;
        }
        let line = engine.sources.line_of(site);
        sites.entry(line).or_insert(site);
        amounts.add(line, amount);
    }
    let lines = amounts
        .ranked()
        .into_iter()
        .map(|(line, amount)| LineAmount {
            site: sites[&line],
            amount,
        });
    PastAllocators {
        lines: lines.collect(),
        moved,
    }
}

/// The part of an allocation site's cost that came through one of its callers.
pub struct AllocationCall {
    /// The allocation site.
    pub allocation_site: LineKey,
    /// One of the frames of the calling line.
    pub caller: Site,
    /// The amount of the ranked metric.
    pub amount: u64,
}

/// Ranks each pair of an allocation site and a line that calls it, largest first.
pub fn allocation_calls(engine: &QueryEngine) -> Vec<AllocationCall> {
    let QueryEngine { profile, view, .. } = *engine;
    let mut calls = IndexMap::new();
    for sample in view.samples_with(view.ranked) {
        let mut sites = view.sites(profile, sample);
        if let Some(attributed) = sites.next()
            && let Some(caller) = sites.next()
        {
            let allocation_site = engine.sources.line_of(attributed);
            let call = calls
                .entry((allocation_site, engine.sources.line_of(caller)))
                .or_insert(AllocationCall {
                    allocation_site,
                    caller,
                    amount: 0,
                });
            call.amount += sample.amounts[view.ranked];
        }
    }
    let mut calls: Vec<_> = calls.into_values().collect();
    calls.sort_by_key(|call| Reverse(call.amount));
    calls
}
