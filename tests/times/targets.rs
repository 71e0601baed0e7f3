//! Whom the probes fire for, and that they go away.

use super::{Timed, branches, calls};
use crate::support::{AS_USER, Json, Sandbox, wait_until};
use rustix::process::Signal;
use std::{fs, os::unix::fs::FileExt};

/// Settings for the kernel's own way to attach, and for that of kernels before 6.6.
const KERNELS: [&str; 2] = ["env", "env LINEHEAT_NO_UPROBE_MULTI=1"];

/// The process's copy of its executable's code, in which a probe is a changed byte.
fn code_of(pid: u32) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains(" r-xp ") && line.ends_with("/p")).unwrap();
    let mut bounds = line.split(['-', ' ']).map(|digits| u64::from_str_radix(digits, 16).unwrap());
    let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
    let mut code = vec![0; (end - start) as usize];
    fs::File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, start).unwrap();
    code
}

#[test]
fn descendants_are_counted_and_bystanders_are_not() {
    let sandbox = calls("gcc -O2");
    let _bystander = sandbox.start("bash -c 'while ./p x; do sleep 0.01; done'").once_it_prints("done");
    for kernel in KERNELS {
        let json =
            sandbox.profile(&format!("{kernel} lineheat times $JSON -f mostly_fine -c './p fork; sleep 0.2; ./p x'"));
        Timed { sandbox: &sandbox, source: "calls.c", json }.has(60, &[("cold", 6), ("hot", 60)]);
    }
}

#[test]
fn every_thread_is_counted_without_uprobe_multi() {
    let sandbox = branches("gcc");
    let json = sandbox.profile(&format!("{} lineheat times $JSON -f classify -- ./p 300", KERNELS[1]));
    Timed { sandbox: &sandbox, source: "branches.c", json }.has(600, &[("third!", 200), ("body", 2400)]);
    let on_terminal = format!("{} script -qec 'lineheat times -f tangle -- ./p 1' /dev/null", KERNELS[1]);
    sandbox.sh(&on_terminal).prints("Removing probes [");
}

#[test]
fn a_running_process_is_joined_in_mid_call_and_left_as_it_was() {
    let sandbox = calls("gcc -O0");
    let [mut target, bystander] = [(); 2].map(|()| sandbox.start("./p spin").once_it_prints("done"));
    let original = code_of(target.pid());
    // Neither process runs the file at this path any more.
    sandbox.sh("cp p q; mv p old; mv q p; mkdir moved; mv old moved/p");
    for kernel in KERNELS {
        let command = format!("{kernel} lineheat times --json out.json -f spin -x {}", target.pid());
        let lineheat = sandbox.start(&command).once_it_prints("Starting data collector.");
        assert!(code_of(target.pid()) != original && code_of(bystander.pid()) == original);
        let switches =
            || sandbox.sh(&format!("awk '/^voluntary/ {{ print $2 }}' /proc/{}/status", target.pid())).stdout;
        let naps = || switches().trim().parse::<u64>().unwrap();
        let before = naps();
        wait_until("the target has gone round", || naps() > before + 100);
        lineheat.signal(Signal::INT);
        let outcome = lineheat.finish().succeeded();
        let timed =
            Timed { sandbox: &sandbox, source: "calls.c", json: Json::parse(&sandbox.read("out.json"), outcome) };
        let [odd, each] = ["odd round", "each round"].map(|marker| timed.counts()[&timed.line(marker)]);
        assert!(each >= 50 && each.abs_diff(2 * odd) <= 2, "{}", timed.json);
        // The call began before the probes were there.
        timed.has(0, &[]);
        assert!(code_of(target.pid()) == original);

        let killed = sandbox.start(&command).once_it_prints("Starting data collector.");
        killed.signal(Signal::KILL);
        killed.finish();
        wait_until("the probes are gone", || code_of(target.pid()) == original);
    }
    assert!(target.is_running());
}

#[test]
fn a_function_can_be_in_a_shared_library() {
    let build = "gcc -g -shared -fPIC -Dmain=start calls.c -o libcalls.so
                 echo 'int start(int, char **); int main(int n, char **words) { start(n, words); return 7; }' > main.c
                 gcc main.c -L. -lcalls -Wl,-rpath,$PWD -o p";
    let sandbox = Sandbox::built("calls.c", build);
    let failing = sandbox.run("lineheat times -f mostly_fine --binary libcalls.so -- ./p x");
    assert_eq!(failing.prints("mostly_fine was called 20 times.").status, 7);
    let target = sandbox.start("./p spin").once_it_prints("done");
    let by_name = format!("cd bin; lineheat times $JSON -T 1 -f spin --binary libcalls.so -x {}", target.pid());
    let json = sandbox.profile(&by_name);
    assert!(json.sum("count", |row| row["module"].as_str().unwrap().ends_with("/libcalls.so")) > 0, "{json}");
}

#[test]
fn it_works_under_sudo_with_capabilities_and_in_a_pid_namespace() {
    let sandbox = calls("gcc -O2");
    let capable = format!("{AS_USER} --inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon");
    for launcher in ["env SUDO_UID=65534 SUDO_GID=65534", &capable, "unshare --pid --fork --mount-proc"] {
        let json = sandbox.profile(&format!("{launcher} lineheat times $JSON -p -f mostly_fine -- ./p fork"));
        Timed { sandbox: &sandbox, source: "calls.c", json }.has(40, &[("cold", 4)]);
    }
}
