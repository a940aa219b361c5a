//! Each table's state: streaming, being read, set aside or gone.

mod aside;
mod cipher;
mod event;
mod states;

pub use aside::set_aside_warning;
pub(crate) use aside::{cut_short, replay_from, until_caught_up};
pub(crate) use event::TableEvent;
pub(crate) use states::{ReadMode, TableState, Tables};
