//! The table of jobs: shared by content, found by id, and forgotten in time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cuzk_sched::Class;
use parking_lot::Mutex;

use super::content::Content;
use super::job::{
    Cancellation, Delivery, Handle, Interest, Job, PANICKED, Subscription, answer_without_proof,
};
use crate::proto::await_proof_response::Status;
use crate::proto::{AwaitProofResponse as Answer, InheritedResult};

/// With this many ids, the results that have been fetched are forgotten early.
const MAX_IDS: usize = 1 << 16;

/// `SubmitProof` found no room for another result.
#[derive(Debug, thiserror::Error)]
#[error("{MAX_IDS} submitted jobs have not been fetched: call AwaitProof for them, or use Prove")]
pub(crate) struct TooManyIds;

/// The duty to answer a new job. If it is dropped first, as in a panic, the job fails.
pub(super) struct Responder {
    table: Table,
    job: Arc<Job>,
    answer: Answer,
}

impl Responder {
    /// Completes when nobody wants the proof any more.
    pub async fn cancelled(&self) -> Cancellation {
        self.job.stop.cancelled().await;
        *self.job.cancellation.lock()
    }

    /// Answers all who wait.
    pub fn answer(mut self, answer: Answer) {
        self.answer = answer;
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.table.state.lock().unfinished.retain(|other| !Arc::ptr_eq(other, &self.job));
        let _ = self.job.end.set((std::mem::take(&mut self.answer), Instant::now()));
    }
}

struct Entry {
    handle: Arc<Handle>,
    handed_out: Instant,
}

impl Entry {
    /// The time since its job ended or its id was last handed out; `None` while the job runs.
    fn age(&self) -> Option<Duration> {
        Some(self.handle.job.ended()?.max(self.handed_out).elapsed())
    }
}

#[derive(Default)]
struct State {
    by_id: HashMap<String, Entry>,
    /// The latest job with each content.
    by_content: HashMap<Content, Arc<Job>>,
    unfinished: Vec<Arc<Job>>,
    /// When ids were last forgotten before their time.
    evicted: Option<Instant>,
}

impl State {
    fn evict_fetched(&mut self) {
        self.by_id.retain(|_, entry| entry.age().is_none() || entry.handle.is_unfetched());
        self.by_content.retain(|_, job| job.ended().is_none());
        self.evicted = Some(Instant::now());
    }

    /// The id for `content`: the caller's own if that can stand for nothing else, and otherwise
    /// one that ends in the content's hash.
    fn choose_id(&self, wanted: &str, content: Content, knows_all_ids: bool) -> String {
        let same = |id: &str| self.by_id.get(id).map(|entry| entry.handle.job.content == content);
        if !wanted.is_empty() && same(wanted).unwrap_or(knows_all_ids) {
            return wanted.to_owned();
        }
        let mut id = wanted.to_owned();
        loop {
            id = if id.is_empty() { content.short() } else { format!("{id}#{}", content.short()) };
            if same(&id) != Some(false) {
                return id;
            }
        }
    }

    /// Puts `job` under `id`. If that retries a failed job, its submitters get the new result.
    fn hand_out(&mut self, id: String, job: &Arc<Job>, interest: &Arc<Interest>) -> Arc<Handle> {
        let handle = match self.by_id.remove(&id).map(|entry| entry.handle) {
            Some(old) if Arc::ptr_eq(&old.job, job) && !old.cancelled.is_cancelled() => old,
            old => {
                let submitters = old.map_or(0, |old| old.submitters.lock().len());
                Handle::new(id.clone(), job.clone(), vec![interest.clone(); submitters])
            }
        };
        self.by_id.insert(id, Entry { handle: handle.clone(), handed_out: Instant::now() });
        handle
    }
}

/// All jobs that may still be asked for. Clones share them.
#[derive(Clone)]
pub(super) struct Table {
    state: Arc<Mutex<State>>,
    /// Set while an earlier process has ids that this table has not inherited yet.
    pub has_predecessor: Arc<AtomicBool>,
    ttl: Duration,
}

impl Table {
    pub fn new(ttl: Duration) -> Self {
        Self { state: Arc::default(), has_predecessor: Arc::default(), ttl }
    }

