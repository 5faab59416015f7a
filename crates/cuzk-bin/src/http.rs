//! HTTP clients that take proxies and certificate authorities from the environment, as curl does.

use std::env;

use anyhow::{Context, Result};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{ClientBuilder, NoProxy, Proxy, Url};

/// A client that uses no proxy. It trusts the system's authorities, or else those that
/// `SSL_CERT_FILE` and `SSL_CERT_DIR` name. For a blocking client, convert it with `into`.
pub(crate) fn direct_client() -> ClientBuilder {
    // reqwest takes its ciphers from there. An error means that they are installed already.
    #[allow(deprecated, reason = "tonic uses ring too, which only lacks post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    ClientBuilder::new().user_agent(concat!("cuzk/", env!("CARGO_PKG_VERSION"))).no_proxy()
}

/// The same for requests to `url`, through the environment's proxies.
pub(crate) fn client(url: &Url) -> Result<ClientBuilder> {
    let mut client = direct_client();
    // A proxy would take these names to mean its own machine.
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        return Ok(client);
    }
    if let Some(address) = proxy(["http_proxy", "HTTP_PROXY"])? {
        client = client.proxy(Proxy::http(address)?.no_proxy(NoProxy::from_env()));
    }
    if let Some(address) = proxy(["https_proxy", "HTTPS_PROXY"])? {
        client = client.proxy(Proxy::https(address)?.no_proxy(NoProxy::from_env()));
    }
    Ok(client)
}

/// The proxy that one of `variables` names, or else the proxy for all schemes. One that cannot be
/// used is an error, where reqwest by itself would connect directly.
fn proxy(variables: [&str; 2]) -> Result<Option<String>> {
    let set = |name| Some((name, env::var(name).ok().filter(|value| !value.is_empty())?));
    let found = variables.into_iter().chain(["all_proxy", "ALL_PROXY"]).find_map(set);
    let Some((name, address)) = found else { return Ok(None) };
    // The message leaves the value out, since it may hold a password.
    Matcher::builder().all(address.as_str()).build_strict().ok().with_context(|| {
        format!("{name} must be a URL with http, https, socks4, socks4a, socks5 or socks5h")
    })?;
    Ok(Some(address))
}
