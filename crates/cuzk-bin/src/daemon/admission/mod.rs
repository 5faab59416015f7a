//! The limit on the bytes of requests, from the start of their upload to the end of their job.
//!
//! A request that does not fit waits for its turn, and is not read meanwhile. Nothing here knows
//! how requests travel.

mod queue;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuzk_pce::filecoin::{Kind, Request};
use cuzk_sched::{Charge, Class, Options};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) use self::queue::WAITING_BYTES;
use self::queue::{Account, Entry, Queue, Rank, State};
use crate::config::{Config, Size};
use crate::prover::{self, Proof, Prover, class};

/// What a request counts for at least, which bounds the number of small ones.
const MIN_BYTES: u64 = 64 << 10;

/// The part of the memory budget that holds requests.
fn max_queued(config: &Config) -> Result<u64> {
    let budget = prover::ram_budget(config)?;
    let queued = config.daemon.max_queued.0.unwrap_or(budget / 16);
    ensure!(
        queued < budget,
        "daemon.max_queued is {}; it must be less than the memory budget of {}",
        Size(queued),
        Size(budget)
    );
    Ok(queued)
}

/// The settings for a prover that shares the memory budget with an [`Admission`].
pub(crate) fn engine_config(config: &Config) -> Result<Config> {
    let mut engine = config.clone();
    engine.memory.total_budget.0 = Some(prover::ram_budget(config)? - max_queued(config)?);
    Ok(engine)
}

/// Why a request was not admitted. Load is never a reason.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the request can never fit: {0:#}. Raise memory.total_budget")]
    TooLarge(anyhow::Error),
    #[error("the daemon is stopping, and takes no more sealing: send the request again")]
    Stopping,
}

/// Decides when each request may be read. Clones share one queue.
#[derive(Clone)]
pub(crate) struct Admission(Arc<Mutex<Queue>>);

/// The requests of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// Those that are not yet being read.
    pub waiting: usize,
    /// The age of the oldest, waiting or not.
    pub oldest: Duration,
}

impl Admission {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self::with_limit(max_queued(config)?))
    }

    fn with_limit(limit: u64) -> Self {
        Self(Arc::new(Mutex::new(Queue { limit, ..Queue::default() })))
    }

    /// Waits until a request of `bytes` may be read. Within a class, a higher `priority` goes
    /// first; 0 is usual.
    pub async fn admit(
        &self,
        prover: &Prover,
        (kind, priority): (Kind, i32),
        bytes: u64,
    ) -> Result<Permit, Refusal> {
        let (ticket, admitted) = self.enqueue(kind, priority, bytes);
        let charge = match admitted.await.or(Err(Refusal::Stopping))? {
            Account::Queue => None,
            Account::Engine => {
                let charged = prover.charge_upload(kind, bytes).await;
                Some(charged.map_err(|error| Refusal::TooLarge(error.into()))?)
            }
        };
        Ok(Permit { _ticket: ticket, charge })
    }

    fn enqueue(
        &self,
        kind: Kind,
        priority: i32,
        bytes: u64,
    ) -> (Ticket, oneshot::Receiver<Account>) {
        let (mut queue, (wake, admitted)) = (self.0.lock(), oneshot::channel());
        let rank = Rank { class: class(kind), priority: Reverse(priority), number: queue.arrivals };
        queue.arrivals += 1;
        let (bytes, since) = (bytes.max(MIN_BYTES), Instant::now());
        queue.entries.insert(rank, Entry { kind, bytes, since, state: State::Waiting(wake) });
        queue.dispatch();
        (Ticket { admission: self.clone(), rank }, admitted)
    }

    /// The limit on the bytes in the queue.
    pub(super) fn limit(&self) -> u64 {
        self.0.lock().limit
    }

    /// The bytes of the requests that are being read or proved.
    pub(super) fn admitted_bytes(&self) -> u64 {
        let queue = self.0.lock();
        queue.entries.values().filter(|entry| !entry.waits()).map(|entry| entry.bytes).sum()
    }

    pub(super) fn load(&self, kind: Kind) -> Load {
        let queue = self.0.lock();
        let entries = || queue.entries.values().filter(|entry| entry.kind == kind);
        Load {
            waiting: entries().filter(|entry| entry.waits()).count(),
            oldest: entries().map(|entry| entry.since.elapsed()).max().unwrap_or_default(),
        }
    }

    /// The least urgent class that has a request, the [deferred](Self::defer_sealing) ones aside.
    pub(super) fn lowest_class(&self) -> Option<Class> {
        let queue = self.0.lock();
        queue.entries.keys().rev().find(|rank| !rank.is_deferred(queue.cutoff)).map(|it| it.class)
    }

    /// Makes all sealing that arrives from now on wait, because this process is about to end.
    pub(super) fn defer_sealing(&self) {
        let mut queue = self.0.lock();
        queue.cutoff = queue.cutoff.or(Some(queue.arrivals));
    }

    /// Whether a request is left that arrived before [`defer_sealing`](Self::defer_sealing).
    pub(super) fn has_earlier_requests(&self) -> bool {
        let queue = self.0.lock();
        queue.entries.keys().any(|rank| Some(rank.number) < queue.cutoff)
    }

    /// Refuses the deferred sealing, and defers no more.
    pub(super) fn refuse_deferred(&self) {
        let mut queue = self.0.lock();
        let cutoff = queue.cutoff.take();
        queue.entries.retain(|rank, _| !rank.is_deferred(cutoff));
    }
}

