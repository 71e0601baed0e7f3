//! Tests of the rule, on made-up file systems.

use super::{FileSystem, OwnCode};
use lineheat_model::profile::example::{Example, ticks};
use std::path::{Path, PathBuf};

/// A file system that holds these files, with the directories above them. A file's text follows its path after `=`.
struct Files<'a>(&'a [&'a str]);

impl FileSystem for Files<'_> {
    fn exists(&self, path: &Path) -> bool {
        let mut files = self.0.iter().filter_map(|file| file.split('=').next());
        files.any(|file| Path::new(file).starts_with(path))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.exists(path).then(|| path.to_owned())
    }

    fn home(&self) -> Option<PathBuf> {
        Some("/me".into())
    }

    fn read_manifest(&self, path: &Path) -> Option<String> {
        let prefix = format!("{}=", path.display());
        let text = self.0.iter().find_map(|file| file.strip_prefix(&prefix))?;
        Some(text.to_owned())
    }
}

struct Found {
    own_files: Vec<String>,
    guessed_projects: Vec<PathBuf>,
}

/// In `stack`, `%` stands for an `@` in a path.
fn find(files: &[&str], working_directory: &str, stack: &str) -> Found {
    let mut profile = Example::of(&[ticks()]).add(stack, &[1]).finish();
    for file in profile.files.iter_mut() {
        file.path = file.path.to_string().replace('%', "@").into();
    }
    let own = OwnCode::find(&profile, Path::new(working_directory), &Files(files));
    let own_files = profile.files.entries().filter(|&(id, _)| own.files[id]);
    Found {
        own_files: own_files.map(|(_, file)| file.path.to_string()).collect(),
        guessed_projects: own.guessed_projects,
    }
}

#[test]
fn libraries_in_and_beside_the_project_are_not_own() {
    let files = [
        "/me/.git",
        "/me/app/.git",
        "/me/app/src/a.c",
        "/me/app/build/x",
        "/me/app/libs/fmt/.git",
        "/me/app/target/CACHEDIR.TAG",
    ];
    for library in [
        "/me/app/third_party/z/z.c",
        "/me/app/build/_deps/z/z.c",
        "/me/app/libs/fmt/format.h",
        "/me/app/src/sqlite3.c",
        "/me/app/target/out/made.rs",
        "/me/app/.venv/include/a.h",
        "/me/app/arm/usr/include/stdio.h",
        "/me/abseil/map.h",
        "/opt/sysroot/usr/include/stdio.h",
        "stdlib/random.c",
    ] {
        let stack = format!("f@{library}:1 < g@/me/app/b.c:1 < main@/me/app/src/a.c:2");
        let found = find(&files, "/me/app/build", &stack);
        assert_eq!(
            found.own_files,
            ["/me/app/src/a.c", "/me/app/b.c"],
            "{library}"
        );
        assert!(found.guessed_projects.is_empty(), "{library}");
    }
}

#[test]
fn a_program_from_elsewhere_brings_its_project() {
    let files = ["/me/app/.git", "/me/app/src/a.c", "/me/data/x"];
    let found = find(
        &files,
        "/me/data",
        "f@/me/other/b.h:1 < g@/me/app/lib/b.c:1 < main@/me/app/src/a.c:2",
    );
    assert_eq!(found.own_files, ["/me/app/src/a.c", "/me/app/lib/b.c"]);
    assert_eq!(found.guessed_projects, [Path::new("/me/app")]);
}

#[test]
fn without_its_sources_a_program_has_the_directory_of_its_main() {
    let found = find(
        &["/me/data/x"],
        "/me/data",
        "f@/build/app/vendor/z.c:1 < main@/build/app/a.c:2",
    );
    assert_eq!(found.own_files, ["/build/app/a.c"]);
    assert_eq!(found.guessed_projects, [Path::new("/build/app")]);
}

