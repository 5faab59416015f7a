//! A memory of which kernel variants won on each card, so that a trial runs once.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use cuzk_gpu::cuda::{self, Cuda, DriverKind, Limits, Overrides, Variants};
use tracing::{debug, info};

use crate::files;

/// How long opening a GPU waits for the cache's disk. A trial is quicker than that.
const DISK_PATIENCE: Duration = Duration::from_millis(500);

/// Opens a GPU of the model `card` with the remembered variants, or else remembers what its trial finds.
pub(super) fn open(
    cache: &Path,
    driver: DriverKind,
    ordinal: usize,
    card: &str,
    limits: &Limits,
    overrides: Overrides,
) -> Result<Cuda> {
    let trial = Trial::new(cache, card, cuda::versions(driver)?);
    let remembered = overrides.card.is_none().then(|| trial.clone().on_disk(Trial::read)).flatten();
    let gpu = Cuda::open(driver, ordinal, limits, Overrides { variants: remembered, ..overrides })?;
    if let (None, Some(variants)) = (remembered, gpu.variants()) {
        info!(card, ?variants, "timed the kernels' variants");
        trial.on_disk(move |trial| trial.write(&variants));
    }
    Ok(gpu)
}

/// The file for one model of card, under one driver and one build of the kernels.
#[derive(Clone)]
struct Trial(PathBuf);

impl Trial {
    fn new(cache: &Path, card: &str, [driver, built]: [(u32, u32); 2]) -> Self {
        let card = card.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let versions = format!("driver-{}.{}-cuda-{}.{}", driver.0, driver.1, built.0, built.1);
        let name = format!("{card}-{versions}-cuzk-{}.json", env!("CARGO_PKG_VERSION"));
        Self(cache.join("trials").join(name))
    }

    fn read(&self) -> Result<Variants> {
        Ok(serde_json::from_slice(&files::read(&self.0)?)?)
    }

    fn write(&self, variants: &Variants) -> Result<()> {
        self.0.parent().map(files::create_dir).transpose()?;
        files::write_atomically(&self.0, &serde_json::to_vec_pretty(variants)?)
    }

    /// A file that is damaged, read-only or on a hung disk costs only another trial.
    fn on_disk<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Option<T> {
        let (reply, outcome) = mpsc::channel();
        std::thread::spawn(move || drop(reply.send(work(&self))));
        outcome.recv_timeout(DISK_PATIENCE).ok()?.inspect_err(|error| debug!("{error:#}")).ok()
    }
}

#[test]
fn variants_are_remembered_for_one_card_and_driver() {
    let (cache, variants) =
        (tempfile::tempdir().unwrap(), cuda::Card::preset("3090").unwrap().variants);
    let trial = |card, driver| Trial::new(cache.path(), card, [driver, (12, 9)]);
    trial("RTX 3090/Ti", (13, 0)).write(&variants).unwrap();
    assert_eq!(trial("RTX 3090/Ti", (13, 0)).read().unwrap(), variants);
    assert!(
        trial("RTX 3090/Ti", (13, 1)).read().is_err() && trial("RTX 4090", (13, 0)).read().is_err()
    );
}
