//! `cuzk params`

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cuzk_gpu::Backend;
use cuzk_gpu::key::Quotient;
use cuzk_pce::filecoin::{CircuitId, ParamFile, SectorSize};
use reqwest::Url;
use serde_json::json;

use crate::config::{Config, Size};
use crate::output::Output;
use crate::params::{Downloader, GATEWAYS, Origin, Preparation, Store, Survey, gains_by_preparing};
use crate::prover::Devices;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const NAMES: &str = "porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g";

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Download Filecoin's keys; an interrupted download goes on where it stopped
    Fetch {
        #[arg(value_name = "CIRCUIT", required = true, help = format!("{NAMES}; or srs"))]
        items: Vec<Item>,
        /// URLs that a file's CID is appended to; the first is preferred
        #[arg(long = "gateway", value_name = "URL", env = "IPFS_GATEWAY", value_delimiter = ',')]
        #[arg(default_values = GATEWAYS, value_parser = gateway)]
        gateways: Vec<Url>,
        /// Give up on a file when no gateway has sent a byte for this long
        #[arg(long, value_name = "TIME", default_value = "1h")]
        #[arg(value_parser = humantime::parse_duration)]
        retry_for: Duration,
    },
    /// Show each key's state, without reading the keys through
    List,
    /// Check keys against Filecoin's manifest and against their circuits
    Check {
        #[arg(value_name = "CIRCUIT", help = format!("{NAMES}; or srs [default: all present]"))]
        items: Vec<Item>,
    },
    /// Derive prepared keys, which prove faster; an interrupted run goes on where it stopped
    Prepare {
        #[arg(value_name = "CIRCUIT", required = true, help = NAMES)]
        items: Vec<Item>,
    },
    /// Make test keys in --params DIR. Whoever makes one can forge its proofs
    Generate {
        #[arg(value_name = "CIRCUIT", required = true, help = format!("{NAMES}; or srs"))]
        items: Vec<Item>,
        /// Make the prepared keys too, which is quick while the trapdoor is known
        #[arg(long)]
        prepared: bool,
    },
    /// Compile circuits into the cache directory, which else happens at their first use
    Compile {
        #[arg(value_name = "CIRCUIT", required = true, help = NAMES)]
        items: Vec<Item>,
    },
}

fn gateway(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("expected a URL that starts with http:// or https://")
}

/// A circuit's key, or SnarkPack's SRS.
#[derive(Clone, Copy, Debug)]
pub(super) enum Item {
    Key(CircuitId),
    Srs,
}

impl FromStr for Item {
    type Err = <CircuitId as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "srs" { Ok(Self::Srs) } else { text.parse().map(Self::Key) }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(circuit) => circuit.fmt(f),
            Self::Srs => f.write_str("srs"),
        }
    }
}

impl Item {
    /// Its files, with the proving key last.
    fn files(self) -> Vec<ParamFile> {
        match self {
            Self::Key(circuit) => vec![circuit.vk_file(), circuit.params_file()],
            Self::Srs => vec![ParamFile::srs()],
        }
    }

    fn circuit(self) -> Result<CircuitId> {
        match self {
            Self::Key(circuit) => Ok(circuit),
            Self::Srs => bail!("it is not a circuit"),
        }
    }
}

pub(super) fn run(command: &Command, config: &Config, dir_named: bool, out: &Output) -> Result<()> {
    let mut settings = config.srs.clone();
    settings.ignore_prepared = false;
    let store = Store::new(&settings, out.progress.clone());
    let opened = OnceLock::new();
    let backend = || -> Result<Arc<dyn Backend>> {
        let backend = opened.get().cloned().map_or_else(|| Devices::first(config), Ok)?;
        Ok(opened.get_or_init(|| backend).clone())
    };
    match command {
        Command::Fetch { items, gateways, retry_for } => {
            let (gateways, retry_for) = (gateways.clone(), *retry_for);
            let downloader = Downloader { gateways, idle_timeout: IDLE_TIMEOUT, retry_for };
            each(items, out, |item| {
                let fetched = match item {
                    Item::Key(circuit) => store.fetch_key(circuit, &downloader)?,
                    Item::Srs => store.fetch_srs(&downloader)?,
                };
                let verb = if fetched { "downloaded to" } else { "already in" };
                Ok(format!("{verb} {}", store.dir().display()))
            })
        }
        Command::List => list(&store, out),
        Command::Check { items } if items.is_empty() => {
            let all = CircuitId::ALL.map(Item::Key).into_iter().chain([Item::Srs]);
            let is_there =
                |item: &Item| item.files().last().is_some_and(|&it| store.path(it).exists());
            let present: Vec<_> = all.filter(is_there).collect();
            ensure!(!present.is_empty(), "there are no keys in {}", store.dir().display());
            each(&present, out, |item| check(&store, item))
        }
        Command::Check { items } => each(items, out, |item| check(&store, item)),
        Command::Prepare { items } => each(items, out, |item| {
            let circuit = item.circuit()?;
            let verb = if store.prepare(circuit, &*backend()?)? { "prepared" } else { "already" };
            Ok(format!("{verb} in {}", store.prepared_path(circuit).display()))
        }),
        Command::Generate { items, prepared } => {
            ensure!(dir_named, "test keys need a directory of their own: pass --params DIR");
            items.iter().try_for_each(|item| store.check_vacant(&item.files()))?;
            each(items, out, |item| {
                match item {
                    Item::Key(circuit) => store.generate(circuit, &*backend()?, *prepared)?,
                    Item::Srs => store.generate_srs()?,
                }
                Ok(format!("made for tests in {}", store.dir().display()))
            })
        }
        Command::Compile { items } => each(items, out, |item| {
            let circuit = item.circuit()?;
            let (compiled, path) = (store.recompile(circuit)?, store.circuit_path(circuit));
            ensure!(path.exists(), "cannot write {}", path.display());
            let size = Size(compiled.bytes() as u64);
            Ok(format!("{} rows, {size}, in {}", compiled.rows(), path.display()))
        }),
    }
}

