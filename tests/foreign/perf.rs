//! Reading `perf.data`, against what `perf report` makes of the same file.

use super::{assert_survives_damage, report};
use crate::support::{Json, Sandbox, tests_path};
use serde_json::Value;
use std::fs;

/// Both tools round their percentages.
const TOLERANCE: f64 = 0.1;
/// Only kernel functions above this percentage are compared, since lesser ones may be in modules or in BPF programs.
const HOT_IN_KERNEL: f64 = 10.0;
/// The offsets in a file's header of the position and of the length of its records.
const DATA_OFFSET_FIELD: usize = 40;
const DATA_LENGTH_FIELD: usize = 48;

/// Builds `callers.c` as `p` with the compiler's `flags`, and runs `script`, in which `$PERF` is perf.
fn recorded(flags: &str, script: &str) -> Sandbox {
    let sandbox = Sandbox::built(
        "callers.c",
        &format!("gcc -g {flags} callers.c -o p -pthread"),
    );
    sandbox.sh(&with_perf(script));
    sandbox
}

/// Defines `$PERF` for a script, and sends its standard output to `perf.log`.
///
/// With CAP_SYS_ADMIN, perf 6.1 lists every BPF program on the machine in its file, even with `--no-bpf-event`.
/// The file's layout would then depend on the tests that run beside this one, so perf goes without that capability.
fn with_perf(script: &str) -> String {
    let perf = "setpriv --bounding-set=-sys_admin ${LINEHEAT_TEST_PERF:-perf}";
    // When its standard output is a pipe, perf writes the recording there by default.
    format!("export HOME=$PWD PERF=\"{perf}\"; exec > perf.log; {script}")
}

#[track_caller]
fn share(report: &Value, function: &str) -> f64 {
    let rows = report["rows"].as_array().unwrap();
    match rows.iter().find(|row| row["function"] == function) {
        Some(row) => row["percent"].as_f64().unwrap(),
        None => panic!("no {function} in {report}"),
    }
}

/// A row of `perf report --sort dso,symbol`.
#[derive(Debug)]
struct PerfRow {
    event: String,
    percent: f64,
    module: String,
    function: String,
}

fn perf_report(sandbox: &Sandbox) -> Vec<PerfRow> {
    sandbox.sh(&with_perf("$PERF report -i perf.data --stdio --no-children --no-group --no-inline -g none --sort dso,symbol"));
    let mut rows = Vec::new();
    let mut event = "";
    let text = sandbox.read("perf.log");
    for line in text.lines() {
        if line.starts_with("# Samples:") {
            event = line.split('\'').nth(1).unwrap();
        }
        let words: Vec<&str> = line.split_whitespace().collect();
        if let [percent, module, _, function, ..] = words[..]
            && let Ok(percent) = percent.trim_end_matches('%').parse()
        {
            rows.push(PerfRow {
                event: event.to_owned(),
                percent,
                module: module.to_owned(),
                function: function.to_owned(),
            });
        }
    }
    rows
}

/// Returns every name that the kernel has for the address of `function`. The two tools may choose different ones.
fn kernel_aliases(function: &str) -> Vec<String> {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    let name_in = |line: &str| line.split_whitespace().nth(2).unwrap().to_owned();
    let Some(found) = symbols.lines().find(|line| name_in(line) == function) else {
        panic!("the kernel has no {function}");
    };
    let (address, _) = found.split_once(' ').unwrap();
    symbols
        .lines()
        .filter(|line| line.starts_with(address))
        .map(name_in)
        .collect()
}

