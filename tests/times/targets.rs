//! Probes fire only in the target and its descendants, and are removed afterwards.

use super::{COPY_LIBC, PRIVATE, Timed, branches, built, calls};
use crate::support::{AS_USER, Json, Running, Sandbox, single_uprobes, wait_until};
use rustix::process::Signal;
use std::{fs, os::unix::fs::FileExt};

/// Settings for the kernel's own way to attach, and for that of kernels before 6.6.
const KERNELS: [&str; 2] = ["env", "env LINEHEAT_NO_UPROBE_MULTI=1"];

/// Returns the process's copy of its executable's code, in which a probe is a changed byte.
fn code_of(pid: u32) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps
        .lines()
        .find(|line| line.contains(" r-xp ") && line.ends_with("/p"))
        .unwrap();
    let mut bounds = line
        .split(['-', ' '])
        .map(|digits| u64::from_str_radix(digits, 16).unwrap());
    let start = bounds.next().unwrap();
    let end = bounds.next().unwrap();
    let mut code = vec![0; (end - start) as usize];
    fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut code, start)
        .unwrap();
    code
}

#[test]
fn descendants_are_counted_and_bystanders_are_not() {
    let _turn = single_uprobes();
    let sandbox = calls("gcc -O2");
    let _bystander = sandbox
        .start("bash -c 'while ./p x; do sleep 0.01; done'")
        .once_it_prints("done");
    for kernel in KERNELS {
        let json = sandbox.profile(&format!(
            "{kernel} lineheat times $JSON -f mostly_fine -c './p fork; sleep 0.2; ./p x'"
        ));
        Timed::of(&sandbox, "calls.c", json).has(60, &[("cold", 6), ("hot", 60)]);
    }
}

/// Makes a sandbox with `p`, built from `forks.c`.
fn forks(flags: &str) -> Sandbox {
    Sandbox::built(
        "forks.c",
        &format!("{COPY_LIBC}; gcc -g -O1 {flags} forks.c -o p {PRIVATE}"),
    )
}

/// Returns the first bytes of the function `counted` in a process of `forks.c` that waits.
fn counted_in(process: &Running) -> [u8; 16] {
    let address = u64::from_str_radix(process.stdout().split(' ').next().unwrap(), 16).unwrap();
    let mut code = [0; 16];
    fs::File::open(format!("/proc/{}/mem", process.pid()))
        .unwrap()
        .read_exact_at(&mut code, address)
        .unwrap();
    code
}

#[track_caller]
fn assert_complete(json: &Json, calls: u64) {
    assert_eq!(json.value["calls"], calls, "{json}");
    assert!(json.value["incomplete"].is_null(), "{json}");
}

#[test]
fn a_bystanders_copy_of_the_function_gets_no_breakpoint() {
    let sandbox = forks("");
    let earlier = sandbox.start("./p fork 0 never").once_it_prints("ready");
    let original = counted_in(&earlier);
    let lineheat =
        sandbox.start("lineheat times --json out.json -f counted -c './p fork 1; ./p fork 2 go'");
    let lineheat = lineheat.once_it_prints("ready");
    let later = sandbox.start("./p fork 0 never").once_it_prints("ready");
    assert_eq!(counted_in(&earlier), original);
    assert_eq!(counted_in(&later), original);
    sandbox.sh("./p fork 3; touch go");
    assert_complete(&sandbox.profile_of(lineheat), 5);
}

#[test]
fn a_child_is_counted_once_however_it_was_started() {
    let _turn = single_uprobes();
    for flags in ["", "-static"] {
        let sandbox = forks(flags);
        for kernel in KERNELS {
            for way in ["fork", "vfork", "spawn"] {
                let json = sandbox.profile(&format!(
                    "{kernel} lineheat times $JSON -f counted -- ./p {way} 3"
                ));
                assert_complete(&json, 4);
            }
        }
    }
}

