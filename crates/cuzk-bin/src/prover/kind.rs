//! How each kind of proof is named and scheduled.

use cuzk_pce::filecoin::Kind;
use cuzk_sched::{Class, Options};

/// The kind's name in status reports, as Curio's daemon spells it.
pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::PoRep => "porep-c2",
        Kind::Snap => "snap-update",
        Kind::WindowPost => "window-post",
        Kind::WinningPost => "winning-post",
    }
}

/// The class goes by the kind alone, so no caller can put sealing ahead of a PoSt.
pub(crate) fn class(kind: Kind) -> Class {
    match kind {
        Kind::WinningPost => Class::Urgent,
        Kind::WindowPost => Class::Deadline,
        Kind::PoRep | Kind::Snap => Class::Bulk,
    }
}

/// The engine's options for a job. `priority` orders it among the others of its class; 0 is usual.
pub fn options(kind: Kind, label: &str, priority: i32) -> Options {
    Options { label: label.into(), kind: kind_name(kind).into(), class: class(kind), priority }
}
