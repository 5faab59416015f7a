//! Real 2 KiB sectors, sealed and proved by Filecoin's own code.
//!
//! This calls the functions under `filecoin-proofs-api`'s, which would be compiled here again for
//! every sector size.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use filecoin_proofs::{
    self as upstream, PieceInfo, PrivateReplicaInfo, SealPreCommitOutput, SectorShape2KiB as Shape,
    SectorUpdateConfig, UnpaddedBytesAmount,
};
use filecoin_proofs_api::seal::{SealCommitPhase1Output, VanillaSealProof};
use filecoin_proofs_api::{RegisteredSealProof, SectorId};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::gadgets::sha256::truncate;
use super::porep::wire::wrap;
use super::registry::SealVariant;
use super::request::prover_id;
use super::wire::to_bincode;
use super::{CircuitId, Error, Kind, Request, Result, SectorSize};

const SIZE: SectorSize = SectorSize::KiB2;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// A request of each kind, from really sealed sectors.
#[derive(Clone, Debug)]
pub struct Sealed {
    /// An interactive PoRep of sector 1.
    pub porep: Request,
    /// A synthetic PoRep of sector 2.
    pub synthetic_porep: Request,
    /// A non-interactive PoRep of sector 3.
    pub non_interactive_porep: Request,
    /// An update of sector 1.
    pub snap: Request,
    /// A WindowPoSt of sectors 1 and 2.
    pub window_post: Request,
    /// A WinningPoSt of sector 1.
    pub winning_post: Request,
}

/// Seals three 2 KiB sectors of data drawn from `seed`, in a directory under `scratch` that is
/// removed afterwards.
///
/// Filecoin's code also keeps each graph, 3.5 KiB, in the directory that
/// `FIL_PROOFS_PARENT_CACHE` names, by default `/var/tmp/filecoin-parents`.
pub fn seal(scratch: &Path, seed: u64) -> Result<Sealed> {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    seal_all(scratch, rng).map_err(Error::upstream("seal a 2 KiB sector"))
}

fn seal_all(scratch: &Path, rng: &mut ChaCha8Rng) -> Outcome<Sealed> {
    fs::create_dir_all(scratch)?;
    let root = tempfile::tempdir_in(scratch)?;
    let mut seal = |number, variant| Sector::seal(root.path(), number, variant, rng);
    let (first, porep) = seal(1, SealVariant::Interactive)?;
    let (second, synthetic_porep) = seal(2, SealVariant::Synthetic)?;
    let (_, non_interactive_porep) = seal(3, SealVariant::NonInteractive)?;
    Ok(Sealed {
        porep,
        synthetic_porep,
        non_interactive_porep,
        snap: first.update(&root.path().join("update"), rng)?,
        window_post: post(Kind::WindowPost, &[&first, &second], rng)?,
        winning_post: post(Kind::WinningPost, &[&first], rng)?,
    })
}

/// A directory with new data, and room for its replica and trees.
struct Staging {
    cache: PathBuf,
    data: PathBuf,
    replica: PathBuf,
    pieces: [PieceInfo; 1],
}

