//! Messages on their way to a sink, in one buffer that is used again.

use std::sync::Arc;

use crate::cache::{Upcoming, will_read, will_write};
use crate::{
    ByteForm, Change, Column, Content, Draft, Headers, HeadersBuf, Message, OwnedOrigin, ReadMark, Route,
    RowBuf, TableName, Zone,
};

/// A topic of the sink that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicId(pub usize);

#[derive(Clone, Copy, Debug)]
enum StoredValue {
    Tombstone,
    /// With its length in the shared buffer.
    Shared(u32),
    /// It is the next of the large values.
    Large,
}

/// It is small, since each one passes from one core's cache to another's.
#[derive(Clone, Copy, Debug)]
struct Entry {
    topic: u32,
    key_length: Option<u32>,
    value: StoredValue,
    route: Route,
    content: Content,
    has_headers: bool,
}

#[derive(Debug, Default)]
pub struct Messages {
    /// Each entry's key and value, one after another, with a line feed after each value.
    bytes: Vec<u8>,
    /// `bytes` has more or less than the values, or they are not JSON.
    is_mixed: bool,
    entries: Vec<Entry>,
    /// A large value keeps the buffer that it was written in.
    large: Vec<Vec<u8>>,
    headers: Vec<HeadersBuf>,
    /// What a sink that takes rows gets in the place of messages.
    pub changes: Vec<RowChange>,
    size: usize,
}

impl Messages {
    /// A value of this size is moved, and not copied.
    const LARGE: usize = 1 << 20;
    /// So far ahead of a message, as many bytes as it has are asked for.
    const AHEAD: usize = 4 << 10;

    /// About the memory that they take.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.changes.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(Self::LARGE);
        self.entries.clear();
        self.release();
        self.is_mixed = false;
        self.size = 0;
    }

    /// Frees what is not used again. Only [`Self::clear`] may follow.
    pub fn release(&mut self) {
        self.large.clear();
        self.headers.clear();
        self.changes.clear();
    }

    /// What [`Self::push`] will ask for next.
    #[inline]
    pub fn upcoming(&self) -> Upcoming {
        Upcoming::at(&self.bytes, self.bytes.len() + Self::AHEAD)
    }

    #[inline(always)]
    pub fn push(&mut self, topic: TopicId, draft: Draft<'_>) {
        let size = draft.message().size();
        let ahead = self.bytes.len() + Self::AHEAD;
        will_write(&self.bytes, ahead..ahead + size.min(Self::AHEAD));
        let ahead = (self.entries.len() + 8) * size_of::<Entry>();
        will_write(&self.entries, ahead..ahead + 1);
        self.size += size_of::<Entry>() + size;
        self.is_mixed |= draft.key.is_some() || draft.content.value != ByteForm::Json;
        if let Some(key) = draft.key {
            self.bytes.extend_from_slice(key);
        }

        let value = match draft.value {
            None => StoredValue::Tombstone,
            Some(value) if value.len() >= Self::LARGE => {
                self.is_mixed = true;
                self.large.push(std::mem::take(value));
                StoredValue::Large
            }
            Some(value) => {
                self.bytes.extend_from_slice(value);
                self.bytes.push(b'\n');

                StoredValue::Shared(value.len() as u32)
            }
        };
        if !draft.headers.is_empty() {
            self.headers.push(draft.headers.into());
        }
        self.entries.push(Entry {
            topic: topic.0 as u32,
            key_length: draft.key.map(|key| key.len() as u32),
            value,
            route: draft.route,
            content: draft.content,
            has_headers: !draft.headers.is_empty(),
        });
    }

    pub fn push_change(&mut self, change: RowChange) {
        self.size += size_of::<RowChange>() + change.images.iter().flatten().map(RowBuf::size).sum::<usize>();
        self.changes.push(change);
    }

    /// The values as JSON lines, if they lie so already.
    pub fn lines(&self) -> Option<&[u8]> {
        (!self.is_mixed).then_some(&self.bytes)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (TopicId, Message<'_>)> {
        let mut rest = &self.bytes[..];
        let mut large = self.large.iter();
        let mut headers = self.headers.iter();
        self.entries.iter().map(move |entry| {
            let key = entry.key_length.and_then(|length| rest.split_off(..length as usize));
            let value = match entry.value {
                StoredValue::Tombstone => None,
                StoredValue::Shared(length) => {
                    rest.split_off(..=length as usize).map(|line| &line[..length as usize])
                }
                StoredValue::Large => large.next().map(Vec::as_slice),
            };
            will_read(rest, Self::AHEAD..Self::AHEAD + value.map_or(0, <[u8]>::len).min(Self::AHEAD));
            let own = if entry.has_headers { headers.next() } else { None };
            let headers = own.map_or(Headers::default(), HeadersBuf::get);
            (
                TopicId(entry.topic as usize),
                Message { key, value, headers, route: entry.route, content: entry.content },
            )
        })
    }
}

