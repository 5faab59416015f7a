//! Digests of parameter files, and a memory of those already taken.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::debug;

use crate::files::write_atomically;
use crate::progress::Progress;

/// Starts a record, and gives the version of its format.
const MAGIC: &str = "cuzk-digest 1";

/// The digest that Filecoin's manifest uses: the first 16 bytes of BLAKE2b-512, in hex.
pub fn digest(input: impl Read) -> io::Result<String> {
    let mut state = blake2b_simd::State::new();
    io::copy(&mut BufReader::with_capacity(1 << 22, input), &mut state)?;
    Ok(hex::encode(&state.finalize().as_bytes()[..16]))
}

struct Pausing<'a, R>(R, &'a dyn Fn());

impl<R: Read> Read for Pausing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1();
        self.0.read(buffer)
    }
}

/// What changes whenever a file is written or replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(String);

impl Stamp {
    /// The stamp of the file that `path` leads to.
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = fs::metadata(path)?;
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        Ok(Self(format!("{} {} {times:?}", file.ino(), file.len())))
    }
}

/// Remembers each file's digest for as long as the file stays unchanged.
#[derive(Clone, Debug)]
pub(crate) struct Digests {
    dir: PathBuf,
}

impl Digests {
    pub fn new(cache: &Path) -> Self {
        Self { dir: cache.join("digests") }
    }

    /// The digest of the file, if it was taken since the file last changed.
    pub fn remembered(&self, path: &Path) -> Option<String> {
        let text = fs::read_to_string(self.record_path(path).ok()?).ok()?;
        let digest = text.lines().nth(2)?;
        (text == record(&Stamp::of(path).ok()?, digest)).then(|| digest.to_owned())
    }

    /// The digest of the file, which is read only if need be. `pause` is called before each read.
    pub fn of(&self, path: &Path, progress: &Progress, pause: &dyn Fn()) -> Result<String> {
        if let Some(digest) = self.remembered(path) {
            return Ok(digest);
        }
        let read = || {
            let (stamp, file) = (Stamp::of(path)?, File::open(path)?);
            let bar = progress.bytes("hashing", file.metadata()?.len());
            io::Result::Ok((stamp, digest(Pausing(bar.wrap_read(file), pause))?))
        };
        let (stamp, digest) = read().with_context(|| format!("cannot read {}", path.display()))?;
        self.remember(path, &stamp, &digest);
        Ok(digest)
    }

    /// Notes that the file had `digest` when it had `stamp`. A failure only costs time later.
    pub fn remember(&self, path: &Path, stamp: &Stamp, digest: &str) {
        let saved = self.record_path(path).map_err(Into::into).and_then(|to| {
            fs::create_dir_all(&self.dir)?;
            write_atomically(&to, record(stamp, digest).as_bytes())
        });
        if let Err(error) = saved {
            debug!("cannot remember the digest of {}: {error:#}", path.display());
        }
    }

    fn record_path(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.dir.join(digest(fs::canonicalize(path)?.as_os_str().as_encoded_bytes())?))
    }
}

fn record(stamp: &Stamp, digest: &str) -> String {
    let body = format!("{MAGIC}\n{}\n{digest}\n", stamp.0);
    format!("{body}{}\n", blake2b_simd::blake2b(body.as_bytes()).to_hex())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_remembered_until_the_file_or_its_record_changes() {
        let dir = tempfile::tempdir().unwrap();
        let (digests, file) = (Digests::new(dir.path()), dir.path().join("key"));
        fs::write(&file, "abc").unwrap();
        assert_eq!(digests.remembered(&file), None);
        // The start of RFC 7693's example.
        let expected = "ba80a53f981c4d0d6a2797b69f12f6e9";
        assert_eq!(digests.of(&file, &Progress::hidden(), &|| ()).unwrap(), expected);
        let (restarted, unread) = (Digests::new(dir.path()), || panic!("the file was read again"));
        assert_eq!(restarted.of(&file, &Progress::hidden(), &unread).unwrap(), expected);

        let record = digests.record_path(&file).unwrap();
        let sound = fs::read_to_string(&record).unwrap();
        fs::write(&record, sound.replace("ba80", "ba81")).unwrap();
        assert_eq!(digests.remembered(&file), None);

        fs::write(&record, sound).unwrap();
        fs::write(&file, "abcd").unwrap();
        assert_eq!(digests.remembered(&file), None);
    }
}
