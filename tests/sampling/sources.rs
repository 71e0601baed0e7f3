//! Sources that have moved, changed, or are not what they claim.

use super::{assert_baseline, plain};
use crate::support::Sandbox;
use bstr::ByteSlice;
use std::fs;

#[test]
fn moved_sources_are_listed_and_can_be_found() {
    for (prefix, sought) in [("/gone", "/gone/src/b.c"), (".", "src/b.c")] {
        let build = format!(
            "mkdir -p root/src root/build; cp a.c root/src/b.c; cd root/build; gcc -g -O2 -fdebug-prefix-map=${{PWD%/*}}={prefix} ../src/b.c -o ../../p"
        );
        let sandbox = Sandbox::built("a.c", &build);
        let json = sandbox.profile("lineheat $JSON -- ./p");
        json.has_share(
            |row| row["file"] == sought && row["source"] == "missing",
            90..=100,
        );
        json.outcome
            .says(sought)
            .says("pass --source-dir or --path-map");
        sandbox.sh(&format!(
            "grep ' {sought}:{} step$' profile-*/unknown-source.txt",
            sandbox.line_of("a.c", "hot line")
        ));

        assert_baseline(
            &sandbox,
            &sandbox.profile(&format!("lineheat $JSON --path-map {prefix}=root -- ./p")),
        );
        assert_baseline(
            &sandbox,
            &sandbox.profile("lineheat $JSON --source-dir root -- ./p"),
        );
    }
}

#[test]
fn debians_libc_is_annotated_from_its_source_package() {
    let sandbox = Sandbox::with(&[]);
    // If the archive is missing, the command `glibc-source` is not found, which names the prerequisite.
    sandbox.sh(
        "tar xf /usr/src/glibc/glibc-*.tar.xz --wildcards 'glibc-*/stdlib/rand*.c' || glibc-source",
    );
    let json = sandbox.profile(
        "lineheat $JSON -e 'timer.hz(4999)' -w 1 --source-dir glibc-* -c 'stress -t 1 --cpu 1'",
    );
    json.has_share(
        |row| row["file"] == "stdlib/random.c" && row["source"] == "local",
        10..=100,
    );
    sandbox.sh("grep -E '^[0-9]{7} .*lock' profile-*/source/stdlib/random.c");
    json.outcome.prints("with unknown source");
}

#[test]
fn bytes_come_back_unchanged_with_the_count_on_the_compilers_line() {
    for (name, make) in [
        ("crlf.c", r"sed 's/$/\r/' a.c"),
        ("cr.c", r"tr '\n' '\r' < a.c"),
        ("bom.c", r"printf '\357\273\277'; cat a.c"),
        (r"caf\351.c", r"printf '/* caf\351 */\r\n'; cat a.c"),
        ("form feed é.c", r"printf '\f\n/* \f \v */\n'; cat a.c"),
        ("unended.c", r"head -c -1 a.c"),
    ] {
        let sandbox = Sandbox::built(
            "a.c",
            &format!("N=$(printf '{name}'); ({make}) > \"$N\"; gcc -g -O2 \"$N\" -o p"),
        );
        sandbox.sh(&format!(
            "N=$(printf '{name}'); lineheat -- ./p; cp \"$N\" source; cp profile-*/source/\"$PWD/$N\" listing"
        ));
        let [source, listing] =
            ["source", "listing"].map(|file| fs::read(sandbox.path(file)).unwrap());
        let ending = if name == "cr.c" { b'\r' } else { b'\n' };
        let lines: Vec<&[u8]> = listing.split_inclusive(|&byte| byte == ending).collect();
        assert_eq!(
            lines
                .iter()
                .flat_map(|line| &line[8..])
                .copied()
                .collect::<Vec<u8>>(),
            source,
            "{name}"
        );
        assert!(
            lines.iter().max().unwrap().contains_str("hot line"),
            "{name}"
        );
    }
}

