//! `perf.data`.

use super::{assert_survives_damage, report};
use crate::support::{Json, Sandbox, assert_share, tests_path};
use serde_json::Value;

/// `$PERF` is the perf under test.
fn recorded(flags: &str, script: &str) -> Sandbox {
    let sandbox = Sandbox::built(
        "callers.c",
        &format!("gcc -g {flags} callers.c -o p -pthread"),
    );
    sandbox.sh(&with_perf(script));
    sandbox
}

fn with_perf(script: &str) -> String {
    // Into a pipe, perf would write its recording by default.
    format!("export HOME=$PWD PERF=${{LINEHEAT_TEST_PERF:-perf}}; exec > perf.log; {script}")
}

fn row<'a>(report: &'a Value, function: &str) -> &'a Value {
    let mut rows = report["rows"].as_array().unwrap().iter();
    rows.find(|row| row["function"] == function)
        .unwrap_or_else(|| panic!("no {function} in {report}"))
}

fn share(report: &Value, function: &str) -> f64 {
    row(report, function)["percent"].as_f64().unwrap()
}

/// Asserts for each event that the functions of `program`, and the kernel's hottest, have the shares that perf gives them.
#[track_caller]
fn recorded_and_agreeing(flags: &str, script: &str, program: &str) -> Sandbox {
    let by_perf = with_perf(
        "$PERF report -i perf.data --stdio --no-children --no-group --no-inline -g none --sort dso,symbol",
    );
    // perf 6.1 crashes on a few of its own files, which leaves nothing to compare with.
    let mut tries = std::iter::repeat_with(|| recorded(flags, script)).take(4);
    let sandbox = tries
        .find(|sandbox| sandbox.run(&by_perf).status == 0)
        .expect("perf cannot read its own file");
    let by_perf = sandbox.read("perf.log");
    let mut compared = 0;
    for table in by_perf
        .replace("of events '", "of event '")
        .split("of event '")
        .skip(1)
    {
        let ours = report(
            &sandbox,
            &format!(
                "perf.data --by function --metric '{}'",
                table.split('\'').next().unwrap()
            ),
        );
        for words in table
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
        {
            let [theirs, module, _, function, ..] = words[..] else {
                continue;
            };
            let Ok(theirs) = theirs.trim_end_matches('%').parse::<f64>() else {
                continue;
            };
            let share_in = |end: &str| {
                let is_there = |row: &&Value| row["module"].as_str().unwrap().ends_with(end);
                let row = ours["rows"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(is_there)
                    .find(|row| row["function"] == function);
                row.map(|row| row["percent"].as_f64().unwrap())
            };
            // A kernel's function can have several names, and a stub none.
            let share = match module {
                "[kernel.kallsyms]" if theirs > 10.0 => share_in("[kernel]"),
                _ if module == program && !function.contains(['@', '0']) => {
                    Some(share_in(&format!("/{program}")).unwrap_or(0.0))
                }
                _ => None,
            };
            assert!(
                share.is_none_or(|share| (share - theirs).abs() <= 0.1),
                "{function}: {by_perf}\n{ours}"
            );
            compared += usize::from(share.is_some());
        }
    }
    assert_ne!(compared, 0, "{by_perf}");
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
        assert!(
            on_line > 0.9 * json.share_in("file", "callers.c") && on_line > 1.0,
            "{json}"
        );
        assert!(
            !json.outcome.stderr.contains("not understood")
                && !json.outcome.stderr.contains("build-id"),
            "{json}"
        );
    }
}