/// Asserts that lineheat's report `ours` has the function of perf's row, under one of `names`, with the same share.
#[track_caller]
fn assert_same_share(theirs: &PerfRow, ours: &Value, module: &str, names: &[String]) {
    let is_the_function = |row: &&Value| {
        row["module"].as_str().unwrap().ends_with(module)
            && names.iter().any(|name| row["function"] == *name)
    };
    let Some(row) = ours["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_the_function)
    else {
        panic!("{theirs:?} is missing from {ours}");
    };
    let difference = row["percent"].as_f64().unwrap() - theirs.percent;
    assert!(
        difference.abs() <= TOLERANCE,
        "{theirs:?} differs from {row}"
    );
}

/// The numbers of functions that were compared with perf's.
struct Compared {
    in_program: usize,
    in_kernel: usize,
}

/// Asserts for each event that the functions of `program`, and the kernel's hottest, have the shares that perf gives them.
#[track_caller]
fn compare_with_perf(sandbox: &Sandbox, program: &str) -> Compared {
    let mut compared = Compared {
        in_program: 0,
        in_kernel: 0,
    };
    for rows in perf_report(sandbox).chunk_by(|one, next| one.event == next.event) {
        let ours = report(
            sandbox,
            &format!("perf.data --by function --metric '{}'", rows[0].event),
        );
        for theirs in rows {
            // The tools spell PLT stubs and bare addresses differently.
            let has_symbol = !theirs.function.contains('@') && !theirs.function.starts_with('0');
            if theirs.module == "[kernel.kallsyms]" && theirs.percent > HOT_IN_KERNEL {
                assert_same_share(theirs, &ours, "[kernel]", &kernel_aliases(&theirs.function));
                compared.in_kernel += 1;
            } else if theirs.module == program && has_symbol && theirs.percent > TOLERANCE {
                assert_same_share(
                    theirs,
                    &ours,
                    &format!("/{program}"),
                    std::slice::from_ref(&theirs.function),
                );
                compared.in_program += 1;
            }
        }
    }
    compared
}

#[track_caller]
fn recorded_and_agreeing(flags: &str, script: &str, program: &str) -> Sandbox {
    let sandbox = recorded(flags, script);
    assert_ne!(
        compare_with_perf(&sandbox, program).in_program,
        0,
        "{}",
        sandbox.read("perf.log")
    );
    sandbox
}

fn annotated(sandbox: &Sandbox, arguments: &str) -> Json {
    sandbox.profile(&format!("lineheat annotate $JSON {arguments}"))
}

#[test]
fn plain_compressed_and_piped_recordings_agree_with_perf() {
    for script in [
        "$PERF record ./p split",
        "$PERF record -z -m 16 -F 9000 ./p thread",
        "$PERF record -o - ./p split > perf.data",
        "$PERF record -z -o - --buildid-mmap ./p split > perf.data",
    ] {
        let sandbox = recorded_and_agreeing("-O1", script, "p");
        let json = annotated(&sandbox, "perf.data");
        let on_line = json.share_on("callers.c", sandbox.line_of("callers.c", "leaf line"));
        assert!(on_line > 0.9 * json.share_in("file", "callers.c"), "{json}");
        assert!(on_line > 1.0, "{json}");
        json.outcome
            .never_says("not understood")
            .never_says("build-id");
    }
}

#[test]
fn a_system_wide_recording_agrees_with_perf() {
    // perf joins the programs of one name, and other tests run a `p`.
    let script = "mv p wide; unshare -pf --mount-proc $PERF record --no-bpf-event -a ./wide split";
    let sandbox = recorded_and_agreeing("-O1", script, "wide");
    let json = annotated(&sandbox, "perf.data --process wide");
    json.has_share_on(
        "callers.c",
        sandbox.line_of("callers.c", "leaf line"),
        70..=100,
    );
}

#[test]
fn stacks_by_frame_pointers_or_dwarf_have_their_callers() {
    for (flags, how) in [
        ("-O0", "-g"),
        ("-O2 -fomit-frame-pointer", "--call-graph dwarf"),
        ("-O2", "-z --call-graph dwarf -o - > perf.data"),
    ] {
        let sandbox =
            recorded_and_agreeing(flags, &format!("$PERF record -F 999 {how} ./p split"), "p");
        let lines = report(&sandbox, "perf.data --total");
        let line = sandbox.line_of("callers.c", "three quarters");
        let rows = lines["rows"].as_array().unwrap();
        let call = rows
            .iter()
            .find(|row| row["line"] == line && row["function"] == "split")
            .unwrap();
        assert!(
            (55.0..90.0).contains(&call["percent"].as_f64().unwrap()),
            "{lines}"
        );
        let functions = report(&sandbox, "perf.data --by function --total");
        assert!(share(&functions, "main") > 90.0, "{functions}");
    }
}

#[test]
fn several_events_keep_their_periods() {
    for events in [
        "-e cpu-clock,page-faults -g",
        "-e '{cpu-clock,page-faults}:S' --no-inherit",
        "-e task-clock/period=500000/,page-faults/period=3/",
    ] {
        let sandbox = recorded_and_agreeing(
            "-O1",
            &format!("$PERF record {events} sh -c 'exec ./p signal'"),
            "p",
        );
        let json = annotated(&sandbox, "perf.data");
        assert_eq!(json.value["metrics"].as_array().unwrap().len(), 2, "{json}");
    }
}

#[test]
fn kernel_functions_agree_with_perf() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh(&with_perf(
        "$PERF record -g dd if=/dev/zero of=/dev/null bs=1M count=4000",
    ));
    assert_ne!(
        compare_with_perf(&sandbox, "dd").in_kernel,
        0,
        "{}",
        sandbox.read("perf.log")
    );
    let json = annotated(&sandbox, "perf.data");
    assert!(json.unattributed("kernel") > json.total() / 2, "{json}");
    let functions = report(&sandbox, "perf.data --by function --total");
    assert!(share(&functions, "vfs_read") > 50.0, "{functions}");
    let in_kernel = json.unattributed("kernel");
    let heading = sandbox.sh("lineheat report perf.data | tr -d ,");
    heading.prints(&format!("in user code {in_kernel} in the kernel"));
}

