//! The JSON that the first phase of a commit writes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use blstrs::Scalar;
use filecoin_proofs_api::RegisteredSealProof;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use storage_proofs_core::drgraph::BASE_DEGREE;
use storage_proofs_porep::stacked::EXP_DEGREE;

use super::outline::Outline;
use super::{Challenge, Column, PoRep, repeated};
use crate::filecoin::merkle::Tree;
use crate::filecoin::registry::SealVariant;
use crate::filecoin::wire::{Element, List, MerkleProof, scalars};
use crate::filecoin::{Fault, Kind, Request, SectorSize};

const FORMAT: &str = "C1 JSON";
const MAX_PARTITIONS: usize = 126;
const MAX_CHALLENGES: usize = 18;

/// The keys of a `c1.json` wrapper and of the output inside it. A document has either set.
#[derive(Deserialize)]
struct Document<'a> {
    #[serde(rename = "SectorNum")]
    sector_number: Option<u64>,
    #[serde(rename = "Phase1Out", borrow, default)]
    wrapped: Cow<'a, str>,
    registered_proof: Option<RegisteredSealProof>,
    vanilla_proofs: Option<Partitions>,
    comm_r: Option<Element>,
    comm_d: Option<Element>,
    replica_id: Option<Element>,
    seed: Option<Element>,
    ticket: Option<Element>,
}

/// The key repeats the size in `registered_proof`. The numbers are an [`Outline`]'s.
#[derive(Deserialize)]
enum Partitions {
    #[serde(rename = "StackedDrg32GiBV1", alias = "StackedDrg64GiBV1")]
    #[serde(alias = "StackedDrg2KiBV1", alias = "StackedDrg8MiBV1", alias = "StackedDrg512MiBV1")]
    AnySize(List<List<usize, MAX_CHALLENGES>, MAX_PARTITIONS>),
}

/// The JSON of each challenge, by partition.
pub type Texts<'a> = Vec<Vec<&'a [u8]>>;

/// The first phase's output, with its challenges still as text.
pub struct Phase1<'a> {
    pub sector_number: Option<u64>,
    pub proof: RegisteredSealProof,
    pub partitions: Texts<'a>,
    pub comm_r: Element,
    pub comm_d: Element,
    pub replica_id: Element,
    pub seed: Element,
    pub ticket: Element,
}

/// Parses either form. `unwrapped` receives what a wrapper holds.
pub fn parse<'a>(json: &'a [u8], unwrapped: &'a mut Vec<u8>) -> Result<Phase1<'a>, Fault> {
    let outline = outline(json)?;
    let document: Document<'_> = outline.parse().map_err(Fault::syntax(FORMAT))?;
    if document.wrapped.is_empty() {
        return phase1(document, &outline);
    }
    let decoded = BASE64_STANDARD.decode(document.wrapped.as_bytes());
    *unwrapped = decoded.map_err(Fault::syntax("base64 in Phase1Out"))?;
    let inner = self::outline(unwrapped)?;
    let output = inner.parse().map_err(Fault::syntax(FORMAT))?;
    phase1(Document { sector_number: document.sector_number, ..output }, &inner)
}

fn outline(json: &[u8]) -> Result<Outline<'_>, Fault> {
    Fault::Missing("the C1 JSON").unless(!json.is_empty())?;
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // A challenge lies inside the document and inside `vanilla_proofs`.
    Ok(Outline::new(json, 2, MAX_PARTITIONS * MAX_CHALLENGES))
}

fn phase1<'a>(document: Document<'_>, outline: &Outline<'a>) -> Result<Phase1<'a>, Fault> {
    let text = |&number| outline.object(number).ok_or(Fault::Missing("a challenge"));
    let Partitions::AnySize(partitions) =
        document.vanilla_proofs.ok_or(Fault::Missing("Phase1Out or vanilla_proofs"))?;
    Ok(Phase1 {
        sector_number: document.sector_number,
        proof: document.registered_proof.ok_or(Fault::Missing("registered_proof"))?,
        partitions: partitions
            .iter()
            .map(|p| p.iter().map(text).collect())
            .collect::<Result<_, _>>()?,
        comm_r: document.comm_r.ok_or(Fault::Missing("comm_r"))?,
        comm_d: document.comm_d.ok_or(Fault::Missing("comm_d"))?,
        replica_id: document.replica_id.ok_or(Fault::Missing("replica_id"))?,
        seed: document.seed.ok_or(Fault::Missing("seed"))?,
        ticket: document.ticket.ok_or(Fault::Missing("ticket"))?,
    })
}

/// The last two fields repeat labels from the columns. The circuit has no use for them.
#[derive(Serialize, Deserialize)]
pub struct ChallengeProof {
    comm_d_proofs: MerkleProof,
    comm_r_last_proof: MerkleProof,
    replica_column_proofs: ColumnProofs,
    #[serde(skip_deserializing)]
    labeling_proofs: Vec<LabelingProof>,
    #[serde(skip_deserializing)]
    encoding_proof: LabelingProof,
}

