//! Filecoin's own circuits, behind one type.

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonHasher;
use filecoin_hashers::sha256::Sha256Hasher;
use filecoin_proofs::parameters::public_params;
use filecoin_proofs::{SectorShapeBase, SectorShapeSub8, SectorShapeTop2};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::merkle::MerkleTreeTrait;
use storage_proofs_core::parameter_cache::CacheableParameters;
use storage_proofs_porep::stacked::{self, StackedCircuit, StackedCompound};
use storage_proofs_post::fallback::{self, FallbackPoStCircuit, FallbackPoStCompound};
use storage_proofs_update::circuit::PrivateInputs;
use storage_proofs_update::{
    EmptySectorUpdateCircuit, EmptySectorUpdateCompound, PartitionProof, PublicParams,
};

use super::merkle::Opening;
use super::porep::PoRep;
use super::porep::wire::ChallengeProof;
use super::post::{Post, Sector};
use super::registry::{SealVariant, post_params};
use super::snap::Snap;
use super::statement::Body;
use super::wire::to_bincode;
use super::{CircuitId, Error, Kind, Result, SectorSize, Statement};
use crate::Witness;

/// One partition's circuit, as Filecoin's crates define it.
pub struct ReferenceCircuit(Box<AnyShape>);

/// Those crates have a type for each shape of replica tree.
enum AnyShape {
    Base(AnyKind<SectorShapeBase>),
    Sub(AnyKind<SectorShapeSub8>),
    Top(AnyKind<SectorShapeTop2>),
}

enum AnyKind<T: Shape> {
    PoRep(StackedCircuit<T, Sha256Hasher>),
    Snap(EmptySectorUpdateCircuit<T>),
    Post(FallbackPoStCircuit<T>),
}

trait Shape: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static {}
impl<T: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static> Shape for T {}

/// Evaluates `$circuit`, an [`AnyKind`], for the shape that `$size` has.
macro_rules! shaped {
    ($size:expr, $circuit:expr) => {
        ReferenceCircuit(Box::new(match $size {
            SectorSize::GiB32 => AnyShape::Sub($circuit),
            SectorSize::GiB64 => AnyShape::Top($circuit),
            _ => AnyShape::Base($circuit),
        }))
    };
}

impl Circuit<Scalar> for ReferenceCircuit {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match *self.0 {
            AnyShape::Base(circuit) => circuit.synthesize(cs),
            AnyShape::Sub(circuit) => circuit.synthesize(cs),
            AnyShape::Top(circuit) => circuit.synthesize(cs),
        }
    }
}

impl CircuitId {
    /// The circuit with no values, as key generation takes it.
    pub fn blank_circuit(self) -> ReferenceCircuit {
        shaped!(self.size, AnyKind::blank(self))
    }
}

impl Statement {
    /// Filecoin's circuit for partition `k`, for bellperson's prover or any constraint system.
    pub fn reference_circuit(&self, k: usize) -> Result<ReferenceCircuit> {
        self.check_partition(k);
        Ok(shaped!(
            self.circuit_id().size,
            match &self.0 {
                Body::PoRep(porep) => AnyKind::porep(porep, k)?,
                Body::Snap(snap) => AnyKind::snap(snap, k)?,
                Body::Post(post) => AnyKind::post(post),
            }
        ))
    }

    /// The witness that Filecoin's circuit computes for partition `k`: the slow oracle for
    /// [`witness`](Self::witness). It checks no hash.
    pub fn reference_witness(&self, k: usize) -> Result<Witness> {
        Ok(Witness::synthesize(self.reference_circuit(k)?)?)
    }
}

/// The stem of the names of SnapDeals' key files.
pub fn snap_identifier(size: SectorSize) -> String {
    let params = size.snap_params();
    match size {
        SectorSize::GiB32 => {
            EmptySectorUpdateCompound::<SectorShapeSub8>::cache_identifier(&params)
        }
        SectorSize::GiB64 => {
            EmptySectorUpdateCompound::<SectorShapeTop2>::cache_identifier(&params)
        }
        _ => EmptySectorUpdateCompound::<SectorShapeBase>::cache_identifier(&params),
    }
}

const BUILD: &str = "build the reference circuit";

impl<T: Shape> AnyKind<T> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match self {
            Self::PoRep(circuit) => circuit.synthesize(cs),
            Self::Snap(circuit) => circuit.synthesize(cs),
            Self::Post(circuit) => circuit.synthesize(cs),
        }
    }

    fn porep_params(size: SectorSize) -> stacked::PublicParams<T> {
        let config = size.seal_proof(SealVariant::Interactive).as_v1_config();
        public_params(&config).expect("a registered proof has a graph")
    }

    fn blank(CircuitId { kind, size }: CircuitId) -> Self {
        match kind {
            Kind::PoRep => Self::PoRep(StackedCompound::blank_circuit(&Self::porep_params(size))),
            Kind::Snap => Self::Snap(EmptySectorUpdateCircuit::blank(size.snap_params())),
            Kind::WindowPost | Kind::WinningPost => {
                let params = post_params(CircuitId { kind, size }.post_proofs()[0]);
                Self::Post(FallbackPoStCompound::blank_circuit(&params))
            }
        }
    }

    /// The vanilla proofs' fields are private, so they are filled through serde.
    fn porep(porep: &PoRep, k: usize) -> Result<Self> {
        let proofs: Vec<_> = porep.partitions[k].iter().map(ChallengeProof::from).collect();
        let proofs = bincode::deserialize(&to_bincode(&proofs)).map_err(Error::upstream(BUILD))?;
        let (inputs, params) =
            (porep.instance.upstream_inputs(), Self::porep_params(porep.instance.size()));
        let circuit = StackedCompound::circuit(&inputs, (), &proofs, &params, Some(k));
        circuit.map(Self::PoRep).map_err(Error::upstream(BUILD))
    }

    fn snap(snap: &Snap, k: usize) -> Result<Self> {
        let proof: PartitionProof<T> = bincode::deserialize(&snap.partitions[k].to_bincode())
            .map_err(Error::upstream(BUILD))?;
        let challenge_count = proof.challenge_proofs.len();
        Ok(Self::Snap(EmptySectorUpdateCircuit {
            pub_params: PublicParams { challenge_count, ..snap.instance.size.snap_params() },
            pub_inputs: snap.instance.upstream_inputs(k),
            priv_inputs: PrivateInputs::new(
                proof.comm_c,
                &proof.apex_leafs,
                &proof.challenge_proofs,
            ),
        }))
    }

    fn post(post: &Post) -> Self {
        let path = |opening: &Opening| {
            let levels = opening.steps().map(|step| {
                (step.siblings.iter().copied().map(Some).collect::<Vec<_>>(), Some(step.position))
            });
            levels.collect::<Vec<_>>().into()
        };
        let sector = |sector: &Sector| fallback::Sector {
            id: Some(sector.number.into()),
            comm_r: Some(sector.comm_r),
            comm_c: Some(sector.comm_c),
            comm_r_last: Some(sector.comm_r_last),
            leafs: sector.openings.iter().map(|opening| Some(opening.leaf)).collect(),
            paths: sector.openings.iter().map(path).collect(),
        };
        let sectors = post.slots().map(|slot| sector(&post.sectors[slot])).collect();
        Self::Post(FallbackPoStCircuit { prover_id: None, sectors })
    }
}
