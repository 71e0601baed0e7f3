//! Exact tests of attribution and selection, on small made-up profiles.

use super::*;
use crate::query::{Merger, costs_by};
use lineheat_model::profile::{
    Accuracy, FocusRules, Metric,
    example::{Example, bytes, peak, ticks},
};
use std::time::Duration;

const THROUGH_VECTOR: &str = "allocate@/usr/include/c++/12/new.h:7 \
    < push@/usr/include/c++/12/vector:5 fill@/home/lib/pool.cpp:3 < main@/home/src/main.cpp:9";

fn whole(profile: &Profile) -> View {
    View::of(profile, &Selection::default())
}

/// Returns the name and the self cost of each function that has one.
fn self_costs(
    profile: &Profile,
    view: &View,
    amount: impl Fn(&Amounts) -> u64,
) -> Vec<(String, u64)> {
    let costs = costs_by(profile, view, &view.focus, |_, site| {
        Some(profile.function_name(site.frame.function))
    });
    let mut self_costs: Vec<_> = costs
        .into_iter()
        .map(|(name, cost)| (name.to_owned(), amount(&cost.self_cost)))
        .collect();
    self_costs.retain(|(_, amount)| *amount != 0);
    self_costs.sort();
    self_costs
}

#[track_caller]
fn assert_attributed(profile: &Profile, view: &View, metric: &str, expected: &[(&str, u64)]) {
    let metric = profile.metric_named(metric).unwrap();
    let self_costs = self_costs(profile, view, |amounts| amounts[metric]);
    assert_eq!(
        self_costs
            .iter()
            .map(|(name, amount)| (&**name, *amount))
            .collect::<Vec<_>>(),
        expected
    );
}

fn merged(profiles: impl IntoIterator<Item = Profile>) -> Profile {
    let mut merger = Merger::default();
    for profile in profiles {
        merger.add(profile).unwrap();
    }
    merger.finish()
}

#[test]
fn each_metric_is_attributed_by_its_own_rule_in_either_order() {
    let cpu = Example::of(&[ticks()]).add(THROUGH_VECTOR, &[5]).finish();
    let heap = Example::of(&[bytes()]).add(THROUGH_VECTOR, &[64]).finish();
    for profile in [merged([cpu.clone(), heap.clone()]), merged([heap, cpu])] {
        assert_attributed(&profile, &whole(&profile), "ticks", &[("allocate", 5)]);
        assert_attributed(&profile, &whole(&profile), "bytes", &[("fill", 64)]);
    }
}

#[test]
fn what_the_runtime_allocates_for_itself_stays_where_it_fell() {
    let stack = "grow@/rustc/1/alloc.rs:1 < start@/rustc/1/rt.rs:2";
    let profile = Example::of(&[bytes()]).add(stack, &[8]).finish();
    assert_attributed(&profile, &whole(&profile), "bytes", &[("grow", 8)]);
}

#[test]
fn focus_climbs_from_the_rules_frame_and_leaves_other_stacks_alone() {
    let profile = Example::of(&[bytes()])
        .add(THROUGH_VECTOR, &[64])
        .add("init@/home/lib/pool.cpp:1", &[1])
        .finish();
    let focused = |directory: &str| {
        let rules = FocusRules {
            directories: vec![directory.into()],
            ..FocusRules::default()
        };
        View {
            focus: Focus::of(&profile, &rules),
            ..whole(&profile)
        }
    };
    assert_attributed(
        &profile,
        &focused("/home/src"),
        "bytes",
        &[("init", 1), ("main", 64)],
    );
    assert_attributed(
        &profile,
        &focused("/usr/include"),
        "bytes",
        &[("fill", 64), ("init", 1)],
    );
    assert!(focused("/home/sr").focus.is_empty());
}

#[test]
fn callers_that_were_kept_only_for_attribution_are_not_shown() {
    let profile = Example::of(&[bytes()])
        .with(|run| run.has_callers = false)
        .add(THROUGH_VECTOR, &[64])
        .finish();
    let view = whole(&profile);
    let names = view
        .sites(&profile, &view.samples[0])
        .map(|site| profile.function_name(site.frame.function));
    assert_eq!(names.collect::<Vec<_>>(), ["fill"]);
}

