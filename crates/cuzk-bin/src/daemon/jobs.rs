//! The daemon's jobs: shared by content, found by name, and forgotten in time.
//!
//! A [`Work`] is one proof being made. It runs for as long as somebody holds an [`Interest`] in
//! it: a waiting `Prove` call, or the name that `SubmitProof` gave it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cuzk_pce::filecoin::Kind;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::content::Content;
use super::room::Room;
use crate::prover::{Proof, class};

/// The most names that are kept. Past it, finished jobs are forgotten early.
const MAX_NAMES: usize = 1 << 16;

/// How a job ended.
#[derive(Clone, Debug)]
pub(super) enum Outcome {
    Completed(Arc<Proof>),
    Failed(String),
    Cancelled,
}

/// A request found no room for its id.
#[derive(Debug, thiserror::Error)]
#[error("the queue is full: {MAX_NAMES} job ids are unfinished")]
pub(super) struct TooManyNames;

struct Work {
    kind: Kind,
    content: Content,
    began: Instant,
    stop: CancellationToken,
    interest: Weak<Interest>,
    end: SetOnce<(Outcome, Instant)>,
}

type Interest = DropGuard;

/// A job under the id that a caller knows it by.
pub(super) struct Name {
    pub id: String,
    work: Arc<Work>,
    cancelled: CancellationToken,
    /// Set by `SubmitProof`, until the result is fetched or the name is cancelled.
    kept: Mutex<Option<Arc<Interest>>>,
    answered: AtomicBool,
}

impl Name {
    /// Waits for the end of the work, or for this name to be cancelled.
    pub async fn outcome(&self) -> Outcome {
        let outcome = tokio::select! {
            biased;
            () = self.cancelled.cancelled() => Outcome::Cancelled,
            (outcome, _) = self.work.end.wait() => outcome.clone(),
        };
        self.answered.store(true, Ordering::Relaxed);
        self.kept.lock().take();
        outcome
    }

    /// Withdraws all who asked under this name. Says whether the job had not yet ended.
    pub fn cancel(&self) -> bool {
        let running = !self.work.end.initialized() && !self.cancelled.is_cancelled();
        if running {
            self.cancelled.cancel();
            self.kept.lock().take();
        }
        running
    }

    /// Whether the id may now mean another job.
    fn is_spent(&self) -> bool {
        let unwanted = self.work.end.initialized() && self.kept.lock().is_none();
        unwanted || self.answered.load(Ordering::Relaxed) || self.cancelled.is_cancelled()
    }
}

/// A caller's hold on a job. Dropping the last one cancels the work.
pub(super) struct Claim {
    pub name: Arc<Name>,
    /// How many unfinished jobs come first.
    pub position: usize,
    interest: Arc<Interest>,
}

impl Claim {
    /// Lets the job run on with nobody waiting.
    pub fn detach(self) {
        *self.name.kept.lock() = Some(self.interest);
    }
}

/// New work, which its receiver must run and then [finish](Jobs::finish).
pub(super) struct Duty(Arc<Work>);

impl Duty {
    /// Completes when nobody wants the proof any more.
    pub async fn abandoned(&self) {
        self.0.stop.cancelled().await;
    }
}

#[derive(Default)]
struct Table {
    names: HashMap<String, Arc<Name>>,
    /// Work that an equal request may share: running, or completed and not yet expired.
    shared: HashMap<Content, Arc<Work>>,
    unfinished: Vec<(Arc<Work>, Room)>,
    ended: u64,
}

impl Table {
    fn forget(&mut self, ttl: Duration) {
        let fresh = |work: &Work| work.end.get().is_none_or(|(_, at)| at.elapsed() < ttl);
        self.names.retain(|_, name| fresh(&name.work));
        self.shared.retain(|_, work| fresh(work));
    }

    fn share(&self, content: &Content) -> Option<(Arc<Work>, Arc<Interest>)> {
        let work = self.shared.get(content)?;
        let interest = match work.end.get() {
            Some(_) => Arc::new(work.stop.clone().drop_guard()),
            None => work.interest.upgrade()?,
        };
        Some((work.clone(), interest))
    }

    /// The caller's own id, unless somebody may still ask for other content under it.
    fn name(&mut self, id: &str, work: &Arc<Work>) -> Arc<Name> {
        let taken = |name: &Arc<Name>| name.work.content != work.content && !name.is_spent();
        let id = match id {
            "" => work.content.short(),
            _ if self.names.get(id).is_some_and(taken) => format!("{id}#{}", work.content.short()),
            _ => id.to_owned(),
        };
        let same = |name: &&Arc<Name>| Arc::ptr_eq(&name.work, work) && !name.is_spent();
        let name = self.names.get(&id).filter(same).cloned().unwrap_or_else(|| {
            Arc::new(Name {
                id: id.clone(),
                work: work.clone(),
                cancelled: CancellationToken::new(),
                kept: Mutex::new(None),
                answered: AtomicBool::new(false),
            })
        });
        self.names.insert(id, name.clone());
        name
    }
}

/// All jobs.
pub(super) struct Jobs {
    table: Mutex<Table>,
    ttl: Duration,
}

impl Jobs {
    pub fn new(ttl: Duration) -> Self {
        Self { table: Mutex::default(), ttl }
    }

