//! Requests that cannot be proved, and odd ones that can.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cuzk_bin::proto::await_proof_response::Status;
use cuzk_pce::filecoin::{Kind, Request};
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::Value;

use crate::support::*;

fn changed(request: &Request, change: impl FnOnce(&mut Request)) -> Request {
    let mut request = request.clone();
    change(&mut request);
    request
}

/// The JSON inside a `c1.json`.
fn unwrapped(request: &Request) -> Value {
    let wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let inner = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap());
    serde_json::from_slice(&inner.unwrap()).unwrap()
}

/// The same PoRep in each form that callers send.
pub fn porep_forms(request: &Request) -> Vec<(&'static str, Request)> {
    let wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    // `Value` sorts keys, as Go does, and so puts the vanilla proofs last.
    let (inner, sector_number) = (unwrapped(request), wrapper["SectorNum"].as_u64());
    let mut resized = wrapper.clone();
    resized["SectorSize"] = 0.into();
    let forms = [
        ("wrapped", String::from_utf8(request.vanilla_proof.clone()).unwrap()),
        ("bare, keys sorted", inner.to_string()),
        ("pretty, with CRLF", format!("{inner:#}\n").replace('\n', "\r\n")),
        ("a byte-order mark, size 0", format!("\u{feff}{resized:#}")),
    ];
    let form =
        |text: String| Request { vanilla_proof: text.into(), sector_number, ..request.clone() };
    forms.map(|(name, text)| (name, form(text))).into()
}

/// Bad requests, each with a part of the message that names its cause.
pub fn faults() -> Vec<(Request, &'static str)> {
    let (window, porep, snap) = (sample(WINDOW, 1), sample(POREP, 1), sample(SNAP, 1));
    let bare = porep_forms(&porep).remove(1).1;
    let edited = |change: &dyn Fn(&mut Value)| {
        let mut inner = unwrapped(&porep);
        change(&mut inner);
        Request { vanilla_proof: inner.to_string().into(), ..bare.clone() }
    };
    let path = "/vanilla_proofs/StackedDrg2KiBV1/0/0/comm_d_proofs/data/Single/path/path";
    let deep = [br#"{"x":"#.as_slice(), &[b'['; 200_000]].concat();
    let huge = (1u64 << 60).to_le_bytes();
    vec![
        (changed(&window, |it| it.vanilla_proofs.clear()), "missing"),
        (changed(&snap, |it| it.vanilla_proofs.clear()), "missing"),
        (Request::new(Kind::PoRep), "missing"),
        (changed(&window, |it| it.vanilla_proofs[1].truncate(200)), "bincode"),
        (changed(&window, |it| it.vanilla_proofs[0][48..56].copy_from_slice(&huge)), "bincode"),
        (changed(&window, |it| it.kind = Kind::Snap), "bincode"),
        (changed(&window, |it| it.randomness[0] ^= 1), "randomness"),
        (changed(&window, |it| it.randomness = vec![0xff; 32]), "out of range"),
        (changed(&window, |it| it.registered_proof = 99), "99 is not the number"),
        (changed(&window, |it| (it.registered_proof, it.partition_index) = (5, 3)), "partition"),
        (changed(&window, |it| it.vanilla_proofs[1][150] ^= 1), "Merkle path does not lead"),
        (changed(&porep, |it| it.vanilla_proof.truncate(1000)), "JSON"),
        (changed(&porep, |it| it.vanilla_proof = deep), "JSON"),
        (changed(&porep, |it| it.miner_id = 1001), "miner id 1001"),
        (edited(&|inner| inner["seed"] = Value::from(vec![7; 32])), "seed"),
        (edited(&|inner| inner["comm_r"] = Value::from(vec![255; 32])), "out of range"),
        (edited(&|it| drop(it.pointer_mut(path).unwrap().as_array_mut().unwrap().pop())), "levels"),
        (changed(&snap, |it| it.comm_r_new[0] ^= 1), "comm_r_new"),
    ]
}

#[tokio::test]
async fn each_fault_is_named_under_a_memory_cap_and_the_next_request_succeeds() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("[memory]\ntotal_budget = '512MiB'").await;
    let cap = Rlimit { current: Some(16 << 30), maximum: Some(16 << 30) };
    prlimit(Some(daemon.pid()), Resource::Data, cap).unwrap();
    let caller = daemon.connect().await;
    for (request, cause) in faults() {
        let answer = caller.prove("bad", &request).await;
        assert_eq!(answer.status(), Status::Failed, "{cause}");
        assert_says(&answer.error_message, cause);
        assert!(answer.proof.is_empty());
    }
    assert!(daemon.resident_bytes() < 512 << 20);
    assert_eq!(daemon.metric(r#"cuzk_device_faults{gpu="0"}"#), 0.0);

    let sorted = sample(WINDOW, 1);
    let unsorted = changed(&sorted, |it| it.vanilla_proofs.reverse());
    assert_proves(&sorted, &caller.prove("bad", &unsorted).await);
}

#[tokio::test]
async fn a_corrupt_path_fails_while_its_key_is_still_loading() {
    let home = Home::with(&[WINDOW]);
    let _never = home.stall(WINDOW);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let sound = sample(WINDOW, 1);
    caller.submit("sound", &sound).await.unwrap();
    caller.submit("bad", &changed(&sound, |it| it.vanilla_proofs[1][150] ^= 1)).await.unwrap();
    let answer = caller.wait("bad", 60_000).await.unwrap();
    assert_says(&answer.error_message, "challenge 0: the Merkle path does not lead");
    assert_eq!(caller.wait("sound", 1).await.unwrap().status(), Status::Timeout);
}

#[test]
fn the_command_names_each_fault_and_writes_nothing() {
    let home = Home::with(&[WINDOW]);
    for (request, cause) in faults() {
        let words = home.save("input", &request);
        // The command names an empty file by itself, and masks the randomness.
        let cause = match (cause, request.kind) {
            ("missing", Kind::PoRep) => "empty",
            ("out of range", Kind::WindowPost) => "check the randomness",
            _ => cause,
        };
        // The flags that SnapDeals needs are missed before its file is read.
        if request.kind != Kind::Snap || !request.comm_r_new.is_empty() {
            assert_says(&home.run(&format!("prove {words} --out proof")).unwrap_err(), cause);
            assert!(!home.path("proof").exists());
        }
    }
}

#[tokio::test]
async fn every_form_of_a_porep_is_decoded_and_gets_as_far_as_its_key() {
    let home = Home::with(&[]);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    for (form, request) in porep_forms(&sample(POREP, 1)) {
        assert_says(&caller.prove(form, &request).await.error_message, "params fetch porep-2k");
    }
}
