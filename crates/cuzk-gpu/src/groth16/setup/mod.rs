//! Test keys, in the format of bellperson and Filecoin.
//!
//! One party knows a test key's trapdoor and can forge proofs, so such keys are for trials only.

pub(crate) mod trapdoor;

use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_pce::circuit::Density;
use cuzk_pce::{CompiledCircuit, Witness};
use group::Group;
use rayon::prelude::*;

use self::trapdoor::{Columns, Trapdoor};
use crate::backend::KeyWork;
use crate::key::Query;
use crate::key::draft::Draft;
use crate::key::file::{Extent, KeyFile};
use crate::key::layout::Layout;
use crate::key::prepared::{Header, is_for};
use crate::progress::Meter;
use crate::threads::{both, on_threads};
use crate::{OnProgress, Result};

/// One batch is on the device while the others are being written.
const THREADS: usize = 3;

/// What [`generate`] makes besides the `.params` file, and how.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Gives the same key every time. Without it the trapdoor comes from the operating system.
    pub seed: Option<u64>,
    /// Where to write the verifying key.
    pub verifying_key: Option<&'a Path>,
    /// Where to write the prepared key. The trapdoor makes it far faster than
    /// [`prepare`](crate::prepare::prepare) does, with the same bytes.
    pub prepared: Option<&'a Path>,
    /// The prepared key's [baseline](crate::prepare::Options::baseline).
    pub baseline: Option<&'a Witness>,
    /// Hears how many bytes of points are written.
    pub progress: OnProgress<'a>,
}

/// Writes a new key for `circuit` to `params`. It fails at once if any of its files exists, unless
/// a killed call left that file.
///
/// It takes 128 bytes of memory for each row, or 192 with a prepared key, and up to 3 GB more.
pub fn generate(
    backend: &dyn KeyWork,
    circuit: &CompiledCircuit,
    params: &Path,
    options: &Options,
) -> Result<()> {
    let layout = Layout::of(circuit);
    let params = Draft::reclaiming(params, |left| remove_orphans(options, circuit, left))?;
    let verifying_key = options.verifying_key.map(Draft::of_new).transpose()?;
    let prepared = options.prepared.map(Draft::of_new).transpose()?;

    let prepared_points = circuit.domain_len() + circuit.column_len();
    let total = layout.file_bytes() + prepared.as_ref().map_or(0, |_| 96 * prepared_points as u64);
    let meter = Meter::new(options.progress, total);
    let trapdoor = Trapdoor::new(options.seed);
    let writer = Writer { backend, circuit, layout: &layout, trapdoor: &trapdoor, meter: &meter };

    meter.enter("writing the key");
    let (columns, ()) = both(|| trapdoor.columns(circuit), || writer.write_h(params.file()))?;
    let head = writer.write_head(params.file(), &columns)?;
    let (short_cut, ()) = both(
        || prepared.as_ref().map(|_| trapdoor.prepared(circuit, options.baseline)).transpose(),
        || writer.write_columns(params.file(), &columns),
    )?;
    if let Some(draft) = &verifying_key {
        draft.file().write(0, &head)?;
        draft.file().sync()?;
    }
    let write_prepared = || {
        let Some((draft, scalars)) = prepared.as_ref().zip(short_cut) else { return Ok(()) };
        meter.enter("writing the prepared key");
        let header = Header::new(params.file(), circuit, options.baseline)?;
        writer.write_prepared(draft.file(), &header, &columns, &scalars)
    };
    both(|| params.file().sync(), write_prepared)?;
    // The key comes last, so that whoever finds it finds the others.
    let prepared = prepared.map(Draft::publish).transpose()?;
    verifying_key.map(Draft::publish).transpose()?;
    params.publish()?;
    // A prepared key that seems older than its key is compared with it at every opening.
    let touch =
        |it: KeyFile| it.file.set_modified(SystemTime::now()).map_err(|cause| it.error(cause));
    prepared.map_or(Ok(()), touch)
}

/// Removes the files that a killed call had already named, if they belong to the key that it `left`.
fn remove_orphans(options: &Options, circuit: &CompiledCircuit, left: &KeyFile) -> Result<()> {
    let layout = Layout::of(circuit);
    let Ok(head) = layout.read_verifying_key(left) else { return Ok(()) };
    let open = |path: Option<&Path>| KeyFile::open(path?).ok();
    let verifying_key = open(options.verifying_key)
        .filter(|file| layout.read_verifying_key(file).is_ok_and(|found| found == head));
    let prepared =
        open(options.prepared).filter(|file| is_for(file, left, circuit).unwrap_or(false));
    verifying_key.iter().chain(&prepared).try_for_each(KeyFile::remove)
}

