//! What needs a PoRep key, or many proofs.

use std::sync::Arc;
use std::time::Duration;

use cuzk_bin::proto::SubmitProofRequest;
use cuzk_pce::filecoin::{self, ParamFile, Request};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::bad_input::porep_forms;
use crate::support::*;

/// One client's requests: mostly WindowPoSt, some bad, some equal to other clients', and three in
/// ten abandoned by hanging up. Calls `each` after each, and returns how many proofs it checked.
async fn client(address: &str, seed: u64, requests: usize, each: impl Fn()) -> usize {
    let (mut rng, mut checked) = (StdRng::seed_from_u64(seed), 0);
    for _ in 0..requests {
        let mut request: Request = match rng.gen_range(0..20) {
            0 => sample(WINNING, rng.r#gen()),
            1..5 => sample(WINDOW, rng.gen_range(0..4)),
            _ => sample(WINDOW, rng.r#gen()),
        };
        let is_bad = rng.gen_bool(0.2);
        if is_bad {
            request.vanilla_proofs[0][150] ^= 1;
        }
        let patience = if rng.gen_bool(0.3) { rng.gen_range(0..1500) } else { u32::MAX };
        let caller = Caller::to(address).await;
        let call = caller.prove("one id for all", &request);
        match tokio::time::timeout(Duration::from_millis(patience.into()), call).await {
            Ok(answer) if is_bad => assert_says(&answer.error_message, "Merkle path"),
            Ok(answer) => {
                assert_proves(&request, &answer);
                checked += 1;
            }
            Err(_) => {}
        }
        each();
    }
    checked
}

/// Returns the daemon's resident bytes after each request.
async fn soak(clients: u64, requests: usize) -> Vec<u64> {
    let home = Home::with(&[WINDOW, WINNING]);
    let (daemon, resident) = (home.serve("").await, Arc::new(Mutex::new(Vec::new())));
    let note = || resident.lock().push(daemon.resident_bytes());
    let checked = join_all((0..clients).map(|seed| client(&daemon.address, seed, requests, note)));
    let checked: usize = checked.await.iter().sum();
    assert!(checked > 0);
    daemon.until_metric("cuzk_queued_bytes", 0.0).await;
    daemon.until_metric("cuzk_running_jobs", 0.0).await;
    assert_eq!(daemon.metric(r#"cuzk_device_faults{gpu="0"}"#), 0.0);
    println!(
        "{checked} proofs checked; {}",
        home.run(&format!("status --addr {}", daemon.address)).unwrap()
    );
    resident.lock().clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_clients_that_hang_up_at_random() {
    assert_eq!(soak(8, 2).await.len(), 16);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "512 requests take minutes on the CPU"]
async fn memory_levels_off_under_32_clients_that_hang_up_at_random() {
    let resident = soak(32, 16).await;
    let peaks: Vec<_> = resident.chunks(128).map(|part| part.iter().max().unwrap() >> 20).collect();
    println!("peak RSS in each quarter, MiB: {peaks:?}");
    assert!(peaks[3] <= peaks[1] * 9 / 8, "{peaks:?}");
}

#[tokio::test]
#[ignore = "needs a PoRep key of 1.1 GB, and minutes on the CPU"]
async fn every_form_of_a_sealed_sector_gives_a_valid_proof() {
    let home = Home::with(&[POREP]);
    let sealed = filecoin::seal(&home.path("sectors"), 1).unwrap().porep;
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    for ((form, request), sector_size) in
        porep_forms(&sealed).into_iter().zip([2048, 0, 32 << 30, 1])
    {
        let message = SubmitProofRequest { sector_size, ..SubmitProofRequest::new(form, request) };
        assert_proves(&sealed, &caller.send(message).await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs the PoRep and SnapDeals keys, and 15 large proofs on the CPU"]
async fn filecoin_accepts_the_other_sealed_kinds_from_the_daemon() {
    let home = Home::with(&[POREP, SNAP]);
    let sealed = filecoin::seal(&home.path("sectors"), 1).unwrap();
    home.run("params generate srs").unwrap();
    assert!(home.path("params").join(ParamFile::srs().name).exists());
    let daemon = home.serve("").await;
    for request in [sealed.snap, sealed.synthetic_porep, sealed.non_interactive_porep] {
        let input = home.save("input", &request);
        home.run(&format!("prove {input} --out proof --addr {}", daemon.address)).unwrap();
        let verdict = home.run(&format!("verify {input} --proof proof --reference")).unwrap();
        assert_says(&verdict, "Filecoin's verifier agrees");
    }
}
