//! A message's headers, in one run of bytes, so that a message without any costs nothing.

const ABSENT: u32 = u32::MAX;

/// What the bytes of one part of a message are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteForm {
    #[default]
    Json,
    Text,
    Binary,
}

impl ByteForm {
    const ALL: [Self; 3] = [Self::Json, Self::Text, Self::Binary];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header<'a> {
    pub name: &'a str,
    pub value: Option<&'a [u8]>,
    pub form: ByteForm,
}

/// Each is its form, the lengths of its name and its value, and then those two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(pub(crate) &'a [u8]);

impl<'a> Headers<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// No less than they take in a Kafka record.
    #[inline]
    pub fn size(self) -> usize {
        self.0.len()
    }

    pub fn iter(self) -> impl Iterator<Item = Header<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let form = *ByteForm::ALL.get(usize::from(*rest.split_off_first()?))?;
            let mut length = || Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
            let (name, value) = (length()?, length()?);
            let name = str::from_utf8(rest.split_off(..name as usize)?).ok()?;
            let value = if value == ABSENT { None } else { Some(rest.split_off(..value as usize)?) };
            Some(Header { name, value, form })
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct HeadersBuf(Vec<u8>);

impl HeadersBuf {
    pub fn push(&mut self, Header { name, value, form }: Header<'_>) {
        self.0.push(form as u8);
        self.0.extend((name.len() as u32).to_le_bytes());
        self.0.extend(value.map_or(ABSENT, |value| value.len() as u32).to_le_bytes());
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(value.unwrap_or_default());
    }

    #[inline]
    pub fn get(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}

impl From<Headers<'_>> for HeadersBuf {
    fn from(headers: Headers<'_>) -> Self {
        Self(headers.0.to_vec())
    }
}

impl From<Header<'_>> for HeadersBuf {
    fn from(header: Header<'_>) -> Self {
        let mut one = Self::default();
        one.push(header);
        one
    }
}
