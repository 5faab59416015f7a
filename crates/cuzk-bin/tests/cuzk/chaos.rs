//! Mixed calls and cancellations, through reloads, key damage and repair, and a failing log.
//!
//! `CUZK_CHAOS_CALLS`, `CUZK_CHAOS_CLIENTS` and `CUZK_CHAOS_SEED` give other runs, and
//! `CUZK_CHAOS_SEALING` makes that many calls in a thousand PoRep or SnapDeals.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cuzk_bin::proto::await_proof_response::Status;
use cuzk_pce::filecoin::CircuitId;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::service::Service;
use crate::support::*;

struct Run<'a> {
    home: &'a Home,
    seed: u64,
    calls: u64,
    sealing: u32,
    begun: AtomicU64,
    /// Odd while a key is damaged. It rises at each damage and each repair.
    damage: AtomicU64,
    counts: Mutex<BTreeMap<String, u64>>,
}

impl Run<'_> {
    fn count(&self, what: impl Into<String>) {
        *self.counts.lock().entry(what.into()).or_default() += 1;
    }

    /// Makes calls until all are made. Half of the clients share a connection, as Curio's tasks do.
    async fn client(&self, caller: Caller) {
        while let number = self.begun.fetch_add(1, Ordering::Relaxed)
            && number < self.calls
        {
            self.call(&caller, number).await;
        }
    }

    async fn call(&self, caller: &Caller, number: u64) {
        let rng = &mut StdRng::seed_from_u64(self.seed << 32 | number);
        let circuit = match rng.gen_range(0..1000) {
            share if share < self.sealing => [POREP, SNAP][share as usize % 2],
            950.. => WINNING,
            _ => WINDOW,
        };
        // Neighbours often have equal content, and few ids serve for all.
        let content = if rng.gen_bool(0.3) { number / 4 * 4 } else { number };
        let request = spawn_blocking(move || sample(circuit, content)).await.unwrap();
        let (wanted, damage) =
            (format!("id-{}", rng.gen_range(0..8)), self.damage.load(Ordering::SeqCst));
        let delay = Duration::from_millis(rng.gen_range(0..200));
        let answer = match rng.gen_range(0..20) {
            0 | 1 => match timeout(delay, caller.prove(&wanted, &request)).await {
                Ok(answer) => answer,
                Err(_) => return self.count("calls abandoned"),
            },
            2 => {
                // Its content is its own, so that it cancels nobody else's call.
                let request = sample(circuit, number | 1 << 40);
                let id = caller.submit(&wanted, &request).await.unwrap();
                sleep(delay).await;
                let was_running = caller.cancel(&id).await.unwrap();
                let status = caller.wait(&id, 0).await.unwrap().status();
                assert_eq!(was_running, status == Status::Cancelled);
                return self.count(if was_running {
                    "calls cancelled"
                } else {
                    "calls cancelled too late"
                });
            }
            3..8 => {
                let id = caller.submit(&wanted, &request).await.unwrap();
                sleep(delay).await;
                Caller::to(&self.home.socket()).await.wait(&id, 0).await.unwrap()
            }
            _ => caller.prove(&wanted, &request).await,
        };
        let met_damage = damage % 2 == 1 || self.damage.load(Ordering::SeqCst) != damage;
        if answer.status() == Status::Failed && met_damage && circuit == WINDOW {
            assert_says(&answer.error_message, circuit.params_file().name);
            return self.count("calls failed, naming the damaged key");
        }
        spawn_blocking(move || assert_proves(&request, &answer)).await.unwrap();
        self.count(format!("calls proved and verified: {circuit}"));
    }

    /// Waits until `calls` more have begun. Says whether any are left.
    async fn after(&self, calls: u64) -> bool {
        let next = self.begun.load(Ordering::Relaxed) + calls;
        while self.begun.load(Ordering::Relaxed) < next.min(self.calls) {
            sleep(Duration::from_millis(5)).await;
        }
        next < self.calls
    }

    async fn reloads(&self, service: &mut Service<'_>, mut rng: StdRng) {
        while self.after(rng.gen_range(1..=self.gap())).await {
            match service.reload().await {
                Ok(()) => self.count("reloads"),
                Err(why) => panic!("{why}"),
            }
        }
    }

    async fn damage(&self, circuit: CircuitId, mut rng: StdRng) {
        let (path, sound) =
            (self.home.key_path(circuit), fs::read(self.home.key_path(circuit)).unwrap());
        while self.after(rng.gen_range(1..=self.gap())).await {
            self.damage.fetch_add(1, Ordering::SeqCst);
            let (file, at) = (
                File::options().write(true).open(&path).unwrap(),
                rng.gen_range(0..sound.len() as u64 - 4096),
            );
            match rng.gen_range(0..3) {
                0 => file.write_all_at(&[0x55; 4096], at).unwrap(),
                1 => file.set_len(at).unwrap(),
                _ => fs::remove_file(&path).unwrap(),
            }
            self.after(rng.gen_range(1..8)).await;
            match rng.gen_bool(0.5) {
                true => fs::write(&path, &sound).unwrap(),
                false => self.home.replace_key(circuit, |bytes| bytes),
            }
            self.damage.fetch_add(1, Ordering::SeqCst);
            self.count("keys damaged and repaired");
        }
    }

    /// Reads the log's pipe for a while, then stalls or closes it for a while, and so on.
    async fn failing_log(&self, mut pipe: File, mut rng: StdRng) {
        let mut lines = Vec::new();
        loop {
            for _ in 0..rng.gen_range(1..=self.gap()) {
                // It ends when the pipe is empty.
                let _ = pipe.read_to_end(&mut lines);
                let text = String::from_utf8_lossy(&lines);
                assert!(!text.contains("panicked"), "{text}");
                lines.clear();
                if !self.after(1).await {
                    return;
                }
            }
            let stalled = rng.gen_bool(0.5).then_some(pipe);
            self.count(if stalled.is_some() { "logs stalled" } else { "logs closed" });
            self.after(rng.gen_range(1..=2 * self.gap())).await;
            pipe = read_end(self.home);
        }
    }

    /// The most calls between two events of a kind.
    fn gap(&self) -> u64 {
        (self.calls / 3).clamp(1, 300)
    }
}

