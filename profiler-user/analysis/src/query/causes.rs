//! Why time was spent where it was: the reasons and wakers that samples of wall time are labelled with.

use super::{AttributedSample, Focus, Site, View};
use lineheat_model::profile::{Frame, ModuleId, Profile, wall::Activity};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, hash::Hash};

/// What a row's time went to. Each list comes largest first.
#[derive(Default)]
pub struct Causes<'a> {
    /// Of all its time: the reason where there is one, and else the state.
    pub all: Vec<(&'a str, u64)>,
    /// Of the time that has a reason.
    pub reasons: Vec<(&'a str, u64)>,
    /// How much of its time was spent waiting for a disk.
    pub disk: u64,
    /// The lines that ended its waits, each charged under the same focus. Functions that share a line are one.
    pub wakers: Vec<((ModuleId, Frame), u64)>,
}

fn add<K: PartialEq>(sums: &mut Vec<(K, u64)>, key: K, amount: u64) {
    match sums.iter_mut().find(|(known, _)| *known == key) {
        Some((_, sum)) => *sum += amount,
        None => sums.push((key, amount)),
    }
}

/// The causes of each row's own cost in `metric`. It is empty for a profile without wall time.
pub fn causes_by<'a, K: Hash + Eq>(
    profile: &'a Profile,
    (view, focus): (&View, &Focus),
    metric: usize,
    row_of: impl Fn(&AttributedSample, Site) -> K,
) -> FxHashMap<K, Causes<'a>> {
    let mut rows = FxHashMap::<K, Causes>::default();
    for sample in view
        .samples
        .iter()
        .filter(|sample| sample.amounts[metric] != 0)
    {
        let Some((activity, site)) =
            Activity::of(profile, sample.labels).zip(focus.sites(profile, sample.frames).next())
        else {
            continue;
        };
        let causes = rows.entry(row_of(sample, site)).or_default();
        let amount = sample.amounts[metric];
        add(
            &mut causes.all,
            activity.reason.unwrap_or(activity.state.name()),
            amount,
        );
        activity
            .reason
            .into_iter()
            .for_each(|reason| add(&mut causes.reasons, reason, amount));
        causes.disk += if activity.is_for_disk { amount } else { 0 };
        if let Some(waker) = activity.waker.and_then(|stack| focus.payer(profile, stack)) {
            add(&mut causes.wakers, waker.line(), amount);
        }
    }
    for Causes {
        all,
        reasons,
        wakers,
        ..
    } in rows.values_mut()
    {
        [all, reasons]
            .into_iter()
            .for_each(|list| list.sort_by_key(|&(cause, amount)| (Reverse(amount), cause)));
        wakers.sort_by_key(|&(line, amount)| (Reverse(amount), line));
    }
    rows
}
