//! An open key.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use cuzk_gpu::ProvingKey;
use cuzk_pce::filecoin::CircuitId;
use cuzk_sched::{Error, Loading};

use super::files::Files;
use crate::params::Store;
use crate::prover::engines::Engines;

/// What all keys share. The engines come later, because keys open while the devices do.
pub(super) struct Context {
    pub store: Store,
    pub engines: OnceLock<Weak<Engines>>,
}

impl Context {
    pub fn engines(&self) -> Option<Arc<Engines>> {
        self.engines.get()?.upgrade()
    }
}

/// A circuit's key, as its files were at one time. The engines free it when this is dropped.
pub(in crate::prover) struct Key {
    pub circuit: CircuitId,
    pub proving: Arc<ProvingKey>,
    pub(super) files: Files,
    /// Whether its circuit was compiled for it, and not read from the cache.
    pub(super) recompiled: bool,
    pub(super) preloaded: AtomicBool,
    pub(super) context: Arc<Context>,
}

impl Key {
    /// Whether its files have changed since it was opened. It blocks for as long as the disk does.
    pub fn is_outdated(&self) -> bool {
        self.context.store.stamps(self.circuit) != self.files.stamps
    }

    /// Has the engines start to load it, and keep it.
    pub fn preload(&self) -> Result<Loading, Error> {
        self.preloaded.store(true, Ordering::Relaxed);
        self.context.engines().ok_or(Error::Cancelled)?.preload(&self.proving, self.circuit.kind)
    }

    pub fn was_preloaded(&self) -> bool {
        self.preloaded.load(Ordering::Relaxed)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        if let Some(engines) = self.context.engines() {
            engines.evict(&self.proving);
        }
    }
}
