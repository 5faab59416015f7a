//! Filecoin's code reads and accepts the samples, and derives the same public inputs.

use base64::prelude::{BASE64_STANDARD, Engine};
use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonHasher;
use filecoin_hashers::sha256::Sha256Hasher;
use filecoin_proofs::parameters::public_params;
use filecoin_proofs::{
    FallbackPoStSectorProof, SectorShapeBase, SectorShapeSub8, SectorShapeTop2, VanillaSealProof,
    single_partition_vanilla_proofs,
};
use filecoin_proofs_api::seal::{
    SealCommitPhase1Output, VanillaSealProof as BySize, get_seal_inputs,
};
use filecoin_proofs_api::update::verify_partition_proofs;
use filecoin_proofs_api::{PartitionProofBytes, RegisteredPoStProof};
use rand::SeedableRng;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::merkle::MerkleTreeTrait;
use storage_proofs_core::proof::ProofScheme;
use storage_proofs_porep::stacked::{PublicInputs, StackedDrg, Tau};
use storage_proofs_post::fallback::{self, FallbackPoSt, FallbackPoStCompound, PublicSector};

use super::{decode, id, request, window_post};
use crate::filecoin::registry::{SealVariant, post_params};
use crate::filecoin::request::prover_id;
use crate::filecoin::{Data, Kind, Request, SectorSize, sample};

/// The JSON inside a request's `c1.json` wrapper.
pub fn unwrapped(request: &Request) -> Vec<u8> {
    let wrapper: serde_json::Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap()
}

pub fn assert_seal_inputs(request: &Request) -> SealCommitPhase1Output {
    let c1: SealCommitPhase1Output = serde_json::from_slice(&unwrapped(request)).unwrap();
    let (prover, sector) = (prover_id(request.miner_id), request.sector_number.unwrap().into());
    let expected = get_seal_inputs(
        c1.registered_proof,
        c1.comm_r,
        c1.comm_d,
        prover,
        sector,
        c1.ticket,
        c1.seed,
    );
    let statement = decode(request);
    let inputs: Vec<_> = (0..statement.partitions()).map(|k| statement.public_inputs(k)).collect();
    assert_eq!(inputs, expected.unwrap());
    c1
}

fn scalar(bytes: &[u8]) -> Scalar {
    Scalar::from_bytes_le(bytes.try_into().unwrap()).unwrap()
}

fn accepts_porep<T: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static>(
    c1: &SealCommitPhase1Output,
    proofs: &[Vec<VanillaSealProof<T>>],
) -> bool {
    let tau = Tau { comm_d: c1.comm_d.into(), comm_r: scalar(&c1.comm_r).into() };
    let inputs =
        PublicInputs { replica_id: c1.replica_id, seed: Some(c1.seed), tau: Some(tau), k: None };
    let params = public_params::<T>(&c1.registered_proof.as_v1_config()).unwrap();
    StackedDrg::<T, Sha256Hasher>::verify_all_partitions(&params, &inputs, proofs).unwrap()
}

#[test]
fn porep_samples_are_valid() {
    let rng = &mut rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let original =
        sample::porep(SectorSize::MiB8.seal_proof(SealVariant::Original), Data::Real, rng);
    let sizes = SectorSize::ALL.map(|size| request(&format!("porep-{size}")));
    // In 64 nodes, challenges soon are each other's parents.
    let small = (2..40).map(|seed| sample(id("porep-2k"), seed, Data::Empty));
    for request in sizes.into_iter().chain([original]).chain(small) {
        let c1 = assert_seal_inputs(&request);
        assert!(match &c1.vanilla_proofs {
            BySize::StackedDrg2KiBV1(p)
            | BySize::StackedDrg8MiBV1(p)
            | BySize::StackedDrg512MiBV1(p) => {
                accepts_porep(&c1, p)
            }
            BySize::StackedDrg32GiBV1(p) => accepts_porep(&c1, p),
            BySize::StackedDrg64GiBV1(p) => accepts_porep(&c1, p),
        });
    }
}

