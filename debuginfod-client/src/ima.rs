//! Checking the signatures of Linux's Integrity Measurement Architecture (IMA). A server passes
//! them on from the packages that it indexes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::ring::{
    ECDSA_P256_SHA256, ECDSA_P256_SHA384, ECDSA_P384_SHA256, ECDSA_P384_SHA384,
    RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_2048_8192_SHA384, RSA_PKCS1_2048_8192_SHA512,
};

use crate::text::printable;

const EXTENSIONS: [&str; 4] = ["pem", "crt", "cer", "der"];
/// The first two bytes of a signature: the type `EVM_IMA_XATTR_DIGSIG`, and version 2 of the
/// layout.
const KIND: [u8; 2] = [3, 2];

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

// A signature names only its hash, so every kind of key is tried with that hash.
static WITH_SHA256: Algorithms = &[
    ECDSA_P256_SHA256,
    ECDSA_P384_SHA256,
    RSA_PKCS1_2048_8192_SHA256,
];
static WITH_SHA384: Algorithms = &[
    ECDSA_P256_SHA384,
    ECDSA_P384_SHA384,
    RSA_PKCS1_2048_8192_SHA384,
];
static WITH_SHA512: Algorithms = &[RSA_PKCS1_2048_8192_SHA512];

// These values are from the kernel's `enum hash_algo`.
const HASH_ALGO_SHA256: u8 = 4;
const HASH_ALGO_SHA384: u8 = 5;
const HASH_ALGO_SHA512: u8 = 6;

/// Why a file is refused under `ima:enforcing`.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it has no IMA signature (put ima:ignore before the URL to do without)")]
    Unsigned,
    #[error("its IMA signature is malformed, or of an unknown kind")]
    Malformed,
    #[error("its IMA signature is not over SHA-256, SHA-384 or SHA-512")]
    WeakHash,
    #[error(
        "there is no certificate to check it with (name their directory in DEBUGINFOD_IMA_CERT_PATH)"
    )]
    NoKeys,
    #[error("its IMA signature does not match, so it was altered")]
    Altered,
    #[error(
        "no key in DEBUGINFOD_IMA_CERT_PATH verifies its IMA signature, which names key {0:08x}"
    )]
    UnknownKey(u32),
    #[error("it cannot be read back: {0}")]
    Unreadable(String),
}

/// The public keys that the user trusts.
#[derive(Clone, Default)]
pub(crate) struct Keys(Vec<Key>);

#[derive(Clone)]
struct Key {
    info: SubjectPublicKeyInfoDer<'static>,
    /// The certificate, which holds the key's identifier. It is empty for a bare key.
    certificate: Vec<u8>,
}

impl Key {
    /// Whether the key's certificate holds the identifier that `signature` names.
    fn is_named_by(&self, signature: &Signature) -> bool {
        self.certificate
            .windows(signature.key_id.len())
            .any(|bytes| bytes == signature.key_id)
    }

    fn has_signed(&self, contents: &[u8], signature: &Signature) -> bool {
        let Ok(key) = webpki::RawPublicKeyEntity::try_from(&self.info) else {
            return false;
        };
        signature.algorithms.iter().any(|&algorithm| {
            key.verify_signature(algorithm, contents, &signature.bytes)
                .is_ok()
        })
    }
}

pub(crate) struct Signature {
    algorithms: Algorithms,
    key_id: [u8; 4],
    bytes: Vec<u8>,
}

