//! The same program, through every compiler, linker and kind of debuginfo.

use super::{assert_baseline, plain};
use crate::support::Sandbox;

/// Defines a test for each recipe. A recipe builds `p`, whose profile must pass `assert_baseline` without a warning.
macro_rules! baselines {
    ($($name:ident: $recipe:expr,)*) => {$(
        #[test]
        fn $name() {
            let sandbox = Sandbox::built("a.c", &format!("CC='gcc -g -O2'; {}", $recipe));
            let json = sandbox.profile("cd bin; lineheat $JSON -- ../p");
            assert_baseline(&sandbox, &json);
            json.outcome.never_says("warning");
        }
    )*};
}

const DEAD_CODE: &str = "(echo 'void dead(void) {'; seq -f 'state += %g;' 2000; echo '}') >> a.c; GC='-O1 -ffunction-sections -Wl,--gc-sections'";
const SEPARATE: &str =
    "objcopy --only-keep-debug p p.debug; objcopy -S --add-gnu-debuglink=p.debug p";

baselines! {
    lld: "clang-19 -g -O2 -fuse-ld=lld a.c -o p",
    gcc_with_lld: "$CC -B/usr/lib/llvm-19/bin -fuse-ld=lld a.c -o p",
    mold: "$CC -fuse-ld=mold a.c -o p",
    gold: "$CC -fuse-ld=gold a.c -o p",
    fixed_addresses: "$CC -no-pie a.c -o p",
    a_distant_segment: "$CC -no-pie -DPLACED -Wl,--section-start=.hot=0x800000 a.c -o p",
    code_in_the_first_segment: "$CC -Wl,-z,noseparate-code a.c -o p",
    static_glibc: "$CC -static a.c -o p",
    static_pie: "$CC -static-pie a.c -o p",
    musl: "musl-gcc -g -O2 a.c -o p",
    unoptimised: "gcc -g a.c -o p",
    dwarf_2: "$CC -gdwarf-2 a.c -o p",
    dwarf_4: "$CC -gdwarf-4 a.c -o p",
    dwarf_64: "$CC -gdwarf64 a.c -o p",
    macros_and_type_units: "$CC -g3 -fdebug-types-section a.c -o p",
    minimal_debuginfo: "gcc -g1 -O2 a.c -o p",
    line_tables_only: "clang-19 -gline-tables-only -O2 a.c -o p",
    link_time_optimisation: "$CC -flto a.c -o p",
    thin_link_time_optimisation: "clang-19 -g -O2 -flto=thin -fuse-ld=lld a.c -o p",
    split_dwarf: "$CC -gsplit-dwarf -c a.c; gcc a.o -o p",
    split_dwarf_4: "$CC -gdwarf-4 -gsplit-dwarf -c a.c; gcc a.o -o p",
    split_dwarf_by_clang: "clang-19 -g -O2 -gsplit-dwarf -c a.c; clang-19 a.o -o p",
    packaged_split_dwarf: "clang-19 -g -O2 -gsplit-dwarf -c a.c; clang-19 a.o -o p; llvm-dwp-19 -e p -o p.dwp; rm a.dwo",
    packaged_split_dwarf_4: "$CC -gdwarf-4 -gsplit-dwarf -c a.c; gcc a.o -o p; dwp -e p; rm a.dwo",
    dwz: "$CC a.c -o p; cp p q; dwz -m c.debug -M c.debug p q",
    dwz_with_dwarf_4: "$CC -gdwarf-4 a.c -o p; cp p q; dwz -m c.debug -M c.debug p q",
    dwz_in_the_standard_form: "$CC a.c -o p; cp p q; dwz -5 -m c.debug -M c.debug p q",
    zlib: "$CC a.c -o p; objcopy --compress-debug-sections=zlib p",
    zlib_in_the_old_form: "$CC a.c -o p; objcopy --compress-debug-sections=zlib-gnu p",
    zstd: "$CC a.c -o p; objcopy --compress-debug-sections=zstd p",
    debuglink: format!("$CC a.c -o p; {SEPARATE}"),
    debuglink_in_its_directory: format!("$CC a.c -o p; {SEPARATE}; mkdir .debug; mv p.debug .debug"),
    debuglink_by_checksum: format!("$CC -Wl,--build-id=none a.c -o p; {SEPARATE}"),
    discarded_code: format!("{DEAD_CODE}; $CC $GC a.c -o p"),
    discarded_code_with_lld: format!("{DEAD_CODE}; clang-19 -g $GC -fuse-ld=lld a.c -o p"),
    discarded_code_with_gold: format!("{DEAD_CODE}; $CC $GC -fuse-ld=gold a.c -o p"),
    no_address_index: "$CC a.c -o p; objcopy -R .debug_aranges p",
    built_in_another_directory: "mkdir build; cd build; $CC ../a.c -o ../p",
}

