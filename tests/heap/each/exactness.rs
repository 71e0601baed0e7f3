//! Known allocations land on their lines, in each language and with each allocator.

use super::{
    super::{PRIVATE, assert_marks, attached_midway, built, linking, sandbox, total},
    HEAP,
};
use crate::support::Sandbox;

/// Builds `app` in each way, and checks it from its start, and with uprobes from midway too.
fn check(sandbox: &Sandbox, file: &str, builds: &[String]) {
    for build in builds {
        println!("{build}");
        sandbox.sh(&format!("{build} -o app"));
        assert_marks(
            sandbox,
            &sandbox.profile(&format!("{HEAP} $JSON -- ./app")),
            file,
            1,
        );
        if HEAP.ends_with("uprobe") {
            assert_marks(sandbox, &attached_midway(sandbox), file, 1);
        }
    }
}

#[test]
fn c_with_glibc() {
    let builds = [
        format!("gcc -g -O2 blocks.c {PRIVATE}"),
        format!("clang-19 -g -no-pie blocks.c {PRIVATE}"),
    ];
    check(&sandbox(&["blocks.c"]), "blocks.c", &builds);
}

#[test]
fn c_with_musl() {
    let sandbox = sandbox(&["blocks.c"]);
    sandbox.sh("cp -L /lib/ld-musl-*.so.1 lib/ld-musl.so");
    check(
        &sandbox,
        "blocks.c",
        &["musl-gcc -g -O2 blocks.c -Wl,--dynamic-linker,$PWD/lib/ld-musl.so".to_owned()],
    );
}

#[test]
fn c_and_cpp_with_jemalloc() {
    let sandbox = sandbox(&["blocks.c", "blocks.cpp"]);
    let flags = linking(&sandbox, "libjemalloc.so.2");
    check(
        &sandbox,
        "blocks.c",
        &[format!("gcc -g -O2 blocks.c {flags}")],
    );
    check(
        &sandbox,
        "blocks.cpp",
        &[format!("g++ -g -O2 blocks.cpp {flags}")],
    );
}

#[test]
fn c_and_cpp_with_mimalloc() {
    let sandbox = sandbox(&["blocks.c", "blocks.cpp"]);
    let flags = linking(&sandbox, "libmimalloc.so.2");
    check(
        &sandbox,
        "blocks.c",
        &[format!("gcc -g -O2 blocks.c {flags}")],
    );
    // Built as C, as Debian's is, mimalloc aborts where it should throw.
    check(
        &sandbox,
        "blocks.cpp",
        &[format!("g++ -g -O2 -DNEW_NEVER_THROWS blocks.cpp {flags}")],
    );
}

#[test]
fn c_and_cpp_with_tcmalloc_and_tbbmalloc() {
    let sandbox = sandbox(&["blocks.c", "blocks.cpp"]);
    let tbbmalloc = [
        linking(&sandbox, "libtbbmalloc_proxy.so.2"),
        linking(&sandbox, "libtbbmalloc.so.2"),
    ]
    .join(" ");
    for flags in [linking(&sandbox, "libtcmalloc_minimal.so.4"), tbbmalloc] {
        check(
            &sandbox,
            "blocks.c",
            &[format!("gcc -g -O2 blocks.c {flags}")],
        );
        check(
            &sandbox,
            "blocks.cpp",
            &[format!("g++ -g -O2 blocks.cpp {flags}")],
        );
    }
}

#[test]
fn cpp_through_operator_new_and_containers() {
    let builds = [
        format!("g++ -g -O2 blocks.cpp {PRIVATE}"),
        format!("g++ -g blocks.cpp {PRIVATE}"),
        format!("clang++-19 -g -O2 blocks.cpp {PRIVATE}"),
    ];
    check(&sandbox(&["blocks.cpp"]), "blocks.cpp", &builds);
}

#[test]
fn rust_through_its_shims() {
    let builds = ["", "-O"].map(|level| {
        format!("rustc --edition 2021 -g {level} blocks.rs \"-Clink-args={PRIVATE}\"")
    });
    check(&sandbox(&["blocks.rs"]), "blocks.rs", &builds);
}

#[test]
fn code_without_debuginfo_is_attributed_by_function() {
    let sandbox = sandbox(&["blocks.rs"]);
    sandbox.sh(&format!(
        "rustc --edition 2021 blocks.rs -o app \"-Clink-args={PRIVATE}\""
    ));
    let json = sandbox.profile(&format!("{HEAP} $JSON -- ./app"));
    assert_eq!(
        json.sum("allocations", |row| row["function"] == "blocks::allocate"),
        515,
        "{json}"
    );
}

#[test]
fn the_peak_is_on_the_lines_that_were_live_then() {
    let sandbox = built("blocks.c");
    let json = sandbox.profile(&format!("{HEAP} $JSON -- ./app"));
    let at_peak = |marker| {
        json.sum_on(
            "peak_bytes",
            "blocks.c",
            sandbox.line_of("blocks.c", marker),
        )
    };
    assert_eq!(
        [at_peak("at the peak"), at_peak("calloc(5, 8)")],
        [1 << 20, 40_000],
        "{json}"
    );
    assert_eq!(total(&json, "peak_bytes"), (1 << 20) + 40_000);
    json.outcome
        .says("\npeak_bytes: 1.0 MiB\n")
        .says("\ntemporary: 1,005;")
        .says("block = malloc(24);");
}