struct Writer<'a> {
    backend: &'a dyn KeyWork,
    circuit: &'a CompiledCircuit,
    layout: &'a Layout,
    trapdoor: &'a Trapdoor,
    meter: &'a Meter<'a>,
}

impl Writer<'_> {
    fn write_h(&self, file: &KeyFile) -> Result<()> {
        let h = self.trapdoor.h(self.circuit.domain_len());
        self.write(file, self.layout.aux(Query::H), by_index(|k| h.get(k)))
    }

    /// Writes the verifying key and the counts, and returns the verifying key's bytes.
    fn write_head(&self, file: &KeyFile, columns: &Columns) -> Result<Vec<u8>> {
        let Trapdoor { alpha, beta, gamma, delta, .. } = self.trapdoor;
        let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
        let fixed = VerifyingKey::<Bls12> {
            alpha_g1: (g1 * alpha).into(),
            beta_g1: (g1 * beta).into(),
            beta_g2: (g2 * beta).into(),
            gamma_g2: (g2 * gamma).into(),
            delta_g1: (g1 * delta).into(),
            delta_g2: (g2 * delta).into(),
            ic: Vec::new(),
        };
        let mut head = Vec::new();
        fixed.write(&mut head).map_err(|cause| file.error(cause))?;
        file.write(0, &head)?;
        for count in self.layout.counts() {
            file.write(count.offset, &(count.value as u32).to_be_bytes())?;
        }
        self.meter.advance((head.len() + 4 * Query::ALL.len()) as u64);

        let inputs = &columns.l[self.circuit.aux_len()..];
        let extent = Extent { query: Query::L, offset: head.len() as u64, len: inputs.len() };
        self.write(file, extent, by_index(|input| inputs[input]))?;
        self.layout.read_verifying_key(file)
    }

    fn write_columns(&self, file: &KeyFile, columns: &Columns) -> Result<()> {
        let write_used = |query, density: &Density, values: &[Scalar]| {
            let input = |index: usize| values[self.circuit.aux_len() + density.inputs[index]];
            self.write(file, self.layout.inputs(query), by_index(input))?;
            let aux = |range: Range<usize>, out: &mut Vec<Scalar>| {
                out.extend(density.aux.iter_from(range.start).take(range.len()).map(|v| values[v]));
            };
            self.write(file, self.layout.aux(query), aux)
        };
        self.write(file, self.layout.aux(Query::L), by_index(|aux| columns.l[aux]))?;
        write_used(Query::A, self.circuit.a_density(), &columns.a)?;
        write_used(Query::BG1, self.circuit.b_density(), &columns.b)?;
        write_used(Query::BG2, self.circuit.b_density(), &columns.b)
    }

    fn write_prepared(
        &self,
        file: &KeyFile,
        header: &Header,
        columns: &Columns,
        scalars: &trapdoor::Prepared,
    ) -> Result<()> {
        let ([lagrange, sum], l) =
            (header.sections(self.circuit), &columns.l[..self.circuit.aux_len()]);
        self.write(file, lagrange, by_index(|row| scalars.lagrange[row]))?;
        self.write(file, sum, by_index(|j| l.get(j).map_or(scalars.f[j], |l| l + scalars.f[j])))?;
        header.seal(file, self.circuit)?;
        file.sync()
    }

    /// Fills `extent` with multiples of the generator.
    fn write(
        &self,
        file: &KeyFile,
        extent: Extent,
        scalars_of: impl Fn(Range<usize>, &mut Vec<Scalar>) + Sync,
    ) -> Result<()> {
        let batch = (extent.len / 32).next_power_of_two().clamp(1 << 20, 1 << 22);
        let batches =
            (0..extent.len).step_by(batch).map(|start| start..extent.len.min(start + batch));
        on_threads(THREADS, batches, |(scalars, bytes): &mut (Vec<_>, Vec<_>), range| {
            let part = extent.part(range.clone())?;
            scalars.clear();
            scalars_of(range, scalars);
            bytes.resize(part.bytes() as usize, 0);
            self.backend.multiply_generator(extent.query.curve(), scalars, bytes)?;
            file.write(part.offset, bytes)?;
            self.meter.advance(part.bytes());
            Ok(())
        })
    }
}

fn by_index(
    scalar: impl Fn(usize) -> Scalar + Sync,
) -> impl Fn(Range<usize>, &mut Vec<Scalar>) + Sync {
    move |range, out| range.into_par_iter().map(&scalar).collect_into_vec(out)
}
