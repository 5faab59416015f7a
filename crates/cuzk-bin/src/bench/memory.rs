//! The peak of this process's resident memory over a stretch of time.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

/// Resident bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Resident {
    /// All but mapped files, which the system can drop.
    pub own: u64,
    pub total: u64,
}

impl Resident {
    fn now() -> Option<Self> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let bytes = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
        };
        let total = bytes("VmRSS:")?;
        Some(Self { own: total.saturating_sub(bytes("RssFile:").unwrap_or(0)), total })
    }
}

/// Samples memory until it is dropped. The system's own peak would include the making of keys.
pub(super) struct PeakMemory(Arc<Mutex<Resident>>);

impl PeakMemory {
    pub fn watch() -> Self {
        let peak = Arc::default();
        let shared: Weak<Mutex<Resident>> = Arc::downgrade(&peak);
        std::thread::spawn(move || {
            while let (Some(peak), Some(now)) = (shared.upgrade(), Resident::now()) {
                let Resident { own, total } = *peak.lock();
                *peak.lock() = Resident { own: own.max(now.own), total: total.max(now.total) };
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Self(peak)
    }

    pub fn peak(&self) -> Resident {
        *self.0.lock()
    }
}