#[test]
fn a_descendant_is_probed_before_it_runs_any_of_a_library() {
    let source = "volatile int sink; void counted(void) { sink++; }";
    // One library has no initialiser. The other calls into the executable before the executable's entry point.
    let build = r#"cp -L $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') ld.so
        link="-L. -Wl,-rpath,$PWD -Wl,--dynamic-linker,$PWD/ld.so -Wl,--no-as-needed"
        echo 'void counted(void); int main() { counted(); }' > main.c
        echo 'void counted(void); __attribute__((constructor)) void early(void) { counted(); }' > early.c
        gcc -g -shared -fPIC counted.c -o libplain.so; gcc main.c $link -lplain -o plain
        gcc -g -shared -fPIC -nostartfiles counted.c -o libbare.so; gcc main.c $link -lbare -o bare
        gcc -shared -fPIC early.c -o libearly.so; gcc -g main.c counted.c $link -learly -o early
        echo '#include <stdlib.h>
              int main(int n, char **words) { return system(words[1]); }' | gcc -xc - $link -o launch"#;
    let sandbox = built("counted.c", source, build);
    for (binary, program, calls) in [
        ("libplain.so", "plain", 2),
        ("libbare.so", "bare", 2),
        ("early", "early", 4),
    ] {
        let command = format!(
            "lineheat times $JSON -f counted --binary {binary} -- ./launch './{program}; ./{program}'"
        );
        assert_complete(&sandbox.profile(&command), calls);
    }
}

#[test]
fn a_child_that_passes_no_gate_makes_the_run_incomplete() {
    let sandbox = forks("");
    let json = sandbox.profile("lineheat times $JSON -f counted -- ./p clone 2");
    assert_eq!(json.value["incomplete"], true, "{json}");
    json.outcome.says("2 processes ran without probes");
}

#[test]
fn a_burst_of_processes_is_not_held_up_and_is_either_counted_or_marked() {
    let sandbox = forks("");
    let burst = "'for i in $(seq 100); do ./p fork 0 & done; wait'";
    let json = sandbox.profile(&format!(
        "lineheat times $JSON -f counted --binary p -c {burst}"
    ));
    assert!(
        json.value["calls"] == 100 || json.value["incomplete"] == true,
        "{json}"
    );
    // Were all of them to wait at once, each would give up before any had probes.
    assert_ne!(json.value["calls"], 0, "{json}");
    assert_complete(
        &sandbox.profile(&format!(
            "lineheat times $JSON --share-probes -f counted --binary p -c {burst}"
        )),
        100,
    );
}

#[test]
fn a_full_table_makes_the_run_incomplete() {
    let sandbox = branches("gcc");
    let json = sandbox.profile("lineheat times $JSON --map-entries 1 -f classify -- ./p 30");
    assert_eq!(json.value["incomplete"], true, "{json}");
    json.outcome.says("found the kernel's tables full");
}

#[test]
fn children_do_not_wait_in_turn_for_a_stopped_lineheat() {
    let sandbox = forks("");
    let lineheat = sandbox
        .start("lineheat times --json out.json -f counted -- ./p fork 200 go")
        .once_it_prints("ready");
    lineheat.signal(Signal::STOP);
    sandbox.sh("touch go");
    let lineheat = lineheat.once_it_prints("done");
    lineheat.signal(Signal::CONT);
    let json = sandbox.profile_of(lineheat);
    assert_eq!(json.value["incomplete"], true, "{json}");
}

#[test]
fn the_overhead_follows_the_number_of_hits() {
    let sandbox = branches("gcc");
    let [few, many] = [10, 10_000].map(|rounds| {
        let outcome = sandbox.sh(&format!("lineheat times -v -f classify -- ./p {rounds}"));
        let (_, rest) = outcome
            .stderr
            .split_once("the probes took about ")
            .unwrap_or_else(|| panic!("{outcome}"));
        rest.split(' ').next().unwrap().parse::<u64>().unwrap()
    });
    assert!(few > 0, "{few} and {many} µs");
    assert!(many > 20 * few, "{few} and {many} µs");
}