    /// Joins an equal job; or makes a new one, which the caller must run.
    pub fn subscribe(
        &self,
        id: &str,
        (content, class): (Content, Class),
        delivery: Delivery,
    ) -> Result<(Subscription, Option<Responder>), TooManyIds> {
        let (mut state, submits) = (self.state.lock(), matches!(delivery, Delivery::Fetched));
        if state.by_id.len() >= MAX_IDS {
            state.evict_fetched();
            if submits && state.by_id.len() >= MAX_IDS {
                return Err(TooManyIds);
            }
        }
        let equal = state.by_content.get(&content).filter(|job| self.is_fresh(job));
        let (job, interest, responder) =
            match equal.and_then(|job| Some((job.clone(), job.join()?))) {
                Some((job, interest)) => (job, interest, None),
                None => {
                    let (job, interest) = Job::new(content, class);
                    state.by_content.insert(content, job.clone());
                    state.unfinished.push(job.clone());
                    let answer = answer_without_proof(Status::Failed, PANICKED);
                    (job.clone(), interest, Some(Responder { table: self.clone(), job, answer }))
                }
            };
        let knows_all_ids = !self.has_predecessor.load(Ordering::Acquire)
            && state.evicted.is_none_or(|at| at.elapsed() >= self.ttl);
        let id = state.choose_id(id, content, knows_all_ids);
        let handle = state.hand_out(id, &job, &interest);
        handle.submitters.lock().extend(submits.then(|| interest.clone()));
        let position = state.unfinished.iter().filter(|other| other.rank < job.rank).count();
        Ok((Subscription { handle, position, delivery, _interest: interest }, responder))
    }

    fn is_fresh(&self, job: &Job) -> bool {
        job.ended().is_none_or(|at| at.elapsed() < self.ttl)
    }

    pub fn find(&self, id: &str) -> Option<Arc<Handle>> {
        self.state.lock().by_id.get(id).map(|entry| entry.handle.clone())
    }

    /// Forgets the jobs that ended too long ago.
    pub fn expire(&self) {
        let mut state = self.state.lock();
        state.by_id.retain(|_, entry| entry.age().is_none_or(|age| age < self.ttl));
        state.by_content.retain(|_, job| self.is_fresh(job));
    }

    /// Whether a submitted job ended within `patience` and has not been fetched.
    pub fn any_unfetched(&self, patience: Duration) -> bool {
        let recent = |entry: &Entry| entry.age().is_some_and(|age| age < patience);
        self.state.lock().by_id.values().any(|entry| recent(entry) && entry.handle.is_unfetched())
    }

    /// Every result, for the next process.
    pub fn export(&self) -> Vec<InheritedResult> {
        let export = |entry: &Entry| InheritedResult {
            answer: entry.handle.answer(),
            content: entry.handle.job.content.0.to_vec().into(),
            age_ms: entry.age().unwrap_or_default().as_millis() as u64,
            unfetched: entry.handle.submitters.lock().len() as u32,
        };
        self.state.lock().by_id.values().map(export).collect()
    }

