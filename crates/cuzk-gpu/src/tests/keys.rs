use std::fs;
use std::sync::Arc;

use bellperson::groth16::{Parameters, VerifyingKey, generate_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, G1Affine, G1Projective, G2Projective, Scalar};
use cuzk_pce::CompiledCircuit;
use group::Group;
use parking_lot::Mutex;

use super::{fixture, names_beside, outside_the_group};
use crate::cpu::Cpu;
use crate::groth16::setup::trapdoor::Trapdoor;
use crate::key::draft::lock_beside;
use crate::key::{FileSizes, Query, Quotient, parse_verifying_key, prepared_path};
use crate::setup::{Options, generate};
use crate::testing::{Fixture, RandomCircuit, Values};
use crate::{Error, ProvingKey, groth16};

#[test]
fn our_key_is_the_one_that_bellperson_makes_from_the_same_trapdoor() {
    for rows in [1, 2, 32, 33, 150] {
        let fixture = fixture(rows);
        let Trapdoor { alpha, beta, gamma, delta, tau } =
            Trapdoor::new(Some(fixture.source.wiring_seed));
        let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
        let theirs: Parameters<Bls12> =
            generate_parameters(fixture.source, g1, g2, alpha, beta, gamma, delta, tau).unwrap();
        let mut bytes = Vec::new();
        theirs.write(&mut bytes).unwrap();
        assert!(fs::read(&fixture.params).unwrap() == bytes, "{rows} rows");

        let key = Arc::new(ProvingKey::from_parameters(&theirs, fixture.circuit).unwrap());
        assert_eq!(key.verifying_key(), &theirs.vk);
        groth16::prove(&Cpu::new(), &key, fixture.source).unwrap();
    }
}

#[test]
fn setup_writes_whole_files_reports_progress_and_overwrites_nothing() {
    let fixture = fixture(30);
    let [params, vk, prepared, other] = ["new.params", "new.vk", "new.prepared", "other"]
        .map(|name| fixture.params.with_file_name(name));
    fs::write(params.with_added_extension("partial"), vec![1; 1 << 20]).unwrap();
    let reports = Mutex::new(Vec::new());
    let listen = |progress| reports.lock().push(progress);
    let options = Options {
        seed: None,
        verifying_key: Some(&vk),
        prepared: Some(&prepared),
        baseline: None,
        progress: Some(&listen),
    };
    generate(&Cpu::new(), &fixture.circuit, &params, &options).unwrap();
    let last = *reports.lock().last().unwrap();
    assert!(last.done == last.total && reports.lock().is_sorted_by_key(|report| report.done));

    let (bytes, key) =
        (fs::read(&params).unwrap(), ProvingKey::open(&params, fixture.circuit.clone()).unwrap());
    let (seeded, mut head) = (fs::read(&fixture.params).unwrap(), Vec::new());
    key.verifying_key().write(&mut head).unwrap();
    assert!(key.is_prepared() && fs::read(&vk).unwrap() == head);
    assert!(bytes.len() == seeded.len() && bytes != seeded);
    let sizes = FileSizes::of(&fixture.circuit);
    let found = [&params, &vk, &prepared].map(|path| path.metadata().unwrap().len());
    assert_eq!(found, [sizes.params, sizes.verifying_key, sizes.prepared]);

    let names = names_beside(&params);
    for (target, existing) in [(&params, &params), (&other, &vk)] {
        let result = generate(&Cpu::new(), &fixture.circuit, target, &options);
        assert!(matches!(result, Err(Error::Exists { path }) if path == *existing));
    }
    assert!(names_beside(&params) == names && fs::read(&params).unwrap() == bytes);

    let _writer = lock_beside(&other, "partial").unwrap();
    let result = generate(&Cpu::new(), &fixture.circuit, &other, &Options::default());
    assert!(matches!(result, Err(Error::Busy { .. })));
}

