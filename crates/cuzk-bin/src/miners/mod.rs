//! Front ends for the miners that do not speak the daemon's protocol.
//!
//! Each translates its miner's calls into requests, and hands them to a [`Route`](crate::route).

pub mod damocles;
pub mod lotus;
pub mod testing;