/// The keys that are there, and the missing ones of the same sector sizes.
fn list(store: &Store, out: &Output) -> Result<()> {
    let surveys = CircuitId::ALL.map(|circuit| (circuit, store.survey(circuit)));
    let found = surveys.iter().filter(|(_, survey)| !matches!(survey, Survey::Missing));
    let mut sizes: Vec<_> = found.map(|(circuit, _)| circuit.size).collect();
    if sizes.is_empty() {
        sizes.push(SectorSize::GiB32);
    }
    out.remark(format!("Keys in {}:", store.dir().display()));
    for (circuit, survey) in surveys.iter().filter(|(circuit, _)| sizes.contains(&circuit.size)) {
        let path = store.path(circuit.params_file());
        let bytes = path.metadata().ok().map(|file| file.len());
        let size = bytes.map_or(String::new(), |bytes| Size(bytes).to_string());
        let mut json = json!(survey);
        (json["circuit"], json["bytes"]) = (json!(circuit.to_string()), json!(bytes));
        json["path"] = json!(path.to_string_lossy());
        out.result(format!("{circuit:<13}{size:>10}  {}", describe(*circuit, survey)), json)?;
    }
    Ok(())
}

/// A key's state in words, with what to do about it.
pub(super) fn describe(circuit: CircuitId, survey: &Survey) -> String {
    let (origin, prepared) = match survey {
        Survey::Missing => return format!("missing: `cuzk params fetch {circuit}` downloads it"),
        Survey::Downloading => return "downloading".into(),
        Survey::Damaged { fault } => return format!("unusable: {fault}"),
        Survey::Present { origin, prepared } => (origin, prepared),
    };
    let origin = match origin {
        Origin::Verified => "Filecoin's",
        Origin::Unverified => "Filecoin's, not yet hashed",
        Origin::Test => "a test key",
    };
    match prepared {
        Preparation::Present => format!("{origin}; prepared"),
        Preparation::Unfinished => format!("{origin}; partly prepared"),
        Preparation::Absent if gains_by_preparing(circuit) => format!("{origin}; not prepared"),
        Preparation::Absent => origin.into(),
    }
}

fn check(store: &Store, item: Item) -> Result<String> {
    let origin =
        |official| if official { "Filecoin's" } else { "unofficial, so only its shape is checked" };
    let Item::Key(circuit) = item else {
        store.srs()?;
        return Ok(origin(store.audit(ParamFile::srs())?).to_owned());
    };
    let (key, official) = store.open(circuit)?;
    if official {
        store.audit_official(circuit, &|| ())?;
    }
    let fault = match key.quotient() {
        Quotient::Rejected(fault) => Some(fault.clone()),
        _ => key.check_prepared().err().map(|fault| fault.to_string()),
    };
    if let Some(fault) = fault {
        bail!("{fault}. `cuzk params prepare {circuit}` replaces that file");
    }
    Ok(format!("{}; {}", origin(official), key.quotient()))
}

/// Does `work` for every item, even after one has failed, and reports each.
fn each(items: &[Item], out: &Output, work: impl Fn(Item) -> Result<String>) -> Result<()> {
    let mut failures = Vec::new();
    for &item in items {
        let (began, name) = (Instant::now(), item.to_string());
        match work(item) {
            Ok(result) => {
                let seconds = began.elapsed().as_secs_f64();
                let json = json!({ "circuit": name, "result": result, "seconds": seconds });
                out.result(format!("{name}: {result} ({seconds:.1} s)"), json)?;
            }
            Err(error) => failures.push(format!("{name}: {error:#}")),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\nerror: "));
    Ok(())
}
