//! IMA signatures, which a server passes on from the packages that it indexes.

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
/// The type of a signature over a file's hash, and the version of its layout.
const KIND: [u8; 2] = [3, 2];

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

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
    /// It holds the key's identifier. Empty for a bare key.
    certificate: Vec<u8>,
}

pub(crate) struct Signature {
    algorithms: Algorithms,
    key_id: [u8; 4],
    bytes: Vec<u8>,
}

impl Signature {
    /// From the header's value.
    pub(crate) fn parse(header: Option<&str>) -> Result<Self, Refusal> {
        let header = header
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .ok_or(Refusal::Unsigned)?;
        let bytes = hex::decode(header).map_err(|_| Refusal::Malformed)?;
        // Two bytes of length come after the key's identifier.
        let Some(&[hash, a, b, c, d, _, _, ref bytes @ ..]) = bytes.strip_prefix(&KIND) else {
            return Err(Refusal::Malformed);
        };
        static SHA256: Algorithms = &[
            ECDSA_P256_SHA256,
            ECDSA_P384_SHA256,
            RSA_PKCS1_2048_8192_SHA256,
        ];
        static SHA384: Algorithms = &[
            ECDSA_P256_SHA384,
            ECDSA_P384_SHA384,
            RSA_PKCS1_2048_8192_SHA384,
        ];
        static SHA512: Algorithms = &[RSA_PKCS1_2048_8192_SHA512];
        // The numbers are the kernel's.
        let algorithms = match hash {
            4 => SHA256,
            5 => SHA384,
            6 => SHA512,
            _ => return Err(Refusal::WeakHash),
        };
        Ok(Self {
            algorithms,
            key_id: [a, b, c, d],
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
        let has_signed = |key: &&Key| {
            webpki::RawPublicKeyEntity::try_from(&key.info).is_ok_and(|key| {
                signature.algorithms.iter().any(|&way| {
                    key.verify_signature(way, &contents, &signature.bytes)
                        .is_ok()
                })
            })
        };
        // Each try hashes the whole file, so the key that the signature names goes first.
        let (named, others): (Vec<&Key>, Vec<&Key>) = self.0.iter().partition(|key| {
            key.certificate
                .windows(4)
                .any(|bytes| bytes == signature.key_id)
        });
        match named.iter().chain(&others).any(has_signed) {
            true => Ok(()),
            false if named.is_empty() => {
                Err(Refusal::UnknownKey(u32::from_be_bytes(signature.key_id)))
            }
            false => Err(Refusal::Altered),
        }
    }
}

fn keys_in(file: &Path) -> std::io::Result<Vec<Key>> {
    let bytes = fs::read(file)?;
    let certificates = CertificateDer::pem_slice_iter(&bytes)
        .flatten()
        .chain([bytes.clone().into()]);
    let bare = SubjectPublicKeyInfoDer::pem_slice_iter(&bytes)
        .flatten()
        .chain([bytes.clone().into()]);
    let bare = bare.filter(|info| webpki::RawPublicKeyEntity::try_from(info).is_ok());
    let bare = bare.map(|info| Key {
        info,
        certificate: Vec::new(),
    });
    Ok(certificates
        .filter_map(|certificate| key_of(&certificate))
        .chain(bare)
        .collect())
}

fn key_of(certificate: &CertificateDer<'_>) -> Option<Key> {
    // This reads certificates of any version and purpose, but gives the key without its outer SEQUENCE.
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
