//! TLS that reads the trusted certificates at the first handshake, so that
//! plain http neither pays for them nor needs them.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use crate::config::Network;

pub(super) fn client_config(network: &Network) -> Result<ClientConfig, Error> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and quick to build"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = LazyVerifier {
        provider: provider.clone(),
        cert_file: network.cert_file.clone(),
        cert_dirs: network.cert_dirs.clone(),
        loaded: OnceLock::new(),
    };
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// Leaves every decision to the standard verifier of rustls.
#[derive(Debug)]
struct LazyVerifier {
    provider: Arc<CryptoProvider>,
    cert_file: Option<PathBuf>,
    cert_dirs: Vec<PathBuf>,
    loaded: OnceLock<Option<Arc<WebPkiServerVerifier>>>,
}

impl LazyVerifier {
    fn get(&self) -> Result<&WebPkiServerVerifier, Error> {
        let loaded = self.loaded.get_or_init(|| {
            let roots = Arc::new(self.load_roots());
            WebPkiServerVerifier::builder_with_provider(roots, self.provider.clone())
                .build()
                .ok()
        });
        loaded.as_deref().ok_or_else(|| {
            Error::General(
                "no CA certificates (install ca-certificates or set SSL_CERT_FILE)".into(),
            )
        })
    }

    fn load_roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        if self.cert_file.is_none() && self.cert_dirs.is_empty() {
            roots.add_parsable_certificates(load_native_certs().certs);
        }
        roots.add_parsable_certificates(
            load_certs_from_paths(self.cert_file.as_deref(), None).certs,
        );
        for dir in &self.cert_dirs {
            roots.add_parsable_certificates(load_certs_from_paths(None, Some(dir)).certs);
        }
        roots
    }
}

impl ServerCertVerifier for LazyVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.get()?
            .verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.get()?
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.get()?
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}