impl Staging {
    fn new(cache: &Path, rng: &mut ChaCha8Rng) -> Outcome<Self> {
        fs::create_dir(cache)?;
        let (data, replica) = (cache.join("data"), cache.join("replica"));
        File::create(&replica)?.set_len(SIZE.bytes())?;
        // Two bits in every 256 are padding.
        let length = UnpaddedBytesAmount(SIZE.bytes() / 128 * 127);
        let bytes: Vec<u8> = (0..length.0).map(|_| rng.r#gen()).collect();
        let (piece, _) = upstream::add_piece(bytes.as_slice(), File::create(&data)?, length, &[])?;
        Ok(Self { cache: cache.to_owned(), data, replica, pieces: [piece] })
    }
}

struct Sector {
    id: SectorId,
    proof: RegisteredSealProof,
    files: Staging,
    comm_r: [u8; 32],
}

impl Sector {
    fn seal(
        root: &Path,
        number: u64,
        variant: SealVariant,
        rng: &mut ChaCha8Rng,
    ) -> Outcome<(Self, Request)> {
        let (proof, id) = (SIZE.seal_proof(variant), SectorId::from(number));
        let (config, prover) = (&proof.as_v1_config(), prover_id(Request::DEFAULT_MINER));
        let files = Staging::new(&root.join(number.to_string()), rng)?;
        let Staging { cache, data, replica, pieces } = &files;
        let (ticket, seed) = (rng.r#gen(), rng.r#gen());

        let labels = upstream::seal_pre_commit_phase1::<_, _, _, Shape>(
            config, cache, data, replica, prover, id, ticket, pieces,
        )?;
        let SealPreCommitOutput { comm_r, comm_d } =
            upstream::seal_pre_commit_phase2(config, labels, cache, replica)?;
        let roots = || SealPreCommitOutput { comm_r, comm_d };
        if variant == SealVariant::Synthetic {
            upstream::generate_synth_proofs::<_, Shape>(
                config,
                cache,
                replica,
                prover,
                id,
                ticket,
                roots(),
                pieces,
            )?;
        }
        let commit = upstream::seal_commit_phase1::<_, Shape>(
            config,
            cache,
            replica,
            prover,
            id,
            ticket,
            seed,
            roots(),
            pieces,
        )?;
        let output = SealCommitPhase1Output {
            registered_proof: proof,
            vanilla_proofs: VanillaSealProof::StackedDrg2KiBV1(commit.vanilla_proofs),
            comm_r,
            comm_d,
            replica_id: commit.replica_id,
            seed,
            ticket,
        };
        Ok((Self { id, proof, files, comm_r }, wrap(proof, number, &output)))
    }

    fn update(&self, directory: &Path, rng: &mut ChaCha8Rng) -> Outcome<Request> {
        let config = SectorUpdateConfig::from_porep_config(&self.proof.as_v1_config());
        let (old, new) = (&self.files, Staging::new(directory, rng)?);
        let encoded = upstream::encode_into::<Shape>(
            &config,
            &new.replica,
            &new.cache,
            &old.replica,
            &old.cache,
            &new.data,
            &new.pieces,
        )?;
        let (comm_r_new, comm_d_new) = (encoded.comm_r_new, encoded.comm_d_new);
        let partitions = upstream::generate_partition_proofs::<Shape>(
            config,
            self.comm_r,
            comm_r_new,
            comm_d_new,
            &old.replica,
            &old.cache,
            &new.replica,
            &new.cache,
        )?;
        Ok(Request {
            registered_proof: SIZE.update_proof() as u64,
            vanilla_proofs: partitions.iter().map(to_bincode).collect(),
            comm_r_old: self.comm_r.into(),
            comm_r_new: comm_r_new.into(),
            comm_d_new: comm_d_new.into(),
            ..Request::new(Kind::Snap)
        })
    }
}

fn post(kind: Kind, sectors: &[&Sector], rng: &mut ChaCha8Rng) -> Outcome<Request> {
    let proof = CircuitId { kind, size: SIZE }.post_proofs()[0];
    let (config, randomness) = (proof.as_v1_config(), truncate(rng.r#gen()).to_bytes_le());
    let ids: Vec<_> = sectors.iter().map(|sector| sector.id).collect();
    let prover = prover_id(Request::DEFAULT_MINER);
    let challenges =
        upstream::generate_fallback_sector_challenges::<Shape>(&config, &randomness, &ids, prover)?;
    let entry = |&&Sector { id, ref files, comm_r, .. }: &&Sector| {
        let replica =
            PrivateReplicaInfo::<Shape>::new(files.replica.clone(), comm_r, files.cache.clone())?;
        Ok(to_bincode(&upstream::generate_single_vanilla_proof(
            &config,
            id,
            &replica,
            &challenges[&id],
        )?))
    };
    Ok(Request {
        registered_proof: proof as u64,
        vanilla_proofs: sectors.iter().map(entry).collect::<Outcome<_>>()?,
        randomness: randomness.into(),
        ..Request::new(kind)
    })
}
