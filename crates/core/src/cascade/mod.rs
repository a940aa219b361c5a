//! The changes that foreign keys cause, and that the server logs no rows for.
//!
//! A child table has an index on disk: its rows, by the values of their foreign keys. A read of the table fills it, and
//! every change keeps it true. A parent's delete or change of key looks its children up there, and theirs in turn.
//!
//! Where an index can't say which rows a cascade reaches, the table is named as missed, and gets a repair. That repair's
//! read fills the index, so the next cascade finds it. The indexes outlast a clean stop, and are read again after any other.

mod cascades;
mod graph;
mod index;
mod indexes;
mod matching;
mod reach;

pub(crate) use cascades::{Cascaded, Cascades, Standing};
pub use graph::indexed_tables;
pub use reach::CascadeReach;