impl Signature {
    /// Parses the value of the `X-DEBUGINFOD-IMASIGNATURE` header, if the reply had one.
    pub(crate) fn parse(header: Option<&str>) -> Result<Self, Refusal> {
        let header = header
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .ok_or(Refusal::Unsigned)?;
        let bytes = hex::decode(header).map_err(|_| Refusal::Malformed)?;
        let rest = bytes.strip_prefix(&KIND).ok_or(Refusal::Malformed)?;
        let (&hash, rest) = rest.split_first().ok_or(Refusal::Malformed)?;
        let (&key_id, rest) = rest.split_first_chunk().ok_or(Refusal::Malformed)?;
        let (_length, bytes) = rest.split_first_chunk::<2>().ok_or(Refusal::Malformed)?;
        let algorithms = match hash {
            HASH_ALGO_SHA256 => WITH_SHA256,
            HASH_ALGO_SHA384 => WITH_SHA384,
            HASH_ALGO_SHA512 => WITH_SHA512,
            _ => return Err(Refusal::WeakHash),
        };
        Ok(Self {
            algorithms,
            key_id,
            bytes: bytes.to_vec(),
        })
    }
}

impl Keys {
    /// Reads the certificates and public keys in `dirs`, as PEM or DER.
    pub(crate) fn read(dirs: &[PathBuf], warnings: &mut Vec<String>) -> Self {
        let files = dirs
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let is_key = |file: &PathBuf| {
            file.extension()
                .is_some_and(|end| EXTENSIONS.iter().any(|known| end == *known))
        };
        let mut keys = Vec::new();
        for file in files.filter(|file| is_key(file) && file.is_file()) {
            match keys_in(&file) {
                Ok(found) if !found.is_empty() => keys.extend(found),
                Ok(_) => warnings.push(format!(
                    "ignoring {}: it holds no certificate",
                    printable(file.display())
                )),
                Err(error) => {
                    warnings.push(format!("ignoring {}: {error}", printable(file.display())))
                }
            }
        }
        Self(keys)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn verify(&self, file: &File, signature: &Signature) -> Result<(), Refusal> {
        // SAFETY: the file is a download that has no name yet, so nobody else writes to it.
        let contents =
            unsafe { Mmap::map(file) }.map_err(|error| Refusal::Unreadable(printable(error)))?;
        // Each try hashes the whole file, so the keys that the signature names go first.
        let (named, others): (Vec<&Key>, Vec<&Key>) =
            self.0.iter().partition(|key| key.is_named_by(signature));
        if named
            .iter()
            .chain(&others)
            .any(|key| key.has_signed(&contents, signature))
        {
            Ok(())
        } else if named.is_empty() {
            Err(Refusal::UnknownKey(u32::from_be_bytes(signature.key_id)))
        } else {
            Err(Refusal::Altered)
        }
    }
}

/// Reads the certificates and bare public keys in a file. Each PEM block is tried, and so is the
/// whole file as DER.
fn keys_in(file: &Path) -> std::io::Result<Vec<Key>> {
    let bytes = fs::read(file)?;
    let mut keys = Vec::new();
    let pem_certificates = CertificateDer::pem_slice_iter(&bytes).flatten();
    for certificate in pem_certificates.chain([bytes.clone().into()]) {
        keys.extend(key_of(&certificate));
    }
    let pem_keys = SubjectPublicKeyInfoDer::pem_slice_iter(&bytes).flatten();
    for info in pem_keys.chain([bytes.clone().into()]) {
        if webpki::RawPublicKeyEntity::try_from(&info).is_ok() {
            keys.push(Key {
                info,
                certificate: Vec::new(),
            });
        }
    }
    Ok(keys)
}

fn key_of(certificate: &CertificateDer<'_>) -> Option<Key> {
    // This function accepts certificates of any version and purpose. It returns the key without its
    // outer DER SEQUENCE, so the tag and the length are put back below.
    let contents = webpki::anchor_from_trusted_cert(certificate)
        .ok()?
        .subject_public_key_info;
    let head: &[u8] = match u16::try_from(contents.len()).ok()?.to_be_bytes() {
        [0, length @ ..0x80] => &[0x30, length],
        [0, length] => &[0x30, 0x81, length],
        [high, low] => &[0x30, 0x82, high, low],
    };
    Some(Key {
        info: [head, &contents].concat().into(),
        certificate: certificate.to_vec(),
    })
}
