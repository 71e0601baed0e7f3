//! Ordinary users, capabilities and sudo.

use super::{assert_baseline, plain, servers::served};
use crate::support::{AS_USER, USER, assert_share};

const SUDO: &str = "env SUDO_UID=65534 SUDO_GID=65534";

#[test]
fn ones_own_programs_need_no_root() {
    let sandbox = plain();
    let json = sandbox.profile(&format!("{AS_USER} lineheat $JSON -c './p; ./p'"));
    assert_baseline(&sandbox, &json);
    assert!(json.value["collector"] == "perf" && json.total() > 300, "{json}");
    assert_eq!(json.outcome.says("setcap cap_bpf,cap_perfmon+ep").stderr.matches("lineheat: ").count(), 1, "{json}");
}

#[test]
fn what_an_ordinary_user_may_not_do_comes_with_its_remedy() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    sandbox.run(&format!("{AS_USER} lineheat -d p")).refuses(1, "sudo setcap");
    sandbox.run(&format!("{AS_USER} lineheat -x {}", target.pid())).refuses(1, "use sudo");
    sandbox.sh(&format!("{AS_USER} lineheat doctor")).prints("ok  perf events").prints("no  BPF").prints("sudo setcap");
}

#[test]
fn two_capabilities_are_enough_for_bpf_and_the_target_gets_neither() {
    let sandbox = plain();
    let ambient = format!("{AS_USER} --inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon lineheat");
    sandbox.sh("cp bin/lineheat capable; setcap cap_bpf,cap_perfmon+ep capable");
    for lineheat in [ambient, format!("{AS_USER} ./capable")] {
        let json = sandbox.profile(&format!("{lineheat} $JSON -c 'grep CapEff /proc/self/status; ./p'"));
        assert_baseline(&sandbox, &json);
        assert_eq!(json.value["collector"], "bpf");
        json.outcome.prints("CapEff:\t0000000000000000");
    }
}

#[test]
fn under_sudo_nothing_is_left_to_root() {
    let (sandbox, server) = served("");
    let settings =
        format!("env -u DEBUGINFOD_CACHE_PATH -u XDG_CACHE_HOME HOME=$PWD/home DEBUGINFOD_URLS={}", server.url);
    sandbox.sh(&format!("install -d -o {USER} -g {USER} home"));
    let json =
        sandbox.profile(&format!("{settings} {SUDO} lineheat $JSON -o home/out --save home/saved -c 'id -u; ./p'"));
    assert_share(&json, json.share_in("source", "debuginfod"), 90..=100);
    assert_eq!(json.value["collector"], "bpf");
    json.outcome.prints(&format!("\n{USER}\n"));
    sandbox.sh("test -d home/.cache/debuginfod_client");
    assert_eq!(sandbox.sh("find home out.json -uid 0 -o -gid 0").stdout, "");
}

#[test]
fn under_sudo_debuginfo_cannot_name_roots_files() {
    let sandbox = plain();
    sandbox.sh("chmod 600 a.c");
    let json = sandbox.profile(&format!("{SUDO} lineheat $JSON -- ./p"));
    assert_share(&json, json.share_in("source", "missing"), 90..=100);
    let json = sandbox.profile(&format!("{SUDO} lineheat $JSON --as-root -c 'id -u; ./p'"));
    assert_baseline(&sandbox, &json);
    json.outcome.prints("\n0\n");
}
