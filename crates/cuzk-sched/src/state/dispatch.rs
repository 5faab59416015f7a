//! Starts whatever can start, in order of rank.

use super::{Entry, Rank, State};
use crate::work::Task;
use crate::{Class, PartitionState};

/// Whether those next in line may take memory. Nobody overtakes a better rank that waits for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Memory {
    Open,
    Awaited,
}

impl State {
    /// Runs after every event.
    pub fn dispatch(&mut self) {
        self.start_recoveries();
        loop {
            let mut memory = Memory::Open;
            for class in Class::ALL {
                memory = self.start_preloads(class, memory);
                if memory == Memory::Open {
                    memory = self.start_witnesses(class);
                }
            }
            // Both make room for more witnesses: a group leaves the queue, a key leaves memory.
            let placed = Class::ALL.map(|class| self.place_groups(class)).contains(&true);
            if !(self.advance_evictions() | placed) {
                return;
            }
        }
    }

    pub(super) fn ranks(&self, class: Class) -> Vec<Rank> {
        let ranks = self.jobs.range(Rank::new(class, i32::MAX, 0)..).map(|(rank, _)| *rank);
        ranks.take_while(|rank| rank.class == class).collect()
    }

    /// Back-pressure: a device has a place in the queue for each free worker and each group of
    /// lookahead. A job starts a group only if better ranks have left it a place.
    fn start_witnesses(&mut self, class: Class) -> Memory {
        let mut places: Vec<usize> = (self.devices.iter())
            .map(|device| {
                let places =
                    device.free_workers(Some(class)).count() + self.config.synthesis_lookahead;
                if device.is_alive() { places } else { 0 }
            })
            .collect();
        for rank in self.ranks(class) {
            if self.synthesizing[class as usize] >= self.config.partition_workers
                || places.iter().all(|&places| places == 0)
            {
                break;
            }
            let entry = &self.jobs[&rank];
            let devices = self.candidates(entry);
            let group = entry.max_group.min(entry.job.partitions);
            let room = group * devices.iter().map(|&device| places[device]).sum::<usize>();
            if self.start_witnesses_of(rank, room) == Memory::Awaited {
                return Memory::Awaited;
            }
            for _ in 0..self.jobs.get(&rank).map_or(0, Entry::queued).div_ceil(group) {
                if let Some(&device) = devices.iter().max_by_key(|&&device| places[device]) {
                    places[device] = places[device].saturating_sub(1);
                }
            }
        }
        Memory::Open
    }

    /// Starts a job's witnesses until it has `room` partitions in the queue.
    fn start_witnesses_of(&mut self, rank: Rank, room: usize) -> Memory {
        let active = rank.class as usize;
        while let Some(entry) = self.jobs.get_mut(&rank)
            && entry.started < entry.job.partitions
            && entry.queued() < room
            && self.synthesizing[active] < self.config.partition_workers
        {
            let (fit, kind) = (&entry.job.fit, &entry.job.options.kind);
            let bytes = fit.partition_bytes(entry.job.witness_bytes);
            // Reserved keys and hung devices can shrink the budget after a job is admitted.
            if let Err(error) = self.ledger.could_ever_fit(fit, rank.class, bytes) {
                self.answer(rank, Some(error));
                break;
            }
            let Some(lease) = self.ledger.lease(fit, kind, rank.class, bytes) else {
                return Memory::Awaited;
            };
            let index = entry.started;
            entry.status[index].state = PartitionState::Synthesizing;
            entry.started += 1;
            entry.synthesizing += 1;
            self.synthesizing[active] += 1;
            self.tasks.push(Task::Synthesize { job: entry.job.admitted.clone(), index, lease });
        }
        Memory::Open
    }
}

impl Entry {
    /// The partitions that have started and have no worker yet.
    fn queued(&self) -> usize {
        self.synthesizing + self.ready.len()
    }

    /// The partitions that still need a worker.
    pub(super) fn unplaced(&self) -> usize {
        self.job.partitions - self.started + self.queued()
    }
}
