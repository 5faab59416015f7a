//! A checked request.

use blstrs::Scalar;

use super::porep::PoRep;
use super::post::Post;
use super::snap::Snap;
use super::{CircuitId, Kind, Request, Result};
use crate::{Packer, Witness};

/// What a request asks to have proved, with its vanilla proofs decoded.
///
/// Each partition is one Groth16 proof of the same circuit. Methods that take a partition `k`
/// panic unless it is below [`partitions`](Self::partitions).
pub struct Statement(pub(super) Body);

pub enum Body {
    PoRep(PoRep),
    Snap(Snap),
    Post(Post),
}

impl Statement {
    /// Parses `request` on the current rayon pool, and checks all that is cheap to check: shapes,
    /// ranges, roots, and that the nodes opened are the ones challenged. The hashes along the
    /// paths are left to [`witness`](Self::witness) and [`check`](Self::check).
    pub fn decode<B: AsRef<[u8]>>(request: &Request<B>) -> Result<Self> {
        Self::decode_borrowed(&request.borrowed())
    }

    fn decode_borrowed(request: &Request<&[u8]>) -> Result<Self> {
        Ok(Self(match request.kind {
            Kind::PoRep => Body::PoRep(PoRep::decode(request)?),
            Kind::Snap => Body::Snap(Snap::decode(request)?),
            Kind::WindowPost | Kind::WinningPost => Body::Post(Post::decode(request)?),
        }))
    }

    /// The circuit of every partition.
    pub fn circuit_id(&self) -> CircuitId {
        match &self.0 {
            Body::PoRep(porep) => CircuitId { kind: Kind::PoRep, size: porep.instance.size() },
            Body::Snap(snap) => CircuitId { kind: Kind::Snap, size: snap.instance.size },
            Body::Post(post) => post.id,
        }
    }

    /// The number of Groth16 proofs to make.
    pub fn partitions(&self) -> usize {
        match &self.0 {
            Body::PoRep(porep) => porep.partitions.len(),
            Body::Snap(snap) => snap.partitions.len(),
            Body::Post(_) => 1,
        }
    }

    /// The public inputs of partition `k`, without the constant one. They derive from the
    /// request's commitments, seed and randomness, as a verifier's do.
    pub fn public_inputs(&self, k: usize) -> Vec<Scalar> {
        self.check_partition(k);
        match &self.0 {
            Body::PoRep(porep) => porep.public_inputs(k),
            Body::Snap(snap) => snap.instance.upstream_inputs(k).to_vec(),
            Body::Post(post) => post.public_inputs(),
        }
    }

    /// The witness of partition `k`, made on the current rayon pool.
    ///
    /// Every hash is checked on the way, so a witness that is returned satisfies the circuit.
    pub fn witness(&self, k: usize) -> Result<Witness> {
        let inputs = self.public_inputs(k);
        let mut aux = Packer::default();
        self.push_aux(k, &mut aux)?;
        Ok(Witness::new(aux, &inputs))
    }

    /// Fails as [`witness`](Self::witness) would, and holds only a few challenges' values at once.
    pub fn check(&self, k: usize) -> Result<()> {
        self.check_partition(k);
        match &self.0 {
            Body::Post(post) => post.check(),
            _ => self.push_aux(k, &mut Packer::dropping_blocks()),
        }
    }

    fn push_aux(&self, k: usize, out: &mut Packer) -> Result<()> {
        match &self.0 {
            Body::PoRep(porep) => porep.push_aux(k, out),
            Body::Snap(snap) => snap.push_aux(k, out),
            Body::Post(post) => post.push_aux(out),
        }
    }

    /// Asks `filecoin-proofs-api` whether `proof` proves this statement.
    ///
    /// That crate reads verifying keys from `FIL_PROOFS_PARAMETER_CACHE`, once for the life of the
    /// process, so call this in a child process that has the variable set.
    pub fn verify_with_filecoin_api(&self, proof: &[u8]) -> Result<bool> {
        match &self.0 {
            Body::PoRep(porep) => porep.instance.verify_with_filecoin_api(proof),
            Body::Snap(snap) => snap.instance.verify_with_filecoin_api(proof),
            Body::Post(post) => post.verify_with_filecoin_api(proof),
        }
    }

    pub(super) fn check_partition(&self, k: usize) {
        assert!(k < self.partitions(), "no partition {k} among {}", self.partitions());
    }
}

impl std::fmt::Debug for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Statement({}, {} partitions)", self.circuit_id(), self.partitions())
    }
}
