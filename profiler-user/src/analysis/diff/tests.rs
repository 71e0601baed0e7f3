use super::*;
use crate::{
    analysis::{Merger, Selection},
    profile::{
        Ending, Metric, Unit,
        example::{Example, MILLISECOND, bytes, peak, ticks},
    },
};

fn compared<T>(before: &[Profile], after: &[Profile], read: impl FnOnce(Diff) -> T) -> T {
    let [before, after] = [before, after].map(|runs| {
        let mut merger = Merger::default();
        runs.iter().for_each(|run| merger.add(run.clone()).unwrap());
        merger.finish()
    });
    let views = [&before, &after].map(|profile| View::of(profile, &Selection::default()));
    read(diff((&before, &views[0]), (&after, &views[1])).unwrap())
}

fn total(before: &[Profile], after: &[Profile]) -> (u64, u64, f64) {
    compared(before, after, |diff| (diff.total.before, diff.total.after, diff.total.noise))
}

fn run(metric: Metric, value: u64) -> Profile {
    Example::of(&[metric]).add("f@/a.c:1", &[value]).finish()
}

#[test]
fn runs_are_averaged_and_their_noise_shrinks() {
    let (before, after, noise) = total(&vec![run(ticks(), 400); 4], &[run(ticks(), 800)]);
    // The variances are 1,600 / 4² and 800.
    assert_eq!((before, after, noise), (400 * MILLISECOND, 800 * MILLISECOND, 3.0 * 30.0 * MILLISECOND as f64));
}

#[test]
fn a_run_of_other_metrics_is_no_part_of_the_mean() {
    assert_eq!(total(&[run(bytes(), 60), run(ticks(), 5)], &[run(bytes(), 70)]), (60, 70, 0.0));
}

#[test]
fn a_peak_is_not_averaged() {
    assert_eq!(total(&[run(peak(), 60), run(peak(), 90)], &[run(peak(), 70)]), (90, 70, 0.0));
}

#[test]
fn an_estimate_has_noise_on_its_lines_and_in_all() {
    let estimate = Metric { accuracy: Accuracy::Estimated { sample_bytes: 1000 }, ..bytes() };
    let noises = |diff: Diff| (diff.total.noise, diff.files[0].lines[0].change.noise);
    assert_eq!(compared(&[run(estimate, 1000)], &[run(bytes(), 1500)], noises), (3000.0, 4000.0));
}

#[test]
fn an_event_is_compared_whichever_way_it_was_sampled() {
    let event = |name: &str, unit, accuracy| Metric { accuracy, ..Metric::exact(name, Unit::named(unit)) };
    let by_rate = event("cycles.hz(99)", "events", Accuracy::Weighted { samples: 1, events: 300 });
    let by_period = event("cycles.sample(100)", "samples", Accuracy::Sampled(Period::Events(100)));
    assert_eq!(total(&[run(by_rate, 300)], &[run(by_period, 16)]), (300, 1600, 3.0 * 500.0));
}

#[test]
fn the_kernel_counts_only_if_both_saw_it() {
    let seeing = [Example::of(&[ticks()]).add("f@/a.c:1", &[100]).add("kernel", &[179]).finish()];
    let blind = [Example::of(&[ticks()]).with(|run| run.sees_kernel = false).add("f@/a.c:1", &[100]).finish()];
    assert_eq!(compared(&blind, &seeing, |diff| (diff.total.percent(), diff.warnings.len())), (0.0, 1));
    assert_eq!(compared(&[run(ticks(), 100)], &seeing, |diff| (diff.total.percent(), diff.warnings.len())), (179.0, 0));
}

#[test]
fn commands_that_ended_differently_are_pointed_out() {
    use Ending::{Exited, Killed};
    for (endings, fault) in [
        ([Some(Exited(1)), Some(Exited(1))], None),
        ([None, Some(Exited(3))], None),
        ([Some(Exited(0)), Some(Killed(2))], None),
        ([Some(Exited(0)), Some(Exited(1))], Some("the earlier command exited with 0 and the later with 1")),
        ([None, Some(Killed(11))], Some("the later command was killed by signal 11 (SIGSEGV)")),
        ([Some(Exited(134)), Some(Exited(134))], Some("the earlier command was killed by signal 6 (SIGABRT)")),
    ] {
        let [before, after] = endings.map(|ending| [Example::of(&[ticks()]).with(|run| run.ending = ending).finish()]);
        assert_eq!(compared(&before, &after, |diff| diff.unlike_endings).as_deref(), fault);
    }
}
