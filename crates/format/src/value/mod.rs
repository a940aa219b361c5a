//! One value as JSON.

mod form;
mod json;
mod number;
mod spatial;
mod temporal;
mod text;

pub use form::Form;
pub(crate) use json::{write_array, write_base64};
pub(crate) use number::{rounded, unscaled, write_double, write_float};
pub(crate) use spatial::Spatial;
pub(crate) use tailrace_model::number::write_integer;
pub use temporal::Temporal;
pub(crate) use temporal::write_stored;
pub(crate) use text::{Textual, unquoted};
