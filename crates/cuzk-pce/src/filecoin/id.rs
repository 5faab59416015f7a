//! The names of Filecoin's circuits.

use std::fmt;
use std::str::FromStr;

use super::Error;

/// What a proof proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A sector was sealed: the second phase of the commit.
    PoRep,
    /// An empty sector was filled with data: SnapDeals.
    Snap,
    /// One partition of a deadline's sectors is still stored.
    WindowPost,
    /// The sector that won a block is still stored.
    WinningPost,
}

/// A sector size that has registered proofs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SectorSize {
    /// 2 KiB, for tests.
    KiB2,
    /// 8 MiB, for tests.
    MiB8,
    /// 512 MiB, for tests.
    MiB512,
    /// 32 GiB.
    GiB32,
    /// 64 GiB.
    GiB64,
}

/// One circuit, and so one key. It is written as in `porep-32g`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CircuitId {
    /// What it proves.
    pub kind: Kind,
    /// For which sectors.
    pub size: SectorSize,
}

impl Kind {
    /// All four.
    pub const ALL: [Self; 4] = [Self::PoRep, Self::Snap, Self::WindowPost, Self::WinningPost];
}

impl SectorSize {
    /// All five, smallest first.
    pub const ALL: [Self; 5] = [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64];

    /// The size in bytes.
    pub fn bytes(self) -> u64 {
        32 << self.node_bits()
    }

    /// The number of bits in the index of a 32-byte node.
    pub(super) fn node_bits(self) -> usize {
        [6, 18, 24, 30, 31][self as usize]
    }
}

impl CircuitId {
    /// All twenty, by kind and then by size.
    pub const ALL: [Self; 20] = {
        let mut all = [Self { kind: Kind::PoRep, size: SectorSize::KiB2 }; 20];
        let mut at = 0;
        while at < all.len() {
            all[at] = Self { kind: Kind::ALL[at / 5], size: SectorSize::ALL[at % 5] };
            at += 1;
        }
        all
    };
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["porep", "snap", "wpost", "winning"][*self as usize])
    }
}

impl fmt::Display for SectorSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["2k", "8m", "512m", "32g", "64g"][*self as usize])
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}", self.kind, self.size))
    }
}

fn find<T: Copy + fmt::Display>(
    all: &[T],
    name: &str,
    what: &'static str,
    expected: &'static str,
) -> Result<T, Error> {
    let found = all.iter().copied().find(|item| item.to_string() == name);
    found.ok_or_else(|| Error::UnknownName { what, found: name.to_owned(), expected })
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        find(&Self::ALL, name, "proof kind", "porep, snap, wpost or winning")
    }
}

impl FromStr for SectorSize {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        find(&Self::ALL, name, "sector size", "2k, 8m, 512m, 32g or 64g")
    }
}

impl FromStr for CircuitId {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let expected = "porep, snap, wpost or winning, followed by -2k, -8m, -512m, -32g or -64g";
        find(&Self::ALL, name, "circuit", expected)
    }
}
