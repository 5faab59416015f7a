//! The commands other than the daemon.

use std::fs;

use serde_json::Value;

use crate::support::*;

#[test]
fn a_new_key_proves_a_sample_that_both_verifiers_accept() {
    let home = Home::with(&[]);
    home.run("params generate wpost-2k --prepared --prepared-dir elsewhere").unwrap();
    assert_says(&home.run("params check").unwrap(), "no prepared key is in use");
    assert_says(&home.run("params check --prepared-dir elsewhere").unwrap(), "sparse quotient");
    assert_says(&home.run("params prepare wpost-2k --prepared-dir elsewhere").unwrap(), "already");
    assert_says(&home.run("params generate wpost-2k").unwrap_err(), "never overwritten");

    let input = format!("input {}", home.run("sample wpost-2k --out input").unwrap());
    home.run(&format!("prove {input} --out proof --prepared-dir elsewhere")).unwrap();
    let verdict = home.run(&format!("verify {input} --proof proof --reference")).unwrap();
    assert_says(&verdict, "Filecoin's verifier agrees");

    let other = format!("other {}", home.run("sample wpost-2k --out other --seed 1").unwrap());
    assert_says(
        &home.run(&format!("verify {other} --proof proof")).unwrap_err(),
        "does not verify",
    );
    assert_says(&home.run(&format!("verify {input} --proof other")).unwrap_err(), "raw bytes");
    let short = format!("verify {input} --proof {}", "ab".repeat(191));
    assert_says(&home.run(&short).unwrap_err(), "expected 192");
    assert_says(&home.run("prove input").unwrap_err(), "pass --type");
    assert_says(&home.run(&format!("prove {input} --out input")).unwrap_err(), "overwrite");
    assert_says(&home.run(&format!("prove {input} --out no/proof")).unwrap_err(), "does not exist");
}

#[test]
fn raw_vanilla_proofs_in_several_files_make_one_request() {
    let (home, request) = (Home::with(&[WINDOW]), sample(WINDOW, 1));
    fs::write(home.path("a"), &request.vanilla_proofs[0]).unwrap();
    fs::write(home.path("b"), &request.vanilla_proofs[1]).unwrap();
    let randomness = hex::encode(&request.randomness);
    let line =
        format!("prove b a --type wpost --miner-id f01000 --randomness 0x{randomness} --json");
    let answer: Value = serde_json::from_str(&home.run(&line).unwrap()).unwrap();
    assert_valid(&request, &hex::decode(answer["proof"].as_str().unwrap()).unwrap());
}

#[test]
fn test_keys_stay_apart_from_filecoins() {
    let home = Home::with(&[WINDOW]);
    assert_says(&home.run_bare("params generate wpost-2k").unwrap_err(), "--params DIR");
    let mut generate = home.command(CUZK);
    generate.args(["params", "generate", "winning-2k", "--params", "cache/../params"]);
    let refusal = generate.env("FIL_PROOFS_PARAMETER_CACHE", home.path("params")).output().unwrap();
    assert_says(&String::from_utf8_lossy(&refusal.stderr), "Filecoin's parameter directory");

    let prove = format!("prove {}", home.save("input", &sample(WINDOW, 1)));
    for line in [prove.as_str(), "params check"] {
        let refusal = home.run_bare(&format!("{line} --params params")).unwrap_err();
        assert_says(&refusal, "--allow-unofficial-params");
        assert_says(&refusal, WINDOW.vk_file().digest);
    }
}

#[test]
fn a_bad_key_is_named_and_no_proof_is_written() {
    let home = Home::with(&[WINDOW, WINNING]);
    let prove = format!("prove {} --out proof", home.save("input", &sample(WINDOW, 1)));
    let fails = |cause| {
        for line in [prove.as_str(), "params check wpost-2k"] {
            let error = home.run(line).unwrap_err();
            [cause, WINDOW.params_file().name].iter().for_each(|part| assert_says(&error, part));
        }
        assert!(!home.path("proof").exists());
    };
    for length in [0, 500, 5_000_000] {
        home.replace_key(WINDOW, |bytes| bytes[..length].to_vec());
        fails("truncated");
    }
    fs::rename(home.key_path(WINNING), home.key_path(WINDOW)).unwrap();
    fails("not for this circuit");
    let [from, to] = [WINNING, WINDOW].map(|id| home.path("params").join(id.vk_file().name));
    fs::rename(from, to).unwrap();
    fails("not for this circuit");
    fs::remove_file(home.key_path(WINDOW)).unwrap();
    fails("is missing");
}

