//! The serialised forms that all kinds share. They serve for JSON and for bincode.

use std::marker::PhantomData;

use bincode::Options;
use blstrs::Scalar;
use rayon::iter::ParallelIterator;
use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::merkle::{Opening, Tree};
use super::{Fault, Result, SectorSize};

/// A field element, little-endian, not yet checked.
pub type Element = [u8; 32];

pub fn scalar(bytes: &Element, what: &'static str) -> Result<Scalar, Fault> {
    Option::from(Scalar::from_bytes_le(bytes)).ok_or(Fault::OutOfField(what))
}

pub fn scalars(list: &[Element], what: &'static str) -> Result<Vec<Scalar>, Fault> {
    list.iter().map(|bytes| scalar(bytes, what)).collect()
}

/// Reads the field of a request that is called `name`.
pub fn field(bytes: &[u8], name: &'static str) -> Result<Scalar> {
    let wrong_length = Fault::Count { what: "bytes", expected: 32, found: bytes.len() };
    let element = bytes.try_into().map_err(|_| wrong_length);
    element.and_then(|element| scalar(element, "the value")).map_err(|fault| fault.at(name))
}

pub fn from_bincode<T: DeserializeOwned>(bytes: &[u8], format: &'static str) -> Result<T, Fault> {
    let parsed = bincode::options().with_fixint_encoding().deserialize(bytes);
    parsed.map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => Fault::syntax(format)("it is cut short".to_owned()),
        other => Fault::syntax(format)(other.to_string()),
    })
}

pub fn to_bincode(value: &impl Serialize) -> Vec<u8> {
    bincode::serialize(value).expect("lists of known length serialise")
}

/// A list that is refused as soon as it is seen to be longer than `MAX`.
#[derive(Serialize)]
#[serde(transparent)]
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> std::ops::Deref for List<T, MAX> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const MAX: usize> FromIterator<T> for List<T, MAX> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T, const MAX: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for ListVisitor<T, MAX> {
    type Value = List<T, MAX>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a list of at most {MAX} entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let check =
            |len| if len > MAX { Err(de::Error::invalid_length(len, &self)) } else { Ok(len) };
        let mut items = Vec::with_capacity(check(seq.size_hint().unwrap_or(MAX.min(8)))?);
        while let Some(item) = seq.next_element()? {
            items.push(item);
            check(items.len())?;
        }
        Ok(List(items))
    }
}

#[derive(Serialize, Deserialize)]
pub struct MerkleProof {
    data: Parts,
}

/// Replica trees of 32 and 64 GiB are built in parts, and so are their paths.
#[derive(Serialize, Deserialize)]
enum Parts {
    Single { root: Element, leaf: Element, path: Path },
    Sub { base_proof: Path, sub_proof: Path, root: Element, leaf: Element },
    Top { base_proof: Path, sub_proof: Path, top_proof: Path, root: Element, leaf: Element },
}

#[derive(Serialize, Deserialize)]
struct Path {
    path: List<PathElement, 32>,
}

#[derive(Serialize, Deserialize)]
struct PathElement {
    hashes: List<Element, 7>,
    index: u64,
}

impl MerkleProof {
    /// The root, the leaf, and the levels from the leaf up.
    fn parts(&self) -> (&Element, &Element, Vec<&PathElement>) {
        let (root, leaf, paths): (_, _, &[&Path]) = match &self.data {
            Parts::Single { root, leaf, path } => (root, leaf, &[path]),
            Parts::Sub { base_proof, sub_proof, root, leaf } => {
                (root, leaf, &[base_proof, sub_proof])
            }
            Parts::Top { base_proof, sub_proof, top_proof, root, leaf } => {
                (root, leaf, &[base_proof, sub_proof, top_proof])
            }
        };
        (root, leaf, paths.iter().flat_map(|&part| part.path.iter()).collect())
    }

    /// The size of the sector whose replica tree has paths of this length.
    pub fn sector_size(&self) -> Result<SectorSize, Fault> {
        let levels = self.parts().2.len();
        let fits = |&size: &SectorSize| Tree::Replica(size).levels().len() == levels;
        SectorSize::ALL.into_iter().find(fits).ok_or(Fault::UnknownSize(levels))
    }

    /// Checks the path's shape and the range of its values.
    pub fn open(&self, tree: Tree) -> Result<Opening, Fault> {
        let (root, leaf, elements) = self.parts();
        Fault::count("levels in a Merkle path", tree.levels().len(), elements.len())?;
        let mut siblings = Vec::with_capacity(tree.levels().map(|level| level.arity() - 1).sum());
        let mut index = 0;
        for (level, element) in tree.levels().zip(elements) {
            Fault::count(
                "hashes at a Merkle path's level",
                level.arity() - 1,
                element.hashes.len(),
            )?;
            Fault::limit("an index in a Merkle path", level.arity() - 1, element.index)?;
            index |= element.index << level.shift;
            for hash in element.hashes.iter() {
                siblings.push(scalar(hash, "a hash in a Merkle path")?);
            }
        }
        let root = scalar(root, "a Merkle path's root")?;
        Ok(Opening { tree, root, leaf: scalar(leaf, "a Merkle path's leaf")?, index, siblings })
    }
}

impl From<&Opening> for MerkleProof {
    fn from(opening: &Opening) -> Self {
        let (root, leaf) = (opening.root.to_bytes_le(), opening.leaf.to_bytes_le());
        let mut elements = opening.steps().map(|step| PathElement {
            hashes: step.siblings.iter().map(Scalar::to_bytes_le).collect(),
            index: step.position as u64,
        });
        let levels = elements.len();
        let mut part = |count| Path { path: elements.by_ref().take(count).collect() };
        let data = match opening.tree {
            Tree::Replica(SectorSize::GiB32) => {
                Parts::Sub { base_proof: part(levels - 1), sub_proof: part(1), root, leaf }
            }
            Tree::Replica(SectorSize::GiB64) => {
                let base_proof = part(levels - 2);
                Parts::Top { base_proof, sub_proof: part(1), top_proof: part(1), root, leaf }
            }
            _ => Parts::Single { root, leaf, path: part(levels) },
        };
        Self { data }
    }
}

/// Collects parallel results. Of several errors it returns the first, whatever the timing.
pub fn in_order<T: Send>(results: impl ParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}