#[test]
fn build_ids_are_neither_padded_nor_truncated() {
    let sandbox = Sandbox::with(&["a.c"]);
    for id in [
        "0011223344556600".to_owned(),
        "ab".repeat(16),
        "cd".repeat(32),
        "ef".repeat(80),
    ] {
        let json = sandbox.profile(&format!(
            "gcc -g -O2 a.c -o p -Wl,--build-id=0x{id}; lineheat $JSON -- ./p"
        ));
        assert_baseline(&sandbox, &json);
        assert_eq!(json.value["lines"][0]["build_id"], id);
        assert!(sandbox.path(&format!("profile-{id}/source")).is_dir());
    }
}

#[test]
fn programs_without_a_build_id_stay_apart_and_are_not_asked_about() {
    let sandbox = Sandbox::built(
        "a.c",
        "(echo; cat a.c) > b.c; for n in a b; do gcc -g -O2 -Wl,--build-id=none $n.c -o $n; done",
    );
    let json = sandbox.profile("cp a c; strip c; lineheat $JSON -v -c './a; ./b; ./c'");
    let line = sandbox.line_of("a.c", "hot line");
    json.has_share_on("a.c", line, 20..=45);
    json.has_share_on("b.c", line + 1, 20..=45);
    // The log has a line about the search for the stripped program's debuginfo.
    json.outcome.says("of c:");
    for line in json.outcome.stderr.lines() {
        assert!(
            !(line.contains("of c:") && line.contains("debuginfod")),
            "{json}"
        );
    }
}

#[test]
fn without_its_split_debuginfo_only_inlining_is_lost() {
    let sandbox = Sandbox::built(
        "a.c",
        "gcc -g -O2 -gsplit-dwarf -c a.c; gcc a.o -o p; rm a.dwo",
    );
    let json = sandbox.profile("lineheat $JSON -- ./p");
    json.has_share_on("a.c", sandbox.line_of("a.c", "hot line"), 65..=100);
    json.has_share_in("function", "hot", 90..=100);
    json.outcome.says("a.dwo is missing");
}

#[test]
fn without_its_dwz_supplement_no_name_is_invented() {
    let sandbox = Sandbox::built(
        "a.c",
        "gcc -g -O2 a.c -o p; cp p q; dwz -m c.debug -M c.debug p q; rm c.debug",
    );
    let json = sandbox.profile("lineheat $JSON -- ./p");
    json.has_share_on("a.c", sandbox.line_of("a.c", "hot line"), 65..=100);
    let is_true = |row: &serde_json::Value| {
        ["step", "hot", "[unknown]"]
            .iter()
            .any(|name| row["function"] == *name)
    };
    json.has_share(is_true, 90..=100);
    json.outcome.says("supplement c.debug is missing");
}

#[test]
fn another_builds_debug_file_is_refused() {
    for build_id in ["sha1", "none"] {
        let other = "gcc -g -O1 a.c -o q; objcopy --only-keep-debug q p.debug";
        let sandbox = Sandbox::built(
            "a.c",
            &format!("gcc -g -O2 -Wl,--build-id={build_id} a.c -o p; {SEPARATE}; {other}"),
        );
        let json = sandbox.profile("lineheat $JSON -- ./p");
        json.has_share_in("file", "a.c", 0..=0);
        json.outcome.says("belongs to another build");
    }
}

#[test]
fn a_debug_directory_is_searched_by_build_id() {
    let sandbox = plain();
    sandbox.sh(
        "id=$(readelf -n p | sed -n 's/.*Build ID: //p'); mkdir -p d/.build-id/${id:0:2}
                objcopy --only-keep-debug p d/.build-id/${id:0:2}/${id:2}.debug; strip p",
    );
    assert_baseline(
        &sandbox,
        &sandbox.profile("lineheat $JSON --debug-dir d -- ./p"),
    );
}

#[test]
fn mini_debuginfo_gives_names_and_no_lines() {
    let sandbox = plain();
    sandbox.sh("objcopy --only-keep-debug p m; objcopy -S -K hot -K main m; xz m; objcopy -S --add-section .gnu_debugdata=m.xz p");
    let json = sandbox.profile("lineheat $JSON -v -- ./p");
    json.has_share(
        |row| row["function"] == "hot" && row["line"].is_null(),
        90..=100,
    );
    json.outcome
        .says("debuginfo of p: not at /usr/lib/debug/.build-id/");
}

#[test]
fn a_binary_without_debuginfo_keeps_its_hits_and_costs_others_nothing() {
    let sandbox = plain();
    let json = sandbox.profile("gcc -O2 a.c -o bare; lineheat $JSON -c './p; ./bare'");
    json.has_share_in("file", "a.c", 35..=65);
    json.outcome
        .prints("with unknown source")
        .says("bare has no debuginfo")
        .says("build it with -g, or set DEBUGINFOD_URLS");
    sandbox.sh("grep -E '^[0-9]{7} \\(no debuginfo\\) hot$' profile-*/unknown-source.txt");
}
