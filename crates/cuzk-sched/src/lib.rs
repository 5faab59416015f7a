//! cuzk-sched.
