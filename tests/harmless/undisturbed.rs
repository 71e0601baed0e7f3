//! Awkward targets under every collector, each compared with its run without lineheat.

use super::awkward;
use crate::{
    sampling::{assert_baseline, plain},
    support::{AS_USER, Sandbox},
};
use std::collections::BTreeSet;

/// Each pair is a script in which `RUN` starts the program, and the behaviour that the program is told to show.
const TARGETS: [(&str, &str); 14] = [
    ("RUN", "looks around"),
    (
        "env --ignore-signal=HUP,INT,QUIT,PIPE,TERM,CHLD,XFSZ,BUS --block-signal=USR1,INT RUN",
        "looks around",
    ),
    (
        "ulimit -Sn 500; ulimit -Sf 900000; umask 011; nice -n 3 taskset -c 0 RUN 7< awkward.c <&-",
        "looks around",
    ),
    (
        "env LD_LIBRARY_PATH=/a TMPDIR=/tmp GLIBC_TUNABLES=glibc.malloc.top_pad=1:glibc.malloc.mxfast=8 RUN",
        "looks around",
    ),
    ("RUN >&- 2>&-", "looks around"),
    ("RUN", "crashes"),
    ("RUN", "is killed"),
    ("printf 'one\\ntwo' | RUN", "reads"),
    ("RUN", "reaps"),
    ("env --ignore-signal=CHLD RUN", "reaps"),
    ("RUN", "closes all"),
    ("RUN | cat", "unblocks"),
    ("RUN", "times itself"),
    ("RUN", "moves out"),
];

/// The exit status of a run, and the facts that the program wrote about its surroundings.
#[derive(Debug, PartialEq)]
struct Observation {
    status: i32,
    facts: BTreeSet<String>,
}

fn observe(sandbox: &Sandbox, script: &str, command: &str) -> Observation {
    let script = script.replace("RUN", command);
    let outcome = sandbox.run(&format!(
        "rm -rf seen saved out; install -m 666 /dev/null seen; ulimit -c 0; {script}; exit"
    ));
    Observation {
        status: outcome.status,
        facts: sandbox.read("seen").lines().map(str::to_owned).collect(),
    }
}

/// Asserts that `./awkward` behaves under `lineheat` as it does without, but for facts that start with an exception.
fn assert_undisturbed(sandbox: &Sandbox, user: &str, lineheat: &str, exceptions: &[&str]) {
    let is_expected = |fact: &str| exceptions.iter().any(|start| fact.starts_with(start));
    for (script, behaviour) in TARGETS {
        let program = format!("./awkward '{behaviour}'");
        let plain = observe(sandbox, script, &format!("{user} {program}"));
        // The program exits with 42, unless it is killed or crashes.
        assert!(
            [42, 137, 139].contains(&plain.status),
            "{script}, {behaviour}: {plain:?}"
        );

        let profiled = observe(
            sandbox,
            script,
            &format!("{user} {lineheat} --save saved -o out -- {program}"),
        );
        assert_eq!(profiled.status, plain.status, "{script}, {behaviour}");
        let changed = plain.facts.symmetric_difference(&profiled.facts);
        let unexpected: Vec<&String> = changed.filter(|fact| !is_expected(fact)).collect();
        assert!(
            unexpected.is_empty(),
            "{script}, {behaviour}: {unexpected:?}"
        );
        sandbox.sh("lineheat report saved");
    }
}

#[test]
fn by_sampling() {
    assert_undisturbed(&awkward(), "", "lineheat", &[]);
}

#[test]
fn by_sampling_stacks() {
    assert_undisturbed(&awkward(), "", "lineheat -g", &[]);
}

#[test]
fn by_wall_time() {
    assert_undisturbed(&awkward(), "", "lineheat --wall", &[]);
}

#[test]
fn by_wall_time_without_root() {
    assert_undisturbed(&awkward(), AS_USER, "lineheat --wall", &[]);
}

#[test]
fn by_a_binary_with_capabilities() {
    let sandbox = awkward();
    sandbox.sh("cp bin/lineheat capable; setcap cap_bpf,cap_perfmon+ep capable");
    assert_undisturbed(&sandbox, AS_USER, "./capable", &[]);
}

#[test]
fn by_timing_probes() {
    assert_undisturbed(&awkward(), "", "lineheat times -f work", &[]);
}

#[test]
fn by_the_preloaded_library() {
    let sandbox = Sandbox::built("awkward.c", "gcc -g -O1 -pthread awkward.c -o awkward");
    assert_undisturbed(&sandbox, AS_USER, "lineheat heap --collector preload", &[]);
}

#[test]
fn by_probes_on_the_allocator() {
    assert_undisturbed(&awkward(), "", "lineheat heap --collector uprobe", &[]);
}

#[test]
fn by_valgrind() {
    // Valgrind preloads a library, and keeps some descriptors for itself.
    assert_undisturbed(
        &awkward(),
        "",
        "lineheat memtrace",
        &["LD_PRELOAD=", "limit 7:"],
    );
}

#[test]
fn under_sudo_the_callers_programs_are_found() {
    let sandbox = plain();
    sandbox.sh("mkdir mine; cp p mine/own-program
         printf 'Defaults secure_path=/usr/bin:/bin, !fqdn, !use_pty, !syslog, !pam_session, !pam_acct_mgmt\\n' > sudoers
         printf 'Defaults env_keep=\"DEBUGINFOD_*\"\\nnobody ALL=(ALL) NOPASSWD:SETENV: ALL\\n' >> sudoers; chmod 440 sudoers");
    let sudo = |arguments: &str| {
        format!(
            "PATH=$PWD/mine:$PATH unshare -m sh -c \"mount --bind sudoers /etc/sudoers && {AS_USER} sudo {arguments}\""
        )
    };
    assert_baseline(
        &sandbox,
        &sandbox.profile(&sudo("$PWD/bin/lineheat $JSON -c 'true; own-program'")),
    );
    for arguments in ["bin/lineheat --as-root", "env PATH=/bin bin/lineheat"] {
        let outcome = sandbox.run(&sudo(&format!("{arguments} -- own-program")));
        outcome.says("which sudo replaces").exits_with(127);
    }
}

#[test]
fn a_recording_needs_no_threads() {
    let sandbox = plain();
    // The test takes a user id of its own, since the limit counts all of a user's threads.
    let user = 50_000 + std::process::id() % 10_000;
    let limited = format!("setpriv --reuid={user} --regid={user} --clear-groups prlimit --nproc=2");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!(
        "DEBUGINFOD_URLS=localhost:{}",
        silent.local_addr().unwrap().port()
    );
    let json = sandbox.profile(&format!(
        "{server} {limited} lineheat $JSON -g --save saved -- ./p"
    ));
    assert_baseline(&sandbox, &json);
    sandbox
        .sh(&format!(
            "{limited} prlimit --nproc=1 lineheat annotate saved -p"
        ))
        .prints("hot line");
    sandbox
        .sh(&format!("{limited} prlimit --nproc=1 lineheat probes p"))
        .prints("main");
}