#[test]
fn a_rebuilt_program_is_found_in_the_cache_or_else_has_no_lines() {
    let sandbox = recorded(
        "-O1",
        "$PERF record ./p split; $PERF record -o - ./p split > piped; sleep 0.05",
    );
    sandbox.sh("gcc -g -O0 callers.c -o p -pthread");
    let json = annotated(&sandbox, "perf.data");
    json.has_share_on(
        "callers.c",
        sandbox.line_of("callers.c", "leaf line"),
        80..=100,
    );
    sandbox.sh("rm -r .debug");
    for (file, message) in [
        ("perf.data", "could not be opened"),
        ("piped", "p is newer than the recording"),
    ] {
        let json = annotated(&sandbox, file);
        assert_eq!(json.share_in("file", "callers.c"), 0.0, "{json}");
        json.outcome.says(message);
    }
}

#[test]
fn every_reader_takes_perf_data() {
    let sandbox = recorded(
        "-O0",
        "$PERF record -g ./p split; $PERF record -g -o other ./p recursion; cp perf.data copy",
    );
    sandbox
        .sh("lineheat view perf.data; test -s perf.data.html; lineheat diff perf.data other")
        .prints("-clock");
    sandbox
        .sh("lineheat export perf.data --format folded -o -")
        .prints("main;split;leaf ");
    sandbox
        .sh("lineheat report perf.data --to 60 --thread p --callers leaf")
        .prints("split");
    sandbox.sh(&with_perf(
        "$PERF record -o - ./p split | lineheat report - | grep 'leaf line'",
    ));
    sandbox
        .run("lineheat annotate perf.data --save perf.data")
        .refuses(2, "the profile");
    sandbox.sh("lineheat merge perf.data other -o both; cmp perf.data copy; rm -r p callers.c .debug; lineheat report both").prints("leaf line");
}

