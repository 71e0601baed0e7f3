//! Exact tests of the screen's entries, on small made-up profiles.

use super::{Entry, Hotspots, Members};
use crate::query::{
    QueryEngine, Subject, View,
    examples::{add_wait, focused, unfocused, wall_time, with_own_code, with_source},
};
use lineheat_model::profile::{
    Process, Profile,
    example::{Example, ticks},
    wall,
};

/// Spells each entry as its share and what it is about.
fn entries(profile: &Profile, view: &View) -> Vec<String> {
    let hotspots = Hotspots::of(&QueryEngine::new(profile, view), &view.focus);
    let spell = |entry: &Entry| {
        let about = match (&entry.members, entry.row.subject) {
            (Members::Steps(group), _) => format!("{} x{}", group.label, group.steps.len()),
            (Members::Lines(group), _) => {
                let lines = Vec::from_iter(group.lines.iter().map(|&(line, _)| line));
                format!("lines {lines:?} of loop {:?}", group.loop_start)
            }
            (_, Subject::Line(line)) => format!("line {}", line.frame.line),
            (_, Subject::Function(_, function)) => profile.function_name(function).to_owned(),
            (_, subject) => format!("{subject:?}"),
        };
        format!("{}% {about}", hotspots.share_of(entry.amount()))
    };
    hotspots.entries.iter().map(spell).collect()
}

#[test]
fn every_moment_of_wall_time_is_in_one_entry() {
    let example = Example::of(&[wall_time(wall::CRITICAL)])
        .add("swap@/lib/s.h:1 < sort@/lib/s.h:9 < main@/app/a.c:5", &[50])
        .add("sort@/lib/s.h:8 main@/app/a.c:5", &[10])
        .add("main@/app/a.c:5", &[7])
        .add("collect@/lib/gc.c:1 < start@/lib/t.c:2", &[20])
        .add("kernel", &[13]);
    let profile = with_own_code(example.finish());
    assert_eq!(
        entries(&profile, &focused(&profile)),
        [
            "67% line 5",
            "20% OutsideFocus { process: \"app\", is_truncated: false }",
            "13% Unplaced(Kernel)"
        ]
    );
}

#[test]
fn an_entry_has_the_share_of_its_line_when_samples_fell_in_the_kernel() {
    let profile = Example::of(&[ticks()])
        .add("main@/app/a.c:5", &[3])
        .add("kernel", &[1])
        .finish();
    assert_eq!(entries(&profile, &unfocused(&profile)), ["100% line 5"]);
}

#[test]
fn without_a_critical_path_a_line_that_only_joins_is_no_entry() {
    let mut example = Example::of(&[wall_time(wall::ACTIVE)]).add("main@/app/a.c:2", &[25]);
    add_wait(&mut example, "main@/app/a.c:1", "wait4", 50);
    add_wait(&mut example, "main@/app/a.c:2", "wait4", 25);
    let profile = example.finish();
    assert_eq!(entries(&profile, &unfocused(&profile)), ["50% line 2"]);
}

#[test]
fn a_loop_is_one_entry_but_a_large_library_call_in_it_is_another() {
    let source =
        "main() {\n  a;\n  for (;;) {\n    b;\n    c;\n    sort();\n  }\n  while (d)\n    e;\n}\n";
    let example = Example::of(&[ticks()])
        .add("main@/app/a.c:2", &[2])
        .add("main@/app/a.c:3", &[5])
        .add("main@/app/a.c:4", &[25])
        .add("main@/app/a.c:5", &[30])
        .add("sort@/lib/s.h:1 < main@/app/a.c:6", &[35])
        .add("main@/app/a.c:9", &[3]);
    let profile = with_source(with_own_code(example.finish()), source);
    assert_eq!(
        entries(&profile, &focused(&profile)),
        [
            "60% lines [5, 4, 3] of loop Some(3)",
            "35% line 6",
            "5% lines [9, 2] of loop None"
        ]
    );
}

#[test]
fn a_stripped_function_counts_for_the_named_one_that_called_it() {
    let example = Example::of(&[ticks()])
        .add(
            "app+0x10@/lib/z.c:0 < inflate@/lib/z.c:0 < app+0x30@/lib/z.c:0",
            &[70],
        )
        .add("app+0x20@/lib/z.c:0 < app+0x30@/lib/z.c:0", &[30]);
    let profile = with_own_code(example.finish());
    assert_eq!(
        entries(&profile, &focused(&profile)),
        ["70% inflate", "30% Module(ModuleId(1))"]
    );
}

/// Returns a profile of a shell that starts one child for each of `steps`, which are a command line and a cost.
fn script(steps: &[(&str, u64)]) -> Profile {
    let mut example = Example::of(&[ticks()]);
    let shell = example.builder.profile.processes.push(Process::default());
    for (pid, &(line, cost)) in (2..).zip(steps) {
        let processes = &mut example.builder.profile.processes;
        let fork = processes.push(Process {
            pid,
            parent: Some(shell),
            ..Process::default()
        });
        let exec = processes.push(Process {
            pid,
            parent: Some(fork),
            arguments: line.split(' ').map(Into::into).collect(),
            ..Process::default()
        });
        example = example
            .thread((pid, "step"), (pid, "step"))
            .add("malloc@/lib/m.c:1", &[cost]);
        example
            .builder
            .profile
            .threads
            .iter_mut()
            .last()
            .unwrap()
            .process_id = Some(exec);
    }
    with_own_code(example.finish())
}

#[test]
fn large_steps_are_entries_and_small_ones_are_grouped_by_program() {
    let profile = script(&[
        ("cc a.c", 3),
        ("cc big.c", 50),
        ("cc b.c", 4),
        ("ld a.o", 21),
        ("ld a.o", 22),
    ]);
    assert_eq!(
        entries(&profile, &focused(&profile)),
        ["50% cc big.c x1", "43% ld a.o x2", "7% cc x2"]
    );
}

#[test]
fn the_only_child_of_a_shell_is_no_step() {
    let profile = script(&[("git log", 100)]);
    assert_eq!(entries(&profile, &focused(&profile)), ["100% malloc"]);
}
