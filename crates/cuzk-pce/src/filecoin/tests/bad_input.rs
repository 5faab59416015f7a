//! Every bad request gets an error that names its place and cause, and no odd good one does.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::samples::unwrapped;
use super::{decode, id, request, window_post};
use crate::Witness;
use crate::filecoin::statement::Body;
use crate::filecoin::{Error, Kind, Request, Result, Statement};

fn witnesses(request: &Request) -> Result<Vec<Witness>> {
    let statement = Statement::decode(request)?;
    (0..statement.partitions()).map(|k| statement.witness(k)).collect()
}

/// Checks that `request`, once changed, is refused with a message that holds each of `words`.
#[track_caller]
fn assert_refused(request: &Request, words: &[&str], change: impl FnOnce(&mut Request)) {
    let mut request = request.clone();
    change(&mut request);
    let error = witnesses(&request).unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::BadRequest { .. }) && message.len() < 500, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
    if let Ok(statement) = Statement::decode(&request) {
        assert_eq!(check(&statement).unwrap_err().to_string(), message);
    }
}

fn check(statement: &Statement) -> Result<()> {
    (0..statement.partitions()).try_for_each(|k| statement.check(k))
}

fn bare(request: &Request) -> Value {
    serde_json::from_slice(&unwrapped(request)).unwrap()
}

#[test]
fn every_form_of_c1_json_gives_the_same_witness() {
    let request = request("porep-2k");
    let expected = witnesses(&request).unwrap();
    let mut wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let mut forms = vec![String::from_utf8(unwrapped(&request)).unwrap()];
    for size in [0, 1u64 << 35] {
        wrapper["SectorSize"] = size.into();
        forms.push(wrapper.to_string());
    }
    // A `Value` keeps its keys in alphabetical order, as Go writes them.
    for value in [&wrapper, &bare(&request)] {
        let pretty = format!("{value:#}\n");
        forms.extend([pretty.replace('\n', "\r\n"), format!("\u{feff}{pretty}"), pretty]);
    }
    forms.push(wrapper.to_string().replacen("\"ey", "\"\\u0065y", 1));
    for form in forms {
        let request =
            Request { vanilla_proof: form.into(), registered_proof: 3, ..request.clone() };
        assert_eq!(witnesses(&request).unwrap(), expected);
    }
    assert_eq!(witnesses(&Request { sector_number: None, ..request }).unwrap(), expected);
}

#[test]
fn bare_json_with_no_sector_number_can_be_for_sector_0() {
    let Body::PoRep(mut porep) = decode(&request("porep-2k")).0 else { unreachable!() };
    porep.instance.sector_number = 0;
    // The replica id is accepted. The paths, made for another sector, are not.
    assert_refused(&porep.to_request(), &["challenge 0", "seed"], |r| {
        (r.vanilla_proof, r.sector_number) = (unwrapped(r), None);
    });
}

