use ff::Field;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Bitmap, Packed, Packer, Scalar};

#[derive(Clone, Debug)]
enum Step {
    Bits(u32, usize),
    Wide(u64),
    Any(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        (any::<u32>(), 0..=32usize).prop_map(|(bits, count)| Step::Bits(bits, count)),
        (0..4u64).prop_map(Step::Wide),
        (0..4u64).prop_map(Step::Any),
    ];
    prop::collection::vec(step, 0..8)
}

/// Applies the steps to `packer`, and returns the values that they stand for.
fn apply(steps: &[Step], packer: &mut Packer) -> Vec<Scalar> {
    let mut values = Vec::new();
    for step in steps {
        match *step {
            Step::Bits(bits, count) => {
                packer.push_bits(bits, count);
                values.extend((0..count).map(|bit| u64::from(bits >> bit & 1)));
            }
            Step::Wide(value) => {
                packer.push_wide(value.into());
                values.push(value);
            }
            Step::Any(value) => {
                packer.push(value.into());
                values.push(value);
            }
        }
    }
    values.into_iter().map(Scalar::from).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn packing_keeps_every_value(
        head in steps(), blocks in prop::collection::vec(steps(), 0..6), tail in steps(),
    ) {
        let mut packer = Packer::default();
        let mut expected = apply(&head, &mut packer);
        let fill = |index: usize, block: &mut Packer| Ok::<_, ()>(apply(&blocks[index], block));
        expected.extend(packer.push_blocks(blocks.len(), fill).unwrap().concat());
        expected.extend(apply(&tail, &mut packer));
        let packed = packer.finish();

        prop_assert_eq!(packed.iter().collect::<Vec<_>>(), &expected[..]);
        prop_assert_eq!(packed.is_wide().count(), packed.wide().len());
        prop_assert_eq!(packed.ones().len(), expected.len().div_ceil(32));
        let ones: Bitmap = packed.ones().iter().copied().collect();
        for position in ones.iter() {
            prop_assert!(expected[position] == Scalar::ONE && !packed.is_wide().contains(position));
        }
    }

    #[test]
    fn a_bitmap_agrees_with_a_list(
        words in prop::collection::vec(prop_oneof![Just(0), Just(u32::MAX), any::<u32>()], 0..6),
    ) {
        let positions = 0..words.len() * 32;
        let members: Vec<_> = positions.filter(|p| words[p / 32] >> (p % 32) & 1 == 1).collect();
        let bitmap: Bitmap = words.iter().copied().collect();
        prop_assert_eq!(bitmap.iter().collect::<Vec<_>>(), &members[..]);
        prop_assert_eq!(bitmap.count(), members.len());
        for n in 0..words.len() * 32 + 40 {
            prop_assert_eq!(bitmap.contains(n), members.contains(&n));
            prop_assert_eq!(bitmap.rank(n), members.partition_point(|&member| member < n));
            prop_assert_eq!(bitmap.select(n), members.get(n).copied());
            prop_assert!(bitmap.iter_from(n).eq(members.iter().copied().skip(n)));
        }
    }
}

#[test]
fn a_full_bitmap_holds_every_position() {
    for len in [0, 1, 31, 32, 33, 64, 100] {
        assert!(Bitmap::full(len).iter().eq(0..len), "{len}");
    }
}

#[test]
fn the_first_failing_block_gives_the_error() {
    let fill = |index: usize, _: &mut Packer| if index < 3 { Ok(()) } else { Err(index) };
    assert_eq!(Packer::default().push_blocks(50, fill), Err(3));
}

#[test]
fn bytes_give_the_vector_back_and_no_other_bytes_parse() {
    let mut packer = Packer::default();
    packer.push_zeros(40);
    [1, 0, 5, 0, 0, 1].into_iter().for_each(|value| packer.push(Scalar::from(value)));
    let (len, packed) = (packer.len(), packer.finish());
    for (start, end) in (0..=len).flat_map(|end| (0..=end).map(move |start| (start, end))) {
        let is_zero = packed.iter().take(end).skip(start).all(|value| value == Scalar::from(0));
        assert_eq!(packed.is_clear(start..end), is_zero, "{start}..{end}");
    }
    let bytes = packed.to_bytes();
    assert_eq!(Packed::from_bytes(len, &bytes), Some(packed));
    for at in 0..bytes.len() {
        assert_eq!(Packed::from_bytes(len, &bytes[..at]), None);
        for bit in 0..8 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << bit;
            // Whatever parses can be read in full, and is written as it was.
            let parsed = Packed::from_bytes(len, &flipped);
            assert!(parsed.is_none_or(|p| p.iter().count() == len && p.to_bytes() == flipped));
        }
    }
}
