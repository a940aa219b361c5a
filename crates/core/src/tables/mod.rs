//! Each table's state: streaming, being read, set aside or gone.

mod aside;
mod cipher;
mod early;
mod event;
mod states;

pub use aside::set_aside_warning;
pub(crate) use aside::{Here, cut_short, in_place_of_snapshot, replay_from, until_caught_up, until_cleared};
pub(crate) use early::RowNamer;
pub(crate) use event::TableEvent;
pub(crate) use states::{ReadMode, TableState, Tables};
