//! RAM that callers take from the budget for work of their own.

use super::ledger::Demand;
use super::task::ChargeRequest;
use super::{Ram, State};
use crate::error::Result;
use crate::job::Class;
use crate::rank::Rank;

impl State {
    pub fn request_charge(&mut self, rank: Rank, request: ChargeRequest) -> Result<()> {
        let demand = Demand { class: rank.class, bytes: request.bytes, key: None };
        let fits = self.ledger.could_ever_fit(demand);
        match fits {
            Ok(()) => drop(self.charge_requests.insert(rank, request)),
            Err(_) => self.discard(request),
        }
        fits
    }

    /// Grants the requests of `class` in order of arrival, as far as they fit.
    pub(super) fn grant_charges(&mut self, class: Class) -> Ram {
        while let Some((&rank, request)) =
            self.charge_requests.iter().find(|(rank, _)| rank.class == class)
        {
            let demand = Demand { class, bytes: request.bytes, key: None };
            let Some(outcome) = self.ledger.lease(demand).transpose() else { return Ram::Awaited };
            let outcome = outcome.map(|lease| self.charges.extend([(rank, lease)]));
            if let Some(request) = self.charge_requests.remove(&rank) {
                self.later(move || (request.granted)(outcome));
            }
        }
        Ram::Free
    }

    /// Returns a charge's RAM, or withdraws the request for it.
    pub fn end_charge(&mut self, rank: Rank) {
        if let Some(request) = self.charge_requests.remove(&rank) {
            self.discard(request);
        }
        if let Some(lease) = self.charges.remove(&rank) {
            self.ledger.release(lease);
        }
    }
}