#[test]
fn a_system_wide_recording_agrees_with_perf() {
    // perf joins the programs of one name, and other tests run a `p`.
    let script = "mv p wide; unshare -pf --mount-proc $PERF record --no-bpf-event -a ./wide split";
    let sandbox = recorded_and_agreeing("-O1", script, "wide");
    let json = annotated(&sandbox, "perf.data --process wide");
    assert_share(
        &json,
        json.share_on("callers.c", sandbox.line_of("callers.c", "leaf line")),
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
        let call = lines["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["line"] == line && row["function"] == "split");
        assert!(
            (55.0..90.0).contains(&call.unwrap()["percent"].as_f64().unwrap()),
            "{lines}"
        );
        assert!(share(&report(&sandbox, "perf.data --by function --total"), "main") > 90.0);
    }
}

#[test]
fn several_events_keep_their_periods_and_the_kernel_its_functions() {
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
    let sandbox = recorded(
        "-O1",
        "$PERF record -g dd if=/dev/zero of=/dev/null bs=1M count=4000",
    );
    let json = annotated(&sandbox, "perf.data");
    assert!(json.unattributed("kernel") > json.total() / 2, "{json}");
    assert!(
        share(
            &report(&sandbox, "perf.data --by function --total"),
            "vfs_read"
        ) > 50.0
    );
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
    assert_share(
        &json,
        json.share_on("callers.c", sandbox.line_of("callers.c", "leaf line")),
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
fn every_reader_takes_it() {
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
        .sh("lineheat report perf.data --to 0.2 --thread p --callers leaf")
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
        for words in rows
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
        {
            let theirs: f64 = words[column].trim_end_matches('%').parse().unwrap();
            assert!(
                theirs == 0.0 || (share(&ours, words[3]) - theirs).abs() <= 0.1,
                "{rows}{ours}"
            );
        }
    }
    assert!(rows.contains("often") && rows.contains("seldom"));
    sandbox
        .sh("lineheat annotate board/perf.data --sysroot board -p --asm")
        .prints("leaf line")
        .prints("ldr ");
    sandbox
        .sh("lineheat annotate board/perf.data")
        .says("/opt/app could not be opened");
}

#[test]
fn a_cut_file_gives_what_it_has_and_a_damaged_one_is_refused() {
    // Other tests' BPF programs would take most of each file, and another CPU's mappings could come after the cut.
    let sandbox = recorded(
        "-O1",
        r#"record="taskset -c 0 $PERF record --no-bpf-event"
        $record ./p split; $record -o - ./p split > piped; $record -F 99 --call-graph dwarf,256 -o small ./p split"#,
    );
    // After its samples, a file has the BTF of every BPF program on the machine. Its header gives the samples' length.
    for (file, length) in [
        ("perf.data", "od -An -tu8 -j48 -N8 perf.data"),
        ("piped", "stat -c %s piped"),
    ] {
        sandbox.sh(&format!(
            "head -c $(( $({length}) * 2 / 3 + 4 | 1 )) {file} > cut; head -c 60 {file} > stub"
        ));
        let whole = annotated(&sandbox, file);
        let part = annotated(&sandbox, "cut");
        assert!(
            (whole.total() / 4..whole.total()).contains(&part.total())
                && part.share_in("file", "callers.c") > 80.0,
            "{part}"
        );
        part.outcome.says("the file is cut short");
        sandbox.run("lineheat report stub").refuses(1, "cut short");
    }
    // A recording that was killed has no length.
    sandbox.sh("head -c 40001 perf.data > killed; dd if=/dev/zero of=killed bs=1 seek=48 count=8 conv=notrunc; lineheat report killed").prints("leaf line").says("cut short");
    sandbox.sh("dd if=/dev/zero of=perf.data bs=1000 seek=20 count=1 conv=notrunc; mkdir threads");
    sandbox
        .run("lineheat report perf.data")
        .refuses(1, "it is damaged");
    sandbox
        .run("lineheat report threads")
        .refuses(1, "it is a directory");
    sandbox
        .sh(r"printf '\100\0\0\0\0\0\10\0' | tr '\100' '\077' >> piped; lineheat report piped")
        .says("not understood: records of type 63 (1)");
    assert_survives_damage(&sandbox, "small");
}
