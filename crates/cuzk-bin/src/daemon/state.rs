//! What all of a daemon's services share.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::admission::Admission;
use super::jobs::{Inheritance, Jobs};
use crate::config::Config;
use crate::logging::Log;
use crate::prover::Prover;

/// Where a process is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    /// It was told to stop, and finishes its work.
    Stopping,
    /// A new process has the sockets, and this one finishes its work.
    HandedOver,
}

pub(super) struct Daemon {
    pub prover: Arc<Prover>,
    pub admission: Admission,
    pub jobs: Arc<Jobs>,
    pub max_request_bytes: usize,
    pub log: Log,
    phase: Mutex<Phase>,
}

impl Daemon {
    pub fn new(
        prover: Arc<Prover>,
        config: &Config,
        log: Log,
        previous: Option<Inheritance>,
    ) -> Result<Self> {
        Ok(Self {
            admission: Admission::new(config)?,
            jobs: Arc::new(Jobs::new(prover.clone(), config, previous)?),
            max_request_bytes: config.daemon.max_request_size.0 as usize,
            prover,
            log,
            phase: Mutex::new(Phase::Serving),
        })
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    /// Whether a balancer should send work here, or why not.
    pub fn health(&self) -> Result<(), String> {
        match self.phase() {
            Phase::Stopping => Err("stopping".into()),
            Phase::Serving | Phase::HandedOver => self.prover.readiness(),
        }
    }
}
