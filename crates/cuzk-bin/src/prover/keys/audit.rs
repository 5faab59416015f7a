//! Reads a whole key, to find damage before a job does.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use anyhow::{Context, Result, ensure};
use blstrs::{G1Affine, G2Affine};
use cuzk_pce::filecoin::CircuitId;

use crate::params::Store;

/// Compares one of Filecoin's keys with the manifest. A test key has no digest there, so each of its
/// points is checked instead. `pause` is called between reads.
pub(super) fn audit(store: &Store, circuit: CircuitId, pause: &dyn Fn()) -> Result<()> {
    if store.verifying_key(circuit)?.official {
        return store.audit_official(circuit, pause);
    }
    let path = store.path(circuit.params_file());
    let check = || check_points(BufReader::with_capacity(1 << 20, File::open(&path)?), pause);
    check().with_context(|| format!("{} is damaged", path.display()))
}

/// After α, β, γ and δ, a `.params` file has five lists of points in G1 and one in G2.
fn check_points(mut file: impl Read + Seek, pause: &dyn Fn()) -> Result<()> {
    file.seek_relative(3 * 96 + 3 * 192)?;
    let g1 = |bytes: &[u8; 96]| G1Affine::from_uncompressed_unchecked(bytes).is_some().into();
    let g2 = |bytes: &[u8; 192]| G2Affine::from_uncompressed_unchecked(bytes).is_some().into();
    (0..5).try_for_each(|_| check_list(&mut file, g1, pause))?;
    check_list(&mut file, g2, pause)
}

fn check_list<const N: usize>(
    file: &mut (impl Read + Seek),
    is_on_curve: impl Fn(&[u8; N]) -> bool,
    pause: &dyn Fn(),
) -> Result<()> {
    let (mut count, mut point) = ([0; 4], [0; N]);
    file.read_exact(&mut count).context("it is truncated")?;
    for index in 0..u32::from_be_bytes(count) {
        if index % (1 << 14) == 0 {
            pause();
        }
        file.read_exact(&mut point).context("it is truncated")?;
        let end = &mut || file.stream_position().unwrap_or_default();
        ensure!(is_on_curve(&point), "the point before byte {} is not on the curve", end());
    }
    Ok(())
}
