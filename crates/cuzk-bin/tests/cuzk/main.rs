//! Drives the real binary, through its arguments and over its sockets.
//!
//! `external` needs grpcurl, Chromium and HAProxy; `slow` needs minutes. Both are ignored unless
//! asked for: `cargo test --release -p cuzk-bin -- --ignored external`.

mod bad_input;
mod commands;
mod config;
mod damocles;
mod external;
mod fetch;
mod input;
mod jobs;
mod lifecycle;
mod lotus;
mod methods;
mod slow;
mod sockets;
mod support;
mod uploads;
