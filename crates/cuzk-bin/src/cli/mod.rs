//! The command line.

mod demo;
mod doctor;
mod jobs;
mod params;
mod prove;
mod sample;
mod settings;
mod status;
mod verify;
mod version;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::settings::{Common, Serve};
use self::version::version;
use crate::miners::{damocles, lotus};
use crate::output::Output;
use crate::progress::Progress;
use crate::{bench, daemon};

/// Groth16 proofs for Filecoin, on GPUs. With no command, it serves.
#[derive(Debug, Parser)]
#[command(name = "cuzk", version = version())]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Serve,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Seal a 2 KiB sector, make a test key, prove the sector and verify the proof
    Demo,
    /// Prove c1.json files, or vanilla proofs
    Prove(prove::Args),
    /// Check a proof against its request
    Verify(verify::Args),
    /// Run the daemon that Curio calls
    Serve(Serve),
    /// Prove for a lotus-miner, as one of its workers
    LotusWorker(lotus::Args),
    /// Prove for Damocles, as one of its external processors
    Processor(damocles::Args),
    /// Download, check, prepare or make keys
    #[command(subcommand)]
    Params(params::Command),
    /// Write a valid input of any size, for trials
    Sample(sample::Args),
    /// Measure this machine, with test keys and generated inputs
    Bench(bench::Args),
    /// Make the daemon's checks of this machine; with --prove, prove and time a sample with each key
    Doctor(doctor::Args),
    /// Show what a daemon is doing
    Status(status::Args),
    /// List a daemon's unfinished and recent jobs, with where their time went
    Jobs(jobs::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // A service with no arguments serves; a person gets help.
    if std::env::args_os().len() == 1 && std::io::stdin().is_terminal() {
        let _ = Cli::command().print_help();
        return ExitCode::from(2);
    }
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {}", format!("{error:#}").trim_end());
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { command, serve, common }: Cli) -> Result<()> {
    let mut config = common.config()?;
    serve.apply(&mut config);
    if let Some(Command::Serve(serve)) = &command {
        serve.apply(&mut config);
    }
    let is_service = matches!(
        command,
        None | Some(Command::Serve(_) | Command::LotusWorker(_) | Command::Processor(_))
    );
    let log = common.start_log(&config, is_service)?;
    let out = Output { json: common.json, progress: Progress::shown() };
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            None | Some(Command::Serve(_)) => {
                config.notices().iter().for_each(|notice| tracing::warn!("{notice}"));
                daemon::run(config, log.clone()).await
            }
            Some(Command::LotusWorker(args)) => lotus::run(&args, &config).await,
            Some(Command::Processor(args)) => damocles::run(&args, &config).await,
            Some(Command::Demo) => demo::run(&common.for_trials(config), &out).await,
            Some(Command::Prove(args)) => prove::run(&args, &config, &out).await,
            Some(Command::Verify(args)) => verify::run(&args, &config, &out),
            Some(Command::Params(command)) => {
                params::run(&command, &config, common.params.is_some(), &out)
            }
            Some(Command::Sample(args)) => sample::run(&args, &out),
            Some(Command::Bench(args)) => bench::run(&args, &common.for_trials(config), &out).await,
            Some(Command::Doctor(args)) => doctor::run(&args, &config, &out).await,
            Some(Command::Status(args)) => status::run(&args, &config, &out).await,
            Some(Command::Jobs(args)) => jobs::run(&args, &config, &out).await,
            Some(Command::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "cuzk", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    });
    // A key may still be being read or hashed, for nobody.
    runtime.shutdown_background();
    log.flush();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_of_curios_daemon_mean_serve() {
        Cli::command().debug_assert();
        let line = "cuzk -c a.toml -l 127.0.0.1:9820 --log-level debug";
        assert!(Cli::try_parse_from(line.split(' ')).unwrap().command.is_none());
    }
}
