//! cuzk-gpu.