    /// Takes a result of the previous process, for what is left of its time.
    pub fn inherit(&self, InheritedResult { answer, content, age_ms, unfetched }: InheritedResult) {
        let Some(answer) = answer else { return };
        let content = Content(content.as_ref().try_into().unwrap_or_default());
        let ((job, interest), id) = (Job::new(content, Class::Bulk), answer.job_id.clone());
        let now = Instant::now();
        let handed_out = now.checked_sub(Duration::from_millis(age_ms)).unwrap_or(now);
        let _ = job.end.set((answer, handed_out));
        let handle = Handle::new(id.clone(), job, vec![interest; unfetched as usize]);
        self.state.lock().by_id.entry(id).or_insert(Entry { handle, handed_out });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROVE: Delivery = Delivery::Direct(None);
    const SUBMIT: Delivery = Delivery::Fetched;

    fn table() -> Table {
        Table::new(Duration::from_secs(600))
    }

    fn content(number: usize) -> (Content, Class) {
        let mut hash = [0; 32];
        hash[..8].copy_from_slice(&(number as u64).to_le_bytes());
        (Content(hash), Class::Bulk)
    }

    /// Asks for a job that ends at once, with its number as its proof. Gives its id.
    fn run(table: &Table, id: &str, number: usize, delivery: Delivery) -> String {
        let (subscription, responder) = table.subscribe(id, content(number), delivery).unwrap();
        if let Some(responder) = responder {
            let proof = number.to_string().into();
            responder.answer(Answer {
                status: Status::Completed.into(),
                proof,
                ..Answer::default()
            });
        }
        subscription.handle.id.clone()
    }

    async fn fetch(table: &Table, id: &str) -> bytes::Bytes {
        table.find(id).unwrap().fetch().await.proof
    }

    #[tokio::test]
    async fn a_job_stops_with_its_last_caller_and_is_not_joined_afterwards() {
        let table = table();
        let (first, responder) = table.subscribe("a", content(1), PROVE).unwrap();
        assert!(table.subscribe("b", content(1), SUBMIT).unwrap().1.is_none());
        let responder = responder.unwrap();
        drop(first);
        assert!(!responder.job.stop.is_cancelled());
        assert!(table.find("b").unwrap().cancel());
        assert_eq!(responder.cancelled().await, Cancellation::Requested);

        let (_again, fresh) = table.subscribe("a", content(1), PROVE).unwrap();
        assert!(fresh.is_some());
        drop(responder);
        assert!(table.subscribe("c", content(1), PROVE).unwrap().1.is_none());
    }

    #[tokio::test]
    async fn an_id_never_comes_to_mean_other_content() {
        let table = table();
        assert_eq!([SUBMIT, SUBMIT, PROVE].map(|how| run(&table, "x", 1, how)), ["x"; 3]);
        assert_eq!(fetch(&table, "x").await, "1");
        let squatted = run(&table, &format!("x#{}", content(2).0.short()), 3, SUBMIT);
        let second = run(&table, "x", 2, PROVE);
        for (id, proof) in [("x", "1"), (&second, "2"), (&squatted, "3")] {
            assert_eq!(fetch(&table, id).await, proof);
        }
    }

    #[tokio::test]
    async fn a_flood_evicts_only_fetched_results_and_their_ids_are_not_given_again() {
        let table = table();
        run(&table, "unfetched", 0, SUBMIT);
        run(&table, "answered", 1, PROVE);
        (2..70_000).for_each(|number| drop(run(&table, &number.to_string(), number, PROVE)));
        assert!(table.find("answered").is_none() && table.state.lock().by_id.len() < MAX_IDS);
        assert_eq!(fetch(&table, "unfetched").await, "0");
        assert_ne!(run(&table, "answered", 2, PROVE), "answered");
    }

    #[test]
    fn a_table_full_of_unfetched_results_still_takes_prove() {
        let table = table();
        (0..MAX_IDS).for_each(|number| drop(run(&table, "", number, SUBMIT)));
        assert!(table.subscribe("", content(MAX_IDS), SUBMIT).is_err());
        assert!(table.subscribe("", content(MAX_IDS), PROVE).is_ok());
    }

    #[tokio::test]
    async fn a_panic_answers_the_job_and_a_retry_starts_afresh() {
        let table = table();
        let (subscription, responder) = table.subscribe("a", content(1), SUBMIT).unwrap();
        let task = tokio::spawn(async move { assert!(responder.is_none(), "as intended") });
        assert!(task.await.unwrap_err().is_panic());
        assert_eq!(subscription.handle.wait().await.status(), Status::Failed);
        assert!(table.state.lock().unfinished.is_empty());
        assert_eq!(run(&table, "a", 1, PROVE), "a");
        assert!(table.any_unfetched(Duration::MAX));
        assert_eq!(fetch(&table, "a").await, "1");
    }

    #[test]
    fn a_position_counts_only_the_jobs_that_go_first() {
        let (table, classes) =
            (table(), [Class::Bulk, Class::Bulk, Class::Urgent, Class::Deadline]);
        let jobs = [0, 1, 2, 3].map(|n| table.subscribe("", (content(n).0, classes[n]), PROVE));
        assert_eq!(jobs.each_ref().map(|job| job.as_ref().unwrap().0.position), [0, 1, 0, 1]);
    }
}
