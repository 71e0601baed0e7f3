//! Reading cargo's configuration.
//!
//! From the lowest precedence to the highest, a value comes from the file in cargo's home, the
//! files from the root directory down to the working directory, the environment, and `--config`. A
//! file wins over the files that it includes.
//!
//! `cargo config get` is unstable, and the crate cargo-config2 reads neither `--config` nor
//! `include`. Cargo has accepted the configuration before it is read here, so values of a wrong
//! type are left for cargo to report.

use anyhow::{Context, Result, ensure};
use std::{
    collections::{BTreeSet, HashMap},
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};
use toml::{Table, Value};

/// The deepest nesting of `include`, beyond which the files are taken to include each other.
const MAX_INCLUDE_DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Manifest,
    File,
    Environment,
    CommandLine,
}

/// One file, or one `--config KEY=VALUE`.
struct Layer {
    table: Table,
    source: Source,
    /// The directory that relative paths start from.
    root: PathBuf,
}

/// The value that one source gives to a key.
pub struct Definition<'a> {
    pub value: Value,
    pub source: Source,
    root: &'a Path,
}

impl Definition<'_> {
    /// The strings of an array, or the words of a string.
    pub fn words(&self) -> Vec<String> {
        match &self.value {
            Value::String(text) => text.split_whitespace().map(str::to_owned).collect(),
            Value::Array(values) => {
                let strings = values.iter().filter_map(Value::as_str);
                strings.map(str::to_owned).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The value as the environment would spell it, so that `0` equals `"0"`.
    pub fn text(&self) -> String {
        match &self.value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// Resolves a program that this value names. A name with no slash is left for `PATH`.
    pub fn program(&self, name: &str) -> OsString {
        if name.contains('/') {
            self.root.join(name).into()
        } else {
            name.into()
        }
    }
}

pub struct Config {
    /// The layers, from the lowest precedence to the highest.
    layers: Vec<Layer>,
    environment: HashMap<OsString, OsString>,
    directory: PathBuf,
}

impl Config {
    /// Reads the configuration that cargo has in `directory`. `arguments` are the values of
    /// `--config`.
    pub fn read(
        directory: PathBuf,
        environment: HashMap<OsString, OsString>,
        arguments: &[&OsStr],
    ) -> Result<Self> {
        let mut config = Self {
            layers: Vec::new(),
            environment,
            directory,
        };
        for file in config.discover_files() {
            config.add_file(&file, Source::File, 0)?;
        }
        for argument in arguments {
            config.add_argument(argument)?;
        }
        Ok(config)
    }

    /// Adds the profiles in a workspace's manifest, which all configuration overrides.
    pub fn add_profiles_of(&mut self, manifest: &Path) -> Result<()> {
        let mut table = read_table(manifest)?;
        table.retain(|key, _| key == "profile");
        let layer = Layer {
            table,
            source: Source::Manifest,
            root: self.directory.clone(),
        };
        self.layers.insert(0, layer);
        Ok(())
    }

    /// Lists the configuration files, from the lowest precedence to the highest.
    fn discover_files(&self) -> Vec<PathBuf> {
        let ancestors = self.directory.ancestors();
        let mut directories: Vec<_> = ancestors.map(|path| path.join(".cargo")).collect();
        if let Some(home) = self.cargo_home() {
            let real_home = home.canonicalize().ok();
            let is_home = |path: &PathBuf| path.canonicalize().ok() == real_home;
            if !directories.iter().any(is_home) {
                directories.push(home);
            }
        }
        let file_in = |directory: &PathBuf| {
            let candidates = ["config", "config.toml"].map(|name| directory.join(name));
            candidates.into_iter().find(|path| path.exists())
        };
        directories.iter().rev().filter_map(file_in).collect()
    }

    fn cargo_home(&self) -> Option<PathBuf> {
        match self.variable("CARGO_HOME") {
            Some(home) if !home.is_empty() => Some(self.directory.join(home)),
            _ => Some(env::home_dir()?.join(".cargo")),
        }
    }

    /// Adds a value of `--config`, which is a file or `KEY=VALUE`.
    fn add_argument(&mut self, argument: &OsStr) -> Result<()> {
        let directory = self.directory.clone();
        let file = directory.join(argument);
        if file.is_file() {
            return self.add_file(&file, Source::CommandLine, 0);
        }
        let table = toml::from_slice(argument.as_encoded_bytes())
            .context("a value of --config is neither a file nor KEY=VALUE; correct it")?;
        self.add_includes(&table, &directory, Source::CommandLine, 0)?;
        self.layers.push(Layer {
            table,
            source: Source::CommandLine,
            root: directory,
        });
        Ok(())
    }

    fn add_file(&mut self, file: &Path, source: Source, depth: usize) -> Result<()> {
        ensure!(
            depth < MAX_INCLUDE_DEPTH,
            "{} includes itself; correct its `include`",
            file.display()
        );
        let table = read_table(file)?;
        let directory = file.parent().unwrap_or(file);
        self.add_includes(&table, directory, source, depth)?;
        // Cargo takes every file to be in a `.cargo` directory, and starts paths above that.
        let root = directory.parent().unwrap_or(directory).to_owned();
        self.layers.push(Layer {
            table,
            source,
            root,
        });
        Ok(())
    }

    fn add_includes(
        &mut self,
        table: &Table,
        directory: &Path,
        source: Source,
        depth: usize,
    ) -> Result<()> {
        let includes = table.get("include").and_then(Value::as_array);
        for include in includes.into_iter().flatten() {
            let Some(path) = include.get("path").unwrap_or(include).as_str() else {
                continue;
            };
            // A missing file is an optional one, or cargo would have refused it.
            let file = directory.join(path);
            if file.exists() {
                self.add_file(&file, source, depth + 1)?;
            }
        }
        Ok(())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(OsStr::new(name))?.to_str()
    }

    /// Lists the values of `key`, from the lowest precedence to the highest.
    fn definitions(&self, key: &[&str]) -> Vec<Definition<'_>> {
        let mut definitions = Vec::new();
        for layer in &self.layers {
            if let Some(value) = value_in(&layer.table, key) {
                definitions.push(Definition {
                    value: value.clone(),
                    source: layer.source,
                    root: &layer.root,
                });
            }
        }
        if let Some(text) = self.variable(&variable_name(key)) {
            definitions.push(Definition {
                value: text.into(),
                source: Source::Environment,
                root: &self.directory,
            });
        }
        definitions.sort_by_key(|definition| definition.source);
        definitions
    }

    /// The value of `key` that has the highest precedence.
    pub fn get(&self, key: &[&str]) -> Option<Definition<'_>> {
        self.definitions(key).pop()
    }

    /// Whether `key` is written as an array in a file or in `--config`.
    pub fn is_array(&self, key: &[&str]) -> bool {
        let definitions = self.definitions(key);
        definitions.iter().any(|found| found.value.is_array())
    }

    /// The words of a list such as `build.rustflags`. Arrays and the environment add to the list,
    /// but a string replaces the strings before it.
    pub fn list(&self, key: &[&str]) -> Vec<String> {
        let definitions = self.definitions(key);
        let is_replaceable =
            |found: &Definition| found.value.is_str() && found.source != Source::Environment;
        let last_string = definitions.iter().rposition(is_replaceable);
        let mut words = Vec::new();
        for (index, definition) in definitions.iter().enumerate() {
            if !is_replaceable(definition) || Some(index) == last_string {
                words.extend(definition.words());
            }
        }
        words
    }

    /// The names in the table `key`, from all layers.
    pub fn names_in(&self, key: &[&str]) -> BTreeSet<&str> {
        self.layers
            .iter()
            .filter_map(|layer| value_in(&layer.table, key)?.as_table())
            .flat_map(|table| table.keys().map(String::as_str))
            .collect()
    }

    /// The names of the tables `target.'cfg(..)'` that have `setting`.
    pub fn conditions_with(&self, setting: &str) -> BTreeSet<&str> {
        let mut names = self.names_in(&["target"]);
        names.retain(|name| {
            name.starts_with("cfg(") && self.get(&target_key(name, setting)).is_some()
        });
        names
    }
}

/// The environment variable that sets `key`.
pub fn variable_name(key: &[&str]) -> String {
    format!("CARGO_{}", key.join("_").replace('-', "_").to_uppercase())
}

/// The key of a `setting` for `target`, which is a target triple or `cfg(..)`.
pub fn target_key<'a>(target: &'a str, setting: &'a str) -> Vec<&'a str> {
    let mut key = vec!["target"];
    if target.starts_with("cfg(") {
        key.push(target);
    } else {
        // Cargo reads a dot in a triple as the start of a nested table.
        key.extend(target.split('.'));
    }
    key.push(setting);
    key
}

fn value_in<'a>(table: &'a Table, key: &[&str]) -> Option<&'a Value> {
    let (first, others) = key.split_first()?;
    let first = table.get(*first)?;
    others.iter().try_fold(first, |value, name| value.get(name))
}

