// Everything that Rust and the kernels must agree on. The CUDA source documents the fields.
//
// `args.rs` expands this into Rust types, and the build script into checks that are compiled with
// the kernels. A struct comes after those that it holds. `P` is a point of either curve.
interface! {
    enum Scale { None, Constant, Index, Coset, CosetInverse }
    enum Output { InPlace, MultipliesOther, SubtractsFromOther, NaturalInOther }
    ---
    // ff/
    struct FactorArgs<'a, P> { elements: PtrMut<'a, P> }

    // ec/
    struct DecodeArgs<'a, P> { points: PtrMut<'a, P>, len: u32, damaged: PtrMut<'a, u32> }
    struct FixedBaseArgs<'a, P> {
        table: Ptr<'a, P>,
        windows: u32,
        window_bits: u32,
        scalars: Ptr<'a, Scalar>,
        result_bits: u32,
        len: u32,
        out: PtrMut<'a, P>,
    }

    // ntt/
    struct Roots<'a> { coarse: Ptr<'a, Scalar>, high: Ptr<'a, Scalar>, low: Ptr<'a, Scalar> }
    struct NttArgs<'a> {
        data: PtrMut<'a, Scalar>,
        roots: Roots<'a>,
        log_len: u32,
        shift: u32,
        bits: u32,
        from_reversed: bool,
        sign: u32,
        scale: Scale,
        constant: FrConstant,
        output: Output,
        other: PtrMut<'a, Scalar>,
    }
    struct ScalarCheckArgs<'a> { scalars: PtrMut<'a, Scalar> }
    struct ScaleArgs<'a> {
        points: PtrMut<'a, G1Affine>,
        len: u32,
        scalars: Ptr<'a, Scalar>,
        beta: FpConstant,
    }
    struct LevelArgs<'a> {
        points: PtrMut<'a, G1Affine>,
        transforms: u32,
        transform_len: u32,
        size: u32,
        blocks: Ptr<'a, u32>,
        block_count: u32,
        twiddles: Ptr<'a, Scalar>,
        beta: FpConstant,
        is_fourth_root_negated: bool,
        first_thread: u32,
    }

    // msm/
    struct Bases<'a> { chunks: Ptr<'a, Ptr<'a, Part>>, chunk_bits: u32 }
    struct ArrangeArgs<'a> { points: PtrMut<'a, Part>, len: u32, parts: u32 }
    struct TableArgs<'a> { table: PtrMut<'a, Ptr<'a, Part>>, chunks: [Ptr<'a, Part>; MAX_CHUNKS] }
    struct Recoder<'a> {
        planes: PtrMut<'a, u32>,
        stride: u32,
        factor: FrConstant,
        halves: FrConstant,
    }
    struct RecodeArgs<'a> {
        values: Ptr<'a, Scalar>,
        len: u32,
        reversed_bits: u32,
        recoder: Recoder<'a>,
    }
    struct Digits<'a> { planes: Ptr<'a, u32>, stride: u32, len: u32, windows: u32, first_window: u32 }
    struct Tiles<'a> {
        len: u32,
        per_window: u32,
        bin_bits: u32,
        points: PtrMut<'a, u32>,
        starts: PtrMut<'a, u16>,
    }
    struct TileArgs<'a> { digits: Digits<'a>, tiles: Tiles<'a> }
    struct Task { start: u32, len: u32, bucket: u32 }
    struct BinArgs<'a> {
        tiles: Tiles<'a>,
        bucket_bits: u32,
        rounds: u32,
        team_bits: u32,
        capacity: u32,
        level_lens: PtrMut<'a, u32>,
        entries: PtrMut<'a, u32>,
        tasks: PtrMut<'a, Task>,
        pairs: [PtrMut<'a, u32>; MAX_ROUNDS - 1],
    }
    struct RoundArgs<'a, P> {
        bases: Bases<'a>,
        previous: Ptr<'a, P>,
        pairs: Ptr<'a, u32>,
        len: Ptr<'a, u32>,
        sums: PtrMut<'a, P>,
        batch: u32,
    }
    struct AccumulateArgs<'a, P> {
        bases: Bases<'a>,
        entries: Ptr<'a, u32>,
        level: Ptr<'a, P>,
        tasks: Ptr<'a, Task>,
        task_count: u32,
        longest: u32,
        long_count: PtrMut<'a, u32>,
        long_tasks: PtrMut<'a, u32>,
        buckets: PtrMut<'a, Xyzz<P>>,
        resumes: bool,
    }
    struct ReduceArgs<'a, P> { buckets: PtrMut<'a, Xyzz<P>>, windows: u32, bucket_bits: u32, bit: u32 }
    struct ExportArgs<'a, P> {
        buckets: Ptr<'a, Xyzz<P>>,
        windows: u32,
        bucket_bits: u32,
        out: PtrMut<'a, Jacobian<P>>,
    }
    struct NoiseArgs<'a> { words: PtrMut<'a, u32>, len: u32 }

    // r1cs/
    struct Bitmap<'a> { words: Ptr<'a, RankedWord> }
    struct Packed<'a> { ones: Ptr<'a, u32>, is_wide: Bitmap<'a>, wide: Ptr<'a, Scalar> }
    struct Group<'a> { len: u32, witnesses: [Packed<'a>; MAX_GROUP] }
    #[derive(bytemuck::Pod, bytemuck::Zeroable)]
    struct RowTile {
        first_task: u32,
        end_task: u32,
        first_row: u32,
        first_aux: u32,
        first_port: u32,
        meets_baseline: u32,
    }
    #[derive(bytemuck::Pod, bytemuck::Zeroable)]
    struct RowTask { row: u32, first_term: u32, end_term: u32 }
    struct SpmvArgs<'a> {
        tiles: Ptr<'a, RowTile>,
        tasks: Ptr<'a, RowTask>,
        terms: Ptr<'a, Term>,
        ports: Ptr<'a, u32>,
        coefficients: Ptr<'a, Scalar>,
        witness: Packed<'a>,
        skipped_column: u32,
        baseline: Packed<'a>,
        value: PtrMut<'a, Scalar>,
        product: PtrMut<'a, Scalar>,
        factor: Ptr<'a, Scalar>,
    }
    struct Selection<'a> { set: Bitmap<'a>, first_variable: u32, end_variable: u32, first_rank: u32 }
    struct PatternArgs<'a> {
        points: Selection<'a>,
        keys: PtrMut<'a, u32>,
        stripe_bits: u32,
        group: Group<'a>,
    }
    struct WideArgs<'a> { points: Selection<'a>, recoder: Recoder<'a>, group: Group<'a> }
    struct GatherArgs<'a> {
        picked: Selection<'a>,
        points: Selection<'a>,
        bases: Bases<'a>,
        out: PtrMut<'a, Part>,
        parts: u32,
    }
    ---
    module ScalarKernels from "scalars" {
        const MAX_CHUNKS = 256;
        const MAX_GROUP = 16;
        const MAX_ROUNDS = 6;
        const NTT_LOG_TILE = 10;
        const SCALAR_BITS = 255;
        const SORT_THREADS = 1024;
        const TILE_BITS = 15;
        ---
        ntt_pass: NttArgs<'static>,
        #[cfg_attr(not(test), expect(dead_code, reason = "only a test launches it"))]
        check_scalars: ScalarCheckArgs<'static>,
        arrange_points: ArrangeArgs<'static>,
        write_chunk_table: TableArgs<'static>,
        recode: RecodeArgs<'static>,
        sort_tiles: TileArgs<'static>,
        sort_bins: BinArgs<'static>,
        fill_noise: NoiseArgs<'static>,
        spmv: SpmvArgs<'static>,
        bit_patterns: PatternArgs<'static>,
        wide_digits: WideArgs<'static>,
        gather_points: GatherArgs<'static>,
    }
    module CurveKernels<P> from "g1 g2" {
        ---
        first_affine_round_integer: RoundArgs<'static, P>,
        first_affine_round_tensor: RoundArgs<'static, P>,
        later_affine_round_integer: RoundArgs<'static, P>,
        later_affine_round_tensor: RoundArgs<'static, P>,
        accumulate_integer: AccumulateArgs<'static, P>,
        accumulate_tensor: AccumulateArgs<'static, P>,
        reduce_buckets_integer: ReduceArgs<'static, P>,
        reduce_buckets_tensor: ReduceArgs<'static, P>,
        accumulate_long: AccumulateArgs<'static, P>,
        export_sums: ExportArgs<'static, P>,
        decode: DecodeArgs<'static, P>,
        fixed_base: FixedBaseArgs<'static, P>,
        #[cfg_attr(not(test), expect(dead_code, reason = "only a test launches it"))]
        check_factors: FactorArgs<'static, P>,
    }
    module PrepareKernels from "prepare" {
        ---
        scale_points_integer: ScaleArgs<'static>,
        scale_points_tensor: ScaleArgs<'static>,
        transform_level_integer: LevelArgs<'static>,
        transform_level_tensor: LevelArgs<'static>,
    }
}
