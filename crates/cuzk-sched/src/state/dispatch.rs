//! Starts whatever can start, in order of rank.

use super::job::Entry;
use super::task::Task;
use super::{Ram, State};
use crate::job::Class;
use crate::rank::Rank;
use crate::status::PartitionState;

impl State {
    /// Runs after every event.
    pub fn dispatch(&mut self) {
        self.start_recoveries();
        loop {
            let mut ram = Ram::Free;
            for class in Class::ALL {
                ram = self.start_preloads(class, ram);
                if ram == Ram::Free {
                    ram = self.grant_charges(class);
                }
                if ram == Ram::Free {
                    ram = self.start_witnesses(class);
                }
            }
            self.steer_background(ram);
            // Placing a group and evicting a key can each let more witnesses start.
            let placed = Class::ALL.map(|class| self.place_groups(class)).contains(&true);
            if !(self.advance_evictions() | placed) {
                break;
            }
        }
        self.sound_alarms();
    }

    /// The jobs of `class`, in order.
    pub(super) fn ranks(&self, class: Class) -> Vec<Rank> {
        let ranks = self.jobs.range(Rank::new(class, i32::MAX, 0)..).map(|(rank, _)| *rank);
        ranks.take_while(|rank| rank.class == class).collect()
    }

    /// Back-pressure: each device gives one credit for each free worker, and `synthesis_lookahead`
    /// more. Making a group's witnesses spends a credit, and better ranks spend first.
    fn start_witnesses(&mut self, class: Class) -> Ram {
        let mut credits: Vec<usize> = (self.devices.iter())
            .map(|device| {
                let free = device.free_workers(Some(class)).count();
                if device.is_alive() { free + self.config.synthesis_lookahead } else { 0 }
            })
            .collect();
        for rank in self.ranks(class) {
            if self.synthesizing[class as usize] >= self.config.partition_workers
                || credits.iter().all(|&credits| credits == 0)
            {
                break;
            }
            let entry = &self.jobs[&rank];
            let devices = self.candidates(entry);
            let group = entry.max_group.min(entry.job.partitions);
            let limit = group * devices.iter().map(|&device| credits[device]).sum::<usize>();
            if self.start_witnesses_of(rank, limit) == Ram::Awaited {
                return Ram::Awaited;
            }
            for _ in 0..self.jobs.get(&rank).map_or(0, Entry::queued).div_ceil(group) {
                if let Some(&device) = devices.iter().max_by_key(|&&device| credits[device]) {
                    credits[device] = credits[device].saturating_sub(1);
                }
            }
        }
        Ram::Free
    }

    /// Starts a job's witnesses until it has `limit` partitions queued for a device.
    fn start_witnesses_of(&mut self, rank: Rank, limit: usize) -> Ram {
        let class = rank.class as usize;
        while let Some(entry) = self.jobs.get_mut(&rank)
            && entry.started < entry.job.partitions
            && entry.queued() < limit
            && self.synthesizing[class] < self.config.partition_workers
        {
            let lease = match self.ledger.lease(entry.job.demand()) {
                Ok(Some(lease)) => lease,
                Ok(None) => return Ram::Awaited,
                // Reserved keys and hung calls can shrink the budget after a job is admitted.
                Err(error) => {
                    self.answer(rank, Some(error));
                    break;
                }
            };
            let index = entry.started;
            entry.status[index].state = PartitionState::Synthesizing;
            entry.started += 1;
            entry.synthesizing += 1;
            self.synthesizing[class] += 1;
            self.tasks.push(Task::Synthesize { job: entry.job.admitted.clone(), index, lease });
        }
        Ram::Free
    }
}
