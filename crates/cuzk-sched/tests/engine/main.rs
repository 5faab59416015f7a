//! The engine on fake devices. The tests assert order and state, never times.

mod budget;
mod devices;
mod fake;
mod faults;
mod fixture;
mod pipeline;
mod priority;
mod stress;
