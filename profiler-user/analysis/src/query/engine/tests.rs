//! Exact tests of queries, on small made-up profiles.

use crate::query::{
    DetailedState, GroupBy, Merger, NamedPart, Order, Query, QueryEngine, WaitReason,
    examples::{add_wait, focused, line_number, unfocused, wall_time, with_own_code},
};
use lineheat_model::profile::{
    Profile,
    example::{Example, ticks},
    wall,
};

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
