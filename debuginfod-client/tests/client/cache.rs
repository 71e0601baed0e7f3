//! Hits, misses, sweeps, and sharing between processes and users.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use debuginfod_client::{Artifact, Client, Config, Error, Progress};
use tokio::sync::Notify;

use crate::support::real::KillOnDrop;
use crate::support::scripted::*;
use crate::support::*;

fn backdate(path: &Path) {
    let then = SystemTime::now() - Duration::from_secs(30 * 86_400);
    File::open(path)
        .unwrap()
        .set_times(FileTimes::new().set_accessed(then).set_modified(then))
        .unwrap();
}

#[tokio::test]
async fn nothing_is_created_unless_a_server_is_asked() {
    let sandbox = Sandbox::new();
    let client = sandbox.client(&[]);
    assert_eq!(client.cached(ID, Artifact::Debuginfo), None);
    assert!(matches!(
        fetch(&client, Artifact::Debuginfo).await,
        Err(Error::NoServers)
    ));
    assert!(!sandbox.cache().exists());
}

#[tokio::test]
#[ignore = "needs gcc; run `cargo xtask test`"]
async fn unsound_entries_are_ignored_and_replaced() {
    let server = Scripted::always(ok(program()));
    for unsound in [&b""[..], b"<html>", &program()[..4096], &compile("ffff")] {
        let sandbox = Sandbox::new();
        sandbox.write(&format!("cache/{HEX_ID}/debuginfo"), unsound);
        let client = sandbox.client(&[&server.url]);
        assert_eq!(client.cached(ID, Artifact::Debuginfo), None);
        assert_eq!(
            fetch(&client, Artifact::Debuginfo).await.unwrap(),
            program()
        );
        assert_eq!(sandbox.entries(), ["debuginfo"]);
    }
}

#[tokio::test]
async fn a_miss_holds_for_the_same_servers_and_for_a_while() {
    let without_file = Scripted::always(status(404));
    let sandbox = Sandbox::new();
    let ask = async |urls: &[&str]| fetch(&sandbox.client(urls), source("/a.c")).await;
    for _ in 0..2 {
        assert!(matches!(
            ask(&[&without_file.url]).await,
            Err(Error::NotFound)
        ));
    }
    assert_eq!(without_file.requests().len(), 1);

    backdate(&sandbox.cache().join(HEX_ID).join(&sandbox.entries()[0]));
    assert!(matches!(
        ask(&[&without_file.url]).await,
        Err(Error::NotFound)
    ));
    assert_eq!(without_file.requests().len(), 2);

    let with_file = Scripted::always(ok(b"int a;"));
    assert_eq!(
        ask(&[&without_file.url, &with_file.url]).await.unwrap(),
        b"int a;"
    );
}

#[tokio::test]
async fn an_empty_source_is_a_hit_and_an_elfutils_miss_is_not() {
    let server = Scripted::always(ok(b""));
    let sandbox = Sandbox::new();
    sandbox.write(&format!("cache/{HEX_ID}/source##a.c"), "");
    assert_eq!(sandbox.client(&[]).cached(ID, source("/a.c")), None);
    for urls in [&[server.url.as_str()][..], &[]] {
        assert_eq!(
            fetch(&sandbox.client(urls), source("/a.c")).await.unwrap(),
            b""
        );
    }
}

#[tokio::test]
async fn an_unusable_cache_is_named() {
    let server = Scripted::always(ok(b"int a;"));
    let sandbox = Sandbox::new();
    sandbox.write("cache", "a file in the way");
    let error = fetch(&sandbox.client(&[&server.url]), source("/a.c"))
        .await
        .unwrap_err();
    assert!(matches!(error, Error::CacheWrite { dir, .. } if dir == sandbox.cache()));
}

