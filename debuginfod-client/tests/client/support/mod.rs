//! Fixtures built from source, and a client confined to a temporary cache.

pub mod real;
pub mod scripted;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use debuginfod_client::{Artifact, Client, Config, Error};
use tempfile::TempDir;

pub const ID: &[u8] = &[0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef];
pub const HEX_ID: &str = "0123456789abcdef";
pub const SOURCE_PATH: &str = "/usr/src/demo/a+b.c";
pub const SOURCE: &str =
    "struct point { long x, y, z; } origin;\nint main(void) { return origin.x; }\n";

pub fn source(path: &str) -> Artifact<'_> {
    Artifact::Source(Path::new(path))
}

pub async fn fetch(client: &Client, artifact: Artifact<'_>) -> Result<Vec<u8>, Error> {
    Ok(fs::read(client.fetch(ID, artifact, &()).await?).unwrap())
}

/// Runs a command line without quoting in `dir`, and returns its output.
pub fn run(dir: &Path, line: &str) -> String {
    let mut words = line.split_whitespace();
    output(
        Command::new(words.next().unwrap())
            .args(words)
            .current_dir(dir),
    )
}

pub fn output(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("missing prerequisite: {program:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Builds [`SOURCE`] as if it were at [`SOURCE_PATH`].
pub fn compile(hex_id: &str) -> Vec<u8> {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("a+b.c"), SOURCE).unwrap();
    let map = format!(
        "-fdebug-prefix-map={}=/usr/src/demo",
        dir.path().canonicalize().unwrap().display()
    );
    let flags = ["-g", "a+b.c", &map, &format!("-Wl,--build-id=0x{hex_id}")];
    output(Command::new("gcc").args(flags).current_dir(&dir));
    fs::read(dir.path().join("a.out")).unwrap()
}

/// The program with the build ID [`ID`].
pub fn program() -> &'static [u8] {
    static PROGRAM: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| compile(HEX_ID));
    &PROGRAM
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn cache(&self) -> PathBuf {
        self.dir().join("cache")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn client(&self, urls: &[&str]) -> Client {
        self.client_with(urls, &[])
    }

    pub fn client_with(&self, urls: &[&str], vars: &[(&str, &str)]) -> Client {
        Client::new(Config::from_vars(|name| match name {
            "DEBUGINFOD_URLS" => Some(urls.join(" ").into()),
            "DEBUGINFOD_CACHE_PATH" => Some(self.cache().into()),
            _ => vars
                .iter()
                .find(|(variable, _)| *variable == name)
                .map(|(_, value)| value.into()),
        }))
    }

    /// Everything in the cache but the control files, sorted.
    pub fn entries(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut dirs = vec![self.cache()];
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
                let name = entry.file_name().into_string().unwrap();
                if entry.path().is_dir() {
                    dirs.push(entry.path());
                } else if !name.ends_with("_s") {
                    names.push(name);
                }
            }
        }
        names.sort();
        names
    }
}
