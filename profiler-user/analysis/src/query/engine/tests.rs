//! Exact tests of queries, on small made-up profiles.

use crate::query::{
    Callee, DetailedState, Focus, GroupBy, Merger, NamedPart, Order, Query, QueryEngine, RankedRow,
    Selection, Subject, Unplaced, View, WaitReason, hotspots,
};
use lineheat_model::profile::{
    Accuracy, Count, Key, Label, LabelValue, Metric, Profile, Unit,
    example::{Example, ticks},
    wall,
};

fn wall_time(name: &str) -> Metric {
    Metric {
        accuracy: Accuracy::Apportioned,
        ..Metric::exact(name, Unit::Nanoseconds)
    }
}

/// Takes the files under `/app` for the user's own.
fn with_own_code(mut profile: Profile) -> Profile {
    for file in profile.files.iter_mut() {
        file.is_own = Some(file.path.starts_with(b"/app/"));
    }
    profile
}

fn unfocused(profile: &Profile) -> View {
    View::of(profile, &Selection::default())
}

fn focused(profile: &Profile) -> View {
    View {
        focus: Focus::on_own_code(profile),
        ..unfocused(profile)
    }
}

/// Adds time that was blocked in a system call.
fn add_wait(example: &mut Example, stack: &str, call: &str, amount: u64) {
    let stack = example.stack(stack);
    let label = |name: &str, text: &str| Label {
        name: name.to_owned(),
        value: LabelValue::Text(text.to_owned()),
    };
    let profile = &mut example.builder.profile;
    let labels = profile.labels.push(vec![
        label(wall::STATE, "blocked"),
        label(wall::REASON, call),
    ]);
    let (thread, _) = profile.threads.entries().next().unwrap();
    let key = Key {
        labels: Some(labels),
        ..Key::at(stack, thread)
    };
    example.builder.add(
        key,
        0,
        Count {
            amount,
            variance: 0.0,
            time: Some(0),
        },
    );
}

fn line_number(row: &RankedRow) -> u32 {
    row.source_line().unwrap().1
}

/// Returns a profile of `/app/a.c` as built into the binary with this id.
fn build(id: &str, text: &str, samples: u64) -> Profile {
    let mut profile = Example::of(&[ticks()])
        .add("work@/app/a.c:1", &[samples])
        .finish();
    for module in profile.modules.iter_mut() {
        module.id = id.to_owned();
    }
    for file in profile.files.iter_mut() {
        file.text = Some(text.into());
    }
    profile
}

fn line_shares(profiles: [Profile; 2]) -> Vec<f64> {
    let mut merger = Merger::default();
    for profile in profiles {
        merger.add(profile).unwrap();
    }
    let profile = merger.finish();
    let view = unfocused(&profile);
    let table = QueryEngine::new(&profile, &view).run(Query::new(&view, GroupBy::Line));
    table.ranked().iter().map(|row| table.share(row)).collect()
}

#[test]
fn a_line_is_one_row_in_all_binaries_that_were_built_from_the_same_text() {
    assert_eq!(
        line_shares([build("01", "same", 30), build("02", "same", 10)]),
        [100.0]
    );
    assert_eq!(
        line_shares([build("01", "old", 30), build("02", "new", 10)]),
        [75.0, 25.0]
    );
}

#[test]
fn a_line_is_one_row_for_all_its_functions_and_names_the_costliest() {
    let profile = Example::of(&[ticks()])
        .add("of_int@/app/a.c:1", &[2])
        .add("of_long@/app/a.c:1", &[3])
        .add("other@/app/a.c:2", &[4])
        .finish();
    let view = unfocused(&profile);
    let table = QueryEngine::new(&profile, &view).run(Query::new(&view, GroupBy::Line));
    let first = &table.ranked()[0];
    assert_eq!((line_number(first), first.cost.self_cost[0]), (1, 5));
    assert_eq!(
        profile.function_name(first.frame.unwrap().1.function),
        "of_long"
    );
}

#[test]
fn recursion_counts_once_in_the_inclusive_cost() {
    let profile = Example::of(&[ticks()])
        .add("walk@/app/a.c:1 < walk@/app/a.c:2 < walk@/app/a.c:2", &[3])
        .add("walk@/app/a.c:2", &[1])
        .finish();
    let view = unfocused(&profile);
    let query = Query::new(&view, GroupBy::Line).ordered(Order::ByInclusive);
    let table = QueryEngine::new(&profile, &view).run(query);
    let shares: Vec<_> = table
        .ranked()
        .iter()
        .map(|row| (line_number(row), table.share(row)))
        .collect();
    assert_eq!(shares, [(2, 100.0), (1, 75.0)]);
}

