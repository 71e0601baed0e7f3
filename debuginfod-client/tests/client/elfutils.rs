//! Working with the server, the client and the cache of elfutils.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Mutex;

use debuginfod_client::{Artifact, Error, Progress};

use crate::support::real::Debuginfod;
use crate::support::scripted::dead_server;
use crate::support::*;

fn debuginfod_find(sandbox: &Sandbox, url: &str, arguments: &[&str]) -> Vec<u8> {
    let mut command = Command::new("debuginfod-find");
    command
        .env("DEBUGINFOD_URLS", url)
        .env("DEBUGINFOD_CACHE_PATH", sandbox.cache());
    fs::read(output(command.env("no_proxy", "*").args(arguments))).unwrap()
}

struct LastUpdate(Mutex<(u64, Option<u64>)>);

impl Progress for LastUpdate {
    fn update(&self, received: u64, total: Option<u64>) {
        *self.0.lock().unwrap() = (received, total);
    }
}

#[tokio::test]
#[ignore = "needs gcc and debuginfod; run `cargo xtask test`"]
async fn the_real_server_delivers_refuses_and_misses() {
    let server = Debuginfod::start();
    let sandbox = Sandbox::new();
    let limited = sandbox.client_with(&[&server.url], &[("DEBUGINFOD_MAXSIZE", "100")]);
    let refusal = fetch(&limited, Artifact::Debuginfo).await;
    assert!(
        matches!(refusal, Err(Error::TooLarge { limit: 100 })),
        "{refusal:?}"
    );

    let client = sandbox.client(&[&format!("{}/buildid/", server.url)]);
    let progress = LastUpdate(Mutex::default());
    let path = client
        .fetch(ID, Artifact::Debuginfo, &progress)
        .await
        .unwrap();
    let length = program().len() as u64;
    assert_eq!(*progress.0.lock().unwrap(), (length, Some(length)));
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o400);
    assert_eq!(
        path.parent().unwrap().metadata().unwrap().mode() & 0o777,
        0o700
    );

    assert_eq!(
        fetch(&client, Artifact::Executable).await.unwrap(),
        program()
    );
    let roundabout = source("/../usr/src/x/..//demo/./a+b.c");
    assert_eq!(fetch(&client, roundabout).await.unwrap(), SOURCE.as_bytes());
    assert!(matches!(
        fetch(&client, source("/absent.c")).await,
        Err(Error::NotFound)
    ));
    assert!(client.check_servers().await[0].1.is_ok());
}

#[tokio::test]
#[ignore = "needs gcc, debuginfod and debuginfod-find; run `cargo xtask test`"]
async fn the_cache_is_shared_both_ways() {
    let server = Debuginfod::start();
    let dead = dead_server();
    let cases = [
        (Artifact::Debuginfo, &["debuginfo", HEX_ID][..], program()),
        (Artifact::Executable, &["executable", HEX_ID], program()),
        (
            source(SOURCE_PATH),
            &["source", HEX_ID, SOURCE_PATH],
            SOURCE.as_bytes(),
        ),
    ];
    for (artifact, arguments, content) in cases {
        let ours = Sandbox::new();
        fetch(&ours.client(&[&server.url]), artifact).await.unwrap();
        assert_eq!(debuginfod_find(&ours, &dead.url, arguments), content);

        let theirs = Sandbox::new();
        debuginfod_find(&theirs, &server.url, arguments);
        assert_eq!(fetch(&theirs.client(&[]), artifact).await.unwrap(), content);
    }
}

#[tokio::test]
async fn sources_are_written_and_read_under_both_naming_schemes() {
    let names = [
        "source##usr##include##stdio.h",
        "source-d8d56a69-#usr#include#stdio.h",
    ];
    let sandbox = Sandbox::new();
    sandbox.write(
        &format!("mirror/buildid/{HEX_ID}/source/usr/include/stdio.h"),
        SOURCE,
    );
    let client = sandbox.client(&[&format!("file://{}/mirror", sandbox.dir().display())]);
    fetch(&client, source("/usr/include/stdio.h"))
        .await
        .unwrap();
    assert_eq!(sandbox.entries(), names);

    for name in names {
        let sandbox = Sandbox::new();
        let path = sandbox.write(&format!("cache/{HEX_ID}/{name}"), SOURCE);
        assert_eq!(
            sandbox
                .client(&[])
                .cached(ID, source("/usr/lib/../include/stdio.h")),
            Some(path)
        );
    }
}

#[test]
#[ignore = "needs gcc and dwz; run `cargo xtask test`"]
fn dwz_supplements_pass_under_their_own_identity() {
    use object::{Object, ObjectSection};

    for (flags, link) in [("", ".gnu_debugaltlink"), ("-5", ".debug_sup")] {
        let sandbox = Sandbox::new();
        let user = sandbox.write("a", program());
        sandbox.write("b", program());
        run(sandbox.dir(), &format!("dwz {flags} -m supplement a b"));
        let user = fs::read(user).unwrap();
        let elf = object::File::parse(&*user).unwrap();
        // Both kinds of link end in the SHA-1 that identifies the supplement.
        let id = elf
            .section_by_name(link)
            .unwrap()
            .data()
            .unwrap()
            .last_chunk::<20>()
            .unwrap();
        let hex_id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();

        let entry = format!("cache/{hex_id}/debuginfo");
        let client = sandbox.client(&[]);
        sandbox.write(&entry, &user);
        assert_eq!(client.cached(id, Artifact::Debuginfo), None);
        let path = sandbox.write(&entry, fs::read(sandbox.dir().join("supplement")).unwrap());
        assert_eq!(client.cached(id, Artifact::Debuginfo), Some(path));
    }
}