fn read_end(home: &Home) -> File {
    let flags = OFlags::NONBLOCK.bits() as i32;
    File::options().read(true).custom_flags(flags).open(home.path("log")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_ends_in_its_own_proof_or_names_a_damaged_file() {
    let (seed, calls) = (setting("CUZK_CHAOS_SEED", 1), setting("CUZK_CHAOS_CALLS", 48));
    let sealing = setting("CUZK_CHAOS_SEALING", 0);
    let home = Home::with(&[WINDOW, WINNING, POREP, SNAP][..if sealing > 0 { 4 } else { 2 }]);
    home.replace_key(WINDOW, |bytes| bytes);
    mkfifoat(CWD, home.path("log"), Mode::RWXU).unwrap();
    let (pipe, log) = (read_end(&home), File::create(home.path("log")).unwrap());
    let mut service = Service::start(&home, "max_queued = '512KiB'", log).await;

    let (begun, damage, counts) = Default::default();
    let run = Run { home: &home, seed, calls, sealing, begun, damage, counts };
    let shared = service.connect().await;
    let clients = join_all((0..setting("CUZK_CHAOS_CLIENTS", 6)).map(async |index| {
        run.client(if index % 2 == 0 { shared.clone() } else { Caller::to(&home.socket()).await })
            .await;
    }));
    let rng = |stream: u64| StdRng::seed_from_u64(!(seed << 2 | stream));
    tokio::join!(
        clients,
        run.reloads(&mut service, rng(0)),
        run.damage(WINDOW, rng(1)),
        run.failing_log(pipe, rng(2))
    );

    service.until_metric("cuzk_queued_bytes", 0.0).await;
    assert_eq!(service.metric(r#"cuzk_device_faults{gpu="0"}"#).await, 0.0);
    let counts = run.counts.into_inner();
    counts.iter().for_each(|(what, count)| println!("{count:6} {what}"));
    let ended = counts.iter().filter(|(what, _)| what.starts_with("calls")).map(|(_, count)| count);
    assert_eq!(ended.sum::<u64>(), calls);
    assert!(counts.contains_key("reloads") && counts.contains_key("keys damaged and repaired"));
}
