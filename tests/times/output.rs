//! The listing, the graph, and the profile that other commands open.

use super::{Timed, branches};

#[test]
fn the_listing_has_counts_times_and_successors() {
    let sandbox = branches("gcc");
    let timed = Timed::run(&sandbox, "branches.c", "-f classify -o . -- ./p 30");
    let outcome = &timed.json.outcome;
    assert_eq!(outcome.stdout, sandbox.sh("./p 30").stdout);
    let successors = format!(
        "→ {} (40)  → {} (20)\n",
        timed.line("not third"),
        timed.line("third!")
    );
    outcome
        .says("average")
        .says("maximum")
        .says(&successors)
        .says("classify was called 60 times.");
    outcome.never_says("tangle");
    sandbox
        .sh("cat profile-*/source/$PWD/branches.c")
        .prints("0000240         score += i; // body\n");
    sandbox
        .sh("rm branches.c; lineheat times -f classify -- ./p 30")
        .says("(no source)")
        .says(&successors);
}

#[test]
fn the_graph_is_read_by_graphviz_whatever_the_source_holds() {
    let sandbox = branches("gcc");
    sandbox.sh(
        r#"sed -i 's|// body|// "\\" \&lt; \x1b[2J|' branches.c; gcc -g -pthread branches.c -o p"#,
    );
    let listing = sandbox
        .sh("lineheat times -f classify --dot flow.dot -- ./p 30")
        .stderr;
    assert!(!listing.contains('\x1b'));
    assert!(!sandbox.read("flow.dot").contains('\x1b'));
    let drawn = sandbox.sh("dot -Tsvg flow.dot");
    drawn
        .prints(r"// &quot;\&quot; &amp;lt; \x1b[2J")
        .prints(">240</text>");
    assert_eq!(drawn.stdout.matches("class=\"edge\"").count(), 10);
}

#[test]
fn the_result_is_an_ordinary_profile() {
    let sandbox = branches("gcc");
    let first = Timed::run(&sandbox, "branches.c", "--save a -f classify -- ./p 30");
    sandbox.sh("lineheat times --save b -f classify -- ./p 60; lineheat merge a b -o both");
    let again = sandbox.profile("lineheat annotate a $JSON -p --color always");
    assert_eq!(again.value, first.json.value);
    again.outcome.prints("maximum").prints("→");
    let both = Timed {
        json: sandbox.profile("lineheat annotate both $JSON"),
        ..first
    };
    assert_eq!(
        both.has(180, &[("body", 720)]).edges()[&(both.line("loop"), both.line("body"))],
        720
    );
    sandbox.sh("lineheat diff a b").prints("score += i");
    sandbox
        .sh("lineheat export a --format callgrind -o -")
        .prints("classify")
        .prints("time_ns");
}
