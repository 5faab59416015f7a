//! The log, on standard error. No line of it can stop the program.
//!
//! The daemon's lines pass through a bounded queue to a thread of their own, so a full disk or a
//! pipe that nobody reads costs lines and never a proof.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::config::LogFormat;

const QUEUED_LINES: usize = 4096;
/// How long an exit waits for the queued lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Says how the log is doing. The default stands for a log that drops nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    queued: AtomicU64,
    dropped: AtomicU64,
}

impl Log {
    /// Starts the log at `level`, unless `RUST_LOG` is set.
    pub fn start(level: &str, format: LogFormat, daemon: bool) -> Result<Self> {
        let directives = match (std::env::var("RUST_LOG"), level.parse::<LevelFilter>()) {
            (Ok(directives), _) if !directives.is_empty() => directives,
            // Filecoin's libraries say a great deal at the lower levels.
            (_, Ok(level)) => format!("{},cuzk={level}", level.min(LevelFilter::WARN)),
            (_, Err(_)) if level.contains('=') => level.to_owned(),
            (_, Err(error)) => return Err(error).context(format!("the log level is {level:?}")),
        };
        let filter = EnvFilter::try_new(&directives).context("cannot use the log filter")?;
        let log = Self::default();
        let writer = if daemon {
            // The standard hook writes to standard error itself, and so could block.
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            BoxMakeWriter::new(Arc::new(log.queue()?))
        } else {
            BoxMakeWriter::new(io::stderr)
        };
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(writer)
            // It would report a failed write with `eprintln!`, which then panics.
            .log_internal_errors(false)
            .with_ansi(io::stderr().is_terminal())
            .with_target(false);
        match format {
            LogFormat::Json => subscriber.json().flatten_event(true).init(),
            LogFormat::Plain if daemon => subscriber.init(),
            LogFormat::Plain => subscriber.without_time().init(),
        }
        Ok(log)
    }

    /// How many lines found the queue full, or could not be written.
    pub fn dropped_lines(&self) -> u64 {
        self.0.dropped.load(Ordering::Relaxed)
    }

    /// Waits a short while for the queued lines, and says whether they all left the queue.
    pub fn flush(&self) -> bool {
        let (began, is_empty) = (Instant::now(), || self.0.queued.load(Ordering::Relaxed) == 0);
        while !is_empty() && began.elapsed() < FLUSH_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
        is_empty()
    }

    fn queue(&self) -> io::Result<Queue> {
        let ((lines, receiver), counts) = (sync_channel::<Vec<u8>>(QUEUED_LINES), self.0.clone());
        std::thread::Builder::new().name("log".into()).spawn(move || {
            for line in receiver {
                counts.settle(io::stderr().write_all(&line).is_ok());
            }
        })?;
        Ok(Queue { lines, counts: self.0.clone() })
    }
}

impl Counts {
    fn settle(&self, written: bool) {
        self.dropped.fetch_add(u64::from(!written), Ordering::Relaxed);
        self.queued.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Takes one whole line with each write.
struct Queue {
    lines: SyncSender<Vec<u8>>,
    counts: Arc<Counts>,
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.counts.queued.fetch_add(1, Ordering::Relaxed);
        if self.lines.try_send(line.to_vec()).is_err() {
            self.counts.settle(false);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
