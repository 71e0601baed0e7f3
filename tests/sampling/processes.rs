//! Processes that move, hide, or generate their code.

use super::{assert_baseline, plain, tricks};
use crate::support::{AS_USER, HIGH_RATE, Json, wait_until};
use std::fs;

/// Builds `other`, a program whose hot line has another number.
const OTHER: &str = "(echo; echo; cat a.c) > other.c; gcc -g -O2 other.c -o other";

#[test]
fn a_deleted_or_replaced_binary() {
    for (user, change) in [("", "rm p"), ("", "mv other p"), (AS_USER, "mv other p")] {
        let sandbox = plain();
        let target = sandbox
            .start(&format!("{user} ./p 1000000"))
            .once_it_prints("running");
        let json = sandbox.profile(&format!(
            "{OTHER}; {change}; {user} lineheat $JSON {HIGH_RATE} -T 0.5 -x {}",
            target.pid()
        ));
        assert_baseline(&sandbox, &json);
        json.has_share_in("module", "/p", 90..=100);
    }
}

#[test]
fn a_binary_overwritten_in_place_gives_no_wrong_line() {
    let sandbox = plain();
    let json = sandbox.profile(&format!(
        "{OTHER}; cp p kept; lineheat $JSON -c './p; cp other p; ./p'"
    ));
    json.has_share_in("file", "other.c", 35..=65);
    assert!(
        json.share_in("file", "a.c") == 0.0
            || json.share_on("a.c", sandbox.line_of("a.c", "hot line")) > 25.0,
        "{json}"
    );
}

#[test]
fn pid_namespaces() {
    let sandbox = plain();
    sandbox.sh(OTHER);
    let _bystander = sandbox.start("./other 1000000");
    let within = "unshare -pf --mount-proc";
    for script in [
        format!("lineheat $JSON -- {within} ./p"),
        format!("{within} lineheat $JSON -- ./p"),
        format!("{within} lineheat $JSON -- {within} ./p"),
        format!("{within} sh -c \"./p 1000000 & lineheat $JSON {HIGH_RATE} -T 0.5 -x \\$!\""),
        format!("{within} sh -c \"./p 1000000 & lineheat $JSON {HIGH_RATE} -T 0.5 -d p other\""),
        "unshare -pf lineheat $JSON -- ./p".to_owned(),
    ] {
        let json = sandbox.profile(&script);
        assert_baseline(&sandbox, &json);
        json.has_share_in("module", "other", 0..=0);
    }
}

#[test]
fn a_mount_namespace_has_its_own_binary_and_source() {
    let sandbox = plain();
    sandbox.sh(&format!(
        "{OTHER}; mkdir m; cp a.c m; gcc -g -O2 m/a.c -o inner; mv other m/p; rm m/a.c"
    ));
    let json = sandbox.profile(
        "lineheat $JSON -- unshare -m sh -c 'mount -t tmpfs x m; cp a.c m; cp inner m/p; exec m/p'",
    );
    assert_baseline(&sandbox, &json);
}

#[test]
fn short_lived_processes_merge_into_one_listing() {
    let sandbox = plain();
    let json = sandbox.profile("lineheat $JSON -c 'for i in $(seq 100); do ./p 20; done 2> log'");
    assert_baseline(&sandbox, &json);
    assert!(json.unattributed("unknown") * 100 < json.total(), "{json}");
    assert_eq!(
        json.outcome.stdout.matches("/a.c over").count(),
        1,
        "{json}"
    );
}

#[test]
fn sampling_outlasts_the_main_thread() {
    for user in ["", AS_USER] {
        let sandbox = tricks();
        let target = sandbox
            .start(&format!("{user} ./tricks main-exits"))
            .once_it_prints("running");
        let pid = target.pid();
        let early = sandbox
            .start(&format!(
                "{user} lineheat {HIGH_RATE} --json early.json -x {pid}"
            ))
            .once_it_prints("Starting");
        sandbox.sh("touch go");
        wait_until("main exits", || {
            fs::read_to_string(format!("/proc/{pid}/stat"))
                .unwrap()
                .contains(") Z")
        });
        let late = sandbox.profile(&format!(
            "{user} lineheat $JSON {HIGH_RATE} -T 0.5 -x {pid}"
        ));
        assert_baseline(&sandbox, &late);
        drop(target);
        let outcome = early.finish().succeeded();
        assert!(Json::parse(&sandbox.read("early.json"), outcome).total() > late.total() / 2);
    }
}

#[test]
fn a_second_library_at_the_first_ones_address() {
    let sandbox = tricks();
    sandbox.sh(
        "for n in one two; do cp a.c $n.c; gcc -g -O2 -shared -fPIC -DNO_MAIN $n.c -o $n.so; done",
    );
    let json = sandbox.profile("lineheat $JSON -- ./tricks libraries");
    let addresses: Vec<&str> = json
        .outcome
        .stdout
        .lines()
        .filter(|line| line.starts_with("0x"))
        .collect();
    assert_eq!(addresses[0], addresses[1]);
    json.has_share_in("file", "one.c", 25..=42);
    json.has_share_in("file", "two.c", 56..=75);
}

#[test]
fn generated_code_has_a_label_of_its_own() {
    let sandbox = tricks();
    for memory in ["anonymous", "memfd"] {
        let json = sandbox.profile(&format!("lineheat $JSON -- ./tricks {memory}"));
        json.has_share_in("function", "[jit]", 35..=65);
        json.has_share_in("file", "a.c", 35..=65);
        json.outcome
            .never_says("warning")
            .never_says("memfd")
            .never_says("[jit]");
    }
}

#[test]
fn generated_code_is_named_from_the_perf_map() {
    let json = tricks().profile("lineheat $JSON --summary -- ./tricks anonymous $'JS:\\e[2Jloop'");
    // The program prints the path of its map, which is outside the sandbox.
    let mut printed = json.outcome.stdout.lines();
    let map = printed.find(|line| line.starts_with("/tmp/perf-")).unwrap();
    fs::remove_file(map).unwrap();
    json.has_share_in("function", "JS:\x1b[2Jloop", 35..=65);
    json.outcome.prints("JS:\\x1b[2Jloop");
}

#[test]
fn a_page_mapped_a_second_time() {
    let sandbox = tricks();
    let json = sandbox.profile("lineheat $JSON -- ./tricks second-mapping");
    json.has_share_on(
        "tricks.c",
        sandbox.line_of("tricks.c", "/* countdown"),
        35..=65,
    );
}

#[test]
fn the_vdso_and_the_plt_are_named() {
    let sandbox = tricks();
    let json = sandbox.profile("lineheat $JSON -- ./tricks vdso");
    json.has_share_in("module", "[vdso]", 15..=100);
    assert_eq!(
        json.sum("timer.profile", |row| row["module"] == "[vdso]"
            && row["function"] == "[unknown]"),
        0
    );
    let json = sandbox.profile("lineheat $JSON -e 'timer.hz(4999)' -- ./tricks plt");
    assert!(json.share_in("function", "free@plt") > 0.0, "{json}");
}