    /// Joins an equal job, or makes a new one, which keeps `room` until it ends.
    pub fn admit(
        &self,
        id: &str,
        kind: Kind,
        content: Content,
        room: Room,
    ) -> Result<(Claim, Option<Duty>), TooManyNames> {
        let mut table = self.table.lock();
        let mut ttl = self.ttl;
        while table.names.len().max(table.shared.len()) >= MAX_NAMES {
            if ttl.is_zero() {
                return Err(TooManyNames);
            }
            ttl /= 4;
            table.forget(ttl);
        }
        let (work, interest, duty) = match table.share(&content) {
            Some((work, interest)) => (work, interest, None),
            None => {
                let stop = CancellationToken::new();
                let held = Arc::new(stop.clone().drop_guard());
                let (interest, began, end) =
                    (Arc::downgrade(&held), Instant::now(), SetOnce::new());
                let work = Arc::new(Work { kind, content, began, stop, interest, end });
                table.shared.insert(content, work.clone());
                table.unfinished.push((work.clone(), room));
                (work.clone(), held, Some(Duty(work)))
            }
        };
        let rank = |work: &Work| (class(work.kind), work.began);
        let position =
            table.unfinished.iter().filter(|(other, _)| rank(other) < rank(&work)).count();
        Ok((Claim { name: table.name(id, &work), position, interest }, duty))
    }

    /// Answers all who wait. Only a proof is kept for later requests.
    pub fn finish(&self, Duty(work): Duty, outcome: Outcome) {
        let mut table = self.table.lock();
        table.ended += 1;
        table.unfinished.retain(|(other, _)| !Arc::ptr_eq(other, &work));
        let listed = table.shared.get(&work.content).is_some_and(|other| Arc::ptr_eq(other, &work));
        if listed && (self.ttl.is_zero() || !matches!(outcome, Outcome::Completed(_))) {
            table.shared.remove(&work.content);
        }
        let _ = work.end.set((outcome, Instant::now()));
    }

    pub fn find(&self, id: &str) -> Option<Arc<Name>> {
        self.table.lock().names.get(id).cloned()
    }

    /// Forgets the jobs that ended too long ago.
    pub fn expire(&self) {
        self.table.lock().forget(self.ttl);
    }

    /// How many jobs have ended, in any way.
    pub fn ended(&self) -> u64 {
        self.table.lock().ended
    }

    /// The kind of each job that has not ended.
    pub fn unfinished(&self) -> Vec<Kind> {
        self.table.lock().unfinished.iter().map(|(work, _)| work.kind).collect()
    }

    /// Whether a submitted job is running, or ended within `patience` and is not yet fetched.
    pub fn any_unfetched(&self, patience: Duration) -> bool {
        let recent = |work: &Work| work.end.get().is_none_or(|(_, at)| at.elapsed() < patience);
        self.table
            .lock()
            .names
            .values()
            .any(|name| name.kept.lock().is_some() && recent(&name.work))
    }
}

#[cfg(test)]
mod tests {
    use cuzk_pce::filecoin::Request;

    use super::*;
    use crate::daemon::room::Space;

    fn admit(
        jobs: &Jobs,
        id: &str,
        kind: Kind,
        n: u64,
    ) -> Result<(Claim, Option<Duty>), TooManyNames> {
        let room = Space::new(0).reserve(class(kind), 0).unwrap();
        jobs.admit(id, kind, Content::of(&Request { miner_id: n, ..Request::new(kind) }), room)
    }

    fn jobs() -> Jobs {
        Jobs::new(Duration::from_secs(60))
    }

    #[test]
    fn work_stops_with_its_last_caller_and_is_not_joined_afterwards() {
        let jobs = jobs();
        let (first, duty) = admit(&jobs, "a", Kind::PoRep, 1).unwrap();
        let (second, none) = admit(&jobs, "b", Kind::PoRep, 1).unwrap();
        let duty = duty.unwrap();
        assert!(none.is_none());
        second.detach();
        drop(first);
        assert!(!duty.0.stop.is_cancelled());
        assert!(jobs.find("b").unwrap().cancel());
        assert!(duty.0.stop.is_cancelled());

        let (_again, fresh) = admit(&jobs, "a", Kind::PoRep, 1).unwrap();
        assert!(fresh.is_some());
        jobs.finish(duty, Outcome::Cancelled);
        assert!(admit(&jobs, "c", Kind::PoRep, 1).unwrap().1.is_none());
    }

    #[tokio::test]
    async fn an_id_keeps_its_job_until_the_result_is_fetched() {
        let jobs = jobs();
        let (first, duty) = admit(&jobs, "a", Kind::WindowPost, 1).unwrap();
        first.detach();
        jobs.finish(duty.unwrap(), Outcome::Failed("first".into()));
        let (second, _duty) = admit(&jobs, "a", Kind::WindowPost, 2).unwrap();
        assert!(second.name.id.starts_with("a#"));
        assert!(matches!(jobs.find("a").unwrap().outcome().await, Outcome::Failed(_)));
        assert_eq!(admit(&jobs, "a", Kind::WindowPost, 3).unwrap().0.name.id, "a");
    }

    #[test]
    fn a_position_counts_only_the_jobs_that_go_first() {
        let jobs = jobs();
        let kinds = [Kind::Snap, Kind::PoRep, Kind::WinningPost, Kind::WindowPost];
        let positions = kinds.map(|kind| admit(&jobs, "", kind, 1).unwrap().0.position);
        assert_eq!(positions, [0, 1, 0, 1]);
    }

    #[test]
    fn moving_bytes_between_fields_changes_the_content() {
        let with = |entries: &[&[u8]]| {
            let vanilla_proofs = entries.iter().map(|entry| entry.to_vec().into()).collect();
            Content::of(&Request { vanilla_proofs, ..Request::new(Kind::Snap) })
        };
        assert_eq!(with(&[b"ab", b"c"]), with(&[b"ab", b"c"]));
        assert_ne!(with(&[b"ab", b"c"]), with(&[b"a", b"bc"]));
    }
}
