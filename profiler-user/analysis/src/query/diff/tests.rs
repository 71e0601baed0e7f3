//! Tests of whole comparisons, on small profiles whose results can be worked out by hand.

use super::*;
use crate::query::{Merger, Selection, examples::with_source};
use lineheat_model::profile::{
    Count, Ending, Id, Key, Label, LabelValue, Metric, Period, ThreadId,
    example::{Example, MILLISECOND, bytes, peak, ticks},
    wall,
};
use std::time::Duration;

/// Merges the runs of each side, compares them, and returns what `read` takes from the result.
fn compared<T>(before: &[Profile], after: &[Profile], read: impl FnOnce(Diff) -> T) -> T {
    let [before, after] = [before, after].map(|runs| {
        let mut merger = Merger::default();
        for run in runs {
            merger.add(run.clone()).unwrap();
        }
        merger.finish()
    });
    let profiles = [&before, &after];
    let views = profiles.map(|profile| View::of(profile, &Selection::default()));
    let inputs = SIDES.map(|side| DiffInput {
        profile: profiles[side],
        view: &views[side],
    });
    read(diff(inputs, Total::Metric).unwrap())
}

/// Returns the total before, the total after, and its noise.
fn total(before: &[Profile], after: &[Profile]) -> (u64, u64, f64) {
    compared(before, after, |diff| {
        (diff.total.before, diff.total.after, diff.total.noise)
    })
}

fn run(metric: Metric, value: u64) -> Profile {
    Example::of(&[metric]).add("f@/a.c:1", &[value]).finish()
}

#[test]
fn runs_are_averaged_and_their_noise_shrinks() {
    let (before, after, noise) = total(&vec![run(ticks(), 400); 4], &[run(ticks(), 800)]);
    // The variances are 1,600 / 4² and 800.
    assert_eq!(
        (before, after, noise),
        (
            400 * MILLISECOND,
            800 * MILLISECOND,
            3.0 * 30.0 * MILLISECOND as f64
        )
    );
}

#[test]
fn a_run_of_other_metrics_is_no_part_of_the_mean() {
    assert_eq!(
        total(&[run(bytes(), 60), run(ticks(), 5)], &[run(bytes(), 70)]),
        (60, 70, 0.0)
    );
}

#[test]
fn a_peak_is_not_averaged() {
    assert_eq!(
        total(&[run(peak(), 60), run(peak(), 90)], &[run(peak(), 70)]),
        (90, 70, 0.0)
    );
}

#[test]
fn an_estimate_has_noise_on_its_lines_and_in_all() {
    let estimate = Metric {
        accuracy: Accuracy::Estimated { sample_bytes: 1000 },
        ..bytes()
    };
    let noises = |diff: Diff| (diff.total.noise, diff.files[0].lines[0].change.noise);
    assert_eq!(
        compared(&[run(estimate, 1000)], &[run(bytes(), 1500)], noises),
        (3000.0, 4000.0)
    );
}

#[test]
fn an_event_is_compared_whichever_way_it_was_sampled() {
    let event = |name: &str, unit, accuracy| Metric {
        accuracy,
        ..Metric::exact(name, Unit::named(unit))
    };
    let by_rate = event(
        "cycles.hz(99)",
        "events",
        Accuracy::Weighted {
            samples: 1,
            events: 300,
        },
    );
    let by_period = event(
        "cycles.sample(100)",
        "samples",
        Accuracy::Sampled(Period::Events(100)),
    );
    assert_eq!(
        total(&[run(by_rate, 300)], &[run(by_period, 16)]),
        (300, 1600, 3.0 * 500.0)
    );
}

#[test]
fn the_kernel_counts_only_if_both_saw_it() {
    let with_kernel = [Example::of(&[ticks()])
        .add("f@/a.c:1", &[100])
        .add("kernel", &[179])
        .finish()];
    let user_only = [Example::of(&[ticks()])
        .with(|run| run.sees_kernel = false)
        .add("f@/a.c:1", &[100])
        .finish()];
    assert_eq!(
        compared(&user_only, &with_kernel, |diff| (
            diff.total.percent(),
            diff.warnings.len()
        )),
        (0.0, 1)
    );
    assert_eq!(
        compared(&[run(ticks(), 100)], &with_kernel, |diff| (
            diff.total.percent(),
            diff.warnings.len()
        )),
        (179.0, 0)
    );
}

