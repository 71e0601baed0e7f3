//! Overriding the settings of cargo's profiles that would leave a program without line numbers.
//!
//! Only those settings are overridden, so a profile that has debuginfo already shares its build with
//! the user's ordinary commands. Cargo keeps the builds of different settings side by side.

use super::{config::Config, overrides::Overrides};

const BUILT_IN: [&str; 4] = ["dev", "release", "test", "bench"];
/// The values of `debug` that give lines and full function names. `line-tables-only` leaves out the
/// modules and types in the names of inlined functions.
const ENOUGH_DEBUGINFO: [&str; 5] = ["true", "2", "full", "1", "limited"];
const NO_STRIPPING: [&str; 2] = ["false", "none"];

/// Adds the overrides for every profile, since the `selected` one may inherit from any other.
pub fn keep_debuginfo(config: &Config, selected: &str, overrides: &mut Overrides) {
    let mut profiles = config.names_in(&["profile"]);
    profiles.extend(BUILT_IN);
    // The selected profile may be defined in the environment alone.
    profiles.insert(selected);
    for profile in profiles {
        override_table(config, &["profile", profile], overrides);
        for package in config.names_in(&["profile", profile, "package"]) {
            override_table(config, &["profile", profile, "package", package], overrides);
        }
    }
}

/// Overrides `debug` and `strip` in one profile, or in its settings for one package.
fn override_table(config: &Config, table: &[&str], overrides: &mut Overrides) {
    let debug = [table, &["debug"]].concat();
    let lacks_debuginfo = match config.get(&debug) {
        Some(level) => !ENOUGH_DEBUGINFO.contains(&level.text().as_str()),
        // `dev` has debuginfo by default, and every other table inherits its value.
        None => table == ["profile", "release"],
    };
    if lacks_debuginfo {
        overrides.set(&debug, true);
    }
    let strip = [table, &["strip"]].concat();
    if let Some(level) = config.get(&strip)
        && !NO_STRIPPING.contains(&level.text().as_str())
    {
        overrides.set(&strip, false);
    }
}

/// Whether `profile` has an `opt-level` above 0, of its own or by inheritance.
pub fn is_optimised(config: &Config, profile: &str) -> bool {
    let mut profile = profile.to_owned();
    let mut visited = Vec::new();
    while !visited.contains(&profile) {
        if let Some(level) = config.get(&["profile", &profile, "opt-level"]) {
            return level.text() != "0";
        }
        let parent = match config.get(&["profile", &profile, "inherits"]) {
            Some(parent) => parent.text(),
            None if profile == "test" => "dev".to_owned(),
            None if profile == "bench" => "release".to_owned(),
            None => break,
        };
        visited.push(profile);
        profile = parent;
    }
    profile != "dev"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overrides_for(config: &Config) -> String {
        let mut overrides = Overrides::default();
        keep_debuginfo(config, "release", &mut overrides);
        overrides.settings.join("\n").replace('"', "")
    }

    #[test]
    fn only_settings_that_lose_lines_are_overridden() {
        let enough = Config::of("profile.release = { debug = 1, strip = 'none' }", &[]);
        assert_eq!(overrides_for(&enough), "");
        let lacking = Config::of(
            "profile.dev.package.'*' = { debug = 0, opt-level = 3 }\n\
             profile.small = { inherits = 'release', strip = 'debuginfo' }",
            &[("CARGO_PROFILE_BENCH_DEBUG", "none")],
        );
        assert_eq!(
            overrides_for(&lacking),
            "profile.bench.debug=true\n\
             profile.dev.package.*.debug=true\n\
             profile.release.debug=true\n\
             profile.small.strip=false"
        );
    }

    #[test]
    fn optimisation_is_inherited() {
        let config = Config::of(
            "[profile]\ntest.opt-level = 's'\nquick.inherits = 'dev'\nci.inherits = 'test'\n\
             cycle.inherits = 'cycle'",
            &[],
        );
        for profile in ["release", "bench", "test", "ci", "cycle"] {
            assert!(is_optimised(&config, profile), "{profile}");
        }
        for profile in ["dev", "quick"] {
            assert!(!is_optimised(&config, profile), "{profile}");
        }
    }
}
