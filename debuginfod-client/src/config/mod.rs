//! Settings from the environment.

pub(crate) mod headers;
pub(crate) mod urls;

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use reqwest::header::HeaderMap;

use crate::Artifact;
use crate::ima::Keys;
use crate::text::printable;
use urls::ServerUrl;

const SYSTEM_URLS_DIR: &str = "/etc/debuginfod";
const DEFAULT_TIMEOUT_SECONDS: u64 = 90;
const DEFAULT_RETRY_LIMIT: u64 = 2;
const DEFAULT_MAX_ELF_BYTES: u64 = 8 << 30;
const DEFAULT_MAX_SOURCE_BYTES: u64 = 64 << 20;
/// This stands for "no time limit". Unlike `Duration::MAX`, it is safe to add to an `Instant`.
const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// A function that looks up an environment variable.
type Vars<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Which servers to ask, within which limits, and where to keep the answers.
#[derive(Clone)]
pub struct Config {
    pub(crate) urls: Vec<ServerUrl>,
    pub(crate) keys: Keys,
    pub(crate) headers: HeaderMap,
    pub(crate) network: Network,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_time: Duration,
    pub(crate) retry_limit: u64,
    pub(crate) log_requests: bool,
    pub(crate) log_progress: bool,
    max_size: Option<u64>,
    cache_dir: PathBuf,
    warnings: Vec<String>,
}

/// The proxy and certificate variables that most HTTP clients share.
#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) http_proxy: Option<String>,
    pub(crate) https_proxy: Option<String>,
    pub(crate) no_proxy: String,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) cert_dirs: Vec<PathBuf>,
}

impl Config {
    /// Reads the environment of the process, as [`from_vars`](Self::from_vars) describes.
    pub fn from_env() -> Config {
        Self::from_vars(|name| env::var_os(name))
    }

    /// Reads `DEBUGINFOD_*`, `HOME`, `XDG_CACHE_HOME`, the proxy variables,
    /// `SSL_CERT_FILE` and `SSL_CERT_DIR` through `get`.
    ///
    /// If `DEBUGINFOD_URLS` is unset (not if it is empty), the servers come from
    /// `/etc/debuginfod/*.urls`, and likewise `DEBUGINFOD_IMA_CERT_PATH` from `*.certpath`.
    /// A bad value is ignored with a [warning](Self::warnings).
    pub fn from_vars(get: impl Fn(&str) -> Option<OsString>) -> Config {
        Self::read(&get, Path::new(SYSTEM_URLS_DIR))
    }

