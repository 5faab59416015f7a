//! Finding the miner and its token, as Lotus's own commands do (`cli/util/api.go`).

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use multiaddr::{Multiaddr, Protocol};
use reqwest::Url;
use tracing::warn;

pub(super) const REMEDY: &str =
    "set MINER_API_INFO as `lotus-miner auth api-info --perm admin` prints it";

/// A secret that the miner issued. It prints as nothing.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// The secret itself, for the miner and its storage alone.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}

/// Where the miner listens, and what it knows this worker by.
#[derive(Clone, Debug)]
pub struct ApiInfo {
    /// The miner's JSON-RPC endpoint.
    pub url: Url,
    /// Sent with each call.
    pub token: Token,
}

impl ApiInfo {
    /// Reads the environment, or else the miner's repo.
    pub(super) async fn find() -> Result<Self> {
        let first_set = |names: [&'static str; 2]| {
            let value = |name| env::var_os(name).filter(|value| !value.is_empty());
            names.into_iter().find_map(|name| Some((name, value(name)?)))
        };
        if let Some((name, text)) = first_set(["MINER_API_INFO", "STORAGE_API_INFO"]) {
            let info = Self::parse(&text.to_string_lossy());
            return info.with_context(|| format!("cannot use {name}"));
        }
        let repo = first_set(["LOTUS_MINER_PATH", "LOTUS_STORAGE_PATH"])
            .map_or_else(|| PathBuf::from("~/.lotusminer"), |(_, path)| path.into());
        let home = env::home_dir().unwrap_or_default();
        let repo = repo.strip_prefix("~").map_or_else(|_| repo.clone(), |rest| home.join(rest));
        Self::of_repo(&repo).await.with_context(|| format!("cannot find the miner: {REMEDY}"))
    }

    async fn of_repo(repo: &Path) -> Result<Self> {
        let read = |name| {
            let path = repo.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let token = read("token")?;
        // The miner removes this file when it stops.
        if !repo.join("api").exists() {
            warn!(repo = %repo.display(), "waiting for the miner to start");
        }
        while fs::metadata(repo.join("api")).map_or(true, |file| file.len() == 0) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Self::new(&token, &read("api")?)
    }

    /// Reads the first of a list of `TOKEN:ADDRESS`. No error quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        // `lotus-miner auth api-info` prints a whole assignment.
        let text = text.trim().trim_start_matches("MINER_API_INFO=").trim_matches(['"', '\'']);
        let first = text.split(',').next().unwrap_or_default();
        match first.split_once(':') {
            Some((token, address)) if !token.starts_with('/') && !address.starts_with("//") => {
                Self::new(token, address)
            }
            _ => bail!("expected TOKEN:ADDRESS; {REMEDY}"),
        }
    }

    fn new(token: &str, address: &str) -> Result<Self> {
        let token = token.trim();
        let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_token, "the token is empty, or holds spaces; {REMEDY}");
        let url = endpoint(address.trim()).context(
            "expected an address such as /ip4/10.0.0.1/tcp/2345/http or http://10.0.0.1:2345",
        )?;
        Ok(Self { url, token: Token(token.to_owned()) })
    }
}

/// The JSON-RPC endpoint at a multiaddr or a URL. The miner serves plain HTTP beside WebSocket.
fn endpoint(address: &str) -> Option<Url> {
    let base = match address.split_once("://") {
        Some(("http" | "ws", rest)) => format!("http://{rest}"),
        Some(("https" | "wss", rest)) => format!("https://{rest}"),
        Some(_) => return None,
        None => url_of(&address.parse().ok()?)?,
    };
    let base = base.trim_end_matches('/').trim_end_matches("/rpc/v0");
    Url::parse(&format!("{base}/rpc/v0")).ok()
}

fn url_of(address: &Multiaddr) -> Option<String> {
    let mut parts = address.iter();
    let host = match parts.next()? {
        Protocol::Ip4(ip) => ip.to_string(),
        Protocol::Ip6(ip) => format!("[{ip}]"),
        Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => name.into_owned(),
        _ => return None,
    };
    let Protocol::Tcp(port) = parts.next()? else { return None };
    let tls = parts.any(|part| matches!(part, Protocol::Tls | Protocol::Wss(_) | Protocol::Https));
    Some(format!("{}://{host}:{port}", if tls { "https" } else { "http" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_gives_its_endpoint() {
        for (text, base) in [
            ("a.b.c:/ip4/10.0.0.1/tcp/2345/http", "http://10.0.0.1:2345"),
            ("MINER_API_INFO=a.b.c:/ip6/::1/tcp/2345\r\n", "http://[::1]:2345"),
            ("\"a.b.c:/dns4/miner/tcp/444/wss\"", "https://miner:444"),
            ("a.b.c:/dns/miner/tcp/444/tls/http,d.e.f:/dns/other/tcp/1", "https://miner:444"),
            ("a.b.c:ws://miner:2345/", "http://miner:2345"),
            ("a.b.c:https://miner/lotus/rpc/v0", "https://miner/lotus"),
        ] {
            let info = ApiInfo::parse(text).unwrap();
            assert_eq!(info.url.as_str(), format!("{base}/rpc/v0"));
            assert_eq!(info.token.reveal(), "a.b.c");
            assert!(!format!("{info:?}").contains("a.b.c"));
        }
    }

    #[test]
    fn no_refusal_quotes_the_token() {
        let texts = ["secret", "/ip6/::1/tcp/1", "http://miner:1", "secret:miner", "a:/ip4/secret"];
        for text in texts {
            let error = format!("{:#}", ApiInfo::parse(text).unwrap_err());
            assert!(error.contains("expected") && !error.contains("secret"), "{error}");
        }
    }
}
