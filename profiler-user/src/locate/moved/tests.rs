//! Tests of the search for moved sources, on small trees in a temporary directory.

use super::{MovedSources, ProjectIndexes};
use crate::locate::{SearchPaths, snapshots::Snapshots, trust::TrustedDirectories};
use lineheat_model::profile::{
    Profile,
    example::{Example, ticks},
    path,
};
use md5::{Digest, Md5};
use std::{fs, path::PathBuf};
use tempfile::TempDir;

/// A directory tree, with a profile in which each function is one line long.
struct Tree {
    _directory: TempDir,
    top: PathBuf,
    profile: Profile,
    is_from_elsewhere: bool,
}

impl Tree {
    /// `stack` is spelt as for [`Example::stack`], but with `%` for an `@` in a path.
    fn new(binary: &str, stack: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("moved").tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        let mut profile = Example::of(&[ticks()]).add(stack, &[1]).finish();
        for module in profile.modules.iter_mut() {
            module.path = path::from_path(&top.join(binary));
        }
        for file in profile.files.iter_mut() {
            file.path = file.path.to_string().replace('%', "@").into();
        }
        for frame in profile
            .locations
            .iter()
            .flat_map(|location| &location.frames)
        {
            profile.functions[frame.function.unwrap()].start_line = frame.line;
        }
        let tree = Self {
            _directory: directory,
            top,
            profile,
            is_from_elsewhere: false,
        };
        tree.with(binary, "")
    }

