//! Puts a group of witnesses where kernels can read them.
//!
//! That is device memory if there is room. Otherwise it is pinned host memory, which kernels read
//! over the bus: rows read their variables nearly in order, so that is slower but workable.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::cast_slice;
use cuzk_pce::{Bitmap, Packed, Witness};
use rayon::prelude::*;

use super::circuit::VARIABLE_SETS;
use super::context::{Buffer, Pinned, Region};
use super::device::Device;
use super::kernels::args;
use super::load::if_room;
use super::residency::Claim;
use super::transfer::room_for;
use crate::Result;
use crate::backend::{Keep, MAX_GROUP};
use crate::key::ProvingKey;

/// The variables that a query has points for, and how the group uses them.
pub struct Variables<'a> {
    pub all: Cow<'a, Bitmap>,
    /// Those that are wide in some witness.
    pub wide: Bitmap,
    pub wide_on_device: Region,
    /// How many are the bit 1 in some witness.
    pub ones: usize,
}

pub struct Staged<'a> {
    _memory: Memory<'a>,
    /// Each witness, as the `Packed` of `witness.cuh`.
    pub witnesses: Vec<Vec<u64>>,
    /// By [`variable_set`](super::circuit::variable_set).
    pub variables: Vec<Variables<'a>>,
}

impl<'a> Staged<'a> {
    pub fn upload(device: &'a Device, key: &'a ProvingKey, group: &[Arc<Witness>]) -> Result<Self> {
        let ones = union(group, |packed, word| packed.ones()[word]);
        let wide = union(group, |packed, word| packed.is_wide().words()[word].bits);
        let sets = VARIABLE_SETS.map(|query| query.variables(key.circuit()));
        let mut variables: Vec<Variables> = (sets.into_par_iter())
            .map(|all| {
                let ones = all
                    .words()
                    .iter()
                    .zip(&ones)
                    .map(|(word, ones)| (word.bits & ones).count_ones() as usize)
                    .sum();
                let wide =
                    all.words().iter().zip(&wide).map(|(word, wide)| word.bits & wide).collect();
                Variables { all, wide, wide_on_device: Region::default(), ones }
            })
            .collect();

        let masks = [0, 1, 2].map(|set| cast_slice(variables[set].wide.words()));
        let arrays: Vec<[&[u8]; 3]> = (group.iter().map(|witness| witness.columns()))
            .map(|packed| {
                [
                    cast_slice(packed.ones()),
                    cast_slice(packed.is_wide().words()),
                    cast_slice(packed.wide()),
                ]
            })
            .collect();
        let (memory, mut room) =
            Memory::take(device, key, room_for(&masks) + room_for(arrays.as_flattened()))?;
        let masks = device.transfers.upload_arrays(&mut room, masks)?;
        variables.iter_mut().zip(masks).for_each(|(set, mask)| set.wide_on_device = mask);
        let witnesses = (arrays.into_iter())
            .map(|arrays| {
                Ok(device.transfers.upload_arrays(&mut room, arrays)?.map(Region::address).to_vec())
            })
            .collect::<Result<_>>()?;
        Ok(Self { _memory: memory, witnesses, variables })
    }
}

/// The `Group` of `witness.cuh`.
pub fn group_arg(witnesses: &[Vec<u64>]) -> Vec<u64> {
    let mut all = witnesses.concat();
    all.resize(3 * MAX_GROUP, 0);
    args![witnesses.len(), all]
}

/// The bits that are set in any witness, word by word.
fn union(group: &[Arc<Witness>], word: impl Fn(&Packed, usize) -> u32 + Sync) -> Vec<u32> {
    let words = group.first().map_or(0, |witness| witness.aux_len().div_ceil(32));
    let any = |index| group.iter().fold(0, |bits, witness| bits | word(witness.columns(), index));
    (0..words).into_par_iter().with_min_len(1 << 16).map(any).collect()
}

struct Memory<'a> {
    device: &'a Device,
    key: &'a ProvingKey,
    booked: usize,
    buffer: Option<Buffer>,
    pinned: Option<Pinned>,
}

impl<'a> Memory<'a> {
    fn take(device: &'a Device, key: &'a ProvingKey, bytes: usize) -> Result<(Self, Region)> {
        let mut memory = Self { device, key, booked: 0, buffer: None, pinned: None };
        let spare = device.store.spare_staging(key).filter(|spare| spare.region().len() >= bytes);
        // The next group of this key will be nearly, but not quite, as large.
        let size = spare.as_ref().map_or(bytes + bytes / 64, |spare| spare.region().len());
        if device.store.book_staging(size, device.unreserved_bytes()) {
            memory.booked = size;
            memory.buffer = match spare {
                None => if_room(device.allocate(size, "witnesses", Claim::Work(Keep::Cached)))?,
                spare => spare,
            };
        }
        let region = match &memory.buffer {
            Some(buffer) => buffer.region(),
            None => memory.pinned.insert(device.context.pin(bytes, "witnesses")?).region(),
        };
        Ok((memory, region))
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        self.device.store.return_staging(self.key, self.booked, self.buffer.take());
    }
}
