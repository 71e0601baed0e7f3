//! The settings that lineheat gives to cargo, in place of the user's.

use std::process::Command;
use toml::Value;

#[derive(Default)]
pub struct Overrides {
    /// The values for `--config`.
    pub settings: Vec<String>,
    /// The environment variables for cargo. The programs that are recorded must not get them.
    pub variables: Vec<(String, String)>,
}

impl Overrides {
    pub fn set(&mut self, key: &[&str], value: impl Into<Value>) {
        // JSON's strings are valid in TOML's keys, where TOML's own multi-line strings are not.
        let quote = |name: &&str| serde_json::Value::from(*name).to_string();
        let names: Vec<String> = key.iter().map(quote).collect();
        let setting = format!("{}={}", names.join("."), value.into());
        self.settings.push(setting);
    }

    pub fn set_variable(&mut self, name: &str, value: String) {
        self.variables.push((name.to_owned(), value));
    }

    /// Adds the overrides to a `cargo` command. The user's own `--config` flags must be in the
    /// command already, since the last one wins.
    pub fn apply(&self, cargo: &mut Command) {
        for setting in &self.settings {
            cargo.arg("--config").arg(setting);
        }
        cargo.envs(self.variables.iter().cloned());
    }
}