/// What the changes of one binlog event, or of one chunk, share.
#[derive(Debug)]
pub struct RowGroup {
    pub table: TableName,
    pub columns: Vec<Column>,
    /// Indexes into `columns`.
    pub key: Vec<usize>,
    pub origin: OwnedOrigin,
    /// The zone of its DATETIME values.
    pub zone: Zone,
}

/// A change with its published values. A row may have more values than its table has columns.
#[derive(Debug)]
pub struct RowChange {
    pub group: Arc<RowGroup>,
    images: [Option<RowBuf>; 2],
    read: Option<ReadMark>,
}

impl RowChange {
    /// `None` is a TRUNCATE.
    pub fn new(group: Arc<RowGroup>, change: Option<Change<'_>>) -> Self {
        let images = change.map_or([None, None], Change::images).map(|row| row.map(|row| row.to_buf()));
        let read = if let Some(Change::Read(_, mark)) = change { Some(mark) } else { None };
        Self { group, images, read }
    }

    pub fn change(&self) -> Option<Change<'_>> {
        let [before, after] = self.images.each_ref().map(|row| row.as_ref().map(RowBuf::row));
        match (after, self.read) {
            (Some(row), Some(mark)) => Some(Change::Read(row, mark)),
            _ => Change::between(before, after),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_back_in_order_with_empty_and_absent_parts_apart() {
        let keyed = || Draft { key: Some(b"k"), ..Draft::default() };
        let mut messages = Messages::default();
        let mut large = vec![b'x'; Messages::LARGE];
        let headers = HeadersBuf::from(crate::Header { name: "h", value: Some(b"1"), form: ByteForm::Text });
        messages.push(TopicId(1), Draft { value: Some(&mut Vec::new()), headers: headers.get(), ..keyed() });
        messages.push(TopicId(2), Draft { value: Some(&mut large), ..keyed() });
        messages.push(TopicId(3), keyed());
        messages.push(TopicId(4), Draft { value: Some(&mut b"v".to_vec()), ..Draft::default() });
        assert_eq!(large.capacity(), 0);
        let text = |part: Option<&[u8]>| part.map_or("-".to_owned(), |part| part.escape_ascii().to_string());
        let seen: Vec<_> = messages
            .iter()
            .map(|(topic, message)| {
                format!("{} {} {:.1} {}", topic.0, text(message.key), text(message.value), message.size())
            })
            .collect();
        assert_eq!(seen, ["1 k  12", "2 k x 1048577", "3 k - 1", "4 - v 1"]);
        assert_eq!(messages.lines(), None);

        messages.clear();
        for mut value in [Some(b"1".to_vec()), None, Some(b"2".to_vec())] {
            messages.push(TopicId(1), Draft { value: value.as_mut(), ..Draft::default() });
        }
        assert_eq!(messages.lines(), Some(&b"1\n2\n"[..]));
    }
}