#[test]
fn an_installed_crate_is_own_and_its_dependencies_are_not() {
    let files = [
        "/me/.cargo/registry/tool/Cargo.toml",
        "/me/.cargo/registry/tool/main.rs",
        "/me/data/x",
    ];
    let stack = "f@/me/.cargo/registry/dep/lib.rs:1 < main@/me/.cargo/registry/tool/main.rs:2";
    assert_eq!(
        find(&files, "/me/data", stack).own_files,
        ["/me/.cargo/registry/tool/main.rs"]
    );
}

#[test]
fn go_is_not_own_wherever_it_is_installed() {
    let stack = "s@/me/go/src/sort/sort.go:1 < main.main@/me/a.go:2 < runtime.main@/me/go/src/runtime/proc.go:3";
    assert_eq!(find(&["/me/a.go"], "/me", stack).own_files, ["/me/a.go"]);
    let trimmed = "s@sort/sort.go:1 < main.main@app/a.go:2 < runtime.main@runtime/proc.go:3";
    assert_eq!(find(&["/me/x"], "/me", trimmed).own_files, ["app/a.go"]);
}

#[test]
fn a_drop_in_library_is_own_in_its_own_repository() {
    let found = find(
        &["/me/xxHash/.git"],
        "/me/xxHash",
        "f@/me/xxHash/xxhash.h:1 < main@/me/xxHash/a.c:1",
    );
    assert_eq!(found.own_files.len(), 2);
}

#[test]
fn a_drop_in_library_is_own_in_its_unpacked_sources() {
    for (root, manifest, is_own) in [
        ("/me/cjson-1.7.15", "Makefile", true),
        ("/me/work", "CMakeLists.txt=# Top.\nproject(cJSON C)", true),
        ("/me/work", "debian/control=Source: libcjson", true),
        ("/me/work", "CMakeLists.txt=project(shop C)", false),
    ] {
        let stack = format!("f@{root}/cJSON.c:1 < main@{root}/a.c:1");
        let found = find(&[&format!("{root}/{manifest}")], root, &stack);
        assert_eq!(found.own_files.len() == 2, is_own, "{manifest}");
    }
    let stack = "f@/me/work/cjson-1.7/cJSON.c:1 < main@/me/work/a.c:1";
    let beside_driver = find(&["/me/work/cjson-1.7/CMakeLists.txt"], "/me/work", stack);
    assert_eq!(beside_driver.own_files.len(), 2);
}

#[test]
fn a_tree_without_a_repository_is_own_from_any_of_its_directories() {
    let root = "/me/go/src/example.com/you/tool";
    for marks in [
        &["configure.ac"][..],
        &["debian/changelog"],
        &["Makefile", "cli/Makefile"],
        &[],
    ] {
        let names = marks.iter().chain(&["cli/a.c", "lib/b.c"]);
        for root in [root, "/me/tool-1.0"] {
            let files: Vec<String> = names.clone().map(|name| format!("{root}/{name}")).collect();
            let files: Vec<&str> = files.iter().map(String::as_str).collect();
            let stack = format!("f@{root}/lib/b.c:1 < main@{root}/cli/a.c:1");
            let is_one_project = !marks.is_empty() || root.contains("/src/");
            let found = find(&files, &format!("{root}/cli"), &stack);
            assert_eq!(
                found.own_files.len() == 2,
                is_one_project,
                "{root} {marks:?}"
            );
        }
    }
}

#[test]
fn a_tree_that_was_unpacked_in_a_build_directory_is_a_project_of_its_own() {
    let files = [
        "/me/app/.git",
        "/me/app/target/CACHEDIR.TAG",
        "/me/app/target/jq/configure.ac",
        "/me/app/target/jq/src/main.c",
    ];
    let stack = "f@/me/app/target/jq/vendor/z.c:1 < g@/me/app/target/jq/b.c:1 < main@/me/app/target/jq/src/main.c:1";
    assert_eq!(
        find(&files, "/me/app/target/jq", stack).own_files,
        ["/me/app/target/jq/src/main.c", "/me/app/target/jq/b.c"]
    );
}