#[test]
fn every_thread_is_counted_without_uprobe_multi() {
    let _turn = single_uprobes();
    let sandbox = branches("gcc");
    let json = sandbox.profile(&format!(
        "{} lineheat times $JSON -f classify -- ./p 300",
        KERNELS[1]
    ));
    Timed::of(&sandbox, "branches.c", json).has(600, &[("third!", 200), ("body", 2400)]);
    let on_terminal = format!(
        "{} script -qec 'lineheat times -f tangle -- ./p 1' /dev/null",
        KERNELS[1]
    );
    sandbox.sh(&on_terminal).prints("Removing probes [");
}

#[test]
fn a_running_process_is_joined_in_mid_call_and_left_as_it_was() {
    let _turn = single_uprobes();
    let sandbox = calls("gcc -O0");
    let [mut target, bystander] =
        [(); 2].map(|()| sandbox.start("./p spin").once_it_prints("done"));
    let original = code_of(target.pid());
    // Neither process runs the file at this path any more.
    sandbox.sh("cp p q; mv p old; mv q p; mkdir moved; mv old moved/p");
    for kernel in KERNELS {
        let command = format!(
            "{kernel} lineheat times --json out.json --max-overhead 0 -f spin -x {}",
            target.pid()
        );
        let lineheat = sandbox
            .start(&command)
            .once_it_prints("lineheat: recording ");
        assert!(code_of(target.pid()) != original);
        assert!(code_of(bystander.pid()) == original);
        let switches = || {
            sandbox
                .sh(&format!(
                    "awk '/^voluntary/ {{ print $2 }}' /proc/{}/status",
                    target.pid()
                ))
                .stdout
        };
        let naps = || switches().trim().parse::<u64>().unwrap();
        let before = naps();
        wait_until("the target has gone round", || naps() > before + 100);
        lineheat.signal(Signal::INT);
        let timed = Timed::of(&sandbox, "calls.c", sandbox.profile_of(lineheat));
        let [odd, each] =
            ["odd round", "each round"].map(|marker| timed.counts()[&timed.line(marker)]);
        assert!(each >= 50, "{timed}");
        assert!(each.abs_diff(2 * odd) <= 2, "{timed}");
        // The call began before the probes were there.
        timed.has(0, &[]);
        assert!(code_of(target.pid()) == original);

        let killed = sandbox
            .start(&command)
            .once_it_prints("lineheat: recording ");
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
    let sandbox = Sandbox::built("calls.c", &format!("{COPY_LIBC}; {build} {PRIVATE}"));
    let failing = sandbox.run("lineheat times -f mostly_fine --binary libcalls.so -- ./p x");
    failing
        .says("mostly_fine was called 20 times.")
        .exits_with(7);
    let target = sandbox.start("./p spin").once_it_prints("done");
    let by_name = format!(
        "cd bin; lineheat times $JSON -T 1 -f spin --binary libcalls.so -x {}",
        target.pid()
    );
    let json = sandbox.profile(&by_name);
    assert!(
        json.sum("count", |row| row["module"]
            .as_str()
            .unwrap()
            .ends_with("/libcalls.so"))
            > 0,
        "{json}"
    );
}

#[test]
fn it_works_under_sudo_with_capabilities_and_in_a_pid_namespace() {
    let sandbox = calls("gcc -O2");
    let capable = format!("{AS_USER} --inh-caps=+bpf,+perfmon --ambient-caps=+bpf,+perfmon");
    for launcher in [
        "env SUDO_UID=65534 SUDO_GID=65534",
        &capable,
        "unshare --pid --fork --mount-proc",
    ] {
        let json = sandbox.profile(&format!(
            "{launcher} lineheat times $JSON -p -f mostly_fine -- ./p fork"
        ));
        Timed::of(&sandbox, "calls.c", json).has(40, &[("cold", 4)]);
    }
}