/// The right to hold one request in memory. Keep it until its job has ended.
pub(crate) struct Permit {
    _ticket: Ticket,
    charge: Option<Charge>,
}

impl Permit {
    /// Whether the request's bytes stay paid for after they are decoded.
    pub(super) fn covers_whole_job(&self) -> bool {
        self.charge.is_none()
    }

    /// Proves the request that this permit is for.
    pub async fn prove<B>(
        &mut self,
        prover: &Prover,
        request: Request<B>,
        options: Options,
    ) -> Result<Proof>
    where
        B: AsRef<[u8]> + Send + Sync + 'static,
    {
        prover.prove_charged(request, options, self.charge.take()).await
    }
}

/// A request's place in the queue, which it leaves when this is dropped.
struct Ticket {
    admission: Admission,
    rank: Rank,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut queue = self.admission.0.lock();
        queue.entries.remove(&self.rank);
        queue.dispatch();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn enqueue(admission: &Admission, kind: Kind, count: usize, bytes: u64) -> Vec<Ticket> {
        (0..count).map(|_| admission.enqueue(kind, 0, bytes).0).collect()
    }

    fn account(ticket: &Ticket) -> Option<Account> {
        match ticket.admission.0.lock().entries[&ticket.rank].state {
            State::Admitted(account) => Some(account),
            State::Waiting(_) => None,
        }
    }

    #[test]
    fn sealing_leaves_room_for_both_kinds_of_post() {
        let admission = Admission::with_limit(16 * MIB);
        let tickets = [Kind::PoRep, Kind::WindowPost, Kind::WinningPost]
            .map(|kind| enqueue(&admission, kind, 20, MIB));
        assert_eq!(tickets.each_ref().map(|all| all.iter().flat_map(account).count()), [12, 3, 1]);
        drop(tickets);
        assert_eq!((admission.admitted_bytes(), admission.lowest_class()), (0, None));
    }

    #[test]
    fn freed_room_goes_by_class_then_priority_then_arrival() {
        let admission = Admission::with_limit(1600 * MIB);
        let mut held = enqueue(&admission, Kind::PoRep, 2, 500 * MIB);
        let _post = enqueue(&admission, Kind::WindowPost, 1, 100 * MIB);
        let order = [(Kind::PoRep, 0), (Kind::PoRep, 0), (Kind::PoRep, 1), (Kind::WindowPost, 0)];
        let mut waiting: Vec<_> = order
            .iter()
            .map(|&(kind, priority)| admission.enqueue(kind, priority, 500 * MIB).0)
            .collect();
        drop(held.pop());
        for next in [3, 2, 0, 0] {
            let admitted = (0..waiting.len()).filter(|&index| account(&waiting[index]).is_some());
            assert_eq!(admitted.collect::<Vec<_>>(), [next]);
            waiting.remove(next);
        }
    }

    #[test]
    fn the_engine_pays_for_one_request_of_a_kind_that_finds_no_room() {
        let admission = Admission::with_limit(16 * MIB);
        let _stuck = enqueue(&admission, Kind::PoRep, 20, MIB);
        for (kind, bytes) in [(Kind::Snap, MIB), (Kind::WindowPost, 99 * MIB)] {
            let mut tickets = enqueue(&admission, kind, 2, bytes);
            assert_eq!([account(&tickets[0]), account(&tickets[1])], [Some(Account::Engine), None]);
            tickets.remove(0);
            assert_eq!(account(&tickets[0]), Some(Account::Engine));
        }
    }

    #[test]
    fn a_drain_defers_only_later_sealing() {
        let admission = Admission::with_limit(16 * MIB);
        let mut earlier = enqueue(&admission, Kind::PoRep, 2, 10 * MIB);
        admission.defer_sealing();
        let (_later, mut admitted) = admission.enqueue(Kind::Snap, 0, MIB);
        let post = enqueue(&admission, Kind::WinningPost, 1, MIB);
        earlier.remove(0);
        assert!(account(&earlier[0]).and(account(&post[0])).is_some());
        assert!(admission.has_earlier_requests());
        drop(earlier);
        assert!(!admission.has_earlier_requests());
        assert_eq!(admission.lowest_class(), Some(Class::Urgent));
        assert_eq!(admitted.try_recv(), Err(oneshot::error::TryRecvError::Empty));
        admission.refuse_deferred();
        assert_eq!(admitted.try_recv(), Err(oneshot::error::TryRecvError::Closed));
    }
}