    fn read(get: Vars<'_>, system_urls_dir: &Path) -> Config {
        let mut warnings = Vec::new();
        let list = match get("DEBUGINFOD_URLS") {
            Some(list) => list.to_string_lossy().into_owned(),
            None => urls::read_dir(system_urls_dir, "urls", &mut warnings).join(" "),
        };
        let urls = urls::parse(&list, &mut warnings);
        let needs_keys = urls.iter().any(|url| url.needs_signatures);
        let keys = if needs_keys {
            read_keys(get, system_urls_dir, &mut warnings)
        } else {
            Keys::default()
        };

        let headers = path(get, "DEBUGINFOD_HEADERS_FILE")
            .map(|file| headers::read(&file, &mut warnings))
            .unwrap_or_default();
        if !headers.is_empty() {
            for url in urls.iter().filter(|url| !url.is_private()) {
                warnings.push(format!(
                    "DEBUGINFOD_HEADERS_FILE is not sent to {url} over plain http; use https"
                ));
            }
        }

        let mut number = |name| number(get, name, &mut warnings);
        Config {
            urls,
            keys,
            headers,
            network: Network::read(get),
            idle_timeout: time_limit(
                number("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            ),
            max_time: time_limit(number("DEBUGINFOD_MAXTIME").unwrap_or(0)),
            retry_limit: number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(DEFAULT_RETRY_LIMIT),
            max_size: number("DEBUGINFOD_MAXSIZE"),
            log_requests: get("DEBUGINFOD_VERBOSE").is_some(),
            log_progress: get("DEBUGINFOD_PROGRESS").is_some(),
            cache_dir: cache_dir(get),
            warnings,
        }
    }

    /// Removes every server. The cache is still read.
    #[must_use]
    pub fn offline(mut self) -> Config {
        self.urls.clear();
        self
    }

    /// The servers for display, with credentials hidden.
    pub fn servers(&self) -> Vec<String> {
        self.urls.iter().map(ToString::to_string).collect()
    }

    /// The root of the cache, which may not exist yet.
    pub fn cache_dir(&self) -> &Path {
        &self.cache_dir
    }

    /// One line for each setting that was ignored or corrected.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the download limit in decoded bytes, or `None` if the user has switched it off.
    pub(crate) fn size_limit(&self, artifact: Artifact<'_>) -> Option<u64> {
        let default = match artifact {
            Artifact::Source(_) => DEFAULT_MAX_SOURCE_BYTES,
            Artifact::Debuginfo | Artifact::Executable => DEFAULT_MAX_ELF_BYTES,
        };
        Some(self.max_size.unwrap_or(default)).filter(|&limit| limit > 0)
    }

    /// Returns a hash of the servers and the credentials, because a recorded miss is valid only for
    /// those.
    ///
    /// Another Rust release may hash differently, which costs one repeated request.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut urls: Vec<_> = self.urls.iter().map(|url| url.prefix().as_str()).collect();
        urls.sort_unstable();
        let mut hasher = DefaultHasher::new();
        urls.hash(&mut hasher);
        for (name, value) in &self.headers {
            (name.as_str(), value.as_bytes()).hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Leaves out everything that may hold credentials.
impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Config")
            .field("servers", &self.servers())
            .field("cache_dir", &self.cache_dir)
            .finish_non_exhaustive()
    }
}

impl Network {
    fn read(get: Vars<'_>) -> Self {
        let either_case = |name: &str| {
            let value = non_empty(get, name).or_else(|| non_empty(get, &name.to_uppercase()))?;
            Some(value.to_string_lossy().into_owned())
        };
        Self {
            http_proxy: either_case("http_proxy").or_else(|| either_case("all_proxy")),
            https_proxy: either_case("https_proxy").or_else(|| either_case("all_proxy")),
            no_proxy: either_case("no_proxy").unwrap_or_default(),
            cert_file: path(get, "SSL_CERT_FILE"),
            cert_dirs: non_empty(get, "SSL_CERT_DIR")
                .iter()
                .flat_map(env::split_paths)
                .collect(),
        }
    }
}

fn read_keys(get: Vars<'_>, system_dir: &Path, warnings: &mut Vec<String>) -> Keys {
    let list = get("DEBUGINFOD_IMA_CERT_PATH");
    let list = list.unwrap_or_else(|| {
        urls::read_dir(system_dir, "certpath", warnings)
            .join(":")
            .into()
    });
    let keys = Keys::read(&env::split_paths(&list).collect::<Vec<_>>(), warnings);
    if keys.is_empty() {
        warnings.push(
            "ima:enforcing has no certificates; name their directory in DEBUGINFOD_IMA_CERT_PATH"
                .to_owned(),
        );
    }
    keys
}

fn non_empty(get: Vars<'_>, name: &str) -> Option<OsString> {
    get(name).filter(|value| !value.is_empty())
}

fn path(get: Vars<'_>, name: &str) -> Option<PathBuf> {
    non_empty(get, name).map(PathBuf::from)
}

/// Reads a whole number from a variable. A negative number counts as 0, since both switch a limit
/// off.
fn number(get: Vars<'_>, name: &str, warnings: &mut Vec<String>) -> Option<u64> {
    let value = non_empty(get, name)?;
    let value = value.to_string_lossy();
    let Ok(number) = value.trim().parse::<i128>() else {
        warnings.push(format!(
            "ignoring {name}={}; give a whole number",
            printable(value)
        ));
        return None;
    };
    Some(u64::try_from(number.max(0)).unwrap_or(u64::MAX))
}

fn time_limit(seconds: u64) -> Duration {
    match seconds {
        0 => FOREVER,
        _ => Duration::from_secs(seconds).min(FOREVER),
    }
}

/// Chooses the cache directory as elfutils does.
fn cache_dir(get: Vars<'_>) -> PathBuf {
    if let Some(dir) = path(get, "DEBUGINFOD_CACHE_PATH") {
        return dir;
    }
    let home = path(get, "HOME").unwrap_or_else(|| "/".into());
    let legacy = home.join(".debuginfod_client_cache");
    if legacy.exists() {
        return legacy;
    }
    path(get, "XDG_CACHE_HOME")
        .unwrap_or_else(|| home.join(".cache"))
        .join("debuginfod_client")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn config(vars: &[(&str, &str)], system_urls_dir: &Path) -> Config {
        let get = |name: &str| {
            vars.iter()
                .find(|var| var.0 == name)
                .map(|var| var.1.into())
        };
        Config::read(&get, system_urls_dir)
    }

    #[test]
    fn system_files_count_only_when_urls_is_unset() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("b.urls"), "# mirror\nhttp://b.invalid\n").unwrap();
        fs::write(dir.path().join("a.urls"), "http://a.invalid").unwrap();
        fs::write(dir.path().join("c.certpath"), "/certs").unwrap();
        assert_eq!(
            config(&[], dir.path()).servers(),
            ["http://a.invalid", "http://b.invalid"]
        );
        assert!(
            config(&[("DEBUGINFOD_URLS", "")], dir.path())
                .servers()
                .is_empty()
        );
    }

