//! Kills, full disks and damaged binaries.

use super::{assert_baseline, plain};
use crate::support::{Random, Sandbox, corruption_rounds};
use rustix::process::Signal;
use std::{fs, thread, time::Duration};

#[test]
fn a_kill_at_any_moment_leaves_whole_results_and_the_target() {
    let sandbox = plain();
    // A long source makes the writing take a while.
    sandbox
        .sh("yes '/* filler */' | head -n 300000 >> a.c || true; gcc -g -O2 a.c -o p; lineheat --json out.json -- ./p");
    let length = sandbox.read("a.c").lines().count();
    let mut target = sandbox.start("./p 1000000").once_it_prints("running");
    for delay in (0..12).map(|step| Duration::from_millis(step * step)) {
        let lineheat = sandbox.start(&format!(
            "lineheat --json out.json -T 0.1 -x {}",
            target.pid()
        ));
        let lineheat = lineheat.once_it_prints(if delay.is_zero() {
            "Starting"
        } else {
            "Stopped"
        });
        thread::sleep(delay);
        drop(lineheat);
        sandbox
            .sh("cat profile-*/source/$PWD/a.c | wc -l")
            .prints(&length.to_string());
        serde_json::from_str::<serde_json::Value>(&sandbox.read("out.json")).unwrap();
    }
    assert!(target.is_running());
    assert_eq!(
        sandbox
            .sh("lineheat -- ./p > /dev/null; find . -path './.lineheat*' -type f")
            .stdout,
        ""
    );
}

#[test]
fn a_kill_leaves_no_bpf_program() {
    let sandbox = plain();
    let target = sandbox.start("./p 1000000").once_it_prints("running");
    let lineheat = sandbox
        .start(&format!("lineheat -x {}", target.pid()))
        .once_it_prints("Starting");
    let ids = sandbox
        .sh(&format!(
            "cat /proc/{}/fdinfo/* | sed -n 's/^prog_id:\\s*//p'",
            lineheat.pid()
        ))
        .stdout;
    let ids: Vec<u32> = ids.lines().map(|id| id.parse().unwrap()).collect();
    let is_loaded = || {
        aya::programs::loaded_programs()
            .flatten()
            .any(|program| ids.contains(&program.id()))
    };
    assert!(is_loaded());
    lineheat.signal(Signal::KILL);
    crate::support::wait_until("the programs are gone", || !is_loaded());
}

#[test]
fn a_full_disk_leaves_the_earlier_result_whole() {
    let sandbox = plain();
    let outcome = sandbox.sh("mkdir small; unshare -m bash -ec '
        mount -t tmpfs -o size=128k x small; run=\"lineheat -o small --json small/out.json --save small/saved -- ./p\"
        $run; cp -r small before; cat /dev/zero > small/filler || true
        $run || echo status $?; rm small/filler; diff -r before small'");
    outcome
        .prints("status 1")
        .says("No space left on device")
        .says("free some space");
}

#[test]
fn an_oversized_section_is_refused_and_the_run_goes_on() {
    let sandbox = plain();
    sandbox.sh("gcc -g -O1 -gz=zlib a.c -o bomb");
    let mut bytes = fs::read(sandbox.path("bomb")).unwrap();
    let size_field = section_offset(&bytes, ".debug_info") + 8;
    bytes[size_field..][..8].copy_from_slice(&(1u64 << 40).to_le_bytes());
    sandbox.write("bomb", bytes);
    let json = sandbox.profile("lineheat $JSON -c './p 600; ./bomb 50'");
    assert_baseline(&sandbox, &json);
    json.outcome.says("over the limit of 4096 MiB");
}

fn section_offset(elf: &[u8], name: &str) -> usize {
    use object::{Object, ObjectSection};
    let file = object::File::parse(elf).unwrap();
    let (offset, _) = file.section_by_name(name).unwrap().file_range().unwrap();
    offset as usize
}

#[test]
fn inlining_beyond_the_limit_keeps_the_line() {
    let sandbox = Sandbox::with(&["a.c"]);
    sandbox.sh("(for n in $(seq 1100); do echo \"static inline __attribute__((always_inline)) void f$n(unsigned long i) { f$((n-1))(i); }\"; done) > chain.h
                sed -i 's/^#ifdef PLACED/#define f0 step\\n#include \"chain.h\"\\n&/; s/ step(i);/ f1100(i);/' a.c; clang-19 -g a.c -o p");
    let json = sandbox.profile("lineheat $JSON -e 'timer.hz(9999)' -- ./p 1000");
    // Unoptimised, the copying of arguments down the chain takes most of the time.
    let line = sandbox.line_of("a.c", "hot line");
    let is_hot = |row: &serde_json::Value| row["line"] == line && row["function"] == "step";
    assert!(json.sum("timer.hz(9999)", is_hot) > 0, "{json}");
    json.has_share(|row| !row["line"].is_null(), 90..=100);
    json.outcome.says("inlined more than 1024 deep");
}

#[test]
fn corrupted_binaries_and_debug_files_cause_no_panic_and_no_hang() {
    let copies = corruption_rounds(150);
    let sandbox = Sandbox::built(
        "sum.cpp",
        "g++ -g -O2 sum.cpp -o whole; objcopy --only-keep-debug whole whole.debug",
    );
    sandbox.sh("objcopy --compress-debug-sections whole.debug packed.debug; strip whole -o sum; lineheat -g --save saved -- ./sum");
    let originals = ["whole", "whole.debug", "whole.debug", "packed.debug"]
        .map(|name| fs::read(sandbox.path(name)).unwrap());
    let mut random = Random::new();
    let mut annotated = 0;
    for copy in 0..copies {
        let mut bytes = originals[copy % 4].clone();
        for _ in 0..1 << random.below(9) {
            let start = random.below(bytes.len() - 8);
            let length = 1 + random.below(8);
            bytes[start..start + length].fill(random.hostile_byte());
        }
        if copy % 19 == 0 {
            bytes.truncate(random.below(bytes.len()));
        }
        sandbox.sh("rm -f sum sum.debug; strip whole -o sum");
        sandbox.write(if copy % 4 == 0 { "sum" } else { "sum.debug" }, bytes);
        let outcome = sandbox.sh("ulimit -d 2000000; timeout 60 lineheat annotate saved -p --asm");
        annotated += usize::from(outcome.stdout.contains("stl_numeric.h"));
    }
    assert!(
        annotated > copies / 5,
        "only {annotated} copies were read at all"
    );
}