#[test]
fn another_circuits_file_in_the_cache_is_replaced() {
    let home = Home::with(&[WINDOW, WINNING]);
    let [cached, other] = [WINDOW, WINNING].map(|id| home.path(&format!("cache/{id}.circuit")));
    let right = fs::read(&cached).unwrap();
    for line in ["params check wpost-2k", "params compile wpost-2k"] {
        fs::remove_file(&cached).unwrap();
        fs::copy(&other, &cached).unwrap();
        home.run(line).unwrap();
        assert!(fs::read(&cached).unwrap() == right, "{line}");
    }
}

#[test]
fn the_list_gives_each_keys_state() {
    let home = Home::with(&[WINDOW, WINNING]);
    let states = || {
        let lines = home.run("params list --json").unwrap();
        let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        rows.map(|row| row["state"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(states(), "missing missing present present");
    fs::write(home.key_path(WINNING).with_extension("prepared"), "").unwrap();
    assert_says(&home.run("params list").unwrap(), "a test key; prepared");
    home.replace_key(WINDOW, |bytes| bytes[..bytes.len() - 1].to_vec());
    fs::write(home.key_path(SNAP).with_added_extension("aria2"), "").unwrap();
    assert_eq!(states(), "missing downloading damaged present");
}

#[test]
fn the_benchmark_reports_each_measurement() {
    let home = Home::with(&[WINDOW]);
    let line = "bench wpost-2k --count 1 --singles 1 --grpc --front-ends --reference --timeline=traces --json";
    let lines = home.run(line).unwrap();
    let rows: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let measures: Vec<_> = rows.iter().map(|row| row["measure"].as_str().unwrap()).collect();
    let expected = "first proof, setting, reference, latency, sustained, through gRPC, \
                    lotus-worker, lotus-worker, queue, peak RSS";
    assert_eq!(measures.join(", "), expected);
    assert!(rows[4]["stages"]["busy"][0].as_f64().is_some_and(|busy| busy > 0.0 && busy <= 1.0));
    assert_says(&fs::read_to_string(home.path("traces/wpost-2k-sustained.svg")).unwrap(), "busy");
}

#[test]
fn the_benchmark_has_filecoin_verify_each_sort_of_sector() {
    let line = "bench wpost-2k --count 1 --singles 0 --data real,empty --reference";
    let home = Home::with(&[WINDOW]);
    let table = home.run(line).unwrap();
    assert_says(&table, "reference, empty");
    assert_eq!(table.matches("Filecoin's verifier accepts").count(), 2);
    let rows = home.run("bench wpost-2k --count 0 --singles 0 --data empty --reference --json");
    assert_says(&rows.unwrap(), r#""measure":"reference""#);
}

#[test]
fn the_benchmark_times_winning_post_under_load_and_a_proof_after_idling() {
    let home = Home::with(&[WINDOW, WINNING]);
    let measures = |line: &str| {
        let lines = home.run(&format!("bench {line} --count 0 --singles 0 --json")).unwrap();
        let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        rows.map(|row| row["measure"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(measures("wpost-2k --winning=2 --winning-only"), "WinningPoSt, peak RSS");
    assert_eq!(measures("winning-2k --idle=0s"), "first proof, setting, after idling, peak RSS");
    assert_says(&home.run("bench winning-2k --card 3090").unwrap_err(), "only a GPU can simulate");
}

#[test]
fn the_version_says_which_kernels_are_built_in() {
    let version = Home::with(&[]).run_bare("--version").unwrap();
    assert!(version.starts_with(concat!("cuzk ", env!("CARGO_PKG_VERSION"))), "{version}");
    assert_says(&version, cuzk_gpu::cuda::built_with().map_or("no GPU", |it| it.architectures));
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Home::with(&[]).run_bare(&format!("completions {shell}")).unwrap();
        assert_says(&script, "allow-unofficial-params");
    }
}
