//! `neighbour`: another program's use of a GPU, for as long as a command runs.

use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cuzk_bin::config::Size;
use cuzk_gpu::cuda::{DriverKind, Neighbour};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const POLL: Duration = Duration::from_millis(200);
/// Long enough for the command to open the GPU while the most is held.
const FIRST_CHANGE: Duration = Duration::from_secs(5);
/// The least change in the command's memory that is printed.
const NOTABLE: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// Hold all of the GPU's free memory but this much, such as 23.5GiB
    #[arg(long, value_name = "SIZE")]
    leave: Option<Size>,
    /// Take this much more before the command starts, then a random part of it every 0.5 to 5 s
    #[arg(long, value_name = "SIZE", default_value = "0")]
    churn: Size,
    /// Each seed gives another order of sizes and pauses
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The GPU's CUDA ordinal
    #[arg(long, default_value_t = 0)]
    device: usize,
    /// The command, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut gpu = Neighbour::open(DriverKind::Cudarc, args.device)?;
    beside_command(args, |bytes| Ok((gpu.hold(bytes)?, gpu.free()?)))
}

/// `hold` tries to hold so many bytes in all, and gives those that it holds and those that are free.
fn beside_command(args: &Args, mut hold: impl FnMut(u64) -> Result<(u64, u64)>) -> Result<()> {
    let (_, all) = hold(0)?;
    let fixed = args.leave.map_or(0, |leave| all.saturating_sub(leave.0));
    let (mut held, free) = hold(fixed + args.churn.0)?;
    eprintln!("neighbour: holds {}, and leaves {}", Size(held), Size(free));

    let mut child = (Command::new(&args.command[0]).args(&args.command[1..]).spawn())
        .with_context(|| format!("cannot run {}", args.command[0].display()))?;
    let (began, mut rng) = (Instant::now(), ChaCha8Rng::seed_from_u64(args.seed));
    let (mut next_change, mut changes, mut denied) = (FIRST_CHANGE, 0, 0);
    let (mut shown, mut peak) = (0, 0);
    let mut watch = || loop {
        if let Some(status) = child.try_wait()? {
            return anyhow::Ok(status);
        }
        let mut wanted = held;
        if args.churn.0 > 0 && began.elapsed() >= next_change {
            wanted = fixed + rng.gen_range(0..=args.churn.0);
            next_change = began.elapsed() + Duration::from_secs_f64(rng.gen_range(0.5..5.0));
            changes += 1;
        }
        let free;
        (held, free) = hold(wanted)?;
        denied += u32::from(held + NOTABLE <= wanted);
        let theirs = all.saturating_sub(held + free);
        peak = peak.max(theirs);
        if theirs.abs_diff(shown) >= NOTABLE {
            let seconds = began.elapsed().as_secs_f64();
            eprintln!("neighbour: at {seconds:.1} s the command holds {}", Size(theirs));
            shown = theirs;
        }
        std::thread::sleep(POLL);
    };
    let status = watch().inspect_err(|_| drop(child.kill()))?;
    eprintln!(
        "neighbour: the command held at most {}; {denied} of {changes} changes found too little free",
        Size(peak)
    );
    ensure!(status.success(), "the command failed: {status}");
    Ok(())
}

#[test]
fn memory_is_held_before_the_command_starts_and_its_failure_is_passed_on() {
    let dir = tempfile::tempdir().unwrap();
    let mark = dir.path().join("started");
    let run = |program: &str| {
        let (leave, churn) = (Some(Size(24 << 30)), Size(16 << 30));
        let command = vec![program.into(), mark.clone().into()];
        let mut before_start = Vec::new();
        let outcome =
            beside_command(&Args { leave, churn, seed: 0, device: 0, command }, |bytes| {
                before_start.extend((!mark.exists()).then_some(bytes >> 30));
                Ok((bytes, (80 << 30) - bytes))
            });
        outcome.map(|()| before_start)
    };
    assert_eq!(run("touch").unwrap()[..2], [0, 72]);
    assert!(run("false").is_err());
}
