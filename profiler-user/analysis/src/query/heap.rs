//! Questions about a heap: how its lines grow, and who is behind its wrappers.

use super::{Attributor, Site, View};
use indexmap::IndexMap;
use lineheat_model::profile::{Attribution, Profile, library};
use std::{cmp::Reverse, hash::Hash};

/// Live bytes by `key`, at the ends of `parts` equal parts of the view's span. The largest come first.
pub fn live_by<K: Hash + Eq>(
    profile: &Profile,
    view: &View,
    parts: usize,
    key: impl Fn(Site) -> K,
) -> Vec<(K, Vec<u64>)> {
    let mut series = IndexMap::<K, Vec<i64>>::new();
    let mut indices = vec![None; view.samples.len()];
    let length = u128::from(view.span.end.saturating_sub(view.span.start).max(1));
    for &(time, sample, bytes) in view.live.iter().filter(|&&(time, ..)| time < view.span.end) {
        let index = indices[sample].get_or_insert_with(|| {
            let entry = series.entry(key(view.sites(profile, &view.samples[sample]).next()?));
            Some((entry.index(), entry.or_insert_with(|| vec![0; parts])).0)
        });
        let part = u128::from(time.saturating_sub(view.span.start)) * parts as u128 / length;
        index.inspect(|&index| series[index][part as usize] += bytes);
    }
    let sum_up = |changes: Vec<i64>| {
        let mut live = 0;
        Vec::from_iter(changes.into_iter().map(|change| {
            live += change;
            live.max(0) as u64
        }))
    };
    let mut series = Vec::from_iter(
        series
            .into_iter()
            .map(|(key, changes)| (key, sum_up(changes))),
    );
    series.sort_by_cached_key(|(_, live)| Reverse(live.iter().copied().max()));
    series
}

/// The keys whose live bytes rise in each quarter of the span, with what they gained in the second half.
/// A pool that has filled up rises early, or by ever less.
pub fn growing<K: Hash + Eq>(
    profile: &Profile,
    view: &View,
    key: impl Fn(Site) -> K,
) -> Vec<(K, u64)> {
    let gain = |live: &[u64]| {
        let rises = Vec::from_iter(live.windows(2).map(|pair| pair[1].saturating_sub(pair[0])));
        // The rises must matter beside each other, and beside the jitter of what is there already.
        let least = (rises.iter().max()? / 8).max(live[3] / 100);
        rises
            .iter()
            .all(|&rise| rise > least)
            .then(|| live[3] - live[1])
    };
    let all = live_by(profile, view, 4, key).into_iter();
    let mut growing = Vec::from_iter(all.filter_map(|(key, live)| Some((key, gain(&live)?))));
    growing.sort_by_key(|&(_, gain)| Reverse(gain));
    growing
}

/// The ranked metric, for each sample that has any: where it is charged, and the caller behind that.
pub struct Handed {
    pub amount: u64,
    pub payer: Site,
    /// Past the functions that are named as allocators, if the payer is one.
    pub requester: Option<Site>,
    /// That of the payer, if callers were recorded.
    pub caller: Option<Site>,
}

pub fn handed(profile: &Profile, view: &View) -> Vec<Handed> {
    let past = Attributor::of(profile, Attribution::AllocationSite, &library::ALLOCATING);
    let samples = view
        .samples
        .iter()
        .filter(|sample| sample.amounts[view.ranked] != 0);
    let describe = |sample: &super::AttributedSample| {
        let mut sites = view.sites(profile, sample);
        let payer = sites.next()?;
        let caller = sites.next();
        let beyond = past
            .find(profile, sample.frames.stack)
            .and_then(|mut frames| {
                frames.has_callers = sample.frames.has_callers;
                view.focus.sites(profile, frames).next()
            });
        let requester =
            beyond.filter(|site| (site.location, site.depth) != (payer.location, payer.depth));
        Some(Handed {
            amount: sample.amounts[view.ranked],
            payer,
            requester,
            caller,
        })
    };
    samples.filter_map(describe).collect()
}