#[test]
fn setup_finishes_after_a_kill_between_its_renames() {
    let fixture = fixture(30);
    let [params, vk, prepared] =
        ["params", "vk", "prepared"].map(|e| fixture.params.with_extension(e));
    let options =
        Options { verifying_key: Some(&vk), prepared: Some(&prepared), ..Options::default() };
    // A prepared key that belongs to no unfinished key may be all that is left of hours of work.
    fs::remove_file(&params).unwrap();
    let refused = generate(&Cpu::new(), &fixture.circuit, &params, &options);
    assert!(matches!(refused, Err(Error::Exists { path }) if path == prepared));
    fs::remove_file(&prepared).unwrap();
    for unnamed in [&[][..], &[&params], &[&params, &vk], &[&params, &vk, &prepared]] {
        unnamed
            .iter()
            .for_each(|path| fs::rename(path, path.with_added_extension("partial")).unwrap());
        generate(&Cpu::new(), &fixture.circuit, &params, &options).unwrap();
        assert_eq!(names_beside(&params), ["test.params", "test.prepared", "test.vk"]);
        assert!(fs::read(&params).unwrap().starts_with(&fs::read(&vk).unwrap()));
        groth16::prove(&Cpu::new(), &fixture.key(true).unwrap(), fixture.source).unwrap();
    }
}

#[test]
fn damage_after_opening_is_blamed_on_the_file_that_has_it() {
    let fixture = fixture(30);
    let (key, prepared) = (fixture.key(true).unwrap(), prepared_path(&fixture.params));
    let prove = |key: &Arc<_>| groth16::prove(&Cpu::new(), key, fixture.source);
    let sound = fs::read(&prepared).unwrap();
    let lagrange = sound.len() - 32 - 96 * (fixture.circuit.column_len() + 32);
    let (mut flipped, mut swapped) = (sound.clone(), sound.clone());
    flipped[lagrange + 5] ^= 1;
    swapped[lagrange..][..20 * 96].rotate_left(96);
    for (bytes, fault) in
        [(&sound[..500], "truncated"), (&flipped, "curve"), (&swapped, "checksum")]
    {
        fs::write(&prepared, bytes).unwrap();
        let error = prove(&key).unwrap_err();
        assert!(
            matches!(&error, Error::BadPrepared { reason, .. } if reason.contains(fault)),
            "{error}"
        );
        let usual = Arc::new(key.without_prepared(&error));
        assert!(
            usual.quotient() == &Quotient::Rejected(error.to_string()) && usual.id() != key.id()
        );
        prove(&usual).unwrap();
    }
    fs::write(&prepared, sound).unwrap();
    fs::File::options().write(true).open(&fixture.params).unwrap().set_len(2000).unwrap();
    assert!(matches!(prove(&key), Err(Error::KeyTruncated { found: 2000, .. })));
}

#[test]
fn setup_refuses_an_unconstrained_variable() {
    struct Loose;
    impl Circuit<Scalar> for Loose {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            cs.alloc(|| "loose", || Ok(Scalar::from(1))).map(drop)
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let (path, circuit) = (directory.path().join("key"), CompiledCircuit::record(Loose).unwrap());
    let result = generate(&Cpu::new(), &circuit, &path, &Options::default());
    assert!(matches!(result, Err(Error::Unconstrained { variable: 0 })));
    assert!(names_beside(&path).is_empty());
}

#[test]
fn a_bad_key_file_gets_its_own_error() {
    let fixture = fixture(30);
    let (sound, path) = (fs::read(&fixture.params).unwrap(), fixture.params.with_file_name("copy"));
    let open = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        ProvingKey::open(&path, fixture.circuit.clone())
    };
    let missing = ProvingKey::open(&path, fixture.circuit.clone());
    assert!(matches!(missing, Err(Error::KeyMissing { .. })));
    for len in [0, 100, 866, 1500, sound.len() / 2, sound.len() - 1] {
        let lens = (sound.len() as u64, len as u64);
        let result = open(&sound[..len]);
        assert!(
            matches!(result, Err(Error::KeyTruncated { expected, found, .. }) if (expected, found) == lens)
        );
    }
    open(&[&sound[..], b"a ceremony's transcript"].concat()).unwrap();

    let mut damaged = sound.clone();
    damaged[50] ^= 1;
    assert!(matches!(open(&damaged), Err(Error::BadVerifyingKey { .. })));
    let mut subverted = sound.clone();
    subverted[576..672].copy_from_slice(&blstrs::G1Affine::default().to_uncompressed());
    assert!(matches!(open(&subverted), Err(Error::BadVerifyingKey { .. })));

    let others = [
        (RandomCircuit { inputs: 4, ..fixture.source }, "inputs"),
        (RandomCircuit { rows: 33, ..fixture.source }, "H points"),
        (RandomCircuit::new(20, Values::Bits), "L points"),
    ];
    for (other, count) in others {
        let result = ProvingKey::open(&fixture.params, Arc::new(other.compile().unwrap()));
        assert!(
            matches!(result, Err(Error::WrongCircuit { what, .. }) if what == count),
            "{result:?}"
        );
    }
}