#[derive(Serialize, Deserialize)]
struct ColumnProofs {
    c_x: ColumnProof,
    drg_parents: List<ColumnProof, BASE_DEGREE>,
    exp_parents: List<ColumnProof, EXP_DEGREE>,
}

#[derive(Serialize, Deserialize)]
struct ColumnProof {
    column: Labels,
    inclusion_proof: MerkleProof,
}

#[derive(Serialize, Deserialize)]
struct Labels {
    index: u32,
    rows: List<Element, 11>,
    #[serde(skip_deserializing)]
    _h: (),
}

#[derive(Default, Serialize)]
struct LabelingProof {
    parents: Vec<Element>,
    layer_index: u32,
    node: u64,
}

/// Parses one challenge, and checks its shape and the range of its values.
pub fn parse_challenge(text: &[u8], size: SectorSize, layers: usize) -> Result<Challenge, Fault> {
    let proof: ChallengeProof = serde_json::from_slice(text).map_err(Fault::syntax(FORMAT))?;
    let ColumnProofs { c_x, drg_parents, exp_parents } = &proof.replica_column_proofs;
    Fault::count("drg_parents", BASE_DEGREE, drg_parents.len())?;
    Fault::count("exp_parents", EXP_DEGREE, exp_parents.len())?;
    let column = |proof: &ColumnProof| {
        Fault::count("labels in a column", layers, proof.column.rows.len())?;
        let opening = proof.inclusion_proof.open(Tree::Replica(size))?;
        Ok(Column { labels: scalars(&proof.column.rows, "a label")?, opening })
    };
    Ok(Challenge {
        data: proof.comm_d_proofs.open(Tree::Data(size))?,
        replica: proof.comm_r_last_proof.open(Tree::Replica(size))?,
        column: column(c_x)?,
        parents: drg_parents
            .iter()
            .chain(exp_parents.iter())
            .map(column)
            .collect::<Result<_, _>>()?,
    })
}

impl From<&Column> for ColumnProof {
    fn from(Column { labels, opening }: &Column) -> Self {
        let rows = labels.iter().map(Scalar::to_bytes_le).collect();
        let column = Labels { index: opening.index as u32, rows, _h: () };
        Self { column, inclusion_proof: opening.into() }
    }
}

impl From<&Challenge> for ChallengeProof {
    fn from(challenge: &Challenge) -> Self {
        let labeling = |layer: usize| {
            let parents: Vec<_> = challenge.parent_labels(layer).map(|l| l.to_bytes_le()).collect();
            let parents = repeated(&parents).collect();
            LabelingProof { parents, layer_index: layer as u32 + 1, node: challenge.data.index }
        };
        let layers = challenge.column.labels.len();
        let (drg_parents, exp_parents) = challenge.parents.split_at(BASE_DEGREE);
        Self {
            comm_d_proofs: (&challenge.data).into(),
            comm_r_last_proof: (&challenge.replica).into(),
            replica_column_proofs: ColumnProofs {
                c_x: (&challenge.column).into(),
                drg_parents: drg_parents.iter().map(Into::into).collect(),
                exp_parents: exp_parents.iter().map(Into::into).collect(),
            },
            labeling_proofs: (0..layers).map(labeling).collect(),
            encoding_proof: labeling(layers - 1),
        }
    }
}

/// A request that holds the first phase's `output` in a `c1.json` wrapper.
pub fn wrap(proof: RegisteredSealProof, sector_number: u64, output: &impl Serialize) -> Request {
    let json = serde_json::to_vec(output).expect("every key is a string");
    let (wrapped, size) = (BASE64_STANDARD.encode(json), SectorSize::of_seal(proof).bytes());
    let wrapper =
        format!(r#"{{"SectorNum":{sector_number},"Phase1Out":"{wrapped}","SectorSize":{size}}}"#);
    Request {
        registered_proof: proof as u64,
        vanilla_proof: wrapper.into_bytes(),
        sector_number: Some(sector_number),
        ..Request::new(Kind::PoRep)
    }
}

impl PoRep {
    pub fn to_request(&self) -> Request {
        #[derive(Serialize)]
        struct Output {
            registered_proof: RegisteredSealProof,
            vanilla_proofs: BTreeMap<String, Vec<Vec<Box<RawValue>>>>,
            comm_r: Element,
            comm_d: Element,
            replica_id: Element,
            seed: Element,
            ticket: Element,
        }
        let instance = &self.instance;
        let text =
            |c: &Challenge| to_raw_value(&ChallengeProof::from(c)).expect("keys are strings");
        let partitions = self.partitions.par_iter().map(|p| p.par_iter().map(text).collect());
        let key = format!("{:?}", instance.size().seal_proof(SealVariant::Original));
        let output = Output {
            registered_proof: instance.proof,
            vanilla_proofs: BTreeMap::from([(key, partitions.collect())]),
            comm_r: instance.comm_r.to_bytes_le(),
            comm_d: instance.comm_d.to_bytes_le(),
            replica_id: instance.replica_id().to_bytes_le(),
            seed: instance.seed,
            ticket: instance.ticket,
        };
        Request {
            miner_id: instance.miner_id,
            ..wrap(instance.proof, instance.sector_number, &output)
        }
    }
}
