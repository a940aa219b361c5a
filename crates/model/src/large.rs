//! A value so large that a row holds it by reference.

use std::io::{self, Write};
use std::path::Path;

use memmap2::{Mmap, UncheckedAdvice};

use crate::{RowBuf, SharedValue, Value};

/// One string or binary value, which both images of an update can share.
#[derive(Debug)]
pub struct LargeValue(Storage);

#[derive(Debug)]
enum Storage {
    Memory(RowBuf),
    /// A nameless file. It takes memory only from a read until the next [`LargeValue::release`].
    Mapped {
        map: Mmap,
        content: Content,
    },
}

#[derive(Debug)]
enum Content {
    Bytes,
    /// The text, and from `stored_at` its bytes in the column's character set.
    Text {
        length: usize,
        stored_at: usize,
    },
}

impl LargeValue {
    /// `value` holds one value.
    pub fn in_memory(value: RowBuf) -> Self {
        Self(Storage::Memory(value))
    }

    /// Moves the value to a file in `folder`. It stays in memory if the disk does not take it.
    pub fn on_disk(value: RowBuf, folder: &Path) -> Self {
        Self(map(value.row().get(0), folder).unwrap_or(Storage::Memory(value)))
    }
}

impl SharedValue for LargeValue {
    fn size(&self) -> usize {
        match &self.0 {
            Storage::Memory(value) => value.size(),
            Storage::Mapped { map, .. } => map.len(),
        }
    }

    #[allow(unsafe_code)]
    fn get(&self) -> Value<'_> {
        match &self.0 {
            Storage::Memory(value) => value.row().get(0),
            Storage::Mapped { map, content: Content::Bytes } => Value::Bytes(map),
            Storage::Mapped { map, content: Content::Text { length, stored_at } } => {
                // SAFETY: these bytes were written from a `str`. Checking them again would read them all into memory.
                let text = unsafe { str::from_utf8_unchecked(&map[..*length]) };
                Value::Text { text, stored: &map[*stored_at..] }
            }
        }
    }

    #[allow(unsafe_code)]
    fn release(&self) {
        if let Storage::Mapped { map, .. } = &self.0 {
            // SAFETY: the mapping is shared and read-only, so a later read gets the same bytes from the file.
            drop(unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) });
        }
    }
}

#[allow(unsafe_code)]
fn map(value: Value<'_>, folder: &Path) -> io::Result<Storage> {
    let (content, parts): (_, [&[u8]; 2]) = match value {
        Value::Bytes(bytes) => (Content::Bytes, [bytes, &[]]),
        Value::Text { text, stored } if std::ptr::eq(text.as_bytes(), stored) => {
            (Content::Text { length: text.len(), stored_at: 0 }, [stored, &[]])
        }
        Value::Text { text, stored } => {
            (Content::Text { length: text.len(), stored_at: text.len() }, [text.as_bytes(), stored])
        }
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    let mut file = tempfile::tempfile_in(folder)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    // SAFETY: the file has no name, so nothing else can change it.
    Ok(Storage::Mapped { map: unsafe { Mmap::map(&file) }?, content })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_the_same_on_disk_after_a_release_and_where_there_is_no_disk() {
        for value in [Value::Bytes(b"\0\xff"), Value::text("é"), Value::Text { text: "é", stored: b"\xe9" }]
        {
            for (folder, is_mapped) in [(std::env::temp_dir(), true), ("/missing".into(), false)] {
                let mut buffer = RowBuf::default();
                buffer.push(value);
                let large = LargeValue::on_disk(buffer, &folder);
                assert_eq!(matches!(large.0, Storage::Mapped { .. }), is_mapped);
                assert_eq!(large.get(), value);
                large.release();
                assert_eq!(large.get(), value);
            }
        }
    }
}
