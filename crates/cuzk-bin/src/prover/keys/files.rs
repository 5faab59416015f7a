//! One look at a circuit's key files.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use cuzk_pce::filecoin::CircuitId;

use crate::params::{Stamp, Store};

/// A download that has written nothing for this long may have been given up, or be complete.
const STALLED_AFTER: Duration = Duration::from_secs(60);

/// Equal values mean that no file has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Files {
    /// Of the `.params`, the `.vk` and the prepared key.
    pub stamps: [Option<Stamp>; 3],
    pub download: Download,
}

/// Whether a downloader has marked the key as incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Download {
    None,
    Running,
    Stalled,
}

impl Files {
    /// Blocks for as long as the disk does.
    pub fn look(store: &Store, circuit: CircuitId) -> Self {
        let age =
            || store.path(circuit.params_file()).metadata().ok()?.modified().ok()?.elapsed().ok();
        let download = match store.is_downloading(circuit) {
            false => Download::None,
            true if age().is_some_and(|age| age > STALLED_AFTER) => Download::Stalled,
            true => Download::Running,
        };
        Self { stamps: store.stamps(circuit), download }
    }

    /// The stamp of the `.params`, if there is one.
    pub fn params(&self) -> Option<&Stamp> {
        self.stamps[0].as_ref()
    }
}

/// Returns once the key's files answer a read, with data or with an error.
pub(super) fn wait_until_readable(store: &Store, circuit: CircuitId) {
    for file in [circuit.params_file(), circuit.vk_file()] {
        let _ = File::open(store.path(file)).and_then(|mut file| file.read(&mut [0]));
    }
}
