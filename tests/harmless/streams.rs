//! Standard output is the target's, and the screen can be printed again.

use crate::{
    sampling::plain,
    support::{Sandbox, tests_path},
};

#[test]
fn only_the_target_writes_to_standard_output_and_only_the_profile_is_left() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(r#"echo 'int main() { puts(strdup("mine")); for (volatile int i = 0; i < 300000; i++); }' > own.c
        gcc -g -w own.c -o own; mkdir empty"#);
    for (command, words) in [
        ("record", "../own took"),
        ("heap", "allocated_bytes: "),
        (
            "times -f puts --binary ../libputs.so",
            "puts was called 1 time",
        ),
        ("memtrace", "Traced "),
    ] {
        if command.starts_with("times") {
            sandbox.sh(r#"echo 'int puts(char *text) { return dprintf(1, "%s\n", text); }' > puts.c
                gcc -g -w -shared -fPIC puts.c -o libputs.so; gcc -g -w own.c $PWD/libputs.so -o own"#);
        }
        let live = sandbox.sh(&format!(
            "cd empty; rm -f *; lineheat {command} -- ../own; ls -A"
        ));
        assert_eq!(live.says(words).stdout, "mine\nlineheat.data\n", "{live}");
        let again = sandbox.sh("cd empty; lineheat report --summary");
        live.says(&again.prints(words).stdout);
    }
}

#[test]
fn annotated_sources_go_to_standard_output_and_the_screen_does_not() {
    let outcome = plain().sh("lineheat record -p -- ./p 100");
    outcome
        .says("./p 100 took")
        .prints("==> ")
        .prints("hot line")
        .never_prints("took");
}

#[test]
fn every_released_profile_has_a_screen() {
    let sandbox = Sandbox::with(&[]);
    for (name, words) in [
        ("format-1", " │ "),
        ("format-1-heap", "leaked_bytes: "),
        ("format-1-memtrace", "l1d_misses: "),
        ("format-1-times", "count average maximum"),
        ("format-2-record", " took "),
        ("format-2-wall", "100% asleep"),
    ] {
        let saved = tests_path(&format!("saved/{name}.lineheat"));
        let screen = sandbox.sh(&format!("lineheat report --summary '{}'", saved.display()));
        screen.prints(words).never_prints(" 0 ns\n");
    }
}
