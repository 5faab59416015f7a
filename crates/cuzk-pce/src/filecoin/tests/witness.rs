//! Native witnesses equal the reference circuits', value for value.

use super::{decode, id, request, window_post};
use crate::filecoin::statement::Body;
use crate::filecoin::{Data, SectorSize, Statement, sample};
use crate::{Scalar, Witness};

pub fn assert_equals_reference(statement: &Statement, k: usize) -> Witness {
    let (native, reference) =
        (statement.witness(k).unwrap(), statement.reference_witness(k).unwrap());
    let (ours, theirs) = (native.columns(), reference.columns());
    let difference = ours.iter().zip(theirs.iter()).position(|(a, b)| a != b);
    assert_eq!(difference, None, "{statement:?}");
    assert_eq!((native.aux_len(), ours.len()), (reference.aux_len(), theirs.len()));
    native
}

/// Cuts the circuit's loop down to `iterations`.
fn shortened(mut statement: Statement, iterations: usize) -> Statement {
    match &mut statement.0 {
        Body::PoRep(porep) => porep.partitions.iter_mut().for_each(|p| p.truncate(iterations)),
        Body::Snap(snap) => {
            snap.partitions.iter_mut().for_each(|p| p.challenges.truncate(iterations))
        }
        Body::Post(post) => post.challenger.params.sector_count = iterations,
    }
    statement
}

#[test]
fn porep_in_every_tree_shape() {
    for (name, data, k) in
        [("porep-8m", Data::Empty, 0), ("porep-32g", Data::Real, 9), ("porep-64g", Data::Real, 4)]
    {
        assert_equals_reference(&shortened(decode(&sample(id(name), 2, data)), 1), k);
    }
}

#[test]
fn snap_in_every_tree_shape() {
    assert_equals_reference(&decode(&sample(id("snap-2k"), 2, Data::Empty)), 0);
    assert_equals_reference(&shortened(decode(&request("snap-8m")), 5), 3);
    for name in ["snap-32g", "snap-64g"] {
        assert_equals_reference(&shortened(decode(&request(name)), 1), 0);
    }
}

#[test]
fn post_at_every_size() {
    for size in SectorSize::ALL {
        assert_equals_reference(&shortened(decode(&request(&format!("winning-{size}"))), 19), 0);
        let (sectors, slots) = if size < SectorSize::GiB32 { (1, 2) } else { (6, 9) };
        let request = window_post(&format!("wpost-{size}"), 0, 0, sectors);
        assert_equals_reference(&shortened(decode(&request), slots), 0);
    }
}

#[test]
fn an_empty_sector_has_every_value_that_the_baseline_sets() {
    let (id, zero) = (id("porep-8m"), Scalar::from(0));
    let baseline = id.baseline(&id.compile().unwrap()).unwrap();
    let [empty, real] = [Data::Empty, Data::Real].map(|data| {
        let witness = decode(&sample(id, 3, data)).witness(0).unwrap();
        let pairs = baseline.columns().iter().zip(witness.columns().iter());
        pairs.filter(|(set, found)| *set != zero && set != found).count()
    });
    assert!(empty == 0 && real > baseline.aux_len() / 20, "{empty} and {real} values differ");
}
