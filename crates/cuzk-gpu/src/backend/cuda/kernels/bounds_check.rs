//! Checks the lazy bounds of `ff/factors.cuh`, `ff/scalar.cuh` and `ff/shifts.cuh` against blst, on a GPU.

use std::sync::Arc;

use blst::{blst_fp, blst_fp2};
use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_pce::packed::{from_limbs, to_limbs};
use ff::{Field, PrimeField};
use rand::{Rng, SeedableRng};

use super::args::{FactorArgs, Kernel, ScalarCheckArgs};
use super::{DevicePoint, Gpu, Queue};
use crate::arith::Direction::Forward;
use crate::arith::domain::root;
use crate::backend::cuda::card::Overrides;
use crate::backend::cuda::driver::{Context, DriverKind};
use crate::backend::cuda::memory::{Buffer, Disk, Idle, PtrMut};
use crate::backend::{Keep, OpenGate};

type Words = [u32; 12];

const P: Words = [
    0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0, 0xf38512bf, 0x64774b84,
    0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea,
];
/// As in `ntt/scalars.cuh`.
const SMALL_POWERS: usize = 22;
const ITEMS: usize = 1 << 18;

/// `a + sign · b`, and whether that is negative.
fn add(a: Words, sign: i64, b: Words) -> (Words, bool) {
    let mut carry = 0;
    let sum = std::array::from_fn(|i| {
        let word = carry + i64::from(a[i]) + sign * i64::from(b[i]);
        carry = word >> 32;
        word as u32
    });
    (sum, carry < 0)
}

