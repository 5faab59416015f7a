//! The calls in `cuda/sppark.cu`. blstrs's types are transparent over blst's, which sppark shares.

use anyhow::{Result, ensure};
use blstrs::{G1Affine, G1Projective, Scalar};
use group::Group;

unsafe extern "C" {
    fn sppark_peer_msm(
        sum: &mut G1Projective,
        bases: *const G1Affine,
        scalars: *const Scalar,
        len: usize,
        seconds: *mut f64,
        runs: usize,
    ) -> bool;

    fn sppark_peer_ntt(
        values: *mut Scalar,
        log_len: u32,
        reorders: bool,
        seconds: *mut f64,
        runs: usize,
    ) -> bool;
}

/// The sum, and the seconds of each run.
pub fn sppark_msm(
    bases: &[G1Affine],
    scalars: &[Scalar],
    runs: usize,
) -> Result<(G1Projective, Vec<f64>)> {
    let (mut sum, mut seconds) = (G1Projective::identity(), vec![0.0; runs]);
    let (len, out) = (bases.len().min(scalars.len()), seconds.as_mut_ptr());
    // SAFETY: it reads `len` bases and scalars, and writes one point and `runs` times.
    let ran =
        unsafe { sppark_peer_msm(&mut sum, bases.as_ptr(), scalars.as_ptr(), len, out, runs) };
    ensure!(ran, "sppark's MSM failed");
    Ok((sum, seconds))
}

/// The forward transform of a power of two of values, and the seconds of each run.
pub fn sppark_ntt(
    mut values: Vec<Scalar>,
    reorders: bool,
    runs: usize,
) -> Result<(Vec<Scalar>, Vec<f64>)> {
    let mut seconds = vec![0.0; runs];
    let (log_len, out) = (values.len().ilog2(), seconds.as_mut_ptr());
    // SAFETY: it reads and writes `2^log_len` values, no more than there are, and `runs` times.
    let ran = unsafe { sppark_peer_ntt(values.as_mut_ptr(), log_len, reorders, out, runs) };
    ensure!(ran, "sppark's NTT failed");
    Ok((values, seconds))
}