#[test]
fn commands_that_ended_differently_are_pointed_out() {
    use Ending::{Exited, Killed};
    for (endings, fault) in [
        ([Some(Exited(1)), Some(Exited(1))], None),
        ([None, Some(Exited(3))], None),
        ([Some(Exited(0)), Some(Killed(2))], None),
        (
            [Some(Exited(0)), Some(Exited(1))],
            Some("the earlier command exited with 0 and the later with 1"),
        ),
        (
            [None, Some(Killed(11))],
            Some("the later command was killed by signal 11 (SIGSEGV)"),
        ),
        (
            [Some(Exited(134)), Some(Exited(134))],
            Some("the earlier command was killed by signal 6 (SIGABRT)"),
        ),
    ] {
        let [before, after] = endings.map(|ending| {
            [Example::of(&[ticks()])
                .with(|run| run.ending = ending)
                .finish()]
        });
        assert_eq!(
            compared(&before, &after, |diff| diff.ending_mismatch).as_deref(),
            fault
        );
    }
}

/// Makes runs that start `apart` seconds from each other, beginning at second `first`. Each of `runs` gives the
/// milliseconds of running time and of run-queue time.
fn timed(first: u64, apart: u64, runs: &[[u64; 2]]) -> Vec<Profile> {
    let critical = Metric {
        accuracy: Accuracy::Apportioned,
        ..Metric::exact(wall::CRITICAL, Unit::Nanoseconds)
    };
    let run = |(index, times): (u64, &[u64; 2])| {
        let start = Some(Duration::from_secs(first + apart * index));
        let mut example =
            Example::of(std::slice::from_ref(&critical)).with(|run| run.start = start);
        let stack = example.stack("f@/a.c:1");
        for (state, time) in ["user", "runqueue"].into_iter().zip(times) {
            let label = Label {
                name: wall::STATE.into(),
                value: LabelValue::Text(state.into()),
            };
            let key = Key {
                labels: Some(example.builder.labels(vec![label])),
                ..Key::at(stack, ThreadId::new(0))
            };
            example.builder.add(key, 0, Count::of(time * MILLISECOND));
        }
        example.finish()
    };
    (0..).zip(runs).map(run).collect()
}

fn unloaded(times: [u64; 5]) -> [[u64; 2]; 5] {
    times.map(|time| [time, 0])
}

/// Whether the total's change, and the line's, are significant.
fn verdicts(diff: Diff) -> [bool; 2] {
    [diff.total, diff.files[0].lines[0].change].map(Change::is_significant)
}

#[test]
fn a_change_is_judged_by_how_runs_differ() {
    let steady = timed(0, 1, &unloaded([100, 101, 99, 100, 100]));
    assert_eq!(
        compared(
            &steady,
            &timed(9, 1, &unloaded([120, 121, 119, 120, 120])),
            verdicts
        ),
        [true; 2]
    );
    assert_eq!(
        compared(
            &steady,
            &timed(9, 1, &unloaded([100, 101, 199, 100, 100])),
            verdicts
        ),
        [false; 2]
    );
    // The pooled variance is 0.5, and Student's t for 8 degrees of freedom is 3.833.
    assert_eq!((total(&steady, &steady).2 / 1e4).round(), 171.0);
}

#[test]
fn drift_drops_out_only_where_the_sides_took_turns() {
    let before = unloaded([100, 150, 200, 150, 100]);
    let after = unloaded([130, 181, 229, 180, 130]);
    assert_eq!(
        compared(&timed(0, 2, &before), &timed(1, 2, &after), verdicts),
        [true; 2]
    );
    assert_eq!(
        compared(&timed(0, 1, &before), &timed(9, 1, &after), verdicts),
        [false; 2]
    );
}

#[test]
fn load_that_comes_and_goes_is_left_out() {
    let before = timed(
        0,
        2,
        &[[100, 10], [101, 200], [99, 150], [100, 10], [100, 90]],
    );
    let after = timed(
        1,
        2,
        &[[150, 300], [150, 15], [150, 15], [150, 200], [150, 15]],
    );
    let read = |diff: Diff| {
        (
            diff.total.percent().round(),
            diff.discounted.map(|time| time / MILLISECOND),
            verdicts(diff),
        )
    };
    let (percent, discounted, verdicts) = compared(&before, &after, read);
    assert_eq!((percent, discounted, verdicts), (50.0, [82, 94], [true; 2]));
}

#[test]
fn waiting_for_a_cpu_counts_where_one_side_always_does() {
    let [before, after] =
        [(0, 0), (1, 80)].map(|(first, queued)| timed(first, 2, &[[100, queued]; 5]));
    assert_eq!(
        compared(&before, &after, |diff| (
            diff.total.percent(),
            diff.warnings.len()
        )),
        (80.0, 1)
    );
}

