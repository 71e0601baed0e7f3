//! How the cost under each chain of calls changed. Functions go by their names, since builds share nothing else.

use super::{
    Change,
    load::RunqueueNormalisation,
    measure::{Measure, Sum},
    noise::{self, SignificanceTest},
};
use crate::query::{AttributedSample, Site, Tally, View, percent};
use bstr::{BStr, ByteSlice};
use indexmap::IndexMap;
use lineheat_model::profile::{FileId, Profile, function::is_stand_in};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// In percent. A chain with less on both sides is left out.
const SMALLEST: f64 = 0.02;

/// A function, as called along one chain. It comes after its caller.
pub struct Call<'a> {
    pub caller: Option<usize>,
    /// Of the function, or else of its module.
    pub name: &'a BStr,
    pub change: Change,
    /// On each side, the line that stands for it.
    pub lines: [Option<(FileId, u32)>; 2],
}

/// From the entry inward: each frame's name, and its line. Past the frame that pays, that is the payer's line.
fn chain<'a>(
    profile: &'a Profile,
    view: &View,
    sample: &AttributedSample,
) -> Vec<(&'a BStr, Option<(FileId, u32)>)> {
    let name = |Site { module, frame, .. }: Site| {
        let module = &profile.modules[module];
        let function = frame.function.map(|id| &profile.functions[id].name);
        function
            .filter(|name| !is_stand_in(module, name))
            .map_or(module.name(), |name| name.as_bytes().as_bstr())
    };
    let sites = Vec::from_iter(sample.frames.sites(profile));
    let payer = sites
        .iter()
        .position(|&site| view.focus.holds_site(site))
        .unwrap_or(0);
    let frames = sites
        .iter()
        .enumerate()
        .map(|(depth, &site)| (name(site), sites[depth.max(payer)].frame.source_line()));
    frames
        .chain(sample.truncation.map(|_| ("[cut]".into(), None)))
        .rev()
        .collect()
}

/// For the metric that [`super::diff`] compares. Fails as that does.
pub fn calls<'a>(
    before: (&'a Profile, &View),
    after: (&'a Profile, &View),
) -> Result<Vec<Call<'a>>, String> {
    let measures = Measure::pair(before.0, before.1.ranked, after.0)?;
    let views = [before.1, after.1];
    let levelling = RunqueueNormalisation::of(
        measures,
        views,
        &SignificanceTest::new(measures, noise::FOR_TOTAL),
    );
    let samples = || {
        (0..2).flat_map(move |side| {
            let amounts = views[side]
                .samples
                .iter()
                .map(move |sample| (side, sample, sample.amounts[measures[side].index]));
            amounts.filter(|&(.., amount)| amount != 0)
        })
    };
    let mut totals = IndexMap::<(Option<usize>, &BStr), [u64; 2], FxBuildHasher>::default();
    for (side, sample, amount) in samples() {
        chain(measures[side].profile, views[side], sample)
            .into_iter()
            .fold(None, |caller, (name, _)| {
                let entry = totals.entry((caller, name));
                let index = entry.index();
                entry.or_default()[side] += amount;
                Some(index)
            });
    }
    let matters = |sums: &[u64; 2]| {
        (0..2)
            .any(|side| percent(sums[side], views[side].located[measures[side].index]) >= SMALLEST)
    };

    let mut kept = IndexMap::<usize, ([Sum; 2], [Tally<_>; 2])>::new();
    for (side, sample, amount) in samples() {
        let Measure {
            profile,
            index: metric,
            ..
        } = measures[side];
        let mut caller = None;
        let amount = levelling[side].apply(profile, sample.run, sample.labels, amount);
        for (name, line) in chain(profile, views[side], sample) {
            let Some((index, ..)) = totals
                .get_full(&(caller, name))
                .filter(|(.., sums)| matters(sums))
            else {
                break;
            };
            let (sums, lines) = kept.entry(index).or_default();
            sums[side].add(
                sample.run,
                amount,
                sample.variances.get(metric).copied().unwrap_or(0.0),
            );
            line.into_iter()
                .for_each(|line| lines[side].add(line, amount));
            caller = Some(index);
        }
    }
    let judge = SignificanceTest::new(measures, noise::FOR_LINES);
    let places = FxHashMap::from_iter(kept.keys().copied().zip(0..));
    let call = |(index, (sums, lines)): (usize, ([Sum; 2], [Tally<_>; 2]))| {
        let (&(caller, name), _) = totals.get_index(index)?;
        let lines = lines.map(|lines| lines.ranked().first().map(|&(line, _)| line));
        Some(Call {
            caller: caller.map(|caller| places[&caller]),
            name,
            change: judge.change(sums.each_ref()),
            lines,
        })
    };
    Ok(kept.into_iter().filter_map(call).collect())
}
