//! Where in the binlog a table with no key was read. Its rows can only be counted, so to count them as they were at the
//! checkpoint, each change since must be known to lie before that read or after it.

use tailrace_model::{Origin, Position, Result};
use tailrace_mysql::{Connection, Hold, Server, TableReader};

use crate::source::Source;

pub(super) struct Window {
    /// Every change before this is in the rows. `None` for the checkpoint.
    from: Option<Position>,
    /// None from here on is.
    until: Option<Position>,
    holder: Option<Connection>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Timing {
    Before,
    Unknown,
    After,
}

impl Window {
    /// Keeps the table's writers out, if it can, until [`Self::close`].
    pub fn open(source: &Source, reader: &TableReader) -> Result<Self> {
        let mut holder = source.server.another_connection(&source.stop)?;
        let is_held = reader.hold(&mut holder)? == Hold::Held;
        let from = is_held.then(|| source.server.head(&mut holder)).transpose()?;
        Ok(Self { from, until: None, holder: Some(holder) })
    }

    /// Call it once a row has come, or the read has ended.
    pub fn close(&mut self, server: &Server) {
        if let Some(mut holder) = self.holder.take() {
            self.until = server.head(&mut holder).ok();
        }
    }

    pub fn timing(&self, origin: &Origin<'_>) -> Timing {
        let start = Position::new(origin.file, origin.start);
        match (&self.from, &self.until) {
            (Some(from), _) if start < *from => Timing::Before,
            (_, Some(until)) if start >= *until => Timing::After,
            _ => Timing::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_inside_the_window_or_past_an_open_one_has_no_known_timing() {
        let timings = |from: Option<u64>, until: Option<u64>| {
            let [from, until] = [from, until].map(|offset| offset.map(|offset| Position::new("b.1", offset)));
            let window = Window { from, until, holder: None };
            [5, 10, 20].map(|start| window.timing(&Origin { file: "b.1", start, ..Origin::default() }))
        };
        assert_eq!(timings(Some(10), Some(20)), [Timing::Before, Timing::Unknown, Timing::After]);
        assert_eq!(timings(None, None), [Timing::Unknown; 3]);
    }
}
