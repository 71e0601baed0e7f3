//! A program has line numbers, however the project leaves out or strips its debuginfo.

use super::{HOT_LINE, Project, SPIN, manifest};

/// Makes a workspace whose program spends its time in the package `engine`.
fn project(profiles: &str) -> Project {
    let project = Project::new(&format!(
        "[workspace]\n[dependencies]\nengine.path = 'engine'\n{profiles}"
    ));
    project.write("src/main.rs", "fn main() { engine::spin(); println!() }");
    project.write("engine/Cargo.toml", &manifest("engine", ""));
    project.write("engine/src/lib.rs", SPIN);
    project
}

#[track_caller]
fn assert_has_lines(project: &Project, script: &str) {
    project.sh(script);
    project.assert_hottest(&format!("engine/{HOT_LINE}"), script);
}

#[test]
fn overrides_for_packages_lose_no_lines() {
    let project = project(
        "[profile.release.package]\nengine.debug = false\napp = { strip = true, debug = 0 }",
    );
    assert_has_lines(&project, "cargo lineheat run --release");
}

#[test]
fn custom_profiles_lose_no_lines() {
    let project = project(
        "[profile.small]\ninherits = 'release'\nstrip = 'symbols'\npackage.engine.debug = 'none'\n\
         [profile.dist]\ninherits = 'small'\ndebug = false",
    );
    assert_has_lines(&project, "cargo lineheat run --profile dist");
}

#[test]
fn profiles_in_the_configuration_lose_no_lines() {
    let project = project("");
    let config = "[profile.release]\nstrip = true\npackage.engine.debug = false";
    project.write(".cargo/config.toml", config);
    for script in [
        "cargo lineheat run --release --config profile.release.package.app.strip=true",
        "CARGO_PROFILE_X_INHERITS=release CARGO_PROFILE_X_STRIP=true cargo lineheat run --profile x",
    ] {
        assert_has_lines(&project, script);
    }
}

#[test]
fn rustflags_lose_no_lines_and_keep_their_other_effects() {
    let project = project("");
    let main = "#[cfg(kept)] fn main() { engine::spin(); println!() }";
    project.write("src/main.rs", main);
    for setup in [
        "export RUSTFLAGS='-C strip=symbols --cfg kept'",
        r"export CARGO_ENCODED_RUSTFLAGS=$'--cfg\x1fkept\x1f-Cdebuginfo=0'",
        "export CARGO_BUILD_RUSTFLAGS='--cfg kept -C link-arg=-s'",
        r#"echo 'build.rustflags = "--cfg kept -Cstrip=debuginfo"' > $config"#,
        r#"echo "target.$HOST.rustflags = ['--cfg=kept']" > $config
        echo "target.'cfg(kept)'.rustflags = ['-C', 'link-args=-Wl,--strip-all']" >> $config"#,
    ] {
        let script = format!(
            "mkdir -p .cargo; config=.cargo/config.toml\n{setup}\ncargo lineheat run --release"
        );
        assert_has_lines(&project, &script);
    }
}

#[test]
fn split_debuginfo_loses_no_lines() {
    let project = project("");
    for kind in ["packed", "unpacked"] {
        let script =
            format!("CARGO_PROFILE_RELEASE_SPLIT_DEBUGINFO={kind} cargo lineheat run --release");
        assert_has_lines(&project, &script);
    }
}
