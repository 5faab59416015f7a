//! A group of witnesses on the device, and the digits and bases that its variables give an MSM.

use std::ops::Range;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_pce::RankedWord;
use cuzk_pce::packed::Limbs;
use cuzk_pce::{Bitmap, Packed, Witness};
use ff::Field;
use rayon::prelude::*;

use super::args::{self, GatherArgs, MAX_GROUP, PatternArgs, WideArgs};
use super::gpu::{DevicePoint, Gpu};
use super::msm::{Bases, Digits, Windows};
use super::queue::Queue;
use crate::backend::cuda::memory::{
    Arena, Array, Buffer, Bundle, Idle, Pace, Ptr, Slice, SliceMut,
};
use crate::error::{Result, expect_size};

/// A set of variables, on the host and on the device.
#[derive(Clone, Copy)]
pub struct VariableSet<'a> {
    pub(super) members: &'a Bitmap,
    pub(super) words: Slice<'a, RankedWord>,
}

/// The members of a set among some variables, numbered from 0.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    args: args::Selection<'a>,
    len: usize,
}

impl<'a> VariableSet<'a> {
    /// The members whose ranks are in `ranks`.
    pub fn by_rank(self, ranks: Range<usize>) -> Selection<'a> {
        let end = self.members.count().checked_sub(1).and_then(|last| self.members.select(last));
        let variable = |rank| self.members.select(rank).unwrap_or(end.map_or(0, |last| last + 1));
        self.among(variable(ranks.start)..variable(ranks.end))
    }

    fn among(self, variables: Range<usize>) -> Selection<'a> {
        assert!(variables.end <= self.words.len() * 32, "the variables exceed their set");
        let (first, end) = (self.members.rank(variables.start), self.members.rank(variables.end));
        let args = args::Selection {
            set: args::Bitmap { words: self.words.ptr() },
            first_variable: variables.start as u32,
            end_variable: variables.end as u32,
            first_rank: first as u32,
        };
        Selection { args, len: end - first }
    }

    /// The members among the variables that `other` runs over.
    pub fn within(self, other: Selection) -> Selection<'a> {
        self.among(other.variables())
    }
}

impl Selection<'_> {
    pub fn len(self) -> usize {
        self.len
    }

    fn variables(self) -> Range<usize> {
        self.args.first_variable as usize..self.args.end_variable as usize
    }
}

/// One witness on the device.
#[derive(Clone, Copy)]
pub struct DeviceWitness<'a> {
    pub(super) packed: args::Packed<'a>,
    /// Its variables, the inputs included.
    pub(super) len: usize,
}

/// How a group uses one set of variables.
pub struct Usage {
    /// The members that are wide in some witness.
    wide: Bitmap,
    /// How many members are the bit 1 in some witness.
    pub ones: usize,
}

/// A group of witnesses, ready to be copied.
pub struct HostGroup<'a> {
    witnesses: &'a [Arc<Witness>],
    usages: Vec<Usage>,
}

/// Where a [`Packed`] witness is in a buffer.
#[derive(Clone, Copy)]
pub(super) struct PackedArrays {
    ones: Array<u32>,
    is_wide: Array<RankedWord>,
    wide: Array<Limbs>,
    len: usize,
}

impl PackedArrays {
    pub fn push<'a>(bundle: &mut Bundle<'a>, witness: &'a Witness) -> Self {
        let packed = witness.columns();
        let (ones, is_wide) = (bundle.push(packed.ones()), bundle.push(packed.is_wide().words()));
        Self { ones, is_wide, wide: bundle.push(packed.wide()), len: packed.len() }
    }

    pub fn on(self, buffer: &Buffer) -> DeviceWitness<'_> {
        let packed = args::Packed {
            ones: buffer.get(self.ones).ptr(),
            is_wide: args::Bitmap { words: buffer.get(self.is_wide).ptr() },
            wide: buffer.get(self.wide).cast::<Scalar>().ptr(),
        };
        DeviceWitness { packed, len: self.len }
    }
}

impl args::Packed<'_> {
    pub(super) const NONE: Self =
        Self { ones: Ptr::NULL, is_wide: args::Bitmap { words: Ptr::NULL }, wide: Ptr::NULL };
}

struct Arrays {
    witnesses: Vec<PackedArrays>,
    wide_sets: Vec<Array<RankedWord>>,
}

/// Where a group is to go.
pub enum Destination {
    Device(Idle),
    /// Kernels then read it over the bus. Rows read their variables nearly in order, so that is
    /// slower but workable.
    Pinned,
}

impl<'a> HostGroup<'a> {
    /// Finds how the witnesses, which are of one circuit, use each of these sets of variables.
    pub fn new(witnesses: &'a [Arc<Witness>], sets: &[&Bitmap]) -> Self {
        let ones = union(witnesses, |packed, word| packed.ones()[word]);
        let wide = union(witnesses, |packed, word| packed.is_wide().words()[word].bits);
        let usage = |set: &&Bitmap| {
            let words = || set.words().iter().map(|word| word.bits);
            Usage {
                ones: words()
                    .zip(&ones)
                    .map(|(set, ones)| (set & ones).count_ones() as usize)
                    .sum(),
                wide: words().zip(&wide).map(|(set, wide)| set & wide).collect(),
            }
        };
        Self { witnesses, usages: sets.par_iter().map(usage).collect() }
    }

    pub fn bytes(&self) -> usize {
        self.bundle().0.bytes()
    }

