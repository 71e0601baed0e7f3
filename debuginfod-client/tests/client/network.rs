//! Credentials, proxies, TLS, directories and concurrency.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, SystemTime};

use debuginfod_client::{Artifact, Error};
use futures_util::{StreamExt, stream};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::scripted::*;
use crate::support::*;

/// Serves each request its own head. Its CA is `ca.pem` in the sandbox.
fn start_https_echo(sandbox: &Sandbox) -> std::net::SocketAddr {
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    run(
        sandbox.dir(),
        &format!("{request} -subj /CN=ca -keyout ca.key -out ca.pem"),
    );
    run(
        sandbox.dir(),
        &format!(
            "{request} -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ),
    );
    let certificate = CertificateDer::from_pem_file(sandbox.dir().join("cert.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(sandbox.dir().join("key.pem")).unwrap();
    #[allow(deprecated, reason = "the client's provider, see src/net/tls.rs")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    let config = Arc::new(config.unwrap());

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            let _ = read_head(&mut stream).and_then(|head| stream.write_all(&ok(head.as_bytes())));
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs openssl; run `cargo xtask test`"]
async fn https_trusts_the_named_ca_only_and_tunnels_through_a_proxy() {
    let sandbox = Sandbox::new();
    let address = start_https_echo(&sandbox);
    let url = format!("https://{address}");
    let stranger = Sandbox::new();
    start_https_echo(&stranger);
    for (file, complaint) in [
        ("ca.pem", "certificate"),
        ("absent.pem", "no CA certificates"),
    ] {
        let file = stranger.dir().join(file);
        let client = sandbox.client_with(&[&url], &[("SSL_CERT_FILE", file.to_str().unwrap())]);
        let message = fetch(&client, source("/a.c"))
            .await
            .unwrap_err()
            .to_string();
        assert!(message.contains(complaint), "{message}");
    }

    let proxy = Scripted::new(move |_, client| {
        let mut server = TcpStream::connect(address)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut from = client.try_clone()?;
        let mut to = server.try_clone()?;
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut server, client).map(drop)
    });
    let ca = sandbox.dir().join("ca.pem");
    let headers = sandbox.write("headers", "X-Token: secret");
    let vars = [
        ("SSL_CERT_FILE", ca.to_str().unwrap()),
        ("DEBUGINFOD_HEADERS_FILE", headers.to_str().unwrap()),
        ("HTTPS_PROXY", &proxy.url),
    ];
    let echo = fetch(&sandbox.client_with(&[&url], &vars), source("/a.c"))
        .await
        .unwrap();
    assert!(String::from_utf8(echo).unwrap().contains("x-token: secret"));
    let tunnel = proxy.requests().concat();
    assert!(tunnel.starts_with("CONNECT") && !tunnel.contains("secret"));
}

#[tokio::test]
async fn plain_http_needs_no_ca_and_carries_no_headers_off_the_host() {
    let proxy = Scripted::always(ok(b"proxied"));
    let sandbox = Sandbox::new();
    let local = Scripted::always(ok(b"direct"));
    let headers = sandbox.write("headers", "X-Token: secret");
    let vars = [
        ("http_proxy", proxy.url.as_str()),
        ("SSL_CERT_FILE", "/dev/null"),
        ("DEBUGINFOD_HEADERS_FILE", headers.to_str().unwrap()),
    ];
    // Only the proxy sees this name; it is never looked up.
    let remote = sandbox.client_with(&["http://debuginfod.invalid"], &vars);
    assert_eq!(fetch(&remote, source("/a.c")).await.unwrap(), b"proxied");
    assert!(!proxy.requests()[0].contains("secret"));

    let loopback = sandbox.client_with(&[&local.url], &vars);
    assert_eq!(fetch(&loopback, source("/b.c")).await.unwrap(), b"direct");
    let exempt = sandbox.client_with(&[&local.url], &[vars[0], ("no_proxy", "127.0.0.1")]);
    assert_eq!(fetch(&exempt, source("/c.c")).await.unwrap(), b"direct");
}

#[tokio::test]
async fn credentials_follow_redirects_within_the_origin_only() {
    let other = Scripted::always(ok(b"int a;"));
    let sandbox = Sandbox::new();
    let other_url = other.url.clone();
    let first = Scripted::new(move |earlier, stream| {
        let target = match earlier {
            0 => format!("http://{}/moved", stream.local_addr()?),
            _ => other_url.clone(),
        };
        stream.write_all(&response(302, &format!("Location: {target}\r\n"), b""))
    });
    let headers = sandbox.write("headers", "X-Token: secret");
    let client = sandbox.client_with(
        &[&first.url.replace("//", "//me:password@")],
        &[("DEBUGINFOD_HEADERS_FILE", headers.to_str().unwrap())],
    );
    fetch(&client, source("/a.c")).await.unwrap();
    for credential in ["x-token: secret", "authorization: Basic"] {
        assert_eq!(first.requests().concat().matches(credential).count(), 2);
        assert!(!other.requests()[0].contains(credential));
    }
}

#[tokio::test]
#[ignore = "needs gcc; run `cargo xtask test`"]
async fn a_directory_serves_as_a_server() {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("my mirror/buildid/{HEX_ID}/debuginfo"), program());
    sandbox.write(
        &format!("my mirror/buildid/{HEX_ID}/source{SOURCE_PATH}"),
        SOURCE,
    );
    let client = sandbox.client(&[&format!("file://{}/my%20mirror/", sandbox.dir().display())]);
    assert_eq!(
        fetch(&client, Artifact::Debuginfo).await.unwrap(),
        program()
    );
    assert_eq!(
        fetch(&client, source(SOURCE_PATH)).await.unwrap(),
        SOURCE.as_bytes()
    );
    assert!(matches!(
        fetch(&client, Artifact::Executable).await,
        Err(Error::NotFound)
    ));
}

#[tokio::test]
async fn last_modified_becomes_the_modification_time() {
    let server = Scripted::always(response(
        200,
        "Last-Modified: Fri, 02 Jan 1970 00:00:00 GMT\r\n",
        b"x",
    ));
    let sandbox = Sandbox::new();
    let path = sandbox
        .client(&[&server.url])
        .fetch(ID, source("/a.c"), &())
        .await
        .unwrap();
    let expected = SystemTime::UNIX_EPOCH + Duration::from_secs(86_400);
    assert_eq!(path.metadata().unwrap().modified().unwrap(), expected);
}

#[tokio::test]
async fn fetches_overlap() {
    // The server answers its first eight requests only once all of them have come.
    static FIRST_EIGHT: Barrier = Barrier::new(8);
    let server = Scripted::new(|earlier, stream| {
        if earlier < 8 {
            FIRST_EIGHT.wait();
        }
        stream.write_all(&ok(SOURCE.as_bytes()))
    });
    let sandbox = Sandbox::new();
    let client = sandbox.client(&[&server.url]);
    // Spawning also proves that the future is `Send`.
    let fetches = stream::iter(0..200).map(|number| {
        let client = client.clone();
        tokio::spawn(async move { fetch(&client, source(&format!("/{number}.c"))).await })
    });
    for content in fetches.buffer_unordered(32).collect::<Vec<_>>().await {
        assert_eq!(content.unwrap().unwrap(), SOURCE.as_bytes());
    }
    assert_eq!(server.requests().len(), 200);
}

#[tokio::test]
async fn the_health_check_can_be_spawned() {
    let client = Sandbox::new().client(&[]);
    assert!(
        tokio::spawn(async move { client.check_servers().await })
            .await
            .unwrap()
            .is_empty()
    );
}
