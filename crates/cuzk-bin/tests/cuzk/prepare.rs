//! Prepared keys, as the commands and the daemon make and check them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// Where the work on the WindowPoSt key is, or with no suffix its result.
fn prepared(home: &Home, suffix: &str) -> PathBuf {
    home.key_path(WINDOW).with_extension(format!("prepared{suffix}"))
}

/// Starts a daemon that prepares WindowPoSt keys, since that is the smallest circuit.
async fn serve(home: &Home) -> Daemon {
    home.configure("");
    let text = fs::read_to_string(home.path("cuzk.toml")).unwrap();
    let text = text.replace("srs = {", "srs = { auto_prepare = ['wpost'],");
    fs::write(home.path("own.toml"), text).unwrap();
    let mut command = home.command("sh");
    // `serve_with` adds `--config FILE` first, which this replaces.
    command.args(["-c", r#"shift 2; exec "$0" --config own.toml "$@""#]).arg(cuzk());
    home.serve_with(command, "").await
}

async fn prove(daemon: &Daemon, seed: u64) {
    let request = sample(WINDOW, seed);
    assert_proves(&request, &daemon.connect().await.prove("", &request).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_daemon_prepares_a_key_that_it_uses_between_jobs_and_resumes_after_a_restart() {
    let home = Home::with(&[WINDOW]);
    let mut daemon = serve(&home).await;
    daemon.logged("the whole key has been read").await;
    assert!(!prepared(&home, ".partial").exists());
    prove(&daemon, 1).await;
    eventually("the work has begun", async || fs::metadata(prepared(&home, ".work")).ok()).await;
    prove(&daemon, 2).await;
    daemon.signal(Signal::TERM);
    assert!(daemon.exit().await.success());
    assert_says(&home.run("params list").unwrap(), "partly prepared");
    serve(&home).await.logged("preparing the key").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes the CPU a minute or two"]
async fn the_daemon_proves_with_the_key_that_it_has_prepared() {
    let home = Home::with(&[WINDOW]);
    let mut daemon = serve(&home).await;
    prove(&daemon, 1).await;
    // One wait may be too short for all of it.
    let has_ended = || daemon.log().contains("prepared the key") || daemon.log().contains("cannot");
    for _ in (0..900).take_while(|_| !has_ended()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    daemon.logged("prepared the key").await;
    prove(&daemon, 2).await;
    daemon.logged("opened the key: sparse quotient").await;
    assert!(!prepared(&home, ".work").exists() && !prepared(&home, ".partial").exists());
    assert!(!daemon.log().contains("set aside"), "{}", daemon.log());
}

#[test]
fn the_check_fails_for_a_prepared_key_of_other_points_even_if_it_is_newer() {
    let home = Home::with(&[]);
    home.run("params generate wpost-2k --prepared").unwrap();
    home.run("params check").unwrap();
    let vk = fs::metadata(home.path("params").join(WINDOW.vk_file().name)).unwrap();
    let mut key = fs::read(home.key_path(WINDOW)).unwrap();
    key[vk.len() as usize + 4..][..2 * 96].rotate_left(96);
    fs::write(home.key_path(WINDOW), key).unwrap();
    for _ in 0..2 {
        let error = home.run("params check").unwrap_err();
        [".prepared", "cuzk params prepare wpost-2k"].iter().for_each(|it| assert_says(&error, it));
        fs::write(prepared(&home, ""), fs::read(prepared(&home, "")).unwrap()).unwrap();
    }
}

#[test]
fn generating_finishes_what_a_kill_left_and_leaves_no_debris() {
    let home = Home::with(&[]);
    let generate = || home.run("params generate wpost-2k --prepared").unwrap();
    generate();
    // The last step, which gives the proving key its name, has not happened.
    let key = home.key_path(WINDOW);
    fs::rename(&key, key.with_added_extension("partial")).unwrap();
    fs::write(home.path("cache/wpost-2k.circuit.partial"), "cuzk").unwrap();
    generate();
    let count = |dir| fs::read_dir(home.path(dir)).unwrap().count();
    assert_eq!([count("params"), count("cache")], [3, 1]);
    assert_says(&home.run("params check").unwrap(), "sparse quotient");
}

#[test]
fn the_cache_holds_the_prepared_keys_of_a_read_only_directory() {
    let home = Home::with(&[]);
    home.run("params generate wpost-2k --prepared --prepared-dir cache").unwrap();
    assert!(!home.run("params list").unwrap().contains("prepared"));

    let set_mode = |dir, mode| fs::set_permissions(home.path(dir), Permissions::from_mode(mode));
    set_mode("", 0o755).and(set_mode("params", 0o555)).unwrap();
    // Root may write anywhere, so it runs a copy of the program as another user.
    fs::copy(cuzk(), home.path("cuzk")).unwrap();
    let mut list = home.command("sh");
    list.args(["-c", "./cuzk params list --params params --allow-unofficial-params"]);
    if rustix::process::geteuid().is_root() {
        list.uid(65534);
    }
    let listed = String::from_utf8(list.output().unwrap().stdout).unwrap();
    set_mode("params", 0o755).unwrap();
    assert_says(&listed, "a test key; prepared");
}
