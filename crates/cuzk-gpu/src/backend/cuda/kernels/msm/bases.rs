//! The bases of an MSM, as `msm/bases.cuh` reads them.

use std::marker::PhantomData;

use crate::backend::cuda::kernels::args::{self, ArrangeArgs, MAX_CHUNKS, Part, TableArgs};
use crate::backend::cuda::kernels::queue::Queue;
use crate::backend::cuda::memory::{Arena, Ptr, Slice, SliceMut};
use crate::error::{Result, expect_size};

/// What the table of chunks takes from an arena.
pub const TABLE_BYTES: usize = MAX_CHUNKS * size_of::<Ptr<Part>>();

/// Points in up to [`MAX_CHUNKS`] separate chunks. They are *arranged*: on G1 every second one has
/// its y first, as decoding and gathering leave them.
#[derive(Clone, Copy)]
pub struct Bases<'a, P> {
    args: args::Bases<'a>,
    len: usize,
    points: PhantomData<P>,
}

impl<'a, P: Copy> Bases<'a, P> {
    /// The 16-byte parts of one coordinate.
    pub(in crate::backend::cuda::kernels) const PARTS: u32 =
        (size_of::<P>() / 2 / size_of::<Part>()) as u32;

    /// All chunks but the last have the device's chunk length.
    pub fn of_chunks(
        queue: &mut Queue,
        arena: &mut Arena<'a>,
        chunks: &[Slice<'a, P>],
    ) -> Result<Self> {
        let (gpu, table) = (queue.gpu, arena.take(MAX_CHUNKS)?);
        expect_size("chunks of bases", chunks.len().min(MAX_CHUNKS), chunks.len())?;
        let mut args = TableArgs { table: table.ptr_mut(), chunks: [Ptr::NULL; MAX_CHUNKS] };
        let mut len = 0;
        for (index, chunk) in chunks.iter().enumerate() {
            expect_size("bases before a chunk", index * gpu.overrides.chunk_len(), len)?;
            expect_size(
                "bases in a chunk",
                chunk.len().min(gpu.overrides.chunk_len()),
                chunk.len(),
            )?;
            (args.chunks[index], len) = (chunk.cast().ptr(), len + chunk.len());
        }
        // SAFETY: the table has a place for each of the block's threads.
        unsafe { queue.launch(&gpu.scalars.write_chunk_table, MAX_CHUNKS, args) }?;
        let args = args::Bases {
            chunks: table.into_slice().ptr(),
            chunk_bits: gpu.overrides.chunk_bits as u32,
        };
        Ok(Self { args, len, points: PhantomData })
    }

    pub fn of_array(
        queue: &mut Queue,
        arena: &mut Arena<'a>,
        points: Slice<'a, P>,
    ) -> Result<Self> {
        let chunks: Vec<_> = points.chunks(queue.gpu.overrides.chunk_len()).collect();
        Self::of_chunks(queue, arena, &chunks)
    }

    /// Arranges points that are as blst holds them.
    pub fn arrange(
        queue: &mut Queue,
        arena: &mut Arena<'a>,
        points: SliceMut<'a, P>,
    ) -> Result<Self> {
        let (len, parts) = (points.len(), Self::PARTS);
        let args = ArrangeArgs { points: points.ptr_mut().cast(), len: len as u32, parts };
        // SAFETY: the kernel touches `len` points.
        unsafe { queue.launch(&queue.gpu.scalars.arrange_points, len, args) }?;
        let bases = Self::of_array(queue, arena, points.into_slice())?;
        queue.end_slice("decode").map(|()| bases)
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// The first `len` of them, or all if they are fewer.
    pub fn truncated(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    pub(in crate::backend::cuda::kernels) fn args(self) -> args::Bases<'a> {
        self.args
    }
}
