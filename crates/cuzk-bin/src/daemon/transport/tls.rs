//! Mutual TLS.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config::Tls;
use crate::files;

/// Admits only callers with a certificate from `tls.client_ca`.
pub(crate) fn acceptor(tls: &Tls) -> Result<TlsAcceptor> {
    let build = || -> Result<_> {
        #[allow(
            deprecated,
            reason = "as in `crate::http`: ring only lacks post-quantum key exchange"
        )]
        let (provider, mut roots) =
            (Arc::new(rustls::crypto::ring::default_provider()), RootCertStore::empty());
        certificates(&tls.client_ca)?.into_iter().try_for_each(|authority| roots.add(authority))?;
        let callers = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let key = PrivateKeyDer::from_pem_slice(&files::read(&tls.key)?)
            .with_context(|| format!("expected a private key in {}", tls.key.display()))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(callers.build()?)
            .with_single_cert(certificates(&tls.cert)?, key)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(config).into())
    };
    build().context("cannot use the files of [tls]")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&files::read(path)?).collect();
    (found.ok().filter(|found| !found.is_empty()))
        .with_context(|| format!("expected certificates in {}", path.display()))
}
