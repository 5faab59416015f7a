//! Drives the real binary, through its arguments and over its sockets.
//!
//! `external` needs grpcurl, Chromium, HAProxy and promtool, and some others need minutes. They are
//! ignored unless asked for: `cargo test --release -p cuzk-bin -- --ignored external`.

mod bad_input;
mod chaos;
mod commands;
mod config;
mod damocles;
mod doctor;
mod external;
mod fetch;
mod input;
mod jobs;
mod keys;
mod lifecycle;
mod logs;
mod lotus;
mod methods;
mod monitoring;
mod prepare;
mod prover;
mod records;
mod reload;
mod service;
mod slow;
mod sockets;
mod support;
mod uploads;
