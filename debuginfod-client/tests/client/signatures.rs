//! `ima:enforcing`, with signatures that evmctl made.
//!
//! The server is scripted, since debuginfod passes signatures on only from version 0.192.

use std::fs;

use debuginfod_client::Artifact;

use crate::support::scripted::*;
use crate::support::*;

const P256: &str = "ec -pkeyopt ec_paramgen_curve:prime256v1";

/// Makes `NAME.key`, and `NAME/cert.pem` for it.
fn make_key(sandbox: &Sandbox, name: &str, kind: &str) {
    fs::create_dir(sandbox.dir().join(name)).unwrap();
    let files = format!("-keyout {name}.key -out {name}/cert.pem");
    run(
        sandbox.dir(),
        &format!("openssl req -x509 -nodes -subj /CN={name} -newkey {kind} {files}"),
    );
}

/// Signs `content`, and returns the signature as the HTTP header has it.
fn sign(sandbox: &Sandbox, key: &str, hash: &str, content: &[u8]) -> String {
    sandbox.write("signed", content);
    let flags = format!("--sigfile -n --key {key}.key --keyid-from-cert {key}/cert.pem -a {hash}");
    run(sandbox.dir(), &format!("evmctl ima_sign {flags} signed"));
    hex::encode(fs::read(sandbox.dir().join("signed.sig")).unwrap())
}

fn signed(signature: &str, body: &[u8]) -> Scripted {
    Scripted::always(response(
        200,
        &format!("X-DEBUGINFOD-IMASIGNATURE: {signature}\r\n"),
        body,
    ))
}

fn enforcing(sandbox: &Sandbox, server: &Scripted, directory: &str) -> debuginfod_client::Client {
    let path = format!("/nowhere:{}", sandbox.dir().join(directory).display());
    sandbox.client_with(
        &["ima:enforcing", &server.url, "ima:ignore"],
        &[("DEBUGINFOD_IMA_CERT_PATH", &path)],
    )
}

#[tokio::test]
#[ignore = "needs gcc, openssl and evmctl; run `cargo xtask test`"]
async fn a_correctly_signed_file_is_accepted() {
    for (kind, hash, conversion) in [
        (P256, "sha256", "x509 -outform der -out trusted/key.der"),
        (
            "ec -pkeyopt ec_paramgen_curve:secp384r1",
            "sha384",
            "x509 -out trusted/key.crt",
        ),
        (
            "rsa:2048",
            "sha256",
            "x509 -pubkey -noout -out trusted/key.pem",
        ),
        ("rsa:2048", "sha512", "x509 -text -out trusted/key.pem"),
    ] {
        let sandbox = Sandbox::new();
        make_key(&sandbox, "vendor", kind);
        make_key(&sandbox, "trusted", P256);
        run(
            sandbox.dir(),
            &format!("openssl {conversion} -in vendor/cert.pem"),
        );
        for (artifact, content) in [
            (Artifact::Debuginfo, program()),
            (source("/a.c"), SOURCE.as_bytes()),
        ] {
            let server = signed(&sign(&sandbox, "vendor", hash, content), content);
            assert_eq!(
                fetch(&enforcing(&sandbox, &server, "trusted"), artifact)
                    .await
                    .unwrap(),
                content,
                "{kind}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs gcc, openssl and evmctl; run `cargo xtask test`"]
async fn a_file_without_a_trusted_signature_is_refused_and_never_cached() {
    let sandbox = Sandbox::new();
    make_key(&sandbox, "vendor", P256);
    make_key(&sandbox, "stranger", P256);
    let good = sign(&sandbox, "vendor", "sha256", program());
    let mut altered = program().to_vec();
    altered[0x1000] ^= 1;
    for (server, trusted, complaint) in [
        (
            Scripted::always(ok(program())),
            "vendor",
            "no IMA signature",
        ),
        (signed(&good, &altered), "vendor", "it was altered"),
        (
            signed(&good[..good.len() - 2], program()),
            "vendor",
            "it was altered",
        ),
        (
            signed(&sign(&sandbox, "stranger", "sha256", program()), program()),
            "vendor",
            "no key in",
        ),
        (
            signed(&sign(&sandbox, "vendor", "sha1", program()), program()),
            "vendor",
            "SHA-256",
        ),
        (signed(&good[..12], program()), "vendor", "malformed"),
        (signed("zz", program()), "vendor", "malformed"),
        (signed(&good, program()), "empty", "no certificate"),
    ] {
        let message = fetch(&enforcing(&sandbox, &server, trusted), Artifact::Debuginfo)
            .await
            .unwrap_err()
            .to_string();
        assert!(message.contains(complaint), "{complaint}: {message}");
        assert_eq!(sandbox.entries(), [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs gcc; run `cargo xtask test`"]
async fn the_policy_ends_at_ima_ignore() {
    let unsigned = Scripted::always(ok(program()));
    let sandbox = Sandbox::new();
    let client = sandbox.client(&[
        "ima:enforcing",
        &dead_server().url,
        "ima:ignore",
        &unsigned.url,
    ]);
    assert_eq!(
        fetch(&client, Artifact::Debuginfo).await.unwrap(),
        program()
    );
}