#[test]
fn another_architecture_is_unwound_and_found_under_its_sysroot() {
    let sandbox = Sandbox::with(&[]);
    let board = tests_path("foreign/board");
    sandbox.sh(&format!("cp -r '{}' board", board.display()));
    let rows = sandbox.read("board/report.txt");
    for (column, flag) in ["--total", ""].into_iter().enumerate() {
        let ours = report(
            &sandbox,
            &format!("board/perf.data --sysroot board --by function {flag}"),
        );
        for row in rows.lines() {
            let words: Vec<&str> = row.split_whitespace().collect();
            let theirs: f64 = words[column].trim_end_matches('%').parse().unwrap();
            assert!(
                theirs == 0.0 || (share(&ours, words[3]) - theirs).abs() <= TOLERANCE,
                "{rows}{ours}"
            );
        }
    }
    assert!(rows.contains("often"));
    assert!(rows.contains("seldom"));
    sandbox
        .sh("lineheat annotate board/perf.data --sysroot board -p --asm")
        .prints("leaf line")
        .prints("ldr ");
    sandbox
        .sh("lineheat annotate board/perf.data")
        .says("/opt/app could not be opened");
}

fn header_field(file: &[u8], offset: usize) -> usize {
    u64::from_le_bytes(file[offset..offset + 8].try_into().unwrap()) as usize
}

/// Returns a position two thirds through a file's records. The position is odd, so it is inside a record.
fn inside_the_records(file: &[u8]) -> usize {
    let start = header_field(file, DATA_OFFSET_FIELD);
    let length = header_field(file, DATA_LENGTH_FIELD);
    (start + length * 2 / 3) | 1
}

#[test]
fn a_truncated_file_gives_the_samples_that_it_has() {
    // perf writes the records of one CPU after another's, so on two CPUs the mappings could be in the part that is lost.
    let sandbox = recorded(
        "-O1",
        "taskset -c 0 $PERF record ./p split; taskset -c 0 $PERF record -o - ./p split > piped",
    );
    let file = fs::read(sandbox.path("perf.data")).unwrap();
    let piped = fs::read(sandbox.path("piped")).unwrap();
    // perf fills in the length last, so a recording that was killed has none.
    let mut killed = file.clone();
    killed[DATA_LENGTH_FIELD..DATA_LENGTH_FIELD + 8].fill(0);

    for (original, truncated) in [
        ("perf.data", &file[..inside_the_records(&file)]),
        ("perf.data", &killed[..inside_the_records(&file)]),
        ("piped", &piped[..(piped.len() * 2 / 3) | 1]),
    ] {
        let whole = annotated(&sandbox, original);
        sandbox.write("part", truncated);
        let part = annotated(&sandbox, "part");
        assert!(
            (whole.total() / 4..whole.total()).contains(&part.total()),
            "{part}"
        );
        part.has_share_on(
            "callers.c",
            sandbox.line_of("callers.c", "leaf line"),
            80..=100,
        );
        part.outcome.says("the file is cut short");

        sandbox.write("stub", &truncated[..60]);
        sandbox.run("lineheat report stub").refuses(1, "cut short");
    }
}

#[test]
fn a_damaged_file_is_refused() {
    let sandbox = Sandbox::with(&[]);
    let mut file = fs::read(tests_path("foreign/board/perf.data")).unwrap();
    let first_record = header_field(&file, DATA_OFFSET_FIELD);
    file[first_record..first_record + 8].fill(0);
    sandbox.write("perf.data", file);
    sandbox
        .run("lineheat report perf.data")
        .refuses(1, "it is damaged");
    sandbox
        .run("mkdir threads; lineheat report threads")
        .refuses(1, "it is a directory");
}

#[test]
fn a_record_of_an_unknown_type_is_skipped_and_reported() {
    let sandbox = recorded("-O1", "$PERF record -o - true > piped");
    let mut piped = fs::read(sandbox.path("piped")).unwrap();
    // A record's header is its type in four bytes, flags in two, and its size in two.
    piped.extend([63, 0, 0, 0, 0, 0, 8, 0]);
    sandbox.write("piped", piped);
    sandbox
        .sh("lineheat report piped")
        .says("not understood: records of type 63 (1)");
}

#[test]
fn random_damage_causes_no_crash() {
    let sandbox = recorded("-O1", "$PERF record -F 99 --call-graph dwarf,256 ./p split");
    assert_survives_damage(&sandbox, "perf.data");
}
