//! The server list in `DEBUGINFOD_URLS` or the system's `*.urls` files.

use std::net::IpAddr;
use std::path::Path;
use std::{fmt, fs};

use reqwest::Url;

use crate::text::printable;

/// The URL prefix of a server. `Display` hides its credentials.
#[derive(Clone, PartialEq)]
pub(crate) struct ServerUrl {
    url: Url,
    /// Whether `ima:enforcing` applies to the server.
    pub(crate) needs_signatures: bool,
}

impl ServerUrl {
    pub(crate) fn prefix(&self) -> &Url {
        &self.url
    }

    /// Appends a route that is already percent-encoded.
    pub(crate) fn join(&self, route: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!(
            "{}/{route}",
            self.url.path().trim_end_matches('/')
        ));
        url
    }

    /// Whether requests are encrypted or stay on this host.
    pub(crate) fn is_private(&self) -> bool {
        let host = self
            .url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        self.url.scheme() != "http"
            || host == "localhost"
            || host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hide_credentials(self.url.as_str().trim_end_matches('/')))
    }
}

/// Reads the lines of the files in `dir` that have this extension, without comments. The files are
/// read in order of name, as login scripts read them.
pub(crate) fn read_dir(dir: &Path, extension: &str, warnings: &mut Vec<String>) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|found| found == extension) && file.is_file());
    files.sort();

    let mut lines = Vec::new();
    for file in files {
        match fs::read_to_string(&file) {
            Ok(text) => lines.extend(
                text.lines()
                    .filter(|line| !line.trim_start().starts_with('#'))
                    .map(str::to_owned),
            ),
            Err(error) => warnings.push(format!("ignoring {}: {error}", printable(file.display()))),
        }
    }
    lines
}

/// Parses a list of URLs. An `ima:` word sets the signature policy for the URLs after it.
pub(crate) fn parse(list: &str, warnings: &mut Vec<String>) -> Vec<ServerUrl> {
    let mut servers = Vec::new();
    let mut needs_signatures = false;
    for word in list.split_ascii_whitespace() {
        match word.strip_prefix("ima:") {
            Some("enforcing") => needs_signatures = true,
            Some("ignore") => needs_signatures = false,
            Some(_) => {
                // A misspelt mode must not switch the checks off.
                needs_signatures = true;
                warnings.push(format!(
                    "taking {} for ima:enforcing; the other mode is ima:ignore",
                    printable(word)
                ));
            }
            None => match parse_url(word) {
                Ok(url) => {
                    let server = strip_route(url, needs_signatures, warnings);
                    if !servers.contains(&server) {
                        servers.push(server);
                    }
                }
                Err(reason) => warnings.push(format!(
                    "skipping debuginfod server {}: {reason}",
                    hide_credentials(word)
                )),
            },
        }
    }
    servers
}

fn parse_url(word: &str) -> Result<Url, String> {
    let url = if word.contains("://") || word.starts_with("file:/") {
        Url::parse(word)
    } else if word.starts_with(['/', '.']) {
        return Err("write a directory as file:///absolute/path".to_owned());
    } else {
        Url::parse(&format!("http://{word}"))
    };
    let url = url.map_err(|error| format!("{error}; correct the URL"))?;
    let problem = match url.scheme() {
        _ if url.query().or(url.fragment()).is_some() => "remove the part from ? or # on",
        "file" if url.has_host() => "write a directory as file:///absolute/path",
        "http" | "https" | "file" => return Ok(url),
        _ => "use http, https or file",
    };
    Err(problem.to_owned())
}

/// Removes trailing slashes, and a `/buildid` that every request would double.
fn strip_route(mut url: Url, needs_signatures: bool, warnings: &mut Vec<String>) -> ServerUrl {
    let path = url.path().trim_end_matches('/').to_owned();
    let prefix = path.strip_suffix("/buildid");
    url.set_path(prefix.unwrap_or(&path));
    let server = ServerUrl {
        url,
        needs_signatures,
    };
    if prefix.is_some() {
        warnings.push(format!(
            "using debuginfod server {server}; remove /buildid from its URL"
        ));
    }
    server
}

/// Masks the user name, the password and the query. This works on text, because a URL that does not
/// parse can hold a password too.
fn hide_credentials(url: &str) -> String {
    let scheme_length = url.find("://").map_or(0, |index| index + "://".len());
    let (scheme, mut rest) = url.split_at(scheme_length);
    let mut shown = scheme.to_owned();
    if scheme != "file://"
        && let Some((_credentials, host_and_path)) = rest.rsplit_once('@')
    {
        shown.push_str("***@");
        rest = host_and_path;
    }
    match rest.split_once('?') {
        Some((before_query, _)) => printable(format!("{shown}{before_query}?***")),
        None => printable(format!("{shown}{rest}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_cleaned_up() {
        for (list, expected, warning_count) in [
            (
                "a:8002  http://a:8002/ https://b/x/",
                "http://a:8002 https://b/x",
                0,
            ),
            ("https://a/buildid/ file:///d", "https://a file:///d", 1),
            (
                "a ima:enforcing b ima:ignore c ima:other",
                "http://a http://b http://c",
                1,
            ),
            ("https://me:secret@a", "https://***@a", 0),
            (
                "ftp://me:secret@a http://me:secret@[ a?key=secret /dir file://dir \x1b",
                "",
                6,
            ),
        ] {
            let mut warnings = Vec::new();
            let servers: Vec<_> = parse(list, &mut warnings)
                .iter()
                .map(|url| url.to_string())
                .collect();
            assert_eq!(servers.join(" "), expected);
            assert_eq!(warnings.len(), warning_count, "{warnings:?}");
            assert!(!warnings.concat().contains("secret") && !warnings.concat().contains('\x1b'));
        }
    }

    #[test]
    fn a_mode_holds_for_the_servers_after_it() {
        let servers = parse(
            "a ima:enforcing b c ima:ignore d ima:enforce e",
            &mut Vec::new(),
        );
        let strict: Vec<_> = servers
            .iter()
            .map(|server| server.needs_signatures)
            .collect();
        assert_eq!(strict, [false, true, true, false, true]);
    }

    #[test]
    fn only_https_and_loopback_are_private() {
        let servers = parse(
            "https://a localhost 127.0.0.2 [::1]:1 a 127.0.0.1.a",
            &mut Vec::new(),
        );
        let private: Vec<_> = servers.iter().map(ServerUrl::is_private).collect();
        assert_eq!(private, [true, true, true, true, false, false]);
    }
}
