//! What is known of one circuit's key: the one place that its state comes from.

use std::sync::Arc;

use cuzk_gpu::ProvingKey;
use cuzk_gpu::key::Quotient;
use cuzk_pce::filecoin::CircuitId;
use cuzk_sched::Error;

use super::files::{Download, Files};
use super::key::Key;

/// Whether a circuit can be proved, as far as its key goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    /// Its files have not been read yet. It stays so while their disk does not answer.
    Checking,
    /// There is no `.params` file.
    Missing,
    /// A download is writing it. Its jobs wait.
    Downloading,
    /// It has failed a check, and its files have not changed since.
    Damaged,
    /// It fits on no device, or not in the RAM budget.
    TooLarge,
    /// It is there, and is opened when a job needs it.
    Cold,
    /// It is open.
    Open,
}

impl KeyState {
    /// All of them.
    pub const ALL: [Self; 7] = [
        Self::Checking,
        Self::Missing,
        Self::Downloading,
        Self::Damaged,
        Self::TooLarge,
        Self::Cold,
        Self::Open,
    ];

    /// Its name in logs, the status and metrics.
    pub fn name(self) -> &'static str {
        ["checking", "missing", "downloading", "damaged", "too_large", "cold", "open"]
            [self as usize]
    }

    /// Whether a job would be proved now.
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Cold | Self::Open)
    }
}

/// One circuit, as [`Prover::circuits`](crate::prover::Prover::circuits) gives it.
#[derive(Clone, Debug)]
pub struct CircuitStatus {
    /// Which.
    pub circuit: CircuitId,
    /// Its key's state.
    pub state: KeyState,
    /// What is wrong with its files, by name. An open key can have one too: its prepared key has
    /// been set aside, or its file was spoilt after it was opened.
    pub fault: Option<String>,
    /// The key, if it is open.
    pub key: Option<Arc<ProvingKey>>,
    /// The unfinished jobs that use it or wait for it.
    pub jobs: usize,
}

/// What can find fault with a key. Passing one check clears the faults of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    /// Reading the `.vk` and the head of the `.params`.
    Admission,
    Opening,
    /// Finding a device and RAM for it.
    Fitting,
    Loading,
    Proving,
    /// Reading the whole file, for its digest or its points.
    Audit,
}

impl Check {
    /// The check that a key has failed, if an engine's error is the key's fault.
    pub fn failed_by(error: &Error) -> Option<Self> {
        match error {
            Error::Key(cause) if matches!(**cause, cuzk_gpu::Error::TooLarge { .. }) => {
                Some(Self::Fitting)
            }
            Error::TooLarge { .. } => Some(Self::Fitting),
            Error::Key(_) => Some(Self::Loading),
            Error::Unverifiable { .. } => Some(Self::Proving),
            _ => None,
        }
    }
}

pub(super) struct Fault {
    pub check: Check,
    pub message: String,
    /// The files that it was found in.
    files: Files,
}

impl Fault {
    fn is_in(&self, files: &Files) -> bool {
        match self.check {
            Check::Audit => self.files.params() == files.params(),
            _ => self.files.stamps == files.stamps,
        }
    }
}

#[derive(Default)]
pub(super) struct Record {
    /// The latest look at the files.
    files: Option<Files>,
    /// Counts the changes seen in them. Files can come back as they were, as when a link is pointed
    /// back at the sound key, and must then be checked and loaded again.
    pub changes: u64,
    /// The latest version of them that has passed a check.
    passed: Option<Files>,
    fault: Option<Fault>,
    /// It may be older than `files`: a key serves on until a newer one has opened.
    pub open: Option<Arc<Key>>,
    /// Why the prepared key is not used, until a file changes.
    pub prepared_set_aside: Option<String>,
    /// Whether the cached circuit has come under suspicion, and so is no longer read.
    pub must_recompile: bool,
    pub jobs: usize,
}

impl Record {
    pub fn saw(&mut self, files: &Files) {
        self.changes += u64::from(self.files.as_ref() != Some(files));
        if self.files.replace(files.clone()).is_some_and(|old| old.stamps != files.stamps) {
            self.prepared_set_aside = None;
        }
    }

    fn is_current(&self, files: &Files) -> bool {
        self.files.as_ref().is_some_and(|latest| latest.stamps == files.stamps)
    }

    /// The files as they were last seen, if they have been admitted.
    pub fn admitted(&self) -> Option<&Files> {
        self.passed.as_ref().filter(|_| self.passed == self.files)
    }

    /// The fault that was found in these very files.
    pub fn fault_in(&self, files: &Files) -> Option<&Fault> {
        self.fault.as_ref().filter(|fault| fault.is_in(files))
    }

    pub fn passed(&mut self, check: Check, files: &Files) {
        if self.is_current(files) {
            self.passed = self.files.clone();
            self.fault.take_if(|fault| !fault.is_in(files) || fault.check <= check);
        }
    }

    /// The audit's finding is the most exact, so no other replaces it.
    pub fn failed(&mut self, check: Check, files: &Files, message: String) {
        let is_audited = self.fault_in(files).is_some_and(|fault| fault.check == Check::Audit);
        if self.is_current(files) && !is_audited {
            self.fault = Some(Fault { check, message, files: files.clone() });
        }
    }

    /// Takes `key` out of use, unless another has replaced it already.
    pub fn close(&mut self, key: &Arc<Key>) -> Option<Arc<Key>> {
        self.open.take_if(|open| Arc::ptr_eq(open, key))
    }

    pub fn status(&self, circuit: CircuitId) -> CircuitStatus {
        let key = self.open.as_ref().map(|key| key.proving.clone());
        let state = self.state();
        let rejected = key.as_ref().and_then(|key| match key.quotient() {
            Quotient::Rejected(fault) => Some(fault.clone()),
            _ => None,
        });
        let fault = (self.fault.as_ref().map(|fault| fault.message.clone()))
            .filter(|_| !matches!(state, KeyState::Missing | KeyState::Downloading))
            .or_else(|| self.prepared_set_aside.clone().or(rejected));
        CircuitStatus { circuit, state, fault, key, jobs: self.jobs }
    }

    fn state(&self) -> KeyState {
        let Some(files) = &self.files else { return KeyState::Checking };
        match (&self.open, &self.fault) {
            (Some(key), _) if self.fault_in(&key.files).is_none() => KeyState::Open,
            (_, Some(_)) if files.download == Download::Stalled => KeyState::Downloading,
            _ if files.download == Download::Running => KeyState::Downloading,
            _ if files.params().is_none() => KeyState::Missing,
            (_, Some(fault)) if fault.check == Check::Fitting => KeyState::TooLarge,
            (_, Some(_)) => KeyState::Damaged,
            (_, None) if self.passed.is_some() => KeyState::Cold,
            (_, None) => KeyState::Checking,
        }
    }
}
