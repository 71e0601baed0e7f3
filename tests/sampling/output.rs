//! The formats that scripts and people read.

use super::plain;
use crate::support::Sandbox;

#[test]
fn status_lines_agree_with_the_files_and_the_json() {
    let sandbox = plain();
    let json = sandbox.profile("lineheat $JSON -- ./p");
    let known = json.sum("timer.profile", |_| true);
    let in_file = json.sum("timer.profile", |row| {
        row["file"].to_string().ends_with("/a.c\"") && !row["line"].is_null()
    });
    let file = format!(
        "profile-{}/source{}",
        json.value["lines"][0]["build_id"].as_str().unwrap(),
        sandbox.path("a.c").display()
    );
    let listing = sandbox.read(&file);
    let counts: Vec<u64> = listing
        .lines()
        .filter_map(|line| line[..7].parse().ok())
        .collect();
    assert_eq!(counts.iter().sum::<u64>(), in_file);
    json.outcome
        .prints(&format!(
            "Starting data collector.\nCounted {known} known userspace hits.\n"
        ))
        .prints("hits.\nStopped data collector.\nConsumed ")
        .prints(&format!(" profile records of {known} hits across "))
        .prints(&format!(
            "\n{in_file:07} ({:.2}%) hits in {file} over {} lines.\n",
            json.share_in("file", "/a.c"),
            counts.len()
        ));
    assert_eq!(
        json.outcome.stdout.contains("kernel hits"),
        json.unattributed("kernel") != 0
    );
}

#[test]
fn it_runs_under_the_name_stap_profile_annotate() {
    let outcome = plain()
        .sh("ln -s bin/lineheat stap-profile-annotate; ./stap-profile-annotate -s /usr/bin/stap -w -1 -d p -c ./p");
    outcome
        .prints("Starting stap data collector.\n")
        .prints("Stopped stap data collector.\n")
        .says("--stap has no effect");
}

#[test]
fn context_widths() {
    let sandbox = Sandbox::with_recorded(&["callers"]);
    let listing = |width: u32| {
        let printed = sandbox
            .sh(&format!("lineheat annotate callers -p -w {width}"))
            .stdout;
        let (_, from_title) = printed.split_once("callers.c <==\n").unwrap();
        from_title.split("==> ").next().unwrap().to_owned()
    };
    let hot_row = "0000500     while (rounds--) state = state * 31 + 1; /* leaf line */\n";
    assert_eq!(listing(0), hot_row);
    assert_eq!(
        listing(1),
        format!("//Hits: 500. Context from lines 13 to 15\n        {{\n{hot_row}        }}\n")
    );
    sandbox.sh("ls").never_prints("profile-");
}

#[test]
fn a_new_run_replaces_the_earlier_result_whole() {
    let sandbox = plain();
    sandbox.sh(
        "lineheat -o out -- ./p; mkdir out/mine; test -f out/*/source/$PWD/a.c; rm a.c
                lineheat -o out -- ./p; test -z \"$(find out -name a.c)\"; test -d out/mine",
    );
    let hidden = sandbox.sh("find out -maxdepth 1 -name '.*'");
    assert_eq!(hidden.stdout, "");
}

#[test]
fn a_terminal_gets_colour_and_no_control_sequence_of_the_source() {
    let sandbox = Sandbox::built(
        "a.c",
        r"sed -i 's/hot line/& \x1b]0;owned\x07/' a.c; gcc -g -O2 a.c -o $'p\e[31'; ln -s p?[[]31 p",
    );
    let shown = sandbox.sh("script -qec 'lineheat -p -w 2 -- ./p' /dev/null");
    shown
        .prints("Hottest lines")
        .prints("with source")
        .prints(r"\x1b]0;owned\x07")
        .prints("\x1b[48;5;160m")
        .prints("\x1b[34m");
    shown.never_prints("\x1b]");
    shown.never_prints("p\x1b[31");

    let plain = sandbox.sh("NO_COLOR=1 script -qec 'lineheat -p -w 2 -- ./p' /dev/null");
    plain.prints(&format!("{} │ ", sandbox.line_of("a.c", "hot line")));
    assert!(!plain.stdout.contains('\x1b'), "{plain}");
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let sandbox = plain();
    let json = sandbox.profile("lineheat $JSON -p -- ./p | head -1");
    assert_eq!(json.outcome.stdout, "Starting data collector.\n");
    json.outcome
        .never_says("pipe")
        .never_says("cannot")
        .never_says("warning");
    json.has_share_in("file", "a.c", 90..=100);
}

#[test]
fn completions_know_the_flags() {
    Sandbox::with(&[])
        .sh("lineheat completions bash > c; bash -n c; cat c")
        .prints("--context-width");
}
