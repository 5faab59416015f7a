//! Stand-ins for the miners, for the tests and for `cuzk bench --front-ends`.
//!
//! They write each message by hand, and share no type with the front ends that they call.

mod miner;
mod tasks;

pub use miner::{MINER_TOKEN, READ_TOKEN, TestMiner, WORKER_TOKEN};
pub use tasks::{LotusTask, c1_output, cid, damocles_task};
