#![no_main]

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use arbitrary::Arbitrary;
use cuzk_fuzz::Edit;
use cuzk_pce::CompiledCircuit;
use cuzk_pce::filecoin::{CircuitId, Data, Request, Statement, sample};

static VALID: LazyLock<[Request; 5]> = LazyLock::new(|| {
    ["porep-2k", "snap-2k", "wpost-2k", "winning-2k", "winning-32g"]
        .map(|id| sample(id.parse().unwrap(), 1, Data::Real))
});
static CIRCUITS: LazyLock<Mutex<HashMap<CircuitId, CompiledCircuit>>> =
    LazyLock::new(Mutex::default);

#[derive(Arbitrary, Debug)]
enum Change {
    Vanilla(u8, Edit),
    Field(u8, Edit),
    Repeat(u8),
    Remove(u8),
    RegisteredProof(u8),
    Miner(u64),
    Sector(Option<u64>),
    Partition(u32),
    KindOf(u8),
}

fn apply(change: Change, request: &mut Request) {
    let Request { vanilla_proofs: list, randomness, comm_r_old, comm_r_new, comm_d_new, .. } =
        request;
    let count = list.len();
    match change {
        Change::Vanilla(_, edit) if count == 0 => edit.apply(&mut request.vanilla_proof),
        Change::Repeat(_) | Change::Remove(_) if count == 0 => {}
        Change::Vanilla(index, edit) => edit.apply(&mut list[usize::from(index) % count]),
        Change::Repeat(index) => list.push(list[usize::from(index) % count].clone()),
        Change::Remove(index) => drop(list.remove(usize::from(index) % count)),
        Change::Field(index, edit) => {
            edit.apply([randomness, comm_r_old, comm_r_new, comm_d_new][usize::from(index) % 4]);
        }
        Change::RegisteredProof(number) => request.registered_proof = number.into(),
        Change::Miner(id) => request.miner_id = id,
        Change::Sector(number) => request.sector_number = number,
        Change::Partition(index) => request.partition_index = index,
        Change::KindOf(index) => request.kind = VALID[usize::from(index) % VALID.len()].kind,
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Change>)| {
    let valid = &VALID[usize::from(input.0) % VALID.len()];
    let mut request = valid.clone();
    input.1.into_iter().for_each(|change| apply(change, &mut request));
    let Ok(statement) = Statement::decode(&request) else { return };
    let id = statement.circuit_id();
    // Another kind can make a sample stand for a circuit of 2^27 rows.
    if id.witness_bytes() > 32 << 20 {
        return;
    }
    let last = statement.partitions() - 1;
    let Ok(witness) = statement.witness(last) else { return };
    assert!(witness.inputs().skip(1).eq(statement.public_inputs(last)));
    if (&request.vanilla_proof, &request.vanilla_proofs)
        != (&valid.vanilla_proof, &valid.vanilla_proofs)
    {
        let mut circuits = CIRCUITS.lock().unwrap();
        circuits.entry(id).or_insert_with(|| id.compile().unwrap()).check(&witness).unwrap();
    }
});