/// Words that strain the carries.
fn straining<const N: usize>(rng: &mut impl Rng) -> [u32; N] {
    std::array::from_fn(|_| [0, u32::MAX, u32::MAX, rng.r#gen()][rng.gen_range(0..4)])
}

/// A number below 2p: next to 0, p or 2p, or of straining words.
fn factor(rng: &mut impl Rng) -> Words {
    let (two_p, mut small) = (add(P, 1, P).0, [0; 12]);
    small[0] = rng.gen_range(0..3);
    let mut words: Words = straining(rng);
    words[11] = words[11].min(two_p[11] - 1);
    match rng.gen_range(0..8) {
        0 => small,
        1 => add(P, 1, small).0,
        2 => add(P, -1, small).0,
        3 => add(two_p, -1, std::array::from_fn(|i| small[i] + u32::from(i == 0))).0,
        _ => words,
    }
}

/// An element of Fp2, from one coefficient or two.
fn element(coefficients: &[Words]) -> blst_fp2 {
    let reduced = |words| match add(words, -1, P) {
        (_, true) => words,
        (difference, false) => difference,
    };
    let coefficient =
        |i| blst_fp { l: bytemuck::cast(reduced(*coefficients.get(i).unwrap_or(&[0; 12]))) };
    blst_fp2 { fp: [0, 1].map(coefficient) }
}

/// Runs a kernel that rewrites four elements for each thread.
fn rewrite<const N: usize, A>(
    gpu: &Gpu,
    kernel: &Kernel<A>,
    args: impl FnOnce(PtrMut<'static, u32>) -> A,
    inputs: &[[u32; N]],
) -> Vec<[u32; N]> {
    let (mut outputs, mut gate) = (inputs.to_vec(), OpenGate::default());
    let mut memory = Buffer::from(Idle::from(
        gpu.context.allocate(size_of_val(inputs), usize::MAX, "elements").unwrap(),
    ));
    let mut queue = Queue::begin(gpu, &mut gate, Keep::Cached, true).unwrap();
    let array = queue.upload(&mut memory.arena(), inputs.as_flattened()).unwrap().into_slice();
    // SAFETY: the threads fill whole blocks, and the array lives until it has been downloaded.
    unsafe { queue.launch(kernel, inputs.len() / 4, args(PtrMut::new(array.address()))) }.unwrap();
    queue.download(array, outputs.as_flattened_mut()).unwrap();
    outputs
}

fn check<P: DevicePoint>(gpu: &Gpu) {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let inputs: Vec<_> = (0..4 * ITEMS * P::THREADS).map(|_| factor(&mut rng)).collect();
    let args = |elements: PtrMut<'static, u32>| FactorArgs { elements: elements.cast() };
    let outputs = rewrite(gpu, &P::kernels(gpu).check_factors, args, &inputs);

    let apply =
        |operation: unsafe extern "C" fn(*mut _, *const _, *const _), a: blst_fp2, b: blst_fp2| {
            let mut result = blst_fp2::default();
            // SAFETY: blst reads two elements and writes one.
            unsafe { operation(&mut result, &a, &b) };
            result
        };
    let (times, minus) =
        (|a, b| apply(blst::blst_fp2_mul, a, b), |a, b| apply(blst::blst_fp2_sub, a, b));
    for (inputs, outputs) in inputs.chunks(4 * P::THREADS).zip(outputs.chunks(4 * P::THREADS)) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|i| element(&inputs[i * P::THREADS..][..P::THREADS]));
        let expected =
            [times(a, b), times(a, a), minus(times(a, b), times(c, d)), times(minus(a, b), c)];
        let expected = expected.iter().flat_map(|element| &element.fp[..P::THREADS]);
        let expected: Vec<Words> =
            expected.map(|coefficient| bytemuck::cast(coefficient.l)).collect();
        assert_eq!(outputs, expected, "{inputs:x?}");
    }
}

fn open() -> Gpu {
    let platform = DriverKind::Cudarc.platform().unwrap();
    let card = platform.devices().unwrap().remove(0).card;
    let context = Context::new(platform.open(0).unwrap()).unwrap();
    Gpu::load(context, card, Overrides::default(), Arc::new(Disk::new(None))).unwrap()
}

#[test]
#[ignore = "needs a GPU with int8 tensor cores: Ampere or later"]
fn tensor_factors_equal_blsts_at_the_edges_of_their_bounds() {
    let gpu = open();
    check::<G1Affine>(&gpu);
    check::<G2Affine>(&gpu);
}

/// The scalar that has these words, modulo r, as its Montgomery form.
fn scalar(words: [u32; 8]) -> Scalar {
    let base = Scalar::from(1 << 32);
    let number =
        words.iter().rfold(Scalar::ZERO, |high, &word| high * base + Scalar::from(u64::from(word)));
    number * from_limbs([1, 0, 0, 0])
}

#[test]
#[ignore = "needs a GPU"]
fn scalar_products_equal_blsts_at_the_edges_of_their_bounds() {
    let (gpu, mut rng) = (open(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let words = |scalar| bytemuck::cast::<_, [u32; 8]>(to_limbs(scalar));
    let number = |index: usize| {
        let small = from_limbs([rng.gen_range(0..3), 0, 0, 0]);
        match (rng.gen_range(0..4), index % 4) {
            (0, _) => words(small),
            (1, _) => words(-small),
            (_, 0 | 1) => words(scalar(straining(&mut rng))),
            _ => straining(&mut rng),
        }
    };
    let inputs: Vec<_> = (0..4 * ITEMS).map(number).collect();
    let kernel = &gpu.scalars.check_scalars;
    let args = |scalars: PtrMut<'static, u32>| ScalarCheckArgs { scalars: scalars.cast() };
    let outputs = rewrite(&gpu, kernel, args, &inputs);

    let over_word = Scalar::TWO_INV.pow_vartime([32]);
    for (thread, (inputs, outputs)) in inputs.chunks(4).zip(outputs.chunks(4)).enumerate() {
        let [a, b, c, d] = [0, 1, 2, 3].map(|i| scalar(inputs[i]));
        let w = root(32, Forward)
            .pow_vartime([(thread / kernel.function.threads() % SMALL_POWERS) as u64]);
        let lowest = Scalar::from(u64::from(inputs[3][0])) * over_word;
        let expected = [a * c, w * d, w * (a + b), a * (a - b) * lowest];
        assert_eq!(outputs, expected.map(words), "{inputs:x?}");
    }
}
