//! Filecoin's own crates are the oracle for everything here.

mod bad_input;
mod compiled;
mod samples;
mod sealed;
mod witness;

use super::{CircuitId, Data, Request, Statement, sample};

fn id(name: &str) -> CircuitId {
    name.parse().unwrap()
}

fn request(name: &str) -> Request {
    sample(id(name), 1, Data::Real)
}

fn decode(request: &Request) -> Statement {
    Statement::decode(request).unwrap()
}

/// A WindowPoSt for registered proof `variant` (0 is the current one) with this many sectors.
fn window_post(name: &str, variant: usize, partition_index: u32, sectors: usize) -> Request {
    use rand::SeedableRng;
    let rng = &mut rand_chacha::ChaCha8Rng::seed_from_u64(sectors as u64);
    let proof = id(name).post_proofs()[variant];
    let challenger = super::post::Challenger::new(proof, 77.into(), partition_index);
    Request { partition_index, ..super::sample::post(id(name), &challenger, sectors, rng) }
}