#[test]
fn the_highest_run_stands_for_a_maximum() {
    let run = |place, amount| {
        Example::of(&[bytes(), peak()])
            .add(place, &[amount, amount])
            .finish()
    };
    let profile = merged([
        run("a@/a.c:1", 10),
        run("b@/a.c:2", 30),
        run("c@/a.c:3", 30),
    ]);
    assert_attributed(
        &profile,
        &whole(&profile),
        "bytes",
        &[("a", 10), ("b", 30), ("c", 30)],
    );
    assert_attributed(&profile, &whole(&profile), "peak", &[("b", 30)]);
}

#[test]
fn weights_become_hits_that_add_up() {
    let misses = Metric {
        accuracy: Accuracy::Weighted {
            samples: 100,
            events: 100_000,
        },
        ..ticks()
    };
    let mut example = Example::of(&[misses])
        .add("hot@/a.c:1", &[78_000])
        .add("kernel", &[20_000]);
    // Rounded one by one, these would all be lost.
    for tid in 0..10 {
        example = example
            .thread((1, "app"), (tid, "worker"))
            .add("cold@/a.c:2", &[200]);
    }
    let profile = example.finish();
    let view = whole(&profile);
    assert_eq!(
        self_costs(&profile, &view, |amounts| amounts.margin),
        [("cold".into(), 2), ("hot".into(), 78)]
    );
    assert_eq!(
        (view.located.margin, view.kernel.margin, view.total(0)),
        (80, 20, 100_000)
    );
}

fn phases() -> Profile {
    let main = Example::of(&[ticks()])
        .add("load@/a.c:1", &[3])
        .at(1500)
        .add("load@/a.c:1", &[4])
        .add("kernel", &[2]);
    let worker = main
        .thread((1, "app"), (2, "a-very-long-thr"))
        .add("work@/a.c:2", &[10]);
    worker
        .thread((7, "child"), (7, "child"))
        .at(3000)
        .add("help@/a.c:3", &[20])
        .finish()
}

fn tasks(threads: &[&str], processes: &[&str]) -> Selection {
    let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    Selection {
        threads: owned(threads),
        processes: owned(processes),
        ..Selection::default()
    }
}

fn seconds(from: u64, to: u64) -> Selection {
    Selection {
        from: Some(Duration::from_secs(from)),
        to: Some(Duration::from_secs(to)),
        ..Selection::default()
    }
}

#[test]
fn windows_of_time_divide_every_count() {
    let profile = phases();
    let views =
        [seconds(0, 1), seconds(1, 3), seconds(3, 9)].map(|window| View::of(&profile, &window));
    assert_attributed(&profile, &views[0], "ticks", &[("load", 3)]);
    assert_attributed(&profile, &views[1], "ticks", &[("load", 4), ("work", 10)]);
    assert_eq!(
        views.map(|view| (view.total(0), view.kernel[0])),
        [(3, 0), (16, 2), (20, 0)]
    );
}

#[test]
fn threads_and_processes_go_by_name_or_id() {
    let profile = phases();
    for (selection, total) in [
        (tasks(&["2"], &[]), 10),
        (tasks(&["a-very-long-thread-name", "child"], &[]), 30),
        (tasks(&[], &["app"]), 19),
        (tasks(&["app", "child"], &["7"]), 20),
        (
            Selection {
                from: Some(Duration::from_secs(1)),
                ..tasks(&["app"], &[])
            },
            6,
        ),
    ] {
        assert_eq!(
            (
                selection.missing(&profile),
                View::of(&profile, &selection).total(0)
            ),
            (None, total)
        );
        let runs = vec![selection.apply(&profile, &profile.runs[0]).into_owned()];
        assert_eq!(
            Profile {
                runs,
                ..profile.clone()
            }
            .validate(),
            Ok(())
        );
    }
}

#[test]
fn a_selection_of_nothing_says_what_there_is() {
    for (selection, message) in [
        (
            tasks(&["ap"], &[]),
            "there is no thread ap; choose from app, a-very-long-thr, child",
        ),
        (
            tasks(&[], &["2"]),
            "there is no process 2; choose from app, child",
        ),
        (
            tasks(&["child"], &["app"]),
            "no such --thread is in such a --process; drop one of the two",
        ),
        (
            seconds(10, 11),
            "the run ended after 10.00 s; give an earlier --from",
        ),
    ] {
        assert_eq!(selection.missing(&phases()).as_deref(), Some(message));
    }
}