#[test]
fn the_output_of_a_build_is_not_own() {
    for (mark, generated) in [
        ("out/CMakeCache.txt", "out/a.pb.cc"),
        ("out/CMakeCache.txt", "out/z-prefix/src/z/z.c"),
        ("out/meson-private/x", "out/p.p/a.c"),
        ("out/config.status", "out/src/parser.c"),
        (
            "target/release/.fingerprint/x",
            "target/release/build/app-1/out/a.rs",
        ),
        ("z-prefix/src/z-stamp/x", "z-prefix/src/z/z.c"),
    ] {
        let files = ["/me/app/.git", &format!("/me/app/{mark}")];
        let stack = format!("f@/me/app/{generated}:1 < main@/me/app/a.c:1");
        assert_eq!(
            find(&files, "/me/app", &stack).own_files,
            ["/me/app/a.c"],
            "{generated}"
        );
    }
}

#[test]
fn a_build_tree_outside_the_project_is_not_own_when_the_user_is_in_it() {
    let files = [
        "/me/out/CMakeCache.txt",
        "/me/out/bin/p",
        "/me/app/CMakeLists.txt",
        "/me/app/a.c",
    ];
    for directory in ["/me/out", "/me/out/bin"] {
        let found = find(
            &files,
            directory,
            "f@/me/out/bin/made.c:1 < main@/me/app/a.c:1",
        );
        assert_eq!(found.own_files, ["/me/app/a.c"]);
    }
}

#[test]
fn generated_code_is_not_own_when_no_main_is_known_and_the_user_is_elsewhere() {
    let files = [
        "/me/app/.git",
        "/me/app/target/CACHEDIR.TAG",
        "/me/app/target/out/a.rs",
        "/me/data/x",
    ];
    let found = find(
        &files,
        "/me/data",
        "f@/me/app/target/out/a.rs:1 < test@/me/app/a.rs:1",
    );
    assert_eq!(found.own_files, ["/me/app/a.rs"]);
}

#[test]
fn an_in_source_build_is_own() {
    let files = [
        "/me/app/.git",
        "/me/app/CMakeCache.txt",
        "/me/app/lib/CMakeCache.txt",
        "/me/app/lib/CMakeLists.txt",
    ];
    let found = find(
        &files,
        "/me/app",
        "f@/me/app/lib/b.c:1 < main@/me/app/a.c:1",
    );
    assert_eq!(found.own_files, ["/me/app/a.c", "/me/app/lib/b.c"]);
}

#[test]
fn a_harness_is_not_own_although_it_has_the_main() {
    for (main, mark) in [
        (
            "/me/.cargo/registry/divan/lib.rs",
            "/me/.cargo/registry/divan/Cargo.toml",
        ),
        (
            "/opt/ch/registry/src/index.crates.io-1/divan/lib.rs",
            "/opt/ch/x",
        ),
        ("/me/googletest/src/gtest_main.cc", "/me/googletest/.git"),
        (
            "/me/gb/src/benchmark_main.cc",
            "/me/gb/src/benchmark_runner.cc",
        ),
        (
            "/me/app/libs/gb/src/benchmark_main.cc",
            "/me/app/libs/gb/src/benchmark_runner.cc",
        ),
        (
            "/me/c2/src/catch2/internal/catch_main.cpp",
            "/me/c2/src/catch2/catch_session.cpp",
        ),
        ("/me/app/tests/catch_amalgamated.cpp", "/me/app/x"),
    ] {
        let files = ["/me/app/.git", "/me/app/a.c", "/me/data/x", main, mark];
        for directory in ["/me/app", "/me/data"] {
            let found = find(
                &files,
                directory,
                &format!("f@/me/app/a.c:1 < main@{main}:1"),
            );
            assert_eq!(found.own_files, ["/me/app/a.c"], "{main} from {directory}");
        }
    }
}

#[test]
fn a_harness_is_own_in_its_own_repository() {
    let files = [
        "/me/benchmark/.git",
        "/me/benchmark/src/benchmark_runner.cc",
    ];
    let main = "/me/benchmark/src/benchmark_main.cc";
    assert_eq!(
        find(&files, "/me/benchmark", &format!("main@{main}:1")).own_files,
        [main]
    );
}

