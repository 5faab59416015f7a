//! Really sealed 2 KiB sectors, proved byte for byte as bellperson does.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};
use cuzk_gpu::backend::OpenGate;
use cuzk_gpu::groth16::{Blinding, Proof};
use cuzk_gpu::{Backend, ProvingKey};
use cuzk_pce::filecoin::{Kind, Request, Sealed, Statement, seal};

use super::filecoin_api;
use super::report::Report;
use crate::environment::{Environment, bellperson_parameters, bellperson_prove, prove};

/// What the back ends share. Each part is made when the first of them needs it.
pub struct Sectors<'a> {
    environment: &'a Environment,
    blinding: Blinding,
    sealed: OnceLock<Result<Sealed>>,
    /// By kind.
    references: [OnceLock<Result<Reference>>; 4],
}

struct Reference {
    statement: Statement,
    /// Without and with the prepared key.
    keys: [Arc<ProvingKey>; 2],
    /// bellperson's.
    proofs: Vec<Proof>,
}

fn once<T>(cell: &OnceLock<Result<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(make).as_ref().map_err(|error| anyhow!("{error:#}"))
}

impl<'a> Sectors<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        let (sealed, references) = Default::default();
        Self { environment, blinding: Blinding::random(), sealed, references }
    }

    pub fn sealed(&self) -> Result<&Sealed> {
        once(&self.sealed, || Ok(seal(tempfile::tempdir()?.path(), 1)?))
    }

    fn request(&self, kind: Kind) -> Result<&Request> {
        let sealed = self.sealed()?;
        Ok(match kind {
            Kind::PoRep => &sealed.porep,
            Kind::Snap => &sealed.snap,
            Kind::WindowPost => &sealed.window_post,
            Kind::WinningPost => &sealed.winning_post,
        })
    }

    fn reference(&self, kind: Kind, backend: &Arc<dyn Backend>) -> Result<&Reference> {
        once(&self.references[kind as usize], || {
            let statement = Statement::decode(self.request(kind)?)?;
            let key = |prepared| {
                self.environment.key(statement.circuit_id(), prepared, || Ok(backend.clone()))
            };
            let keys = [key(false)?, key(true)?];
            let circuits = (0..statement.partitions()).map(|k| statement.reference_circuit(k));
            let circuits = circuits.collect::<Result<_, _>>()?;
            let proofs =
                bellperson_prove(&bellperson_parameters(&keys[0])?, circuits, self.blinding)?;
            Ok(Reference { statement, keys, proofs })
        })
    }

    pub fn compare(&self, backend: &Arc<dyn Backend>, report: &Report) {
        let name =
            |kind, quotient| format!("{} sealed/{kind}/{quotient}", backend.info().kind.name());
        let cases =
            Kind::ALL.into_iter().flat_map(|kind| [(kind, 0, "usual"), (kind, 1, "prepared")]);
        let cases: Vec<_> =
            cases.filter(|&(kind, _, quotient)| report.wants(&name(kind, quotient))).collect();
        // bellperson synthesises on one core, so the kinds run side by side. A failure here shows
        // again below.
        std::thread::scope(|scope| {
            let start = |&(kind, _, _)| scope.spawn(move || self.reference(kind, backend).is_ok());
            let threads: Vec<_> = cases.iter().map(start).collect();
            threads.into_iter().for_each(|thread| drop(thread.join()));
        });
        for (kind, key, quotient) in cases {
            report.check(&name(kind, quotient), || {
                let Reference { statement, keys, proofs } = self.reference(kind, backend)?;
                let witnesses =
                    (0..statement.partitions()).map(|k| statement.witness(k).map(Arc::new));
                let witnesses: Vec<_> = witnesses.collect::<Result<_, _>>()?;
                let gate = &mut OpenGate::default();
                let ours = prove(&**backend, &keys[key], &witnesses, self.blinding, gate);
                backend.evict(&keys[key]);
                let ours = bytes(&ours?)?;
                ensure!(ours == bytes(proofs)?, "the proof differs from bellperson's");
                filecoin_api::verify(&self.environment.store(false), self.request(kind)?, &ours)
            });
        }
    }
}

fn bytes(proofs: &[Proof]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    proofs.iter().try_for_each(|proof| proof.write(&mut bytes))?;
    Ok(bytes)
}