#[test]
fn broken_c1_json_is_refused() {
    let good = request("porep-2k");
    let with_text = |text: String, words: &[&str]| {
        assert_refused(&good, words, |r| r.vanilla_proof = text.into());
    };
    with_text(String::new(), &["vanilla_proof", "missing"]);
    with_text("{}".into(), &["Phase1Out", "missing"]);
    with_text(r#"{"Phase1Out":"*"}"#.into(), &["base64"]);
    with_text("[".repeat(1 << 20), &["C1 JSON"]);
    with_text(format!(r#"{{"other":{}"#, "[".repeat(1 << 20)), &["C1 JSON", "EOF"]);
    with_text(format!(r#"{{"registered_proof":"{}"}}"#, "x".repeat(9999)), &["unknown variant"]);
    let zeros = "0,".repeat(1 << 20);
    with_text(
        format!(r#"{{"vanilla_proofs":{{"StackedDrg2KiBV1":[[{zeros}0]]}}}}"#),
        &["at most 18"],
    );
    with_text(r#"{"vanilla_proofs":{"StackedDrg2KiBV1":[[7]]}}"#.into(), &["missing"]);
    with_text(r#"{"a":"#.repeat(1 << 20), &["C1 JSON", "EOF"]);
    assert_refused(&good, &["EOF"], |r| r.vanilla_proof.truncate(5000));
    assert_refused(&good, &["EOF", "column 50000"], |r| {
        r.vanilla_proof = unwrapped(r)[..50_000].into()
    });
    assert_refused(&good, &["miner id 1001"], |r| r.miner_id = 1001);
    assert_refused(&good, &["sector number 0"], |r| r.sector_number = Some(0));
    assert_refused(&good, &["sector number is missing"], |r| {
        (r.vanilla_proof, r.sector_number) = (unwrapped(r), None);
    });
}

#[test]
fn a_wrong_porep_is_refused() {
    let good = request("porep-8m");
    let json = bare(&good);
    let with = |pointer: &str, value: Value, words: &[&str]| {
        let mut json = json.clone();
        *json.pointer_mut(pointer).unwrap() = value;
        assert_refused(&good, words, |r| r.vanilla_proof = json.to_string().into());
    };
    let (other, too_large) = (|| json!(vec![1; 32]), || json!(vec![255; 32]));
    with("/seed", other(), &["partition 0, challenge 0", "seed"]);
    with("/ticket", other(), &["replica_id", "ticket"]);
    with("/comm_r", other(), &["comm_r does not match"]);
    with("/comm_r", too_large(), &["comm_r", "out of range"]);
    with("/registered_proof", json!("StackedDrg8MiBV1"), &["registered proof"]);
    with("/vanilla_proofs/StackedDrg8MiBV1", json!([]), &["expected 1 partitions, found 0"]);
    with("/vanilla_proofs/StackedDrg8MiBV1/0", json!([]), &["expected 2 challenges"]);

    let in_challenge = |pointer: &str, value: Value, cause: &str| {
        let pointer = format!("/vanilla_proofs/StackedDrg8MiBV1/0/1/{pointer}");
        with(&pointer, value, &["partition 0, challenge 1", cause]);
    };
    let parent = "replica_column_proofs/exp_parents/7";
    for (proof, root) in [
        ("comm_d_proofs", "comm_d"),
        ("comm_r_last_proof", "comm_r_last"),
        ("replica_column_proofs/c_x/inclusion_proof", "comm_c"),
        (&format!("{parent}/inclusion_proof"), "comm_c"),
    ] {
        let at = |rest: &str| format!("{proof}/data/Single/{rest}");
        in_challenge(&at("path/path/3/hashes/0"), other(), &format!("does not lead to {root}"));
        in_challenge(&at("path/path/3/hashes/0"), too_large(), "out of range");
        in_challenge(&at("path/path/3/hashes"), json!([]), "hashes at a Merkle path's level");
        in_challenge(&at("path/path/3/index"), json!(8), "index in a Merkle path is 8");
        in_challenge(&at("path/path"), json!([]), "levels in a Merkle path, found 0");
        in_challenge(&at("root"), other(), root);
        in_challenge(&at("leaf"), other(), "");
    }
    in_challenge(&format!("{parent}/column/rows/0"), other(), "hash of a column's labels");
    in_challenge(&format!("{parent}/column/rows"), json!([]), "expected 2 labels");
    in_challenge("replica_column_proofs/c_x/column/rows/0", other(), "challenged node's label");
    in_challenge("replica_column_proofs/drg_parents", json!([]), "expected 6 drg_parents");
}

#[test]
fn broken_bincode_is_refused() {
    // Each offset is that of the entry's first list.
    for (name, list, place) in [
        ("snap-2k", 32, "partition 0"),
        ("wpost-2k", 40, "vanilla_proofs[0]"),
        ("winning-2k", 40, "vanilla_proofs[0]"),
    ] {
        let good = request(name);
        assert_refused(&good, &["vanilla_proofs", "missing"], |r| r.vanilla_proofs.clear());
        for length in [0, 47, 500] {
            assert_refused(&good, &[place, "cut short"], |r| r.vanilla_proofs[0].truncate(length));
        }
        assert_refused(&good, &[place, "remaining"], |r| r.vanilla_proofs[0].push(0));
        assert_refused(&good, &[place, "length 1152921504606846976"], |r| {
            r.vanilla_proofs[0][list..list + 8].copy_from_slice(&(1u64 << 60).to_le_bytes());
        });
        for number in [1, 15, u64::MAX] {
            assert_refused(&good, &["registered_proof", name], |r| r.registered_proof = number);
        }
        for kind in Kind::ALL.into_iter().filter(|&kind| kind != good.kind) {
            assert_refused(&good, &[], |r| (r.kind, r.registered_proof) = (kind, 0));
        }
    }
}

#[test]
fn a_wrong_post_is_refused() {
    let good = window_post("wpost-32g", 1, 2, 3);
    let number = u64::from_le_bytes(good.vanilla_proofs[2][..8].try_into().unwrap());
    assert_refused(&good, &["challenge 0", "randomness"], |r| r.randomness[0] ^= 1);
    assert_refused(&good, &["randomness", "out of range"], |r| r.randomness[31] = 0xff);
    assert_refused(&good, &["randomness", "expected 32 bytes, found 0"], |r| r.randomness.clear());
    assert_refused(&good, &["partition index"], |r| r.partition_index = u32::MAX);
    assert_refused(&good, &["registered proof"], |r| r.registered_proof = 13);
    assert_refused(&good, &[&format!("sector {number}"), "twice"], |r| {
        r.vanilla_proofs[0] = r.vanilla_proofs[2].clone();
    });
    assert_refused(&good, &["expected 10 levels in a Merkle path, found 2"], |r| {
        r.vanilla_proofs.push(request("wpost-2k").vanilla_proofs.remove(0));
    });

    let small = window_post("wpost-2k", 0, 0, 2);
    let sector =
        format!("sector {}", u64::from_le_bytes(small.vanilla_proofs[1][..8].try_into().unwrap()));
    let end = small.vanilla_proofs[1].len();
    assert_refused(&small, &[&sector, "comm_r does not match"], |r| r.vanilla_proofs[1][8] ^= 1);
    assert_refused(
        &small,
        &[&format!("{sector}, challenge 9"), "does not lead to comm_r_last"],
        |r| {
            r.vanilla_proofs[1][end - 100] ^= 1;
        },
    );
    assert_refused(&window_post("wpost-2k", 0, 0, 3), &["sectors is 3; the limit is 2"], |_| ());
    assert_refused(&request("winning-2k"), &["challenge 65", "does not lead"], |r| {
        let end = r.vanilla_proofs[0].len();
        r.vanilla_proofs[0][end - 100] ^= 1;
    });
}

#[test]
fn a_wrong_snap_is_refused() {
    let good = request("snap-8m");
    assert_refused(&good, &["comm_r_old does not match"], |r| r.comm_r_old[0] ^= 1);
    assert_refused(&good, &["comm_r_new does not match"], |r| r.comm_r_new[0] ^= 1);
    assert_refused(&good, &["does not match comm_d_new"], |r| r.comm_d_new[0] ^= 1);
    assert_refused(&good, &["comm_r_new", "found 39"], |r| r.comm_r_new.resize(39, 0));
    assert_refused(&good, &["expected 4 partitions, found 3"], |r| r.vanilla_proofs.truncate(3));
    assert_refused(&good, &["partition 1", "order"], |r| r.vanilla_proofs.swap(1, 2));
    assert_refused(&good, &["partition 2", "apex leaves"], |r| r.vanilla_proofs[2][40] ^= 1);
    assert_refused(&good, &["partition 3, challenge 9", "does not lead to comm_r_new"], |r| {
        let end = r.vanilla_proofs[3].len();
        r.vanilla_proofs[3][end - 40] ^= 1;
    });
}

/// A change is either refused, or lies in a part that the circuit does not read.
#[test]
fn no_changed_byte_panics_or_changes_a_witness() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    for kind in Kind::ALL {
        let mut good = request(&format!("{kind}-2k"));
        if kind == Kind::PoRep {
            good.vanilla_proof = unwrapped(&good);
        }
        check(&decode(&good)).unwrap();
        assert_eq!(decode(&good).circuit_id(), id(&format!("{kind}-2k")));
        let expected = witnesses(&good).unwrap().remove(0);
        let mut refused = 0;
        for _ in 0..200 {
            let mut changed = good.clone();
            let bytes = changed.vanilla_proofs.last_mut().unwrap_or(&mut changed.vanilla_proof);
            let at = rng.gen_range(0..bytes.len());
            bytes[at] ^= 1 << rng.gen_range(0..8);
            match witnesses(&changed) {
                Ok(found) => {
                    let (found, expected) = (found[0].columns(), expected.columns());
                    assert!(found.ones() == expected.ones() && found.wide() == expected.wide());
                }
                Err(error) => refused += usize::from(matches!(error, Error::BadRequest { .. })),
            }
        }
        assert!(refused > 150, "{kind}: {refused}");
    }
}