#[test]
fn a_trimmed_go_test_is_own_and_its_generated_main_is_not() {
    let stack = "f@example.com/dep%v1.0.0/d.go:1 < app.Sum@app/a.go:1 < app.BenchmarkSum@app/a_test.go:1 \
        < testing.run@testing/benchmark.go:1 < main.main@_testmain.go:1";
    assert_eq!(
        find(&["/me/x"], "/me", stack).own_files,
        ["app/a_test.go", "app/a.go"]
    );
}

#[test]
fn path_dependencies_are_own_and_fetched_packages_are_not() {
    for (file, marks, is_own) in [
        (
            "/me/util/src/lib.rs",
            &["/me/util/Cargo.toml", "/me/util/.git"][..],
            true,
        ),
        (
            "/me/app/util/src/lib.rs",
            &["/me/app/util/Cargo.toml", "/me/app/util/.git"],
            true,
        ),
        ("/me/util/a/a.go", &["/me/util/go.mod"], true),
        ("/me/util/z.c", &["/me/util/Cargo.toml"], false),
        (
            "/me/vendor/util/src/lib.rs",
            &["/me/vendor/util/Cargo.toml"],
            false,
        ),
        (
            "/me/all/z/lib.rs",
            &["/me/all/z/Cargo.toml", "/me/all/z/.cargo-checksum.json"],
            false,
        ),
        (
            "/me/util/t/out/a.rs",
            &["/me/util/Cargo.toml", "/me/util/t/CACHEDIR.TAG"],
            false,
        ),
        (
            "/me/cache/z%v1.0.0/a.go",
            &["/me/cache/z@v1.0.0/go.mod"],
            false,
        ),
        (
            "/me/sdk/src/sort/a.go",
            &["/me/sdk/src/go.mod", "/me/sdk/src/runtime/proc.go"],
            false,
        ),
    ] {
        let files = [&["/me/app/.git"], marks].concat();
        let found = find(
            &files,
            "/me/app",
            &format!("f@{file}:1 < main@/me/app/a.rs:1"),
        );
        assert_eq!(found.own_files.len() == 2, is_own, "{file}");
        assert!(found.guessed_projects.is_empty(), "{file}");
    }
}

#[test]
fn without_its_sources_a_project_is_told_by_its_paths() {
    for (main, other, root) in [
        ("/ci/shop/front/main.c", "/ci/shop/libs/geo.c", "/ci/shop"),
        ("/app/cmd/tool/main.c", "/app/geo/geo.c", "/app"),
        ("/ci/shop/main.c", "/ci/zlib/z.c", "/ci/shop"),
        (
            "/home/you/src/shop/main.c",
            "/home/you/src/zlib/z.c",
            "/home/you/src/shop",
        ),
    ] {
        let found = find(
            &["/me/data/x"],
            "/me/data",
            &format!("f@{other}:1 < main@{main}:1"),
        );
        assert_eq!(found.guessed_projects, [Path::new(root)]);
        assert_eq!(
            found.own_files.len() == 2,
            other.starts_with(root),
            "{other}"
        );
    }
}

#[test]
fn without_marks_a_project_is_the_directory_that_holds_its_main_and_its_binary() {
    let stack = "f@/me/shop/lib/b.c:1 < main@/me/shop/cli/a.c:1";
    let mut profile = Example::of(&[ticks()]).add(stack, &[1]).finish();
    let disk = Files(&["/me/shop/cli/a.c", "/me/shop/lib/b.c", "/me/data/x"]);
    for (binary, own_files) in [
        ("/me/shop/p", 2),
        ("/me/shop/out/bin/p", 2),
        ("/me/shop/cli/p", 1),
        ("/me/bin/p", 1),
    ] {
        for module in profile.modules.iter_mut() {
            module.path = binary.into();
        }
        let found = OwnCode::find(&profile, Path::new("/me/data"), &disk);
        assert_eq!(
            found.files.iter().filter(|&&is_own| is_own).count(),
            own_files,
            "{binary}"
        );
    }
}
