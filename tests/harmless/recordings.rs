//! No recording is lost to a later one, and no file of the user's to a default name.

use crate::{
    sampling::plain,
    support::{AS_USER, Outcome, Sandbox},
};

/// Asserts that a failed run saved its recording at the other path that it names.
#[track_caller]
fn assert_rescued(sandbox: &Sandbox, failed: &Outcome) {
    failed.exits_with(1);
    let (_, path) = failed
        .stderr
        .rsplit_once("the recording is saved as ")
        .unwrap_or_else(|| panic!("{failed}"));
    sandbox
        .sh(&format!("lineheat report {}", path.trim()))
        .prints("hot line");
}

#[test]
fn a_command_that_fails_at_its_start_replaces_no_recording() {
    let sandbox = plain();
    sandbox.sh("lineheat record -- ./p 20; lineheat record -- ./p 30; lineheat record --save named -- ./p 20");
    sandbox.sh("md5sum lineheat.data* named > sums");
    sandbox
        .run("lineheat record -- ./missing")
        .refuses(127, "no such file");
    for (arguments, name) in [
        ("record -c './missing > /dev/null'", "lineheat.data.failed"),
        (
            "record --repeat 3 -- ls --no-such-flag",
            "lineheat.data.failed",
        ),
        ("heap -- ls --no-such-flag", "lineheat.data.failed"),
        ("record --save named -- false", "named.failed"),
    ] {
        let outcome = sandbox.run(&format!("COLUMNS=200 lineheat {arguments}"));
        assert_ne!(
            outcome
                .says(&format!("failed to start, so it is saved as {name}"))
                .status,
            0
        );
        sandbox.sh(&format!("md5sum -c sums; lineheat report {name}"));
    }
    // This command fails early too, but in the user's own code.
    sandbox.run("lineheat record -c './p 60; exit 3'");
    sandbox.sh("lineheat report").prints("exit 3");
}

#[test]
fn diff_takes_the_last_two_recordings_of_a_kind() {
    let sandbox = plain();
    sandbox.sh("lineheat record -- ./p 20; lineheat heap -- ./p 1");
    sandbox
        .run("lineheat diff")
        .refuses(1, "no earlier recording here can be compared");
    sandbox
        .sh("lineheat record -- ./p 30; lineheat diff")
        .says("comparing lineheat.data.old.2 with lineheat.data,");
    let older = sandbox.sh("lineheat times -f spin -- ./p 1; lineheat diff");
    older.says("comparing lineheat.data.old.3 with lineheat.data.old,");
}

#[test]
fn a_default_output_follows_no_link_and_replaces_no_other_file() {
    let sandbox = plain();
    sandbox.sh(
        "echo mine | tee notes page run.html; md5sum notes page run.html > sums
        ln -s notes lineheat.data; ln -s notes lineheat.data.old; ln -s page lineheat.data.html",
    );
    sandbox.sh("lineheat record -- ./p 20; lineheat record -- ./p 20; cp lineheat.data run");
    for _ in 0..2 {
        sandbox
            .sh("lineheat view")
            .says("wrote lineheat.data.2.html");
        sandbox.sh("lineheat view run").says("wrote run.2.html");
    }
    sandbox.sh("md5sum -c sums");
}

#[test]
fn a_rerun_keeps_the_users_files_in_a_directory_and_replaces_its_own() {
    let sandbox = plain();
    sandbox.sh(
        "lineheat -o out -- ./p 50; dirname out/*/source/$PWD/a.c > sources; cd $(cat sources)
        cp -a a.c copy.c; ln -s /etc link; mkdir deep; echo notes > deep/notes; echo remark >> a.c",
    );
    let listed = sandbox.sh(
        "for run in 1 2; do lineheat -o out -- ./p 50 > log; done; cd $(cat sources)
        grep -q remark a.2.c; test $(grep -c remark a.c) = 0; find . ! -type d | sort",
    );
    assert_eq!(
        listed.stdout,
        "./a.2.c\n./a.c\n./copy.c\n./deep/notes\n./link\n"
    );
}

#[test]
fn a_write_that_is_bound_to_fail_is_refused_before_the_run() {
    let sandbox = plain();
    let full = "mount -t tmpfs -o size=64k none full; cd full; head -c 64k /dev/zero > fill";
    let on_full_disk =
        format!("mkdir full; unshare -m sh -c '{full}; lineheat record -- touch ../ran'");
    sandbox
        .run(&on_full_disk)
        .refuses(1, "No space left on device");
    let in_shared_directory = format!(
        "mkdir -m 1777 tmp; cd tmp; touch lineheat.data; {AS_USER} lineheat record -- touch ../ran"
    );
    sandbox
        .run(&in_shared_directory)
        .refuses(1, "it belongs to another user");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_recording_is_saved_elsewhere_if_the_last_write_fails() {
    let sandbox = plain();
    let fills = r#"lineheat record -c "../p 50; head -c 1M /dev/zero > fill; true""#;
    let script = format!(
        "mkdir full; unshare -m sh -c 'mount -t tmpfs -o size=64k none full; cd full; {fills}'"
    );
    assert_rescued(&sandbox, &sandbox.run(&script));
    assert_rescued(
        &sandbox,
        &sandbox.run("mkdir gone; lineheat --json gone/out -p -c './p 50; rmdir gone'"),
    );
}

#[test]
fn a_directory_that_the_command_recreates_gets_the_recording() {
    let sandbox = plain();
    sandbox
        .sh("mkdir build; cd build; lineheat record -c '../p 50; cd ..; rm -r build; mkdir build'");
    sandbox.sh("lineheat record --save build/named -c './p 50; mv build old; mkdir build'");
    sandbox
        .sh("lineheat report old/lineheat.data; lineheat report build/named")
        .prints("hot line");
}

#[test]
fn a_signal_that_is_meant_for_the_job_does_not_end_the_recording() {
    let sandbox = plain();
    let script = "trap : USR1 USR2 ALRM; kill -USR1 0; kill -USR2 0; kill -ALRM 0; ./p 50; exit 0";
    sandbox
        .sh(&format!("setsid --wait lineheat record -c '{script}'"))
        .says(" took ")
        .says("hot line");
}

#[test]
fn a_source_that_is_edited_during_the_run_keeps_the_text_that_was_built() {
    for command in ["record", "times -f hot --binary p"] {
        let sandbox = plain();
        let line = sandbox.line_of("a.c", "calling line");
        let script = "./p 1500; sed -i \"1i // one\\n// two\" a.c";
        let json = sandbox.profile(&format!("lineheat {command} $JSON -c '{script}'"));
        let mut rows = json
            .rows()
            .filter(|row| row["file"].to_string().contains("/a.c"))
            .peekable();
        assert!(rows.peek().is_some(), "{json}");
        assert!(rows.all(|row| row["source"] == "local"), "{json}");
        let listing = sandbox.sh("lineheat annotate -p").stdout;
        let mut source = listing.lines().skip_while(|row| !row.ends_with("/a.c <=="));
        assert!(
            source
                .nth(line as usize)
                .is_some_and(|row| row.contains("calling line")),
            "{listing}"
        );
    }
}

#[test]
fn a_source_that_was_edited_before_the_run_is_not_quoted() {
    let sandbox = plain();
    let screen = sandbox
        .sh("touch -d yesterday p; sed -i '1i // one\\n// two' a.c; lineheat record -- ./p 100");
    assert!(
        !screen
            .says("a.c is stale")
            .says("in step")
            .stderr
            .contains('│'),
        "{screen}"
    );
}
