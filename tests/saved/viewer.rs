//! The viewer, in real browsers. The scripts that use it are in `tests/viewer`.

use crate::support::{Sandbox, tests_path};

const BUILD: &str = "g++ -g -O2 stages.cpp -o stages -pthread";

/// Builds `stages`, runs the script `record`, which must save a profile as `saved`, and makes `saved.html`.
fn page_of(record: &str) -> Sandbox {
    let sandbox = Sandbox::built("stages.cpp", BUILD);
    sandbox.sh(&format!("{record}; lineheat view saved"));
    sandbox
}

/// Runs scripts of `tests/viewer`, each with its arguments.
fn browse(sandbox: &Sandbox, scripts: &[&str]) {
    let has_driver = tests_path("../node_modules/puppeteer-core").exists();
    assert!(
        has_driver,
        "missing prerequisite: the npm packages; run `cargo xtask test`"
    );
    sandbox.sh("chromium --version");
    for script in scripts {
        sandbox.sh(&format!(
            "node '{}'/{script}",
            tests_path("viewer").display()
        ));
    }
}

#[test]
fn samples_are_browsed_offline_and_text_stays_text() {
    let sandbox = page_of(&format!(
        r#"sed -i 's|// sorts|& </script><img src=x onerror=alert(1)><!-- \&amp;|' stages.cpp; {BUILD}; mv stages '<b>app'
           lineheat -g -e timer.profile,page-faults --save saved -- './<b>app'"#
    ));
    browse(
        &sandbox,
        &["figures.mjs saved", "looks.mjs saved.html", "browse.mjs"],
    );
}

#[test]
fn wall_time_has_its_threads_and_wakers() {
    let sandbox = page_of("lineheat record --save saved -- ./stages");
    browse(
        &sandbox,
        &["figures.mjs saved", "looks.mjs saved.html", "waits.mjs"],
    );
}

#[test]
fn firefox_shows_it_too() {
    let sandbox = page_of("lineheat record --save saved -- ./stages");
    sandbox.sh("firefox-esr --version");
    browse(&sandbox, &["firefox.mjs"]);
}

#[test]
fn a_heaps_chart_agrees_with_its_figures() {
    let sandbox = page_of("lineheat heap -g --save saved -- ./stages");
    browse(
        &sandbox,
        &["figures.mjs saved", "looks.mjs saved.html", "heap.mjs"],
    );
}

#[test]
fn after_a_merge_the_panes_follow_the_metric() {
    let sandbox = page_of(
        "lineheat --save samples -- ./stages; lineheat heap -g --save heap -- ./stages
         lineheat times -f sort_half --save times -- ./stages; lineheat merge samples heap times -o saved; lineheat view times",
    );
    assert!(sandbox.read("times.html").contains(r#""ranked":1,"#));
    browse(
        &sandbox,
        &[
            "figures.mjs saved samples heap",
            "figures.mjs times",
            "looks.mjs saved.html times.html",
            "merged.mjs",
        ],
    );
}

#[test]
fn cache_misses_agree_with_the_report() {
    let sandbox = Sandbox::built("matrix.c", "gcc -g -O1 matrix.c -o matrix");
    sandbox.sh("lineheat memtrace --save saved -- ./matrix; lineheat view saved");
    browse(&sandbox, &["figures.mjs saved", "looks.mjs saved.html"]);
}

#[test]
fn format_1_profiles_agree_with_the_report() {
    for name in [
        "format-1",
        "format-1-heap",
        "format-1-times",
        "format-1-memtrace",
    ] {
        let sandbox = Sandbox::with(&[]);
        sandbox.sh(&format!(
            "cp '{}' saved; lineheat view saved",
            tests_path(&format!("saved/{name}.lineheat")).display()
        ));
        browse(&sandbox, &["figures.mjs saved"]);
    }
}

#[test]
fn a_comparison_follows_the_edit() {
    let sandbox = page_of("lineheat record --save saved -- ./stages");
    let edit = r"s|std::map<int, int> counts|// An array is enough.\n    std::vector<int> counts(30000)|; s|(4000)|(30000)|; /(500)/d";
    sandbox.sh(&format!(
        "sed -i '{edit}' stages.cpp; {BUILD}; lineheat record --save after -- ./stages"
    ));
    sandbox
        .sh("lineheat view saved after")
        .says("wrote after.diff.html");
    browse(&sandbox, &["comparison.mjs", "looks.mjs after.diff.html"]);
}

#[test]
fn a_missing_source_has_its_remedy() {
    let sandbox = page_of("rm stages.cpp; lineheat --save saved -- ./stages");
    let page = sandbox.read("saved.html");
    let (_, rest) = page.split_once(r#""short":"stages.cpp""#).unwrap();
    let (file, _) = rest.split_once('}').unwrap();
    assert!(file.contains("the source was not found"), "{file}");
    assert!(file.contains("--source-dir"), "{file}");
}

#[test]
fn the_browser_is_opened_only_on_a_display_and_without_an_output() {
    let sandbox = Sandbox::with(&[]);
    let setup = format!(
        "cp '{}' ./-saved; printf '#!/bin/sh\\necho \"$1\" >> opened\\n' > browser; chmod +x browser; export BROWSER=$PWD/browser",
        tests_path("saved/format-2.lineheat").display()
    );
    sandbox.sh(&format!(
        "{setup}; lineheat view ./-saved; DISPLAY=:9 lineheat view ./-saved -o elsewhere.html"
    ));
    let opening = sandbox.sh(&format!(
        "{setup}; DISPLAY=:9 lineheat view -- -saved; until [ -s opened ]; do sleep 0.05; done"
    ));
    opening.says("asked your browser to open it");
    assert_eq!(
        sandbox.read("opened"),
        format!("{}\n", sandbox.path("-saved.html").display())
    );
    sandbox
        .sh("BROWSER=./none DISPLAY=:9 lineheat view ./-saved")
        .says("open it yourself or set BROWSER");
}