    #[test]
    fn the_cache_is_where_elfutils_puts_it() {
        let dir = tempfile::tempdir().unwrap();
        let home = ("HOME", dir.path().to_str().unwrap());
        let xdg = ("XDG_CACHE_HOME", "/xdg");
        let cache = |vars: &[_]| config(vars, dir.path()).cache_dir;
        assert_eq!(cache(&[home]), dir.path().join(".cache/debuginfod_client"));
        assert_eq!(cache(&[home, xdg]), Path::new("/xdg/debuginfod_client"));
        let legacy = dir.path().join(".debuginfod_client_cache");
        fs::create_dir(&legacy).unwrap();
        assert_eq!(cache(&[home, xdg, ("DEBUGINFOD_CACHE_PATH", "")]), legacy);
        assert_eq!(
            cache(&[home, ("DEBUGINFOD_CACHE_PATH", "/mine")]),
            Path::new("/mine")
        );
    }

    #[test]
    fn limits_have_defaults_and_survive_bad_values() {
        let dir = tempfile::tempdir().unwrap();
        let vars = [
            ("DEBUGINFOD_MAXSIZE", "1\nG"),
            ("DEBUGINFOD_TIMEOUT", "-1"),
            ("DEBUGINFOD_MAXTIME", "99999999999999999999999"),
        ];
        let odd = config(&vars, dir.path());
        assert_eq!(
            odd.warnings(),
            ["ignoring DEBUGINFOD_MAXSIZE=1\\nG; give a whole number"]
        );
        assert_eq!(odd.size_limit(Artifact::Debuginfo), Some(8 << 30));
        assert_eq!(
            odd.size_limit(Artifact::Source(Path::new("a.c"))),
            Some(64 << 20)
        );
        assert_eq!((odd.idle_timeout, odd.max_time), (FOREVER, FOREVER));
        let unlimited = config(&[("DEBUGINFOD_MAXSIZE", "0")], dir.path());
        assert_eq!(unlimited.size_limit(Artifact::Debuginfo), None);
    }
}
