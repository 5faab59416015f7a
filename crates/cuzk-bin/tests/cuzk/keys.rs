//! Keys that are missing, hung, damaged, repaired or still arriving.

use std::fs::{self, File};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use cuzk_bin::prover::KeyState;
use cuzk_gpu::cpu::Cpu;
use cuzk_pce::{CompiledCircuit, Scalar};
use futures_util::future::join_all;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::prover::Rig;
use crate::support::*;

/// Well inside the H query of the WindowPoSt key.
const IN_H: usize = 100_000;

fn zero_a_page(mut key: Vec<u8>) -> Vec<u8> {
    key[IN_H..IN_H + 4096].fill(0);
    key
}

/// Leaves a key of valid points that gives no valid proof.
fn swap_h_points(mut key: Vec<u8>) -> Vec<u8> {
    let vk = fs::metadata(shared_store().path(WINDOW.vk_file())).unwrap().len() as usize;
    key[vk + 4..][..2 * 96].rotate_left(96);
    key
}

fn sound_key() -> Vec<u8> {
    fs::read(shared_store().path(WINDOW.params_file())).unwrap()
}

/// A WindowPoSt key of its own, with a prepared key.
fn prepared_home() -> Home {
    let home = Home::with(&[]);
    Rig::store(&home).ensure_test_key(WINDOW, || Ok(Arc::new(Cpu::new()) as _), true).unwrap();
    home
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_key_file_holds_up_only_its_own_jobs_and_not_the_exit() {
    let home = Home::with(&[WINDOW, WINNING]);
    fs::remove_file(home.key_path(WINDOW)).unwrap();
    mkfifoat(CWD, home.key_path(WINDOW), Mode::RWXU).unwrap();
    let mut daemon = home.serve("").await;
    let (caller, [window, winning]) =
        (daemon.connect().await, [WINDOW, WINNING].map(|c| sample(c, 1)));
    let waiting = caller.begin("waits", &window);
    assert_proves(&winning, &caller.prove("block", &winning).await);
    assert!(!waiting.is_finished());
    home.install(WINDOW);
    assert_proves(&window, &waiting.await.unwrap().unwrap());
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().await.success(), "{}", daemon.log());
}