#[test]
fn snap_samples_are_valid() {
    for (name, data) in
        [("snap-2k", Data::Real), ("snap-8m", Data::Empty), ("snap-64g", Data::Real)]
    {
        let request = sample(id(name), 3, data);
        assert_eq!(decode(&request).circuit_id(), id(name));
        let proofs: Vec<_> = request.vanilla_proofs.into_iter().map(PartitionProofBytes).collect();
        let [old, new, data] = [request.comm_r_old, request.comm_r_new, request.comm_d_new]
            .map(|c| c.try_into().unwrap());
        assert!(
            verify_partition_proofs(id(name).size.update_proof(), &proofs, old, new, data).unwrap()
        );
    }
}

/// Verifies the request as partition 0, and returns the public inputs of its own partition.
fn upstream_post<T: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static>(
    request: &Request,
    proof: RegisteredPoStProof,
) -> Vec<Scalar> {
    let parse = |bytes: &Vec<u8>| bincode::deserialize(bytes).unwrap();
    let entries: Vec<FallbackPoStSectorProof<T>> =
        request.vanilla_proofs.iter().map(parse).collect();
    let (mut params, k) = (post_params(proof), request.partition_index as usize);
    let sectors = entries.iter().map(|e| PublicSector { id: e.sector_id, comm_r: e.comm_r });
    let listed =
        if request.kind == Kind::WinningPost { params.sector_count } else { entries.len() };
    let earlier = sectors.clone().cycle().take(k * params.sector_count);
    let randomness = scalar(&request.randomness).into();
    let sectors = earlier.chain(sectors.cycle().take(listed)).collect();
    let inputs = fallback::PublicInputs { randomness, prover_id: randomness, sectors, k: Some(k) };
    let public = FallbackPoStCompound::<T>::generate_public_inputs(&inputs, &params, Some(k));
    if k == 0 {
        params.sector_count = listed;
        let config = proof.as_v1_config();
        let partition =
            single_partition_vanilla_proofs(&config, &params, &inputs, &entries).unwrap();
        assert!(FallbackPoSt::<T>::verify_all_partitions(&params, &inputs, &[partition]).unwrap());
    }
    public.unwrap()
}

#[test]
fn post_samples_are_valid_under_every_registered_number() {
    for size in SectorSize::ALL {
        let (window, sectors) =
            (&format!("wpost-{size}"), if size < SectorSize::GiB32 { 2 } else { 5 });
        let requests = [(0, 0, sectors), (0, 2, 1), (1, 0, sectors), (1, 3, sectors)]
            .map(|(variant, partition, sectors)| window_post(window, variant, partition, sectors));
        for request in requests.into_iter().chain([request(&format!("winning-{size}"))]) {
            let statement = decode(&request);
            let mut proofs = statement.circuit_id().post_proofs().into_iter();
            let proof = proofs.find(|&proof| proof as u64 == request.registered_proof).unwrap();
            let expected = match size {
                SectorSize::GiB32 => upstream_post::<SectorShapeSub8>(&request, proof),
                SectorSize::GiB64 => upstream_post::<SectorShapeTop2>(&request, proof),
                _ => upstream_post::<SectorShapeBase>(&request, proof),
            };
            assert_eq!(statement.public_inputs(0), expected);

            let mut vague = Request { registered_proof: 0, ..request };
            vague.vanilla_proofs.reverse();
            assert_eq!(decode(&vague).public_inputs(0), expected);
        }
    }
}

#[test]
fn a_seed_decides_a_sample() {
    for kind in Kind::ALL {
        let with_seed = |seed| sample(id(&format!("{kind}-2k")), seed, Data::Real);
        assert_eq!(with_seed(5), with_seed(5));
        assert_ne!(with_seed(5), with_seed(6));
    }
}

#[test]
fn a_prover_id_is_leb128() {
    assert_eq!(prover_id(0), [0; 32]);
    assert_eq!(prover_id(1000)[..3], [0xe8, 0x07, 0]);
    assert_eq!(prover_id(u64::MAX)[8..11], [0xff, 0x01, 0]);
}
