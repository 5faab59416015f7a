//! Where the daemon listens, and for whom.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn an_open_address_needs_an_allow_list() {
    let home = Home::with(&[]);
    for flags in ["--listen 0.0.0.0:9820", "-l [::]:9820", "-l unix:s --status-listen 0.0.0.0:9821"]
    {
        assert_says(&home.run(flags).unwrap_err(), "allow = [\"10.0.0.0/8\"]");
    }
}

#[test]
fn the_cpu_serves_only_when_told_to() {
    let refusal =
        Home::with(&[]).run_bare("serve --listen unix:socket --devices 4096").unwrap_err();
    assert_says(&refusal, "no GPU works");
    assert_says(&refusal, "--backend cpu");
}

#[tokio::test]
async fn a_live_socket_and_other_files_are_left_alone() {
    let home = Home::with(&[]);
    let daemon = home.serve("socket_mode = '600'").await;
    assert_eq!(fs::metadata(home.path("socket")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_says(&home.run("serve -l unix:socket").unwrap_err(), "another process is listening");
    assert_eq!(daemon.connect().await.status().await.gpus.len(), 1);

    fs::write(home.path("notes"), "mine").unwrap();
    assert_says(&home.run("serve -l unix:notes").unwrap_err(), "other than a socket");
    assert_eq!(fs::read(home.path("notes")).unwrap(), b"mine");
}

#[tokio::test]
async fn mutual_tls_admits_only_its_own_authoritys_callers() {
    let home = Home::with(&[WINDOW]);
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, other) = (authority("ours"), authority("other"));
    fs::write(home.path("ca.pem"), ours.pem()).unwrap();
    for (name, issuer) in [("server", &ours), ("friend", &ours), ("stranger", &other)] {
        let (key, params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]));
        let certificate = params.unwrap().signed_by(&key, issuer).unwrap();
        fs::write(home.path(&format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(home.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }
    let tls = "[tls]\ncert = 'server.pem'\nkey = 'server.key'\nclient_ca = 'ca.pem'";
    let daemon = home.serve(&format!("listen = '127.0.0.1:0'\n{tls}")).await;

    let to = format!("--addr {}", daemon.address);
    let with = |name| format!("{to} --tls-ca ca.pem --tls-cert {name}.pem --tls-key {name}.key");
    for refused in [to.clone(), format!("{to} --tls-ca ca.pem"), with("stranger")] {
        assert!(home.run(&format!("status {refused}")).is_err(), "{refused}");
    }
    let request = sample(WINDOW, 1);
    let words = home.save("input", &request);
    home.run(&format!("prove {words} --out proof {}", with("friend"))).unwrap();
    assert_valid(&request, &fs::read(home.path("proof")).unwrap());
}

#[tokio::test]
async fn idle_watchers_are_closed_and_never_take_the_last_descriptors() {
    let home = Home::with(&[WINDOW]);
    let mut command = home.command("sh");
    command.args(["-c", r#"ulimit -Sn 32 && ulimit -Hn 64 && exec "$0" "$@""#]).arg(cuzk());
    let daemon = home.serve_with(command, "").await;
    let limits = fs::read_to_string(format!("/proc/{}/limits", daemon.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(files.split_whitespace().next(), Some("64"));

    let mut idle: Vec<_> = (0..70).map(|_| TcpStream::connect(&daemon.http).unwrap()).collect();
    let request = sample(WINDOW, 1);
    assert_proves(&request, &daemon.connect().await.prove("", &request).await);
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    assert!(!daemon.log().contains("cannot accept"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_address_or_a_dead_daemon_is_named_with_its_remedy() {
    let home = Home::with(&[WINDOW]);
    let _never = home.stall(WINDOW);
    let daemon = home.serve("").await;
    let status = |address: &str| home.run(&format!("status --addr {address}"));
    assert_says(&status(home.path("socket").to_str().unwrap()).unwrap(), "0 proved");
    assert_says(&status(&daemon.http).unwrap_err(), "status port");
    assert_says(&status("9820").unwrap_err(), "expected HOST:PORT");
    assert_says(&status("./absent.sock").unwrap_err(), "Start one with `cuzk serve`");

    let client = daemon.connect().await.0;
    let kill = async {
        daemon.until_metric("cuzk_queue_depth", 1.0).await;
        daemon.signal(Signal::KILL);
    };
    let broken = tokio::join!(client.prove("", sample(WINDOW, 1)), kill).0.unwrap_err();
    assert_says(&broken.to_string(), "If the daemon has stopped, its log says why");
    assert!(broken.is_outage() && client.can_prove(WINDOW).await.unwrap_err().is_outage());
}