#[test]
fn an_edited_source_is_stale() {
    for compiler in ["gcc", "clang-19"] {
        let sandbox = Sandbox::built(
            "a.c",
            &format!("{compiler} -g -O2 a.c -o p; sleep 0.05; sed -i '1i /* new */' a.c"),
        );
        let json = sandbox.profile("lineheat $JSON -- ./p");
        json.has_share_in("source", "stale", 90..=100);
        json.outcome.says("a.c is stale");
    }
}

#[test]
fn a_source_that_was_only_touched_gets_a_note_and_no_warning() {
    let outcome =
        Sandbox::built("a.c", "gcc -g -O2 a.c -o p; touch -d tomorrow a.c").sh("lineheat -- ./p");
    outcome
        .says("a.c may be stale: it is newer than the build")
        .never_says("warning");
}

#[test]
fn a_source_behind_a_link_has_its_real_path() {
    for (build, directory) in [
        (
            "ln -s real/build link; cd link; gcc -g -O2 ../app/a.c -o p",
            "real/app",
        ),
        (
            "ln -s real/app link; gcc -g -O2 $PWD/link/a.c -o real/build/p",
            "real/app",
        ),
        (
            "gcc -g -O2 -fdebug-prefix-map=$PWD=/proc/self/cwd real/app/a.c -o real/build/p",
            "real",
        ),
    ] {
        let sandbox = Sandbox::built(
            "a.c",
            &format!("mkdir -p real/app real/build; cp a.c real/app; {build}"),
        );
        let json = sandbox.profile(&format!(
            "lineheat $JSON --focus {directory} -- real/build/p"
        ));
        let line = sandbox.line_of("a.c", "hot line");
        let file = json.rows().find(|row| row["line"] == line).unwrap()["file"]
            .as_str()
            .unwrap();
        assert!(std::fs::exists(file).unwrap(), "{json}");
        json.outcome.never_says("warning");
    }
}

#[test]
fn a_checksum_outranks_the_clock() {
    let sandbox = Sandbox::built("a.c", "clang-19 -g -O2 a.c -o p; touch -d tomorrow a.c");
    assert_baseline(&sandbox, &sandbox.profile("lineheat $JSON -- ./p"));
}

#[test]
fn hits_beyond_the_end_of_a_stale_file_are_shown() {
    plain()
        .sh("echo > a.c; lineheat -p -- ./p")
        .prints("is beyond the end of this file");
}

#[test]
fn hostile_paths_read_and_write_nothing_they_should_not() {
    let long = "x".repeat(300);
    for (path, make, has_text) in [
        ("../../../../x.c", "cp a.c x.c", true),
        ("/dev/zero", "", false),
        ("fifo", "mkfifo fifo", false),
        (&format!("{long}/y.c"), "cp a.c y.c", true),
        (&long, "", false),
        ("huge.c", "truncate -s 1G huge.c", false),
    ] {
        let build = format!(
            "{make}\n(echo '#line 1 \"{path}\"'; cat a.c) > b.c; gcc -g -O2 -fdebug-prefix-map=$PWD=. b.c -o p"
        );
        let sandbox = Sandbox::built("a.c", &build);
        let json = sandbox.profile("lineheat $JSON -o out/deep --source-dir . -- ./p");
        json.has_share_in(
            "source",
            if has_text { "local" } else { "missing" },
            90..=100,
        );
        json.has_share_in("file", path, 90..=100);
        let written = sandbox.sh("find out -type f").stdout;
        assert!(
            written
                .lines()
                .all(|file| file.starts_with("out/deep/profile-")),
            "{written}"
        );
        assert_eq!(
            written.contains("/source/dotdot/dotdot/dotdot/dotdot/x.c"),
            path.starts_with("..")
        );
        assert_eq!(
            json.outcome.stderr.contains("over the limit of 64 MiB"),
            path == "huge.c"
        );
    }
}