#[test]
fn every_moment_of_wall_time_is_in_one_hotspot() {
    let example = Example::of(&[wall_time(wall::CRITICAL)])
        .add("swap@/lib/s.h:1 < sort@/lib/s.h:9 < main@/app/a.c:5", &[50])
        .add("sort@/lib/s.h:8 main@/app/a.c:5", &[10])
        .add("main@/app/a.c:5", &[7])
        .add("collect@/lib/gc.c:1 < start@/lib/t.c:2", &[20])
        .add("kernel", &[13]);
    let profile = with_own_code(example.finish());
    let view = focused(&profile);
    let table = hotspots::table(&QueryEngine::new(&profile, &view));
    let [line, outside, kernel] = table.ranked() else {
        panic!("there are {} rows", table.ranked().len());
    };
    let name = |&(callee, amount): &(Callee, u64)| (profile.function_name(callee.function), amount);
    let callees = |row: &RankedRow| row.breakdown.callees.iter().map(name).collect::<Vec<_>>();
    assert_eq!(
        [line, outside, kernel].map(|row| table.share(row)),
        [67.0, 20.0, 13.0]
    );
    assert_eq!((line_number(line), callees(line)), (5, vec![("sort", 60)]));
    assert_eq!(
        outside.subject,
        Subject::OutsideFocus {
            process: "app",
            is_truncated: false
        }
    );
    assert_eq!(callees(outside), [("collect", 20)]);
    assert_eq!(kernel.subject, Subject::Unplaced(Unplaced::Kernel));
}

#[test]
fn a_hotspot_has_the_share_of_its_line_when_samples_fell_in_the_kernel() {
    let profile = Example::of(&[ticks()])
        .add("main@/app/a.c:5", &[3])
        .add("kernel", &[1])
        .finish();
    let view = unfocused(&profile);
    let engine = QueryEngine::new(&profile, &view);
    for table in [
        hotspots::table(&engine),
        engine.run(Query::new(&view, GroupBy::Line)),
    ] {
        let shares: Vec<f64> = table.ranked().iter().map(|row| table.share(row)).collect();
        assert_eq!(shares, [100.0]);
    }
}

#[test]
fn a_wait_has_the_same_reason_under_any_focus() {
    let mut example = Example::of(&[wall_time(wall::CRITICAL)]);
    add_wait(
        &mut example,
        "lll_lock_wait@/lib/lock.c:1 < main@/app/a.c:1",
        "futex",
        60,
    );
    add_wait(
        &mut example,
        "cond_wait@/lib/cond.c:2 < test_mutex@/app/a.c:2",
        "futex",
        40,
    );
    let profile = with_own_code(example.finish());
    for view in [focused(&profile), unfocused(&profile)] {
        let table = QueryEngine::new(&profile, &view).run(Query::new(&view, GroupBy::Line));
        let reasons: Vec<String> = table
            .ranked()
            .iter()
            .map(|row| row.breakdown.main_states()[0].part.words())
            .collect();
        assert_eq!(reasons, ["waiting for a lock", "blocked in futex"]);
    }
}

#[test]
fn small_reasons_are_left_out_and_others_have_their_shares() {
    let mut example = Example::of(&[wall_time(wall::CRITICAL)]);
    for (call, amount) in [("read", 25), ("nanosleep", 70), ("poll", 5)] {
        add_wait(&mut example, "main@/app/a.c:1", call, amount);
    }
    let profile = example.finish();
    let view = unfocused(&profile);
    let table = QueryEngine::new(&profile, &view).run(Query::new(&view, GroupBy::Line));
    let named = |reason, share| NamedPart {
        part: DetailedState::OffCpu(reason),
        share: Some(share),
    };
    assert_eq!(
        table.rows[0].breakdown.main_states(),
        [
            named(WaitReason::Sleep, 70),
            named(WaitReason::Other(Some("read")), 25)
        ]
    );
}

#[test]
fn without_a_critical_path_a_line_that_only_joins_is_no_hotspot() {
    let mut example = Example::of(&[wall_time(wall::ACTIVE)]).add("main@/app/a.c:2", &[25]);
    add_wait(&mut example, "main@/app/a.c:1", "wait4", 50);
    add_wait(&mut example, "main@/app/a.c:2", "wait4", 25);
    let profile = example.finish();
    let view = unfocused(&profile);
    let table = hotspots::table(&QueryEngine::new(&profile, &view));
    let shares: Vec<_> = table
        .ranked()
        .iter()
        .map(|row| (line_number(row), table.share(row)))
        .collect();
    assert_eq!(shares, [(2, 50.0)]);
}
