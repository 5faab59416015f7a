//! The names of a key's lists of points, which errors use too.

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

    /// Those that a back end holds and sums. B in G1 is needed only for a proof whose `r` the
    /// caller chooses, and the prover then reads it from the file.
    pub const SUMMED: [Self; 4] = [Self::H, Self::L, Self::A, Self::BG2];
}