#[test]
fn reading_gives_the_aux_part_of_a_query_and_stays_inside_it() {
    let fixture = fixture(30);
    let theirs = Parameters::<Bls12>::read(fs::File::open(&fixture.params).unwrap(), true).unwrap();
    let key = fixture.key(false).unwrap();
    assert_ne!(key.id(), fixture.key(false).unwrap().id());
    for (query, points) in Query::ALL.into_iter().zip([theirs.h, theirs.l, theirs.a, theirs.b_g1]) {
        let (len, mut bytes) = (key.len(query), [0; 96]);
        key.read(query, 0..1, &mut bytes).unwrap();
        assert_eq!(bytes, points[points.len() - len].to_uncompressed());
        assert!(matches!(key.read(query, len..len + 1, &mut bytes), Err(Error::Size { .. })));
        assert!(matches!(key.read(query, 0..2, &mut bytes), Err(Error::Size { .. })));
    }
}

#[test]
fn a_verifying_key_is_parsed_as_bellperson_parses_it() {
    let mut sound = Vec::new();
    fixture(30).key(false).unwrap().verifying_key().write(&mut sound).unwrap();
    let last = sound.len() - 96;
    let with = |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    let damaged = [
        sound[..100].to_vec(),
        sound[..sound.len() - 1].to_vec(),
        with(5, &[!sound[5]]),
        with(864, &[0xff; 4]),
        with(last + 5, &[!sound[last + 5]]),
        with(last, &G1Affine::default().to_uncompressed()),
        with(last, &outside_the_group().to_uncompressed()),
    ];
    for bytes in damaged {
        assert!(VerifyingKey::<Bls12>::read(bytes.as_slice()).is_err());
        assert_eq!(parse_verifying_key(&bytes), None);
    }
    for bytes in [sound.clone(), [&sound[..], b"a transcript"].concat()] {
        assert_eq!(parse_verifying_key(&bytes), Some(VerifyingKey::read(&bytes[..]).unwrap()));
    }
}

#[test]
fn a_prepared_key_opens_however_its_circuit_is_cut_into_blocks() {
    let source = RandomCircuit { blocks: 3, ..RandomCircuit::new(60, Values::Mixed) };
    let (fixture, uncut) =
        (Fixture::new(source).unwrap(), CompiledCircuit::record(source).unwrap());
    assert!(uncut.blocks().len() < fixture.circuit.blocks().len());
    let key = Arc::new(ProvingKey::open(&fixture.params, uncut.into()).unwrap());
    assert!(key.is_prepared());
    groth16::prove(&Cpu::new(), &key, source).unwrap();
}

#[test]
fn an_unsound_prepared_key_is_passed_over_with_the_reason() {
    let (fixture, other) = (fixture(30), fixture(31));
    let path = prepared_path(&fixture.params);
    let open = || Arc::new(ProvingKey::open(&fixture.params, fixture.circuit.clone()).unwrap());
    assert_eq!(open().quotient(), &Quotient::Sparse(path.clone()));

    let sound = fs::read(&path).unwrap();
    let flipped = |at: usize| [&sound[..at], &[!sound[at]], &sound[at + 1..]].concat();
    let faults = [
        (Vec::new(), "does not start"),
        (flipped(0), "does not start"),
        (flipped(8), "another version"),
        (fs::read(prepared_path(&other.params)).unwrap(), "another key"),
        (sound[..sound.len() - 1].to_vec(), "wrong length"),
        (flipped(50), "checksum"),
        (flipped(60), "wrong length"),
        (flipped(67), "wrong length"),
        (flipped(100), "checksum"),
        (flipped(sound.len() - 100), "checksum"),
    ];
    for (bytes, reason) in faults {
        fs::write(&path, bytes).unwrap();
        let key = open();
        assert!(
            matches!(key.quotient(), Quotient::Rejected(found) if found.contains(reason)),
            "{key:?}"
        );
        groth16::prove(&Cpu::new(), &key, fixture.source).unwrap();
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(open().quotient(), &Quotient::Unprepared);
}
