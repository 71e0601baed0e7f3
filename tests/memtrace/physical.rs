//! Physical addresses, with `--physical`.

use super::{MEMTRACE, dump};
use crate::support::{AS_USER, Sandbox, USER};

/// The program finds its own frames, which takes root.
#[test]
fn frames_are_those_that_the_program_sees_as_its_pages_move() {
    let sandbox = Sandbox::built("frames.c", "gcc -g -O1 -w frames.c -o p");
    let outcome = sandbox.sh(&format!("{MEMTRACE} --physical --trace trace -- ./p"));
    let mut expected: Vec<_> = outcome
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("row "))
        .collect();
    let marked = sandbox
        .sh("lineheat dump trace | cut -d, -f1,3,4,6,7 | grep ',0x7000.....,'")
        .stdout;
    let mut marked: Vec<_> = marked.lines().collect();
    expected.sort_unstable();
    marked.sort_unstable();
    assert_eq!(marked.len(), 16);
    assert_eq!(marked, expected);
    assert_translated(&sandbox);
}

#[test]
fn under_sudo_only_pagemap_is_opened_as_root() {
    let sandbox = Sandbox::with(&[]);
    let command = "--physical --trace trace --misses misses -o . -c 'id -u; true'";
    let outcome = sandbox.sh(&format!(
        "SUDO_UID={USER} SUDO_GID={USER} {MEMTRACE} {command}"
    ));
    outcome
        .prints(&format!("{USER}\n"))
        .says("; 0 have no physical address");
    assert_translated(&sandbox);
    assert_eq!(
        sandbox
            .sh("find tools trace misses lineheat.data profile-* -uid 0 -o -gid 0")
            .stdout,
        ""
    );
}

#[test]
fn without_the_capability_nothing_starts() {
    let sandbox = Sandbox::with(&[]);
    let command = format!("{MEMTRACE} --physical --trace trace -- touch started");
    sandbox
        .run(&format!("{AS_USER} {command}"))
        .refuses(1, "frame numbers from pagemap; use sudo");
    sandbox
        .run(&format!("setpriv --bounding-set=-sys_admin {command}"))
        .refuses(1, "--cap-add=SYS_ADMIN");
    assert!(!sandbox.path("started").exists());
    assert!(!sandbox.path("trace").exists());
}

fn assert_translated(sandbox: &Sandbox) {
    let rows = dump(sandbox, "trace");
    let translated: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row.vaddr, row.paddr?)))
        .collect();
    assert!(
        translated.len() * 1000 > rows.len() * 999,
        "{} of {} are translated",
        translated.len(),
        rows.len()
    );
    assert!(
        translated
            .iter()
            .all(|(vaddr, paddr)| paddr >> 12 != 0 && vaddr % 4096 == paddr % 4096)
    );
}
