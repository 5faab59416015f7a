//! Which file is at fault when a job fails, and whether the job can be tried without it.

use std::sync::Arc;

use anyhow::anyhow;
use cuzk_gpu::key::Quotient;
use cuzk_sched::Error;
use tracing::warn;

use super::Keys;
use super::files::Download;
use super::key::Key;
use super::record::Check;

impl Keys {
    pub fn proved_with(&self, key: &Key) {
        self.update(key.circuit, |record| record.passed(Check::Proving, &key.files));
    }

    /// Takes what may have caused `error` out of use, and says whether another key can now be
    /// opened. The files that can be made again are suspected before the key itself.
    pub async fn replace_after(&self, key: &Arc<Key>, error: &Error) -> bool {
        let circuit = key.circuit;
        // Each hash of a request is checked as its witness is made, so a witness that the compiled
        // circuit then refuses shows a fault in the circuit.
        if matches!(error, Error::Input { cause, .. } if cause.is::<cuzk_pce::Error>()) {
            if !key.recompiled {
                warn!(%circuit, "compiling the circuit again, as the cached one gives: {error}");
                self.update(circuit, |record| record.must_recompile = true);
                self.close(key);
            }
            return !key.recompiled;
        }
        let Some(check) = Check::failed_by(error) else { return false };
        if check == Check::Fitting {
            self.update(circuit, |record| record.failed(check, &key.files, error.to_string()));
            return false;
        }
        let Ok(files) = self.look(circuit).await else { return false };
        let can_retry = self.update(circuit, |record| match key.proving.quotient() {
            _ if files.stamps != key.files.stamps => true,
            Quotient::Sparse(path) => {
                record.prepared_set_aside = Some(format!(
                    "the prepared key {} is set aside, and the usual quotient is used, after: \
                     {error}. Delete it, and `cuzk params prepare {circuit}` makes a new one",
                    path.display()
                ));
                true
            }
            _ => {
                record.failed(check, &files, name_the_key(key, error));
                files.download != Download::None
            }
        });
        // A file that could not be read may be sound, and need only be opened anew.
        let is_unreadable =
            matches!(error, Error::Key(cause) if matches!(**cause, cuzk_gpu::Error::Io { .. }));
        if can_retry || is_unreadable {
            self.close(key);
        }
        can_retry
    }

    /// A job's error, with the key's file if that may be at fault, and what the audit found in it.
    pub fn explain(&self, key: &Key, error: Error) -> anyhow::Error {
        if Check::failed_by(&error).is_none_or(|check| check == Check::Fitting) {
            return error.into();
        }
        let (record, text) = (self.circuits[&key.circuit].record.lock(), name_the_key(key, &error));
        match record.fault_in(&key.files).filter(|fault| fault.check == Check::Audit) {
            Some(audit) => anyhow!("{text}; {}", audit.message),
            None => anyhow!(text),
        }
    }
}

fn name_the_key(key: &Key, error: &Error) -> String {
    match error {
        Error::Key(_) => error.to_string(),
        _ => format!("{}: {error}", key.proving.path().display()),
    }
}
