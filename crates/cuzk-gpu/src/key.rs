//! Proving keys, read in pieces from bellperson's `.params` files.

/// One of the two groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// Points over the base field.
    G1,
    /// Points over its quadratic extension.
    G2,
}

impl Curve {
    /// The size of an uncompressed point, in a file and in memory.
    pub const fn point_bytes(self) -> usize {
        match self {
            Self::G1 => 96,
            Self::G2 => 192,
        }
    }
}

/// One of a key's long lists of points. The points of inputs are not part of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    /// One point for each coefficient of the quotient; in a prepared key, Λ, one for each row.
    H,
    /// One point for each aux variable; in a prepared key, with F added.
    L,
    /// One point for each aux variable that A uses.
    A,
    /// One point for each aux variable that B uses.
    BG1,
    /// The same in G2.
    BG2,
}

impl Query {
    /// All five, in the file's order.
    pub const ALL: [Self; 5] = [Self::H, Self::L, Self::A, Self::BG1, Self::BG2];

    /// The group that its points are in.
    pub const fn curve(self) -> Curve {
        if matches!(self, Self::BG2) { Curve::G2 } else { Curve::G1 }
    }
}

/// A circuit with its key.
pub struct ProvingKey {}