#[tokio::test]
async fn the_log_names_a_damaged_key_and_a_missing_winning_key_before_any_job() {
    let home = Home::with(&[WINDOW]);
    home.replace_key(WINDOW, zero_a_page);
    let mut daemon = home.serve("").await;
    assert_eq!(daemon.logged("no WinningPoSt key").await["circuit"], "winning-2k");
    let line = daemon.logged("unusable key").await;
    assert_says(line["message"].as_str().unwrap(), WINDOW.params_file().name);
    assert_eq!(daemon.metric("cuzk_damaged_keys"), 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn readiness_follows_the_keys_and_a_repaired_one_is_used_again() {
    let home = Home::with(&[]);
    let rig = Rig::watching(&home, "srs.preload = ['wpost-2k']").await;
    home.install(WINNING);
    rig.until(WINNING, KeyState::Open).await;
    assert_says(&rig.0.readiness().unwrap_err(), "wpost-2k, and its key's state is missing");

    home.install(WINDOW);
    rig.until(WINDOW, KeyState::Open).await;
    assert_eq!(rig.0.readiness(), Ok(()));
    rig.0.evict(WINDOW).await.unwrap();
    home.replace_key(WINDOW, swap_h_points);
    let error = rig.prove(WINDOW, 1).await.unwrap_err();
    assert_says(&error, WINDOW.params_file().name);
    assert_eq!(
        (rig.status(WINDOW).state, rig.status(WINDOW).fault),
        (KeyState::Damaged, Some(error))
    );
    assert!(rig.0.readiness().is_err() && rig.0.can_prove(WINNING));

    home.install(WINDOW);
    assert_eq!(rig.until(WINDOW, KeyState::Open).await.fault, None);
    rig.prove(WINDOW, 1).await.unwrap();
    assert_eq!((rig.0.readiness(), rig.device_faults()), (Ok(()), 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_repaired_in_place_under_queued_jobs_costs_no_proof_and_blames_no_device() {
    let home = Home::with(&[WINDOW]);
    home.replace_key(WINDOW, swap_h_points);
    // By the third call a worker has come back with an invalid proof.
    let (path, calls) = (home.key_path(WINDOW), AtomicUsize::new(0));
    let rig = Rig::scripted(&home, move |_| {
        if calls.fetch_add(1, SeqCst) == 2 {
            fs::write(&path, sound_key()).unwrap();
        }
        Ok(true)
    });
    for proof in join_all((0..4).map(|seed| rig.prove(WINDOW, seed))).await {
        proof.unwrap();
    }
    assert_eq!(rig.device_faults(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prepared_key_that_gives_wrong_proofs_or_is_cut_short_is_done_without() {
    let home = prepared_home();
    let path = Rig::store(&home).prepared_path(WINDOW);
    let (name, cut) = (path.display().to_string(), path.clone());
    let wrong = Rig::scripted(&home, |key| Ok(!key.is_prepared()));
    let truncated = Rig::scripted(&home, move |_| {
        File::options().write(true).open(&cut).unwrap().set_len(1000).unwrap();
        Ok(true)
    });
    for rig in [wrong, truncated] {
        rig.prove(WINDOW, 1).await.unwrap();
        let status = rig.status(WINDOW);
        assert!(status.state == KeyState::Open && !status.key.unwrap().is_prepared());
        assert_says(&status.fault.unwrap(), &name);
        assert_eq!(rig.device_faults(), 0);
    }
}

/// A circuit that has the sizes of another, and so fits its key, but refuses its witnesses.
struct Impostor(Arc<CompiledCircuit>);

impl Circuit<Scalar> for Impostor {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let value = || Ok(Scalar::from(1));
        let mut inputs = vec![CS::one()];
        for _ in 1..self.0.input_len() {
            inputs.push(cs.alloc_input(|| "", value)?);
        }
        let aux: Vec<Variable> =
            (0..self.0.aux_len()).map(|_| cs.alloc(|| "", value)).collect::<Result<_, _>>()?;
        let [a, b] = [self.0.a_density(), self.0.b_density()].map(|used| {
            let variables =
                used.inputs.iter().map(|&i| inputs[i]).chain(used.aux.iter().map(|i| aux[i]));
            variables.fold(LinearCombination::zero(), |sum, variable| sum + variable)
        });
        cs.enforce(|| "", |_| a, |_| b, |c| c);
        (0..self.0.domain_len() / 2).for_each(|_| cs.enforce(|| "", |a| a, |b| b, |c| c));
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cached_circuit_that_refuses_a_sound_witness_is_compiled_again() {
    let home = Home::with(&[WINDOW]);
    let store = Rig::store(&home);
    let impostor = CompiledCircuit::record(Impostor(store.circuit(WINDOW).unwrap())).unwrap();
    fs::remove_file(store.circuit_path(WINDOW)).unwrap();
    impostor.save(store.circuit_path(WINDOW)).unwrap();
    let rig = Rig::scripted(&home, |_| Ok(true));
    rig.prove(WINDOW, 1).await.unwrap();
    assert_eq!((rig.status(WINDOW).fault, rig.device_faults()), (None, 0));
    assert_ne!(store.circuit(WINDOW).unwrap().rows(), impostor.rows());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_waits_for_a_key_that_aria2_is_still_writing() {
    let home = Home::with(&[WINDOW]);
    let marker = home.key_path(WINDOW).with_added_extension("aria2");
    fs::write(&marker, "").unwrap();
    home.replace_key(WINDOW, |key| vec![0; key.len()]);
    let rig = Rig::watching(&home, "").await;
    let finish = async {
        eventually("the job waits", async || (rig.status(WINDOW).jobs == 1).then_some(())).await;
        assert_eq!(rig.until(WINDOW, KeyState::Downloading).await.fault, None);
        fs::write(home.key_path(WINDOW), sound_key()).unwrap();
        fs::remove_file(&marker).unwrap();
    };
    tokio::join!(rig.prove(WINDOW, 1), finish).0.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn replacing_the_winning_key_in_a_tight_budget_has_no_job_refused() {
    let home = Home::with(&[WINDOW, WINNING]);
    let rig = Rig::watching(&home, "memory.total_budget = '160MiB'").await;
    let key = || rig.status(WINNING).key.map(|key| key.id());
    let old = rig.until(WINNING, KeyState::Open).await.key.unwrap().id();
    home.replace_key(WINNING, |key| key);
    while key() == Some(old) {
        rig.prove(WINDOW, 1).await.unwrap();
    }
    rig.prove(WINDOW, 1).await.unwrap();
    let is_gone = async || {
        rig.0.engine().snapshot().keys.iter().all(|held| held.key.id() != old).then_some(())
    };
    eventually("the old key is freed", is_gone).await;
}
