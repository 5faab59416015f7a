//! Schedules Groth16 jobs over GPUs, by priority and within memory budgets.
//!
//! An [`Engine`] takes each partition of a [`Job`] through synthesis, a device and verification,
//! and overlaps those stages so that the devices never wait. A more urgent [`Class`] overtakes at
//! each of them. A panic, a wrong result or a lost device costs a retry, and harms no other job.
//!
//! ```
//! use std::sync::Arc;
//!
//! use bellperson::groth16::generate_random_parameters;
//! use bellperson::{Circuit, ConstraintSystem, SynthesisError};
//! use cuzk_gpu::{ProvingKey, cpu::Cpu};
//! use cuzk_pce::{CompiledCircuit, Scalar, Witness};
//! use cuzk_sched::{Config, Engine, InputError, Job, Options};
//!
//! /// "I know a square root of the public input."
//! struct Root(Scalar);
//!
//! impl Circuit<Scalar> for Root {
//!     fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
//!         let root = cs.alloc(|| "root", || Ok(self.0))?;
//!         let square = cs.alloc_input(|| "square", || Ok(self.0 * self.0))?;
//!         cs.enforce(|| "squares", |lc| lc + root, |lc| lc + root, |lc| lc + square);
//!         Ok(())
//!     }
//! }
//!
//! /// One proof for each of 1, 4 and 9.
//! struct Squares(Arc<ProvingKey>);
//!
//! impl Job for Squares {
//!     fn key(&self) -> Arc<ProvingKey> {
//!         self.0.clone()
//!     }
//!     fn partitions(&self) -> usize {
//!         3
//!     }
//!     fn witness(&self, k: usize) -> Result<Witness, InputError> {
//!         Ok(Witness::synthesize(Root(Scalar::from(k as u64 + 1)))?)
//!     }
//!     fn public_inputs(&self, k: usize) -> Result<Vec<Scalar>, InputError> {
//!         Ok(vec![Scalar::from([1, 4, 9][k])])
//!     }
//! }
//!
//! let circuit = Arc::new(CompiledCircuit::record(Root(0.into()))?);
//! let parameters = generate_random_parameters(Root(0.into()), &mut rand::rngs::OsRng)?;
//! let key = Arc::new(ProvingKey::from_parameters(&parameters, circuit)?);
//!
//! let engine = Engine::new(vec![Arc::new(Cpu::new())], Config::default())?;
//! let proved = engine.submit(Squares(key), Options::default())?.wait()?;
//! assert_eq!(proved.proofs.len(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod background;
mod clock;
mod config;
mod engine;
mod error;
mod handle;
mod interlock;
mod job;
mod pools;
mod ram;
mod rank;
mod selftest;
mod state;
mod status;
mod timeline;
mod work;

pub use config::Config;
pub use engine::Engine;
pub use error::{Error, InputError, MAX_PARTITIONS, Result};
pub use handle::{Charge, Handle, Loading, Ticket};
pub use job::{Class, Job, Options, Proved, Timings};
pub use ram::ram_budget;
pub use status::{
    Counters, DeviceStatus, Health, JobStatus, KeyStatus, MemoryStatus, PartitionState,
    PartitionStatus, Snapshot, WorkerStatus,
};
pub use timeline::{Event, Row, Timeline, Track};
