//! cuzk-pce.