fn read_table(file: &Path) -> Result<Table> {
    let context = || format!("cannot read {}", file.display());
    let text = fs::read_to_string(file).with_context(context)?;
    text.parse().with_context(context)
}

#[cfg(test)]
impl Config {
    /// A configuration with one file and these `variables`.
    pub fn of(file: &str, variables: &[(&str, &str)]) -> Self {
        let layer = Layer {
            table: file.parse().unwrap(),
            source: Source::File,
            root: "/project".into(),
        };
        let variables = variables.iter();
        Self {
            layers: vec![layer],
            environment: HashMap::from_iter(variables.map(|(k, v)| (k.into(), v.into()))),
            directory: "/project/src".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_joined_in_order_of_precedence() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        for (path, text) in [
            ("home/config.toml", "list = ['home']"),
            (".cargo/config.toml", "list = ['outer']\ntext = 'outer'"),
            ("a/.cargo/more.toml", "list = ['included']"),
            ("a/.cargo/config.toml", "list = ['hidden by config']"),
            (
                "a/.cargo/config",
                "include = ['more.toml', { path = 'no.toml', optional = true }]\n\
                 list = ['in ner']\ntext = 'in ner'",
            ),
        ] {
            let file = root.join(path);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let environment = HashMap::from([
            ("CARGO_HOME".into(), "../home".into()),
            ("CARGO_LIST".into(), "env".into()),
            ("CARGO_TEXT".into(), "env".into()),
        ]);
        let arguments = [OsStr::new("list=['flag']")];
        let config = Config::read(root.join("a"), environment, &arguments).unwrap();
        assert_eq!(
            config.list(&["list"]),
            ["home", "outer", "included", "in ner", "env", "flag"]
        );
        assert_eq!(config.list(&["text"]), ["in", "ner", "env"]);
    }

    #[test]
    fn a_file_that_includes_itself_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("a.toml"), "include = ['a.toml']").unwrap();
        let result = Config::read(
            directory.path().into(),
            HashMap::new(),
            &["a.toml".as_ref()],
        );
        let error = result.err().unwrap().to_string();
        assert!(error.contains("a.toml includes itself"), "{error}");
    }
}