    fn with(self, file: &str, text: &str) -> Self {
        let path = self.top.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    /// Returns `RECORDED -> LOCAL` for each source that is found, in alphabetical order.
    fn found_from(&self, working_directory: &str) -> Vec<String> {
        let working_directory = self.top.join(working_directory);
        let trusted = TrustedDirectories::new(&SearchPaths::default(), Some(&working_directory));
        let search = MovedSources {
            profile: &self.profile,
            snapshots: &Snapshots::default(),
            indexes: &ProjectIndexes::default(),
            working_directory: &working_directory,
            project: &working_directory,
            trusted: self.is_from_elsewhere.then_some(&trusted),
        };
        let files: Vec<_> = self.profile.files.entries().map(|(id, _)| id).collect();
        let mut found = Vec::new();
        for (id, source) in search.find(&files) {
            let recorded = source
                .corrected_path
                .as_ref()
                .unwrap_or(&self.profile.files[id].path);
            let local = source.path.strip_prefix(&self.top).unwrap().display();
            found.push(format!("{recorded} -> {local}"));
        }
        found.sort();
        found
    }
}

const MAIN: &str = "int main() {}\n";
const AREA: &str = "\nint area() {}\n";
const NOTHING: [&str; 0] = [];

/// Makes a repository `app` with `main` in one directory and `area` in another.
fn app(main: &str, area: &str) -> Tree {
    Tree::new("app/build/p", &format!("area@{area}:2 < main@{main}:1"))
        .with("app/.git", "")
        .with("app/src/main.c", MAIN)
        .with("app/lib/geo.c", AREA)
        .with("data/input", "")
}

#[test]
fn every_kind_of_prefix_is_found_from_inside_and_outside_the_project() {
    for prefix in [
        "/build/shop/",
        "/",
        "",
        "../",
        "shop-1.0/",
        "/proc/self/cwd/",
    ] {
        let main = format!("{prefix}src/main.c");
        let area = format!("{prefix}lib/geo.c");
        let expected = [
            format!("{area} -> app/lib/geo.c"),
            format!("{main} -> app/src/main.c"),
        ];
        for directory in ["app", "app/build", "app/lib", "data"] {
            assert_eq!(
                app(&main, &area).found_from(directory),
                expected,
                "{directory}"
            );
        }
    }
}

#[test]
fn a_build_directory_before_a_relative_path_is_dropped() {
    let tree = app("build/src/main.c", "build/lib/lib/geo.c").with("app/build/lib/geo.o", "");
    assert_eq!(
        tree.found_from("app"),
        ["lib/geo.c -> app/lib/geo.c", "src/main.c -> app/src/main.c"]
    );
}

#[test]
fn an_installed_binary_has_its_sources_in_the_users_project() {
    let mut tree = Tree::new("opt/p", "area@/ci/lib/geo.c:2")
        .with("app/lib/geo.c", AREA)
        .with("data/input", "");
    assert_eq!(tree.found_from("app"), ["/ci/lib/geo.c -> app/lib/geo.c"]);
    assert_eq!(tree.found_from("data"), NOTHING);
    for (binary, expected) in [("/usr/bin/p", 1), ("/usr/lib/libz.so", 0)] {
        for module in tree.profile.modules.iter_mut() {
            module.path = binary.into();
        }
        assert_eq!(tree.found_from("app").len(), expected, "{binary}");
    }
}

#[test]
fn a_project_without_marks_is_found_from_its_build_directory() {
    let tree = Tree::new("app/out/bin/p", "area@/ci/lib/geo.c:2").with("app/lib/geo.c", AREA);
    assert_eq!(
        tree.found_from("app/out/bin"),
        ["/ci/lib/geo.c -> app/lib/geo.c"]
    );
}

#[test]
fn the_checkout_that_holds_the_binary_comes_first() {
    let tree = app("/ci/src/main.c", "/ci/lib/geo.c")
        .with("other/src/main.c", MAIN)
        .with("other/lib/geo.c", AREA);
    assert_eq!(
        tree.found_from("other"),
        [
            "/ci/lib/geo.c -> app/lib/geo.c",
            "/ci/src/main.c -> app/src/main.c"
        ]
    );
}

#[test]
fn cmake_leads_from_its_build_tree_to_the_sources() {
    let tree = Tree::new("out/bin/p", "area@/ci/lib/geo.c:2").with("app/lib/geo.c", AREA);
    let cache = format!("CMAKE_HOME_DIRECTORY:INTERNAL={}/app\n", tree.top.display());
    assert_eq!(
        tree.with("out/CMakeCache.txt", &cache).found_from("out"),
        ["/ci/lib/geo.c -> app/lib/geo.c"]
    );
}

#[test]
fn a_namesake_is_not_taken() {
    for text in [
        "\nint volume() {}\n",
        "int area();\nint x;\nint area() {}\n",
        "",
    ] {
        let tree = Tree::new("app/p", "area@/ci/lib/geo.c:2").with("app/lib/geo.c", text);
        assert_eq!(tree.found_from("app"), NOTHING, "{text}");
    }
    // This library was built apart, and has the same relative path as a file of the project.
    let tree = Tree::new("app/p", "inflate@lib/geo.c:2 < main@main.c:1")
        .with("app/main.c", MAIN)
        .with("app/lib/geo.c", AREA);
    assert_eq!(tree.found_from("app"), ["main.c -> app/main.c"]);
}

#[test]
fn a_copy_does_not_stand_for_a_deleted_source() {
    let mut tree = Tree::new("app/p", "area@geo.c:2").with("app/geo.c", AREA);
    for file in tree.profile.files.iter_mut() {
        file.path = path::from_path(&tree.top.join("app/lib/geo.c"));
    }
    assert_eq!(tree.found_from("app").len(), 1);
    assert_eq!(tree.with("app/lib/other.c", "").found_from("app"), NOTHING);
}

#[test]
fn a_main_on_the_same_line_does_not_make_another_project_the_right_one() {
    let tree = Tree::new("app/p", "area@/ci/lib/geo.c:2 < main@/ci/src/main.c:1");
    assert_eq!(tree.with("app/src/main.c", MAIN).found_from("app"), NOTHING);
}

#[test]
fn a_macro_may_stand_for_a_function() {
    let found_in = |text| {
        let tree = Tree::new("app/p", "TestBody@/ci/a_test.cc:2");
        tree.with("app/a_test.cc", text).found_from("app").len()
    };
    assert_eq!(found_in("\nTEST(Grid, Fill) {}\n"), 1);
    assert_eq!(found_in("TEST(Grid, Fill) {\n  fill();\n}\n"), 0);
}

#[test]
fn a_checksum_outranks_the_names() {
    let mut tree = Tree::new("app/p", "area@/ci/lib/geo.c:2")
        .with("app/.git", "")
        .with("app/lib/geo.c", AREA)
        .with("app/new/geo.c", "\nAREA\n");
    for file in tree.profile.files.iter_mut() {
        file.md5 = Some(Md5::digest("\nAREA\n").to_vec().into());
    }
    assert_eq!(tree.found_from("app"), ["/ci/lib/geo.c -> app/new/geo.c"]);
}

#[test]
fn confirmed_files_vouch_for_an_edited_one_against_its_old_copy() {
    let stack = "area@/ci/lib/geo.c:2 < sum@/ci/a.c:1 < run@/ci/a.c:2";
    let tree = Tree::new("app/p", stack)
        .with("app/a.c", "int sum() {}\nint run() {}\n")
        .with("app/lib/geo.c", &format!("// New.\n{AREA}"))
        .with("app/geo.c", AREA);
    assert_eq!(
        tree.found_from("app"),
        ["/ci/a.c -> app/a.c", "/ci/lib/geo.c -> app/lib/geo.c"]
    );
}

#[test]
fn a_repository_is_walked_but_a_mere_directory_is_not() {
    let tree = Tree::new("app/p", "area@/ci/geo.c:2").with("app/services/api/geo.c", AREA);
    assert_eq!(tree.found_from("app"), NOTHING);
    let tree = tree
        .with("app/.git", "")
        .with("app/services/web/geo.c", MAIN);
    assert_eq!(
        tree.found_from("app"),
        ["/ci/geo.c -> app/services/api/geo.c"]
    );
    let ambiguous = tree.with("app/services/web/geo.c", AREA);
    assert_eq!(ambiguous.found_from("app"), NOTHING);
}

#[test]
fn a_path_dependency_moves_with_its_project_and_a_registry_is_not_looked_for() {
    let stack = "fetched@/cargo/registry/src/x/dep-1.0/src/lib.rs:1 < count@/ci/util/src/lib.rs:1 < run@/ci/app/src/lib.rs:1";
    let tree = Tree::new("renamed/target/p", stack)
        .with("renamed/Cargo.toml", "")
        .with("renamed/src/lib.rs", "fn run() { fetched() }\n")
        .with("util/src/lib.rs", "fn count() {}\n");
    assert_eq!(
        tree.found_from("renamed"),
        [
            "/ci/app/src/lib.rs -> renamed/src/lib.rs",
            "/ci/util/src/lib.rs -> util/src/lib.rs"
        ]
    );
}

#[test]
fn trimmed_go_paths_are_found_through_go_mod() {
    let stack = "errors.New@errors/errors.go:1 < a.Is@example.com/a%v1.0.0/errors/errors.go:1 \
        < b.Sum@example.com/b/v2%v2.0.0/b.go:1 < main.main@shop/cmd/main.go:1";
    let manifest = "module shop // The app.\nreplace example.com/b/v2 => ../fork\n";
    let tree = Tree::new("app/p", stack)
        .with("app/go.mod", manifest)
        .with("app/cmd/main.go", "func main() {}\n")
        .with("app/errors/errors.go", "func New() { Is() }\n")
        .with("fork/go.mod", "module \"example.com/b/v2\"\n")
        .with("fork/b.go", "func Sum() {}\n");
    assert_eq!(
        tree.found_from("app"),
        [
            "example.com/b/v2@v2.0.0/b.go -> fork/b.go",
            "shop/cmd/main.go -> app/cmd/main.go"
        ]
    );
}

#[test]
fn a_profile_from_elsewhere_cannot_lead_out_of_the_users_project() {
    let mut tree = app("/ci/src/main.c", "/ci/lib/geo.c");
    tree.is_from_elsewhere = true;
    assert_eq!(tree.found_from("data"), NOTHING);
    assert_eq!(tree.found_from("app").len(), 2);

    let mut tree = Tree::new("app/p", "count@/ci/private/lib.rs:1")
        .with("app/Cargo.toml", "")
        .with("private/lib.rs", "fn count() {}\n");
    assert_eq!(tree.found_from("app").len(), 1);
    tree.is_from_elsewhere = true;
    assert_eq!(tree.found_from("app"), NOTHING);
}
