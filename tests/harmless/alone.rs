//! Awkward targets under every collector, each compared with its run alone.

use super::awkward;
use crate::{
    sampling::{assert_baseline, plain},
    support::{AS_USER, Sandbox},
};

/// Each is how the run alone is started, and how lineheat is.
const COLLECTORS: [(&str, &str); 9] = [
    ("", "lineheat"),
    ("", "lineheat -g"),
    ("", "lineheat --wall"),
    (AS_USER, "lineheat --wall"),
    (AS_USER, "./capable"),
    ("", "lineheat times -f work"),
    (AS_USER, "lineheat heap --collector preload"),
    ("", "lineheat heap --collector uprobe"),
    ("", "lineheat memtrace"),
];

/// Each is a script in which `RUN` starts the program, and what the program does.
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

/// The status, and the sorted lines that the program wrote.
fn observe(sandbox: &Sandbox, script: &str, launcher: &str, way: &str) -> (i32, Vec<String>) {
    sandbox.sh("rm -rf seen saved out; install -m 666 /dev/null seen");
    let script = script.replace("RUN", &format!("{launcher} '{way}'"));
    let outcome = sandbox.run(&format!("ulimit -c 0; {script}; exit"));
    let mut lines: Vec<String> = sandbox.read("seen").lines().map(str::to_owned).collect();
    lines.sort();
    (outcome.status, lines)
}

#[test]
fn awkward_targets_run_as_they_would_alone() {
    let sandbox = awkward();
    sandbox
        .sh("cp bin/lineheat capable; setcap cap_bpf,cap_perfmon+ep capable; gcc -g -O1 -pthread awkward.c -o dynamic");
    let mut faults = Vec::new();
    for (user, lineheat) in COLLECTORS {
        let program = if lineheat.ends_with("preload") {
            "./dynamic"
        } else {
            "./awkward"
        };
        for (script, way) in TARGETS {
            let alone = observe(&sandbox, script, &format!("{user} {program}"), way);
            assert!(
                [42, 137, 139].contains(&alone.0),
                "{script}, {way}: {alone:?}"
            );
            let profiled = observe(
                &sandbox,
                script,
                &format!("{user} {lineheat} --save saved -o out -- {program}"),
                way,
            );
            // Valgrind preloads a library, and keeps some descriptors for itself.
            let is_valgrinds = |line: &&String| {
                lineheat.ends_with("memtrace")
                    && ["LD_PRELOAD=", "limit 7:"]
                        .iter()
                        .any(|start| line.starts_with(start))
            };
            let only_in = |one: &[String], other: &[String]| {
                Vec::from_iter(
                    one.iter()
                        .filter(|line| !other.contains(line) && !is_valgrinds(line))
                        .cloned(),
                )
            };
            let lost = only_in(&alone.1, &profiled.1);
            let gained = only_in(&profiled.1, &alone.1);
            let is_saved = sandbox.run("lineheat report saved").status == 0;
            if alone.0 != profiled.0 || !lost.is_empty() || !gained.is_empty() || !is_saved {
                let statuses = (alone.0, profiled.0);
                faults
                    .push(format!("{user} {lineheat}, {script}, {way}: {statuses:?} -{lost:?} +{gained:?} {is_saved}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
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
        assert_eq!(outcome.says("which sudo replaces").status, 127);
    }
}

#[test]
fn a_recording_needs_no_threads() {
    let sandbox = plain();
    // A user of its own, since the limit counts all of a user's threads.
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
