//! Ordinary users, capabilities and sudo.

use super::{
    assert_baseline, plain,
    servers::{archived, serve_archive},
};
use crate::support::{AS_USER, USER, wait_until};
use rustix::process::Signal;

const SUDO: &str = "env SUDO_UID=65534 SUDO_GID=65534";

#[test]
fn ones_own_programs_need_no_root() {
    let sandbox = plain();
    let json = sandbox.profile(&format!(
        "cp p second; {AS_USER} lineheat $JSON --save saved -c './p; ./second'"
    ));
    assert_baseline(&sandbox, &json);
    assert_eq!(json.value["collector"], "perf");
    sandbox
        .sh("lineheat report saved --by thread")
        .prints(" p ")
        .prints(" second ");
    let advice = json
        .outcome
        .never_says("warning")
        .stderr
        .matches("setcap cap_bpf,cap_perfmon+ep");
    assert_eq!(advice.count(), 1, "{json}");
}

#[test]
fn a_missing_privilege_comes_with_its_remedy() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    sandbox
        .run(&format!("{AS_USER} lineheat -d p"))
        .refuses(1, "sudo setcap");
    sandbox
        .run(&format!("{AS_USER} lineheat -x {}", target.pid()))
        .refuses(1, "use sudo");
    sandbox
        .sh(&format!("{AS_USER} lineheat doctor"))
        .prints("ok  perf events")
        .prints("no  BPF")
        .prints("sudo setcap");
}

#[test]
fn two_capabilities_are_enough_for_bpf_and_the_target_gets_neither() {
    let sandbox = plain();
    let ambient =
        format!("{AS_USER} --inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon lineheat");
    sandbox.sh("cp bin/lineheat capable; setcap cap_bpf,cap_perfmon+ep capable");
    for lineheat in [ambient, format!("{AS_USER} ./capable")] {
        let json = sandbox.profile(&format!(
            "{lineheat} $JSON -c 'grep CapEff /proc/self/status; ./p'"
        ));
        assert_baseline(&sandbox, &json);
        assert_eq!(json.value["collector"], "bpf");
        json.outcome.prints("CapEff:\t0000000000000000");
    }
}

#[test]
fn under_sudo_nothing_is_left_to_root() {
    let sandbox = archived("");
    let server = serve_archive(&sandbox);
    let settings = format!(
        "env -u DEBUGINFOD_CACHE_PATH -u XDG_CACHE_HOME HOME=$PWD/home DEBUGINFOD_URLS={}",
        server.url
    );
    sandbox.sh(&format!("install -d -o {USER} -g {USER} home"));
    let json = sandbox.profile(&format!(
        "{settings} {SUDO} lineheat $JSON -o home/out --save home/saved -c 'id -u; ./p'"
    ));
    json.has_share_in("source", "debuginfod", 90..=100);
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
    json.has_share_in("source", "missing", 90..=100);
    let json = sandbox.profile(&format!("{SUDO} lineheat $JSON --as-root -c 'id -u; ./p'"));
    assert_baseline(&sandbox, &json);
    json.outcome.prints("\n0\n");
}

#[test]
fn under_sudo_only_the_helper_has_privilege_and_it_holds_no_file_of_the_targets() {
    let sandbox = plain();
    let target = sandbox
        .start(&format!("{AS_USER} ./p 1000000"))
        .once_it_prints("running");
    let lineheat = sandbox.start(&format!(
        "{SUDO} lineheat -g --json out.json -x {}",
        target.pid()
    ));
    let lineheat = lineheat.once_it_prints("Starting");
    let program = sandbox.path("p").display().to_string();
    let holdings = |pid: &str| {
        sandbox
            .sh(&format!("cat /proc/{pid}/maps; ls -l /proc/{pid}/fd"))
            .stdout
    };
    let pid = lineheat.pid().to_string();
    assert!(holdings(&pid).contains(&program));

    let rights = sandbox
        .sh(&format!(
            "cat /proc/{pid}/task/*/status | grep -E '^(Uid|CapPrm|CapEff)' | sort -u"
        ))
        .stdout;
    let none = "0".repeat(16);
    assert_eq!(
        rights,
        format!("CapEff:\t{none}\nCapPrm:\t{none}\nUid:\t{USER}\t{USER}\t{USER}\t{USER}\n")
    );
    let helper = sandbox
        .sh(&format!("cat /proc/{pid}/task/{pid}/children"))
        .stdout
        .trim()
        .to_owned();
    sandbox
        .sh(&format!("cat /proc/{helper}/status"))
        .prints("Name:\tlineheat-helper\n")
        .prints("Uid:\t0\t");
    assert!(!holdings(&helper).contains(&program));

    lineheat.signal(Signal::KILL);
    let has_ended = || {
        std::fs::read_to_string(format!("/proc/{helper}/stat"))
            .map_or(true, |stat| stat.contains(") Z "))
    };
    wait_until("the helper has ended too", has_ended);
}

#[test]
fn under_sudo_root_reads_nothing_of_the_target() {
    let sandbox = plain();
    sandbox.sh(&format!(
        "{SUDO} strace -ff -y -qq -e read,pread64,readv,mmap,setresuid,prctl -o calls lineheat -g -- ./p"
    ));
    let traces: Vec<String> = sandbox
        .sh("ls calls.*")
        .stdout
        .lines()
        .map(|name| sandbox.read(name))
        .collect();
    let program = format!("<{}>", sandbox.path("p").display());
    assert!(traces.iter().any(|trace| trace.contains(&program)));
    let before_giving_up = traces
        .iter()
        .find_map(|trace| Some(trace.split_once("setresuid(")?.0))
        .unwrap();
    let helper = traces
        .iter()
        .find(|trace| trace.contains(r#"PR_SET_NAME, "lineheat-helper""#))
        .unwrap();
    assert!(!before_giving_up.contains(&program), "{helper}");
    assert!(!helper.contains(&program), "{helper}");
}
