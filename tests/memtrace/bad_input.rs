//! Mistakes that are refused in one line, before a target starts.

use super::MEMTRACE;
use crate::support::{AS_USER, Sandbox, USER};

#[test]
fn bad_flags_and_targets() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("cp /bin/true setuid; chmod u+s setuid");
    for (arguments, status, text) in [
        ("", 2, "nothing to trace"),
        ("-x $$", 2, "a running process cannot be traced"),
        ("-- ./absent", 127, "no such file"),
        ("-- ./setuid", 1, "it is setuid"),
        ("--l1d 33000,8 -- true", 2, "try 32K,8"),
        ("--metric misses -- true", 2, "choose from reads, writes"),
        (
            "--trace absent/trace -- true",
            1,
            "cannot write absent/trace",
        ),
        ("--trace /dev/full -- true", 1, "free some space"),
        ("--trace - -- true", 2, "name a file"),
        (
            "--trace same --misses ./same -- true",
            2,
            "--misses would overwrite --trace's file",
        ),
    ] {
        sandbox
            .run(&format!("{MEMTRACE} {arguments}"))
            .refuses(status, text);
    }
    for (flag, text) in [
        ("--l2 1M", "give SIZE,WAYS"),
        ("--line-size 48", "give a power of two"),
    ] {
        sandbox
            .run(&format!("{MEMTRACE} {flag} -- true"))
            .says(text)
            .exits_with(2);
    }
}

#[test]
fn files_that_are_no_traces() {
    let sandbox = Sandbox::with(&[]);
    for (contents, text) in [
        ("", "it is empty"),
        ("some other file of text", "it is not a lineheat trace"),
        ("lineheat profile", "it is a profile"),
        (
            "lineheat trace\\1\\0\\7",
            "cut short before its first block",
        ),
        ("lineheat trace\\2\\0", "in format 2"),
        ("lineheat trace\\1\\0\\377\\377\\377\\377", "it is damaged"),
    ] {
        sandbox.sh(&format!("printf '{contents}' > file"));
        sandbox.run("lineheat dump file").refuses(1, text);
        sandbox.run("lineheat cachesim file").refuses(1, text);
    }
    sandbox
        .run("lineheat dump absent")
        .refuses(1, "check the path");
}

#[test]
fn missing_packages_are_named_and_the_compiler_is_needed_once() {
    let sandbox = Sandbox::with(&[]);
    let command = "XDG_CACHE_HOME=$PWD/tools PATH=$PWD/bin lineheat memtrace -- /bin/true";
    sandbox
        .run(command)
        .says("needs Valgrind")
        .refuses(1, "install the packages valgrind and gcc");
    sandbox.sh("ln -s $(command -v valgrind) bin/");
    sandbox
        .run(command)
        .says("needs a C compiler")
        .refuses(1, "install the packages valgrind and gcc");
    sandbox
        .run(&format!("CC=/bin/false {command}"))
        .refuses(1, "cannot compile the Valgrind tool");
    sandbox.sh(&format!("{MEMTRACE} -- true; {command}"));
}

#[test]
fn a_cache_that_others_can_write_to_is_not_used() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(&format!(
        "install -d -m 777 tools/lineheat; TMPDIR=$PWD {AS_USER} {MEMTRACE} -- true"
    ));
    sandbox.sh(&format!(
        "rmdir tools/lineheat; test -x lineheat-{USER}/tool-*"
    ));
}
