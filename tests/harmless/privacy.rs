//! Other users cannot read lineheat's files, and files for sharing leave out arguments and unrelated sources.

use crate::{
    sampling::plain,
    support::{Sandbox, tests_path},
};

#[test]
fn every_new_output_is_private() {
    let sandbox = plain();
    let modes = sandbox.sh("umask 022; mkdir out; cd out; exec 3>&1 > /dev/null
        lineheat record --json json -o . -- ../p 30; lineheat view; lineheat export --format pprof -o pprof
        lineheat merge lineheat.data -o merged; lineheat times -f spin --dot dot -- ../p 1
        lineheat memtrace --trace trace --misses misses -- true
        find . -mindepth 1 -printf '%y %m\\n' | sort -u >&3");
    assert_eq!(modes.stdout, "d 700\nf 600\n");
}

#[test]
fn outputs_for_sharing_have_only_the_program_and_its_files() {
    let sandbox = plain();
    sandbox
        .sh("lineheat record -- ./p 30 --password=hunter2 a.c -p hunter2; cp lineheat.data other");
    for command in [
        "view -o -",
        "view lineheat.data other -o -",
        "report --format markdown",
        "export --format callgrind -o -",
        "export --format firefox -o -",
    ] {
        let shared = sandbox.sh(&format!("lineheat {command}"));
        shared.prints("./p … a.c …").never_prints("hunter2");
        sandbox
            .sh(&format!("lineheat {command} --with-arguments"))
            .prints("--password=hunter2");
    }
    sandbox.sh("lineheat report").prints("--password=hunter2");
}

#[test]
fn a_released_profile_is_shared_without_its_arguments_too() {
    let sandbox = Sandbox::with(&[]);
    let saved = tests_path("saved/format-2-times.lineheat");
    let report = |flags| {
        sandbox
            .sh(&format!(
                "lineheat report --format markdown {flags} '{}'",
                saved.display()
            ))
            .stdout
    };
    let title = |flags| report(flags).lines().next().unwrap().to_owned();
    assert!(title("").contains(" …`"));
    assert!(!title("--with-arguments").contains('…'));
}

#[test]
fn a_profile_from_elsewhere_reads_only_the_projects_sources() {
    let sandbox = Sandbox::with(&["a.c"]);
    sandbox.sh("mkdir -p private project/.git; mv a.c private; gcc -g -O2 $PWD/private/a.c -o project/p; cd project
        mv ../private ../away; lineheat --save recorded -- ./p 50; mv ../away ../private
        touch -d yesterday ../private/a.c; lineheat export recorded --format pprof -o theirs.pprof
        cat recorded > theirs.lineheat; rm p");
    let shows_source = |arguments: &str| {
        sandbox
            .sh(&format!("cd project; lineheat view {arguments} -o -"))
            .stdout
            .contains("hot line")
    };
    assert!(shows_source("recorded"));
    for file in ["theirs.pprof", "theirs.lineheat"] {
        assert!(!shows_source(file), "{file}");
        sandbox.sh(&format!(
            "cd project; lineheat merge recorded {file} -o merged"
        ));
        assert!(!shows_source("merged"), "{file}");
        assert!(
            shows_source(&format!("{file} --source-dir ../private")),
            "{file}"
        );
    }
}
