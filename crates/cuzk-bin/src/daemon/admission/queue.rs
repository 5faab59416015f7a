//! Which of the waiting requests are admitted, and in what order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use cuzk_pce::filecoin::Kind;
use cuzk_sched::Class;
use tokio::sync::oneshot;

/// The most that a transport may buffer of a request that waits.
pub(crate) const WAITING_BYTES: u64 = 320 << 10;

/// The order in which requests are admitted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub class: Class,
    pub priority: Reverse<i32>,
    pub number: u64,
}

impl Rank {
    pub fn is_deferred(&self, cutoff: Option<u64>) -> bool {
        self.class == Class::Bulk && cutoff.is_some_and(|cutoff| self.number >= cutoff)
    }
}

/// Which part of the memory budget pays for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Account {
    Queue,
    Engine,
}

pub(super) enum State {
    Waiting(oneshot::Sender<Account>),
    Admitted(Account),
}

pub(super) struct Entry {
    pub kind: Kind,
    pub bytes: u64,
    pub since: Instant,
    pub state: State,
}

impl Entry {
    pub fn waits(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub limit: u64,
    pub entries: BTreeMap<Rank, Entry>,
    pub arrivals: u64,
    /// The number of the first request that may be deferred.
    pub cutoff: Option<u64>,
}

impl Queue {
    /// Admits the waiting requests that fit, in their order.
    ///
    /// Each class stops short of the limit, which leaves room for the more urgent ones. A kind that
    /// has nothing admitted does not wait for room: the engine's budget pays for its one request.
    /// So neither a request larger than the queue nor a kind that is stuck holds up another.
    pub fn dispatch(&mut self) {
        let (mut used, mut buffered, mut kinds_admitted) = (0, 0, Vec::new());
        for entry in self.entries.values() {
            match entry.state {
                State::Waiting(_) => buffered += entry.bytes.min(WAITING_BYTES),
                State::Admitted(Account::Queue) => used += entry.bytes,
                State::Admitted(Account::Engine) => {}
            }
            if !entry.waits() && !kinds_admitted.contains(&entry.kind) {
                kinds_admitted.push(entry.kind);
            }
        }
        let mut blocked = false;
        let waiting = self.entries.iter_mut().filter(|(_, entry)| entry.waits());
        for (rank, entry) in waiting.filter(|(rank, _)| !rank.is_deferred(self.cutoff)) {
            let own_buffer = entry.bytes.min(WAITING_BYTES);
            let share = match rank.class {
                Class::Urgent => self.limit,
                Class::Deadline => self.limit / 16 * 15,
                // Sealing pays for the buffers of all who wait, but keeps a third of its share.
                Class::Bulk => self.limit / 16 * 12 - (buffered - own_buffer).min(self.limit / 2),
            };
            let account = if !blocked && used + entry.bytes <= share {
                used += entry.bytes;
                Account::Queue
            } else if kinds_admitted.contains(&entry.kind) {
                blocked = true;
                continue;
            } else {
                Account::Engine
            };
            buffered -= own_buffer;
            kinds_admitted.push(entry.kind);
            if let State::Waiting(wake) =
                std::mem::replace(&mut entry.state, State::Admitted(account))
            {
                // A caller that has left is about to drop its ticket.
                let _ = wake.send(account);
            }
        }
    }
}
