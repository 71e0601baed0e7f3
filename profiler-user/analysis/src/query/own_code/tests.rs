//! Tests of the rule, on made-up file systems.

use super::{FileSystem, OwnCode};
use lineheat_model::profile::example::{Example, ticks};
use std::path::{Path, PathBuf};

/// A file system that holds these files, with the directories above them.
struct Files<'a>(&'a [&'a str]);

impl FileSystem for Files<'_> {
    fn exists(&self, path: &Path) -> bool {
        self.0.iter().any(|file| Path::new(file).starts_with(path))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.exists(path).then(|| path.to_owned())
    }

    fn home(&self) -> Option<PathBuf> {
        Some("/me".into())
    }
}

struct Found {
    own_files: Vec<String>,
    guessed_projects: Vec<PathBuf>,
}

fn find(files: &[&str], working_directory: &str, stack: &str) -> Found {
    let profile = Example::of(&[ticks()]).add(stack, &[1]).finish();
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
