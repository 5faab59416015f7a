//! `cuzk lotus-worker`: a remote worker for an unchanged `lotus-miner`.
//!
//! The worker tells the miner its URL, and the miner then calls it with tasks. Both directions are
//! JSON-RPC over HTTP. This follows Lotus 1.36, where a file named without a folder is in
//! `storage/sealer`.

mod api_info;
mod call;
mod miner;
mod post;
mod registration;
mod role;
mod rpc;
mod sealing;
mod server;
mod spool;
mod tokens;

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use api_info::ApiInfo;
pub use call::Call;
use cuzk_pce::filecoin::SectorSize;
use futures_util::future::try_join_all;
pub use rpc::Message;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::miner::Miner;
use self::post::{Post, ReadFlags};
use self::role::{Host, Role};
use self::sealing::Sealing;
use self::spool::Spool;
use self::tokens::Tokens;
use crate::config::Config;
use crate::daemon::{Signals, raise_file_limit};
use crate::prover::ram_budget;
use crate::route::{IN_FLIGHT, Route, RouteFlags};

/// Not 3456, which a stock worker on the same host has.
const DEFAULT_PORT: u16 = 3460;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where the miner calls [default: port 3460 of the address that faces the miner]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Take WindowPoSt too
    #[arg(long, alias = "windowpost")]
    window_post: bool,
    /// Take WinningPoSt too
    #[arg(long, alias = "winningpost")]
    winning_post: bool,
    /// How many tasks the miner may send at once, for sealing and for each kind of PoSt
    #[arg(long, value_name = "N", default_value_t = IN_FLIGHT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
    /// Where accepted calls are kept until they are returned [default: ~/.local/state/cuzk]
    #[arg(long, value_name = "DIR", env = "STATE_DIRECTORY")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    reads: ReadFlags,
    #[command(flatten)]
    route: RouteFlags,
}

impl Args {
    fn state_dir(&self) -> PathBuf {
        let xdg = env::var_os("XDG_STATE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let home = || env::home_dir().unwrap_or_default().join(".local/state");
        self.state_dir.clone().unwrap_or_else(|| xdg.unwrap_or_else(home).join("cuzk"))
    }

    fn roles(&self) -> Vec<Role> {
        let window = self.window_post.then(Role::window_post);
        let winning = self.winning_post.then(Role::winning_post);
        [Role::sealing()].into_iter().chain(window).chain(winning).collect()
    }
}

/// What the server's calls and the registration share.
struct Worker {
    miner: Arc<Miner>,
    route: Arc<Route>,
    tokens: Tokens,
    sealing: Arc<Sealing>,
    post: Post,
    roles: Vec<Role>,
    host: Host,
    slots: u16,
    sector_size: SectorSize,
    stopping: CancellationToken,
}

/// Serves the miner until a signal, and then until every accepted call is returned.
pub(crate) async fn run(args: &Args, config: &Config) -> Result<()> {
    let miner = Arc::new(Miner::new(ApiInfo::find().await?)?);
    let route = Arc::new(Route::for_service(&args.route, config)?);
    route.start().await?;
    let (actor, sector_size) = registration::meet(&miner).await?;
    let (spool, unreturned) = Spool::open(&args.state_dir().join("lotus").join(&actor))?;
    let (listener, address) = listen(args.listen, &miner).await?;
    info!(%address, miner = actor, "listening");

    raise_file_limit();
    let signals = Signals::listen()?;
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let worker = Arc::new(Worker {
        tokens: Tokens::new(),
        sealing: Sealing::new(miner.clone(), route.clone(), spool, args.parallel),
        post: Post::new(miner.clone(), route.clone(), &args.reads),
        roles: args.roles(),
        host: Host { name: format!("{}-cuzk", name.trim()), memory: ram_budget(config)?.max(1) },
        slots: args.parallel,
        sector_size,
        stopping: signals.stop,
        miner,
        route,
    });
    unreturned.into_iter().for_each(|call| worker.sealing.resume(call));

    let signalled = async {
        worker.stopping.cancelled().await;
        info!("stopping once all calls are returned; a second signal leaves them on disk");
        signals.abort.cancelled().await;
        anyhow!("stopped by a second signal; the next start takes up any call that is left")
    };
    // The calls wait on disk for a new process, which can use the devices again.
    let broken = async {
        let why = worker.route.broken().await;
        worker.stopping.cancel();
        worker.farewell().await;
        why
    };
    let registered = try_join_all(worker.roles.iter().map(|role| worker.register(role, address)));
    tokio::select! {
        () = server::serve(&worker, listener, worker.leave()) => {}
        Err(error) = registered => return Err(error),
        error = signalled => return Err(error),
        error = broken => return Err(error),
    }
    worker.sealing.idle_for(Duration::ZERO).await;
    info!("stopped");
    Ok(())
}

/// The listening socket, and the address at which the miner reaches it.
async fn listen(wanted: Option<SocketAddr>, miner: &Miner) -> Result<(TcpListener, SocketAddr)> {
    let reachable = match wanted {
        Some(address) if !address.ip().is_unspecified() => address.ip(),
        _ => miner.local_ip().await.context("cannot find this host's address; pass --listen")?,
    };
    let wanted = wanted.unwrap_or(SocketAddr::new(reachable, DEFAULT_PORT));
    let listener = TcpListener::bind(wanted).await;
    let listener = listener.with_context(|| format!("cannot listen on {wanted} (see --listen)"))?;
    let port = listener.local_addr()?.port();
    Ok((listener, SocketAddr::new(reachable, port)))
}
