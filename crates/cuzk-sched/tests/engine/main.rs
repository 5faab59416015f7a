//! The engine on fake devices. The tests assert order and state, never times.

mod background;
mod budget;
mod devices;
#[cfg(feature = "emulator")]
mod emulated;
mod fake;
mod faults;
mod fixture;
mod neighbours;
mod pipeline;
mod priority;
mod stress;
