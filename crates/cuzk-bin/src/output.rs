//! Results on standard output, as text or as one JSON object a line.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::progress::Progress;

/// Where a command puts what it has to say.
#[derive(Clone)]
pub(crate) struct Output {
    pub json: bool,
    pub progress: Progress,
}

impl Output {
    /// Prints one result in the form that was asked for.
    pub fn result(&self, text: impl Display, json: impl Serialize) -> Result<()> {
        let line = if self.json { serde_json::to_string(&json)? } else { text.to_string() };
        self.progress.suspend(|| writeln!(stdout(), "{line}")).context("cannot write the output")
    }

    /// Prints a line for people. With `--json` it goes to standard error.
    pub fn remark(&self, text: impl Display) {
        let _ = self.progress.suspend(|| match self.json {
            true => writeln!(stderr(), "{text}"),
            false => writeln!(stdout(), "{text}"),
        });
    }
}
