//! The order in which jobs are served.

use std::cmp::Reverse;

use crate::job::Class;

/// A job's place in every queue: by class, then by priority, then by arrival. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub class: Class,
    priority: Reverse<i32>,
    pub id: u64,
}

impl Rank {
    pub fn new(class: Class, priority: i32, id: u64) -> Self {
        Self { class, priority: Reverse(priority), id }
    }
}
