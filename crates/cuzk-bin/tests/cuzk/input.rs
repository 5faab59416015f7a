//! Requests and proofs as people have them, given to `prove` and `verify`.

use std::fs::{self, File};

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_bin::input::{self, Contents};
use cuzk_bin::miners::testing::{c1_output, cid, damocles_task};
use cuzk_bin::proto::SubmitProofRequest;
use cuzk_pce::filecoin::{Request, SectorSize, Statement};
use prost::Message;
use serde_json::json;

use crate::support::*;

/// What `prove` says of a sound request when there is no key: it has got past the reader.
const READ: &str = "cuzk params fetch";

#[track_caller]
pub fn assert_filecoin_accepts(home: &Home, request: &Request, proof: &[u8]) {
    let (words, proof) = (home.save("accepted", request), hex::encode(proof));
    let verdict = home.run(&format!("verify {words} --proof {proof} --reference")).unwrap();
    assert_says(&verdict, "Filecoin's verifier agrees");
}

fn refusal(home: &Home, contents: impl AsRef<[u8]>, flags: &str) -> String {
    fs::write(home.path("file"), contents).unwrap();
    home.run(&format!("prove file {flags}")).unwrap_err()
}

#[test]
fn each_envelope_holds_the_same_statement() {
    let (porep, snap) = (sample(POREP, 1), sample(SNAP, 1));
    let [c2, update] = [&porep, &snap].map(|it| damocles_task(it, SectorSize::KiB2).unwrap());
    let (c1, id) =
        (c1_output(&porep).unwrap(), json!({"Miner": 1000, "Number": porep.sector_number}));
    let entries: Vec<_> = snap.vanilla_proofs.iter().map(|it| BASE64_STANDARD.encode(it)).collect();
    let market_snap = json!({
        "ProofType": 0, "Proofs": entries,
        "old_r": snap.comm_r_old, "new_r": snap.comm_r_new, "new_d": snap.comm_d_new,
    });
    for (request, text) in [
        (&porep, format!("\u{feff}{}\r\n", String::from_utf8_lossy(&porep.vanilla_proof))),
        (&porep, format!(r#"{{"id": 4, "task": {c2}}}"#)),
        (&porep, c2.replace(r#""miner_id":1000"#, r#""miner_id":0"#)),
        (&porep, format!(r#"{{"SectorID":{id},"PoRep":{c1},"Snap":null}}"#)),
        (&snap, update),
        (&snap, format!("{:#}", json!({ "SectorID": id, "PoRep": null, "Snap": market_snap }))),
    ] {
        let Contents::Envelope(found) = input::parse(text.into()).unwrap() else { panic!() };
        let found = Statement::decode(&found.request).unwrap();
        assert_eq!(found.public_inputs(0), Statement::decode(request).unwrap().public_inputs(0));
    }
}

#[test]
fn the_miner_and_the_sector_come_from_the_file_or_their_flags_are_named() {
    let (home, request) = (Home::with(&[]), sample(POREP, 1));
    let (wrapped, bare) = (String::from_utf8_lossy(&request.vanilla_proof), c1_output(&request));
    let (bare, number) = (bare.unwrap(), request.sector_number.unwrap());
    let of = |miner: &str| wrapped.replacen('{', &format!(r#"{{"Miner": {miner},"#), 1);
    assert_says(&refusal(&home, of("\"f01000\""), ""), READ);
    assert_says(&refusal(&home, of("\"t01001\""), ""), "miner id 1001");
    assert_says(&refusal(&home, of("1001"), "--miner-id f01000"), READ);
    assert_says(&refusal(&home, of("\"f3abc\""), ""), "Miner is f3abc");
    assert_says(&refusal(&home, &bare, &format!("--sector-num {number}")), READ);
    assert_says(&refusal(&home, &bare, ""), "pass --miner-id and --sector-num");
    assert_says(&refusal(&home, &bare, "--miner-id 1000"), "pass --sector-num");
    let unnamed = refusal(&home, &bare, "--sector-num 0");
    assert!(unnamed.contains("pass --miner-id") && !unnamed.contains("1000"), "{unnamed}");
}

#[test]
fn commitments_may_be_cids() {
    let (home, request) = (Home::with(&[]), sample(SNAP, 1));
    home.save("snap.json", &request);
    let [old, new] = [&request.comm_r_old, &request.comm_r_new].map(|it| cid(it, true));
    let data = cid(&request.comm_d_new, false);
    let prove = |flags: String| {
        home.run(&format!("prove snap.json --type snap --comm-r-old {old} {flags}")).unwrap_err()
    };
    assert_says(&prove(format!("--comm-r-new r:{new} --comm-d-new d:{data}")), READ);
    assert_says(
        &prove(format!("--comm-r-new {data} --comm-d-new {new}")),
        "a replica's commitment",
    );
    assert_says(&prove(format!("--comm-r-new {new}")), "needs --comm-d-new");
}

#[test]
fn what_prove_prints_for_unmasked_randomness_is_verified() {
    let (home, request) = (Home::with(&[WINDOW]), sample(WINDOW, 1));
    let (words, mut unmasked) = (home.save("post.json", &request), request.randomness.clone());
    unmasked[31] |= 0xc0;
    let randomness = BASE64_STANDARD.encode(unmasked);
    let printed = home.run(&format!("prove post.json --type wpost --randomness {randomness}"));
    fs::write(home.path("printed"), printed.unwrap()).unwrap();
    home.run(&format!("verify {words} --proof printed --reference")).unwrap();

    // What the daemon keeps of a failed job needs no flag.
    let kept = SubmitProofRequest::new("kept", request).encode_to_vec();
    fs::write(home.path("kept.request"), kept).unwrap();
    home.run("verify kept.request --proof printed").unwrap();
}

#[test]
fn a_file_that_cannot_be_proved_is_named_for_what_it_is() {
    let (home, request) = (Home::with(&[]), sample(WINDOW, 1));
    let list = format!("[\n  \"{}\"\n]", BASE64_STANDARD.encode(&request.vanilla_proofs[0]));
    let utf16: Vec<_> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    // SupraSeal's output starts with the numbers of partitions and challenges.
    let supraseal = [10u64, 18].map(u64::to_le_bytes).concat();
    let long = format!(r#"{{"SectorNum":"{}"}}"#, "A".repeat(1 << 20));
    for (contents, cause) in [
        (list.as_bytes(), "pass --type snap, wpost or winning"),
        (&request.vanilla_proofs[0], "pass --type snap, wpost or winning"),
        (&supraseal, "SupraSeal"),
        (&utf16, "UTF-16"),
        (b"\r\n", "empty"),
        (b"<html>", "<html>"),
        (long.as_bytes(), "line 1"),
    ] {
        let error = refusal(&home, contents, "");
        assert!(error.contains(cause) && error.len() < 300, "{error}");
    }
    File::create(home.path("huge")).unwrap().set_len(2 << 30).unwrap();
    assert_says(&home.run("prove huge").unwrap_err(), "longer than 1.0 GiB");
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_any_work() {
    let home = Home::with(&[]);
    let words = home.save("post.json", &sample(WINDOW, 1));
    // Not even root can make a file in /proc.
    for out in ["/proc/proof", "/proc", "absent/proof"] {
        assert_says(&home.run(&format!("prove {words} --out {out}")).unwrap_err(), "--out");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn prove_names_a_wrong_address_and_waits_for_a_daemon_that_dies() {
    let (home, request) = (Home::with(&[WINDOW]), sample(WINDOW, 1));
    let prove = format!("prove {} --out proof --addr", home.save("post.json", &request));
    let path = home.path("socket").display().to_string();
    assert_says(&home.run(&format!("{prove} {path}")).unwrap_err(), &path);

    let _stalled = home.stall(WINDOW);
    let mut daemon = home.serve("").await;
    assert_says(&home.run(&format!("{prove} {}", daemon.http)).unwrap_err(), "status");
    let start = |wait: &str| {
        let mut command = home.command(cuzk());
        command.args(format!("{prove} {path} --wait {wait}").split_whitespace());
        Process(command.stderr(File::create(home.path(wait)).unwrap()).spawn().unwrap())
    };
    let (mut hasty, mut patient) = (start("0s"), start("1h"));
    daemon.logged("admitted").await;
    let both = async || (daemon.log().matches("\"admitted\"").count() == 2).then_some(());
    eventually("both calls are admitted", both).await;
    drop(daemon);
    assert!(!hasty.0.wait().unwrap().success());
    assert_says(&fs::read_to_string(home.path("0s")).unwrap(), "daemon");

    home.install(WINDOW);
    let _daemon = home.serve("").await;
    assert!(eventually("prove ends", async || patient.0.try_wait().unwrap()).await.success());
    assert_valid(&request, &fs::read(home.path("proof")).unwrap());
}
