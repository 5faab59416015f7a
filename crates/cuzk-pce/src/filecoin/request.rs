//! What a client asks to have proved.

use super::Kind;

/// The fields of a proof request, unchecked. `B` is any owner of bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request<B = Vec<u8>> {
    /// What to prove.
    pub kind: Kind,
    /// Filecoin's number for the proof's variant and size. With 0, both are inferred from the
    /// vanilla proofs. A PoRep names its own, and ignores this.
    pub registered_proof: u64,
    /// PoRep: the JSON output of the commit's first phase, bare or in a `c1.json` wrapper.
    pub vanilla_proof: B,
    /// PoSt: a bincode entry for each sector, in any order. SnapDeals: one for each partition.
    pub vanilla_proofs: Vec<B>,
    /// PoRep: the miner's actor id.
    pub miner_id: u64,
    /// PoRep: the sector's number. Without it, the wrapper's `SectorNum` is used.
    pub sector_number: Option<u64>,
    /// PoSt: the chain's randomness, masked to a field element.
    pub randomness: B,
    /// WindowPoSt numbers 5 to 9: the partition's place in its message.
    pub partition_index: u32,
    /// SnapDeals: the commitment to the empty sector's replica.
    pub comm_r_old: B,
    /// SnapDeals: the commitment to the updated replica.
    pub comm_r_new: B,
    /// SnapDeals: the commitment to the new data.
    pub comm_d_new: B,
}

impl Request {
    /// The miner that Lotus's benchmarks seal for. A `c1.json` does not record its miner.
    pub const DEFAULT_MINER: u64 = 1000;
}

impl<B: Default> Request<B> {
    /// A request for [`Request::DEFAULT_MINER`] with no other field set.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            registered_proof: 0,
            vanilla_proof: B::default(),
            vanilla_proofs: Vec::new(),
            miner_id: Request::DEFAULT_MINER,
            sector_number: None,
            randomness: B::default(),
            partition_index: 0,
            comm_r_old: B::default(),
            comm_r_new: B::default(),
            comm_d_new: B::default(),
        }
    }
}

impl<B: AsRef<[u8]>> Request<B> {
    pub(super) fn borrowed(&self) -> Request<&[u8]> {
        Request {
            kind: self.kind,
            registered_proof: self.registered_proof,
            vanilla_proof: self.vanilla_proof.as_ref(),
            vanilla_proofs: self.vanilla_proofs.iter().map(B::as_ref).collect(),
            miner_id: self.miner_id,
            sector_number: self.sector_number,
            randomness: self.randomness.as_ref(),
            partition_index: self.partition_index,
            comm_r_old: self.comm_r_old.as_ref(),
            comm_r_new: self.comm_r_new.as_ref(),
            comm_d_new: self.comm_d_new.as_ref(),
        }
    }
}

impl<B> std::fmt::Debug for Request<B> {
    /// Leaves out the vanilla proofs, which are tens of megabytes long.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request")
            .field("kind", &self.kind)
            .field("registered_proof", &self.registered_proof)
            .field("miner_id", &self.miner_id)
            .field("sector_number", &self.sector_number)
            .finish_non_exhaustive()
    }
}

/// A miner's actor id as Filecoin's hashes take it: unsigned LEB128, padded with zeros.
pub fn prover_id(miner_id: u64) -> [u8; 32] {
    std::array::from_fn(|byte| {
        let rest = miner_id.unbounded_shr(7 * byte as u32);
        rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7
    })
}
