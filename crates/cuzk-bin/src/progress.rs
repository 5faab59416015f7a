//! Progress bars on standard error. They show only on a terminal.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Where long work shows how far it is. Each bar vanishes when it is dropped.
#[derive(Clone, Debug)]
pub struct Progress(MultiProgress);

impl Progress {
    /// Bars on standard error.
    pub fn shown() -> Self {
        Self(MultiProgress::new())
    }

    /// No bars.
    pub fn hidden() -> Self {
        Self(MultiProgress::with_draw_target(ProgressDrawTarget::hidden()))
    }

    /// A bar that counts bytes.
    pub(crate) fn bytes(&self, what: &str, total: u64) -> ProgressBar {
        self.add(what, total, "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta} left")
    }

    /// A bar that counts steps.
    pub(crate) fn steps(&self, what: &str, total: u64) -> ProgressBar {
        self.add(what, total, "{msg} {wide_bar} {percent}% {elapsed} {prefix}")
    }

    /// A sign of life, for work of unknown length.
    pub(crate) fn spinner(&self, what: &str) -> ProgressBar {
        self.add(what, 0, "{spinner} {msg} {elapsed}")
    }

    /// A callback that moves a new bar as work on a key goes on.
    pub(crate) fn callback(&self, what: &str) -> impl Fn(cuzk_gpu::Progress) + Sync + use<> {
        let bar = self.steps(what, 1);
        move |cuzk_gpu::Progress { stage, done, total }| {
            bar.set_prefix(stage);
            bar.set_length(total);
            bar.set_position(done);
        }
    }

    /// Runs `print` with the bars out of the way.
    pub(crate) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }

    fn add(&self, what: &str, total: u64, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template).expect("the templates are constants");
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(what.to_owned());
        let bar = self.0.add(bar.with_finish(ProgressFinish::AndClear));
        if !self.0.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        bar
    }
}
