//! Flags that make this machine's GPU stand in for other hardware, in benchmarks and checks.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use cuzk_gpu::cuda::{Card, Overrides};

use super::Size;

/// Hardware to simulate. No configuration file can set it.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Simulating other hardware")]
pub struct Simulation {
    /// Keep to this card's memory and kernels. The speed stays that of the real one
    #[arg(long, value_name = "NAME")]
    #[arg(value_parser = PossibleValuesParser::new(Card::PRESETS).try_map(card))]
    card: Option<Card>,
    /// Open each GPU N times, as if it were N cards; cap each with --card or a memory limit
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=8))]
    copies: Option<u8>,
    /// Have each GPU read keys no faster than this a second, such as 100MB
    #[arg(long, value_name = "SIZE")]
    read_rate: Option<Size>,
}

fn card(name: String) -> Result<Card, &'static str> {
    Card::preset(&name).ok_or("no such card")
}

impl Simulation {
    /// What to open each GPU with.
    pub fn overrides(&self) -> Overrides {
        let read_rate = self.read_rate.map(|rate| rate.0);
        Overrides { card: self.card.clone(), read_rate, ..Overrides::default() }
    }

    pub(crate) fn copies(&self) -> usize {
        self.copies.unwrap_or(1).into()
    }

    /// Whether anything is simulated, which takes a GPU.
    pub(crate) fn is_set(&self) -> bool {
        self.card.is_some() || self.copies.is_some() || self.read_rate.is_some()
    }
}
