//! `cuzk doctor` fails for whatever would keep the daemon from proving.

use std::fs;

use crate::support::*;

const SOUND: &str = "gpus.backend = 'cpu'\nsrs.allow_unofficial = true\n";

/// Runs `cuzk doctor` with this configuration, and gives the problems that it finds.
fn problems(home: &Home, config: &str, flags: &[&str]) -> String {
    fs::write(home.path("cuzk.toml"), config).unwrap();
    let mut doctor = home.command(cuzk());
    doctor.env("FIL_PROOFS_PARAMETER_CACHE", "params").args(["doctor", "-c", "cuzk.toml"]);
    let ran = doctor.args(flags).output().unwrap();
    let [out, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
    let found = out.lines().filter(|line| line.starts_with("PROBLEM"));
    let found: String = found.chain(errors.lines().filter(|it| it.starts_with("error"))).collect();
    assert_eq!(ran.status.success(), found.is_empty(), "{out}{errors}");
    found
}

#[test]
fn it_fails_for_a_configuration_that_cannot_serve() {
    let home = Home::with(&[WINDOW]);
    assert_eq!(problems(&home, SOUND, &[]), "");
    for (setting, cause) in [
        ("daemon.listen = '0.0.0.0:9820'", "anyone could connect"),
        ("tls = { cert = 'no.pem', key = 'no.pem', client_ca = 'no.pem' }", "no.pem"),
        ("srs.preload = ['porep-32g']", "srs.preload names porep-32g"),
        ("srs.param_cache = 'parmas'", "none in parmas"),
        ("daemon.max_queued = '100TiB'", "max_queued"),
    ] {
        assert_says(&problems(&home, &format!("{SOUND}{setting}"), &[]), cause);
    }
    assert_says(&problems(&home, "", &["--devices", "99"]), "no GPU works");
    assert_says(&problems(&home, "", &["--backend", "cpu"]), "--allow-unofficial-params");
}

#[test]
fn it_proves_with_each_key_and_finds_one_that_cannot() {
    let home = Home::with(&[WINDOW, WINNING]);
    let report = home.run("doctor --prove").unwrap();
    assert_says(&report, "passes the self-test");
    assert_eq!(report.matches("Filecoin's verifier accepts its proof").count(), 2, "{report}");

    // Two points of H change places. Each is still on the curve, so only a proof can tell.
    let vk = fs::metadata(home.path("params").join(WINNING.vk_file().name)).unwrap();
    home.replace_key(WINNING, |mut bytes| {
        bytes[vk.len() as usize + 4..][..192].rotate_left(96);
        bytes
    });
    home.replace_key(WINDOW, |bytes| bytes[..bytes.len() / 2].to_vec());
    let found = problems(&home, SOUND, &["--prove"]);
    ["truncated", WINNING.params_file().name].iter().for_each(|part| assert_says(&found, part));
}