    pub fn upload(self, gpu: &Gpu, destination: Destination, pace: &Pace) -> Result<DeviceGroup> {
        let (bundle, arrays) = self.bundle();
        let buffer = match destination {
            Destination::Device(memory) => bundle.upload(memory, &gpu.transfers, pace)?,
            Destination::Pinned => bundle.pin(&gpu.context, pace)?,
        };
        Ok(DeviceGroup { buffer, arrays, usages: self.usages })
    }

    fn bundle(&self) -> (Bundle<'_>, Arrays) {
        let mut bundle = Bundle::default();
        let wide_sets = self.usages.iter().map(|usage| bundle.push(usage.wide.words())).collect();
        let witnesses =
            self.witnesses.iter().map(|witness| PackedArrays::push(&mut bundle, witness));
        let arrays = Arrays { witnesses: witnesses.collect(), wide_sets };
        (bundle, arrays)
    }
}

/// The bits that are set in any witness, word by word.
fn union(group: &[Arc<Witness>], word: impl Fn(&Packed, usize) -> u32 + Sync) -> Vec<u32> {
    let words = group.first().map_or(0, |witness| witness.aux_len().div_ceil(32));
    let any = |index| group.iter().fold(0, |bits, witness| bits | word(witness.columns(), index));
    (0..words).into_par_iter().with_min_len(1 << 16).map(any).collect()
}

/// A group of witnesses that kernels can read.
pub struct DeviceGroup {
    buffer: Buffer,
    arrays: Arrays,
    usages: Vec<Usage>,
}

impl DeviceGroup {
    pub fn len(&self) -> usize {
        self.arrays.witnesses.len()
    }

    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    pub fn witness(&self, index: usize) -> DeviceWitness<'_> {
        self.arrays.witnesses[index].on(&self.buffer)
    }

    /// How many members of one of the sets are the bit 1 in some witness.
    pub fn ones(&self, set: usize) -> usize {
        self.usages[set].ones
    }

    /// The members of one of the sets that are wide in some witness.
    pub fn wide(&self, set: usize) -> VariableSet<'_> {
        VariableSet {
            members: &self.usages[set].wide,
            words: self.buffer.get(self.arrays.wide_sets[set]),
        }
    }

    /// One window in which a variable's bucket is its pattern of bits across the whole group, so
    /// that one addition serves every witness.
    pub fn bit_patterns<'m>(
        &self,
        queue: &mut Queue,
        variables: Selection,
        stripe_bits: usize,
        keys: SliceMut<'m, u32>,
    ) -> Result<Digits<'m>> {
        expect_size("words for bit patterns", variables.len, keys.len())?;
        let group = self.args(0..self.len(), variables)?;
        let args = PatternArgs {
            points: variables.args,
            keys: keys.ptr_mut(),
            stripe_bits: stripe_bits as u32,
            group,
        };
        // SAFETY: the witnesses have the selected variables. The kernel writes a key for each, of
        // a bit for each witness above the stripe.
        unsafe {
            queue.launch(&queue.gpu.scalars.bit_patterns, variables.variables().len(), args)?;
            Ok(Digits::new(
                keys,
                variables.len,
                Windows::Patterns { witnesses: self.len(), stripe_bits },
            ))
        }
    }

    /// The signed digits of some witnesses' wide values, with zero in place of a bit.
    pub fn wide_digits<'m>(
        &self,
        queue: &mut Queue,
        witnesses: Range<usize>,
        variables: Selection,
        windows: usize,
        memory: SliceMut<'m, Scalar>,
    ) -> Result<Digits<'m>> {
        let (vectors, group) = (witnesses.len(), self.args(witnesses, variables)?);
        expect_size("scalars for digits", vectors * variables.len, memory.len())?;
        let planes = memory.cast();
        let recoder = Digits::recoder(&planes, variables.len, windows, Scalar::ONE);
        // SAFETY: the witnesses have the selected variables, and the planes have room for them.
        unsafe {
            let args = WideArgs { points: variables.args, recoder, group };
            queue.launch(&queue.gpu.scalars.wide_digits, variables.variables().len(), args)?;
            Ok(Digits::new(planes, variables.len, Windows::Signed { windows, vectors }))
        }
    }

    fn args(&self, witnesses: Range<usize>, variables: Selection) -> Result<args::Group<'_>> {
        let mut group =
            args::Group { len: witnesses.len() as u32, witnesses: [args::Packed::NONE; MAX_GROUP] };
        for (place, witness) in witnesses.map(|index| self.witness(index)).enumerate() {
            expect_size("variables", witness.len.max(variables.variables().end), witness.len)?;
            group.witnesses[place] = witness.packed;
        }
        Ok(group)
    }
}

/// Copies next to each other the bases of the `picked` variables, from those of `all`.
pub fn gather<'m, P: DevicePoint>(
    queue: &mut Queue,
    picked: Selection,
    (all, bases): (Selection, Bases<P>),
    arena: &mut Arena<'m>,
) -> Result<Bases<'m, P>> {
    expect_size("bases", all.len, bases.len())?;
    expect_size("the first variable", all.variables().start, picked.variables().start)?;
    let out = arena.take::<P>(picked.len)?;
    let args = GatherArgs {
        picked: picked.args,
        points: all.args,
        bases: bases.args(),
        out: out.ptr_mut().cast(),
        parts: Bases::<P>::PARTS,
    };
    // SAFETY: there is a base for each member of `all`, and room for each member of `picked`.
    unsafe { queue.launch(&queue.gpu.scalars.gather_points, picked.variables().len(), args) }?;
    Bases::of_array(queue, arena, out.into_slice())
}
