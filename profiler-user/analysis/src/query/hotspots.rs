//! The few places that a run's cost comes down to, each with what it was spent in.

use super::{AttributedSample, Site, Tally, View};
use bstr::BStr;
use indexmap::IndexMap;
use lineheat_model::profile::{
    Frame, FunctionId, ModuleId, Profile, Table,
    function::brief,
    wall::{self, Activity, State},
};
use std::cmp::Reverse;

/// In lower case, parts of the names of functions that take a lock.
const LOCKING: [&str; 4] = ["mutex", "rwlock", "lll_lock", "futex_lock"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spot<'a> {
    /// By its path, since binaries may share a source.
    Line(&'a BStr, u32),
    /// Code that has no line, or any code where none is the user's.
    Function(ModuleId, Option<FunctionId>),
    /// The stacks of a process of this name that have no frame in focus.
    Outside(&'a str),
    /// The same, where the part of the stack that was cut off may have had one.
    Truncated(&'a str),
    Kernel,
    Unknown,
    Lost,
}

/// Each list comes largest first.
pub struct Hotspot<'a> {
    pub spot: Spot<'a>,
    pub amount: u64,
    /// The frame that paid the most.
    pub frame: Option<(ModuleId, Frame)>,
    /// By brief name: what a line called, or where else the cost fell. `None` is the line's own code.
    pub callees: Vec<(Option<String>, u64)>,
    pub doings: Vec<(Doing<'a>, u64)>,
    /// The lines that ended its waits.
    pub wakers: Vec<((ModuleId, Frame), u64)>,
}

/// A kind of time, as a person would tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doing<'a> {
    User,
    Kernel(Option<&'a str>),
    Runqueue,
    Sleep,
    Lock,
    /// Until another thread or process ends.
    Join,
    Disk(Option<&'a str>),
    Blocked(Option<&'a str>),
    Unknown,
}

impl Doing<'_> {
    /// Time in the kernel is one kind, and waits for a disk are another.
    pub fn coarse(self) -> Self {
        match self {
            Self::Kernel(_) => Self::Kernel(None),
            Self::Disk(_) => Self::Disk(None),
            _ => self,
        }
    }
}

pub struct Hotspots<'a> {
    profile: &'a Profile,
    view: &'a View,
    /// What a wait for a futex is, if this function is on its stack.
    waits: Table<FunctionId, Option<Doing<'static>>>,
}

#[derive(Default)]
struct Sums<'a> {
    amount: u64,
    frames: Tally<(ModuleId, Frame)>,
    callees: Tally<Option<(ModuleId, Option<FunctionId>)>>,
    doings: Tally<Doing<'a>>,
    wakers: Tally<(ModuleId, Frame)>,
}

impl<'a> Hotspots<'a> {
    pub fn new(profile: &'a Profile, view: &'a View) -> Self {
        let waits = profile.functions.map(|function| {
            let name = &function.name;
            // Template arguments name all sorts of types.
            let hints = |name: &str| {
                let name = name.to_ascii_lowercase();
                let is_join = name.ends_with("::join")
                    || (name.contains("pthread_") && name.contains("join"));
                LOCKING
                    .iter()
                    .any(|part| name.contains(part))
                    .then_some(Doing::Lock)
                    .or(is_join.then_some(Doing::Join))
            };
            hints(name).and_then(|_| hints(&brief(name)))
        });
        Self {
            profile,
            view,
            waits,
        }
    }

    pub fn doing(&self, activity: Activity<'a>, sample: Option<&AttributedSample>) -> Doing<'a> {
        let of_futex = || {
            let library = sample?
                .frames
                .sites(self.profile)
                .take_while(|&site| !self.view.focus.holds_site(site));
            library
                .filter_map(|site| self.waits[site.frame.function?])
                .next()
        };
        match (activity.state, activity.reason) {
            (State::User, _) => Doing::User,
            (State::Kernel, reason) => Doing::Kernel(reason),
            (State::Runqueue, _) => Doing::Runqueue,
            (State::Blocked, reason) if activity.is_for_disk => Doing::Disk(reason),
            (State::Blocked, Some("nanosleep" | "clock_nanosleep")) => Doing::Sleep,
            (State::Blocked, Some("flock")) => Doing::Lock,
            (State::Blocked, Some("wait4" | "waitid")) => Doing::Join,
            (State::Blocked, Some("futex")) if let Some(doing) = of_futex() => doing,
            (State::Blocked, reason) => Doing::Blocked(reason),
        }
    }

    fn doing_of(&self, sample: &AttributedSample) -> Option<Doing<'a>> {
        Some(self.doing(Activity::of(self.profile, sample.labels)?, Some(sample)))
    }

    /// How all of a metric of wall time divides, coarsely.
    pub fn split(&self, metric: usize) -> Vec<(Doing<'a>, u64)> {
        let mut unplaced = IndexMap::<_, u64>::new();
        for (part, amounts) in &self.view.parts {
            *unplaced.entry((part.labels, part.is_kernel)).or_default() += amounts[metric];
        }
        let mut doings = Vec::new();
        for sample in self
            .view
            .samples
            .iter()
            .filter(|sample| sample.amounts[metric] != 0)
        {
            unplaced[&(sample.labels, false)] -= sample.amounts[metric];
            doings.extend(
                self.doing_of(sample)
                    .map(|doing| (doing, sample.amounts[metric])),
            );
        }
        for ((labels, is_kernel), amount) in unplaced {
            let doing =
                Activity::of(self.profile, labels).map(|activity| self.doing(activity, None));
            doings.push((
                doing.unwrap_or(if is_kernel {
                    Doing::Kernel(None)
                } else {
                    Doing::Unknown
                }),
                amount,
            ));
        }
        Tally::from_iter(
            doings
                .into_iter()
                .map(|(doing, amount)| (doing.coarse(), amount)),
        )
        .ranked()
    }

    /// By the ranked metric, with the cost that has no stack among them.
    pub fn ranked(&self) -> Vec<Hotspot<'a>> {
        let view = self.view;
        let metric = self.view.ranked;
        // With no critical path to follow, such a wait only repeats the time of what it waits for.
        let has_repeats = self.profile.metrics[metric].name == wall::ACTIVE;
        let mut all = self.find(metric, |doing| !has_repeats || doing != Some(Doing::Join));
        for (spot, amounts) in [
            (Spot::Kernel, &view.kernel),
            (Spot::Unknown, &view.unknown),
            (Spot::Lost, &view.lost),
        ] {
            let sums = Sums {
                amount: amounts[metric],
                ..Sums::default()
            };
            all.extend((sums.amount != 0).then(|| self.close(spot, sums)));
        }
        all.sort_by_key(|hotspot| Reverse(hotspot.amount));
        all
    }

    /// Where any thread was blocked on a lock. The critical path shows only who held it.
    pub fn lock_waits(&self) -> Vec<Hotspot<'a>> {
        let blocked = self
            .profile
            .metric_named(wall::METRICS[State::Blocked as usize]);
        blocked
            .map(|metric| self.find(metric, |doing| doing == Some(Doing::Lock)))
            .unwrap_or_default()
    }

    fn find(&self, metric: usize, is_wanted: impl Fn(Option<Doing>) -> bool) -> Vec<Hotspot<'a>> {
        let &Self { profile, view, .. } = self;
        let mut spots = IndexMap::<Spot, Sums>::new();
        for sample in view
            .samples
            .iter()
            .filter(|sample| sample.amounts[metric] != 0)
        {
            let doing = self.doing_of(sample);
            let amount = sample.amounts[metric];
            let Some(payer) = view
                .sites(profile, sample)
                .next()
                .filter(|_| is_wanted(doing))
            else {
                continue;
            };
            let (spot, callee) = self.spot(sample, payer);
            let sums = spots.entry(spot).or_default();
            sums.amount += amount;
            let frame = if let Spot::Function(_, function) = spot {
                Frame {
                    function,
                    ..Frame::default()
                }
            } else {
                payer.frame
            };
            sums.frames.add((payer.module, frame), amount);
            sums.callees.add(
                callee.map(|site| (site.module, site.frame.function)),
                amount,
            );
            doing
                .into_iter()
                .for_each(|doing| sums.doings.add(doing, amount));
            let waker = Activity::of(profile, sample.labels).and_then(|activity| activity.waker);
            if let Some(waker) = waker.and_then(|stack| view.focus.payer(profile, stack)) {
                sums.wakers.add(waker.line(), amount);
            }
        }
        spots.sort_by_key(|_, sums| Reverse(sums.amount));
        spots
            .into_iter()
            .map(|(spot, sums)| self.close(spot, sums))
            .collect()
    }

    /// With the frame that tells what the spot spent the sample in.
    fn spot(&self, sample: &AttributedSample, payer: Site) -> (Spot<'a>, Option<Site>) {
        let profile = self.profile;
        let focus = &self.view.focus;
        if focus.is_empty() && profile.focus.own {
            // Of a program that is not the user's, single lines say too little.
            let function = profile.locations[payer.location]
                .frames
                .last()
                .and_then(|frame| frame.function);
            return (Spot::Function(payer.module, function), None);
        }
        if !focus.is_empty() && !focus.holds_site(payer) {
            let process = &profile.threads[sample.thread].process;
            return (
                if sample.truncation.is_some() {
                    Spot::Truncated(process)
                } else {
                    Spot::Outside(process)
                },
                Some(payer),
            );
        }
        let callee = sample
            .frames
            .sites(profile)
            .take_while(|&site| !focus.is_empty() && !focus.holds_site(site))
            .last();
        match payer.frame.source_line() {
            Some((file, line)) => (Spot::Line(profile.files[file].path.as_ref(), line), callee),
            None => (Spot::Function(payer.module, payer.frame.function), callee),
        }
    }

    fn close(&self, spot: Spot<'a>, sums: Sums<'a>) -> Hotspot<'a> {
        let name = |(module, function): (ModuleId, Option<FunctionId>)| match function {
            Some(function) => brief(
                self.profile.functions[function]
                    .name
                    .trim_end_matches("@plt"),
            ),
            None => self.profile.modules[module].name().to_string(),
        };
        let callees = sums
            .callees
            .ranked()
            .into_iter()
            .map(|(callee, amount)| (callee.map(name), amount));
        let has_frame = matches!(spot, Spot::Line(..) | Spot::Function(..));
        Hotspot {
            spot,
            amount: sums.amount,
            frame: sums
                .frames
                .ranked()
                .first()
                .map(|&(frame, _)| frame)
                .filter(|_| has_frame),
            callees: Tally::from_iter(callees).ranked(),
            doings: sums.doings.ranked(),
            wakers: sums.wakers.ranked(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Focus, Selection};
    use lineheat_model::profile::{
        FocusRules,
        example::{Example, ticks},
    };

    #[test]
    fn every_sample_is_at_one_spot_with_what_that_called() {
        let profile = Example::of(&[ticks()])
            .add("swap@/lib/s.h:1 < sort@/lib/s.h:9 < main@/app/a.c:5", &[50])
            .add("sort@/lib/s.h:8 main@/app/a.c:5", &[10])
            .add("main@/app/a.c:5", &[7])
            .add("collect@/lib/gc.c:1 < start@/lib/t.c:2", &[20])
            .add("kernel", &[13])
            .finish();
        let focus = Focus::of(
            &profile,
            &FocusRules {
                directories: vec!["/app".into()],
                ..FocusRules::default()
            },
        );
        let view = View {
            focus,
            ..View::of(&profile, &Selection::default())
        };
        let found = Hotspots::new(&profile, &view)
            .ranked()
            .into_iter()
            .map(|one| (one.spot, one.amount, one.callees));
        let expected = [
            (
                Spot::Line("/app/a.c".into(), 5),
                67,
                vec![(Some("sort".into()), 60), (None, 7)],
            ),
            (Spot::Outside("app"), 20, vec![(Some("collect".into()), 20)]),
            (Spot::Kernel, 13, vec![]),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }
}