#[test]
fn the_source_of_the_noise_is_told() {
    let source = |metric: Metric, runs| {
        compared(
            &vec![run(metric.clone(), 9); runs],
            &[run(metric, 9)],
            |d| d.noise_from,
        )
    };
    let expected = [
        NoiseSource::Sampling,
        NoiseSource::FewRuns,
        NoiseSource::Runs,
    ]
    .map(Some);
    assert_eq!(
        (
            [1, 2, 5].map(|runs| source(ticks(), runs)),
            source(bytes(), 1)
        ),
        (expected, None)
    );
}

#[test]
fn call_paths_are_compared_by_inclusive_cost() {
    let profiles = [100, 900].map(|in_parse| {
        Example::of(&[bytes()])
            .add("parse@/a.c:2 < main@/a.c:8", &[in_parse])
            .add("main@/a.c:9", &[300])
            .finish()
    });
    let views = profiles
        .each_ref()
        .map(|profile| View::of(profile, &Selection::default()));
    let inputs = SIDES.map(|side| DiffInput {
        profile: &profiles[side],
        view: &views[side],
    });
    let calls = calls(inputs, &diff(inputs, Total::Metric).unwrap()).unwrap();
    let describe = |call: &CallChange| {
        let Change { before, after, .. } = call.change;
        let line = call.line.as_ref().unwrap().number;
        format!(
            "{}:{line} under {:?}, {before} to {after}",
            call.label.full, call.caller
        )
    };
    assert_eq!(
        Vec::from_iter(calls.iter().map(describe)),
        [
            "main:8 under None, 400 to 1200",
            "parse:2 under Some(0), 100 to 900"
        ]
    );
}

/// Compares two versions of `/app/a.c`, each with its stacks and their bytes. Spells each edit as its function with
/// its costs, followed by the later numbers and the costs of its lines.
fn edits(versions: [(&str, &[(&str, u64)]); 2]) -> Vec<String> {
    let [before, after] = versions.map(|(source, stacks)| {
        let mut example = Example::of(&[bytes()]);
        for &(stack, amount) in stacks {
            example = example.add(&stack.replace('@', "@/app/a.c:"), &[amount]);
        }
        [with_source(example.finish(), source)]
    });
    let costs = |change: Change| format!("{} to {}", change.before, change.after);
    compared(&before, &after, |diff| {
        let spell = |edit: &Edit| {
            let function = edit.function.as_ref();
            let mut text = function.map_or("none".to_owned(), |function| {
                format!("{} {}", function.name, costs(function.change))
            });
            for line in &edit.lines {
                let number = diff.files[edit.file].lines[line.line].numbers[AFTER];
                text += &format!(", {number:?} {}", costs(line.change));
            }
            text
        };
        diff.edits.iter().map(spell).collect()
    })
}

const LOADS_EACH_TIME: &str = "main() {\n  first();\n  while (next()) {\n    step();\n    load();\n  }\n}\nload() {\n  work;\n}\n";

#[test]
fn a_new_guard_is_given_the_cost_of_its_function() {
    let guarded = LOADS_EACH_TIME.replace(
        "    load();",
        "    // Once is enough.\n    if (seen) continue;\n    load();",
    );
    assert_eq!(
        edits([
            (LOADS_EACH_TIME, &[("load@9 < main@5", 90)]),
            (&guarded, &[("load@11 < main@7", 9)])
        ]),
        ["main 90 to 9, Some(6) 0 to 0"]
    );
}

#[test]
fn a_line_that_was_moved_out_of_a_loop_is_an_edit() {
    let hoisted = LOADS_EACH_TIME
        .replace("    load();\n", "")
        .replace("  while", "  load();\n  while");
    assert_eq!(
        edits([
            (LOADS_EACH_TIME, &[("load@9 < main@5", 90)]),
            (&hoisted, &[("load@9 < main@3", 1)])
        ]),
        ["main 90 to 1, Some(3) 90 to 1"]
    );
}

#[test]
fn the_edit_that_changed_the_cost_comes_first() {
    let edited = format!(
        "#define SIZE 9\n{}",
        LOADS_EACH_TIME
            .replace("first()", "first(1)")
            .replace("work", "less work")
    );
    assert_eq!(
        edits([
            (LOADS_EACH_TIME, &[("load@9 < main@5", 90)]),
            (&edited, &[("load@10 < main@6", 30)])
        ]),
        [
            "load 90 to 30, Some(10) 90 to 30",
            "main 90 to 30, Some(3) 0 to 0",
            "none, Some(1) 0 to 0"
        ]
    );
}