#[tokio::test]
async fn a_due_sweep_removes_only_unused_familiar_files() {
    let server = Scripted::always(status(403));
    let sandbox = Sandbox::new();
    let stamp = sandbox.write("cache/cache_clean_interval_s", "86400\n");
    for name in [
        "ab/debuginfo",
        "ab/source##a.c",
        "ab/notes",
        "mine/executable",
        ".partial-x",
    ] {
        backdate(&sandbox.write(&format!("cache/{name}"), "old"));
    }
    backdate(&sandbox.write(&format!("cache/{HEX_ID}/source##used.c"), "old"));
    sandbox.client(&[]).cached(ID, source("/used.c")).unwrap();

    let ask = async || {
        fetch(&sandbox.client(&[&server.url]), Artifact::Debuginfo)
            .await
            .unwrap_err()
    };
    ask().await;
    assert_eq!(sandbox.entries().len(), 6);
    backdate(&stamp);
    ask().await;
    assert_eq!(sandbox.entries(), ["executable", "notes", "source##used.c"]);
}

/// Root checks a cache that belongs to another user; any other user checks their own.
#[tokio::test]
async fn entries_belong_to_the_owner_of_the_cache() {
    let server = Scripted::always(ok(b"int a;"));
    let sandbox = Sandbox::new();
    if rustix::process::geteuid().is_root() {
        chown(sandbox.dir(), Some(65534), Some(65534)).unwrap();
    }
    let path = sandbox
        .client(&[&server.url])
        .fetch(ID, source("/a.c"), &())
        .await
        .unwrap();
    let owner = |path: &Path| path.metadata().unwrap().uid();
    for created in path
        .ancestors()
        .take(3)
        .chain([&*sandbox.cache().join("cache_miss_s")])
    {
        assert_eq!(owner(created), owner(sandbox.dir()), "{created:?}");
    }
    assert_eq!(
        owner(&sandbox.write("afterwards", "")),
        rustix::process::geteuid().as_raw()
    );
}

struct Started(Notify);

impl Progress for Started {
    fn update(&self, _received: u64, _total: Option<u64>) {
        self.0.notify_one();
    }
}

#[tokio::test]
#[ignore = "needs gcc; run `cargo xtask test`"]
async fn a_dropped_fetch_leaves_nothing() {
    let server = Scripted::stalling(truncated(program()));
    let sandbox = Sandbox::new();
    let client = sandbox.client(&[&server.url]);
    let started = Started(Notify::new());
    tokio::select! {
        result = client.fetch(ID, Artifact::Debuginfo, &started) => panic!("{result:?}"),
        () = started.0.notified() => {}
    }
    assert_eq!(sandbox.entries(), [""; 0]);
}

/// Runs the test `name` again in a process that only fetches, and logs its progress.
fn spawn_fetcher(name: &str, sandbox: &Sandbox, url: &str) -> KillOnDrop {
    let log = File::options()
        .append(true)
        .create(true)
        .open(sandbox.dir().join("log"))
        .unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", name])
        .env_clear()
        .envs([
            ("ONLY_FETCH", "1"),
            ("DEBUGINFOD_URLS", url),
            ("DEBUGINFOD_PROGRESS", "1"),
        ])
        .env("DEBUGINFOD_CACHE_PATH", sandbox.cache())
        .stdout(Stdio::null())
        .stderr(log)
        .spawn();
    KillOnDrop(child.unwrap())
}

#[tokio::test]
async fn processes_share_a_cache_and_a_killed_one_leaves_nothing() {
    const NAME: &str = "cache::processes_share_a_cache_and_a_killed_one_leaves_nothing";
    if env::var_os("ONLY_FETCH").is_some() {
        let content = fetch(&Client::new(Config::from_env()), source("/a.c"))
            .await
            .unwrap();
        return assert_eq!(content, SOURCE.as_bytes());
    }
    let stalling = Scripted::stalling(truncated(SOURCE.as_bytes()));
    let sandbox = Sandbox::new();
    let mut victim = spawn_fetcher(NAME, &sandbox, &stalling.url);
    while !fs::read_to_string(sandbox.dir().join("log"))
        .unwrap()
        .contains("bytes")
    {
        assert_eq!(victim.0.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(10));
    }
    drop(victim);
    assert_eq!(sandbox.entries(), [""; 0]);

    let server = Scripted::after(300, ok(SOURCE.as_bytes()));
    for mut rival in [(); 4].map(|()| spawn_fetcher(NAME, &sandbox, &server.url)) {
        assert!(rival.0.wait().unwrap().success());
    }
    assert_eq!(sandbox.entries().len(), 2);
}
