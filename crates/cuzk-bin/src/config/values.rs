//! The values that configuration files and flags spell as text.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de};

/// Reads a string, or a bare integer, through `FromStr`, so that an error carries its position.
fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<T, D::Error> {
    struct Text<T>(PhantomData<T>);

    impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    input.deserialize_any(Text(PhantomData))
}

/// Reads permissions in octal, as `chmod` takes them.
pub(super) fn mode<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    let text = String::deserialize(input)?;
    (u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o777)).ok_or_else(|| {
        de::Error::custom(format!("expected a mode such as \"660\", found {text:?}"))
    })
}

/// A value that a file gives by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Named<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        from_text(input).map(Self)
    }
}

macro_rules! deserialize_from_text {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                from_text(input)
            }
        }
    )*};
}

deserialize_from_text!(Size, Budget, Period, Address, Network, StatusAddress, GpuName);

/// A number of bytes, such as `16GiB`, `500 MB` or `4096`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<ByteSize>() {
            Ok(size) if size.0 < u64::MAX => Ok(Self(size.0)),
            _ => Err(format!("expected a size such as \"16GiB\" or \"500MB\", found {text:?}")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&ByteSize(self.0).to_string())
    }
}

/// A [`Size`], or `auto` to let the machine decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget(pub Option<u64>);

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self(None));
        }
        text.parse().map(|Size(bytes)| Self(Some(bytes)))
    }
}

/// A length of time, such as `5m` or `90s`. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let period = text.parse().map(Duration::from_secs).or(humantime::parse_duration(text));
        period.map(Self).map_err(|_| format!("expected a time such as \"5m\", found {text:?}"))
    }
}

/// One GPU of this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuName {
    /// CUDA's number for it.
    Ordinal(usize),
    /// Its UUID as `nvidia-smi -L` prints it, or the start of that.
    Uuid(String),
}

impl FromStr for GpuName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match (text.parse(), text.to_lowercase().strip_prefix("gpu-")) {
            (Ok(ordinal), _) => Ok(Self::Ordinal(ordinal)),
            (_, Some(digits)) => Ok(Self::Uuid(format!("GPU-{digits}"))),
            _ => Err(format!("expected a GPU's number or a UUID (\"GPU-...\"), found {text:?}")),
        }
    }
}

impl fmt::Display for GpuName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ordinal(ordinal) => write!(f, "GPU {ordinal}"),
            Self::Uuid(uuid) => uuid.fmt(f),
        }
    }
}

/// A place to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `unix:///path` or `unix:path`.
    Unix(PathBuf),
    /// `IP:port` or `localhost:port`.
    Tcp(SocketAddr),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            Some(path) => (!path.is_empty()).then(|| Self::Unix(path.into())),
            None => text.replace("localhost:", "127.0.0.1:").parse().ok().map(Self::Tcp),
        };
        found.ok_or_else(|| format!("expected \"unix:///PATH\" or \"IP:PORT\", found {text:?}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

/// An [`Address`], or the empty string for none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusAddress(pub Option<Address>);

impl FromStr for StatusAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

/// A network such as `10.0.0.0/8`, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network
            .map(Self)
            .ok_or_else(|| format!("expected a network such as \"10.0.0.0/8\", found {text:?}"))
    }
}
