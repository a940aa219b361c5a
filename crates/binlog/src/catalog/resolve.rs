//! Fills in what a statement leaves to defaults: collations, text sizes, labels and nullability.

use tailrace_model::{Collation, Column, ColumnType, Labels};

use crate::ddl::{CharsetSpec, ColumnSpec, Label, Logged};
use crate::{Charsets, Dialect};

/// Why a statement's result can't be worked out.
pub(super) enum Stuck {
    Unknown(String),
    /// A character set could not be loaded, which says nothing about the table.
    Failed(tailrace_model::Error),
}

impl From<String> for Stuck {
    fn from(reason: String) -> Self {
        Self::Unknown(reason)
    }
}

pub(super) struct Context<'a> {
    pub logged: &'a Logged,
    pub dialect: &'a Dialect,
    pub charsets: &'a mut dyn Charsets,
}

impl<'a> Context<'a> {
    pub fn server_collation(&self) -> Option<&'a Collation> {
        self.dialect.collations.get(&self.logged.session.server_collation?)
    }

    fn default_collation(&self, charset: &str) -> Result<Collation, String> {
        let charset = if charset == "utf8" { "utf8mb3" } else { charset };
        let logged = if charset == "utf8mb4" { self.logged.session.utf8mb4_collation } else { None };
        logged
            .and_then(|id| self.dialect.collations.get(&id))
            .or_else(|| Some(&self.dialect.charsets.get(charset)?.default_collation))
            .cloned()
            .ok_or_else(|| format!("the server has no character set `{charset}`"))
    }

    /// `inherited` is what applies if the statement names nothing.
    pub fn collation(&self, spec: &CharsetSpec, inherited: Option<&Collation>) -> Result<Collation, String> {
        let named = |name: &Option<String>| name.clone().filter(|name| name != "default");
        let base = || match named(&spec.charset) {
            Some(charset) => self.default_collation(&charset),
            None => inherited
                .cloned()
                .ok_or_else(|| "the default character set at that time is not known".to_owned()),
        };
        Ok(match named(&spec.collation) {
            // MariaDB's newer collations take their character set from the context.
            Some(name) if name.starts_with("uca1400") => {
                Collation::new(&format!("{}_{name}", base()?.charset()))
            }
            Some(name) => Collation::new(&name),
            None if spec.binary && !base()?.is_binary() => {
                Collation::new(&format!("{}_bin", base()?.charset()))
            }
            None if spec.collation.is_some() => self.default_collation(base()?.charset())?,
            None => base()?,
        })
    }

    /// `converted` is the collation of a `CONVERT TO CHARACTER SET` in the same statement.
    pub fn column(
        &mut self,
        spec: &ColumnSpec,
        table: Option<&Collation>,
        converted: Option<&Collation>,
    ) -> Result<Column, Stuck> {
        let mut column = spec.column.clone();
        let explicit = self.logged.session.explicit_timestamps.unwrap_or(self.dialect.explicit_timestamps);
        match column.ty {
            ColumnType::Timestamp { .. } if !explicit && !spec.says_null && !column.generated => {
                column.nullable = false
            }
            _ if column.ty.has_collation() => {
                let own = self.collation(&spec.charset, table)?;
                let only_binary = CharsetSpec { binary: spec.charset.binary, ..CharsetSpec::default() };
                let converted = if own.is_binary() { None } else { converted };
                let collation = converted.map_or(Ok(own), |to| self.collation(&only_binary, Some(to)))?;
                if let ColumnType::Enum(labels) | ColumnType::Set(labels) = &mut column.ty {
                    *labels = self.labels(&spec.labels, &collation)?;
                }
                self.set_collation(&mut column, collation, spec.text_length.map(u64::from));
            }
            _ => {}
        }
        Ok(column)
    }

    /// Gives an existing column a new character set. A TEXT grows to hold as many characters as before.
    pub fn convert(&self, column: &mut Column, collation: &Collation) {
        let Some(old) = column.collation.as_ref().filter(|old| !old.is_binary()) else { return };
        let characters = self.text_characters(&column.ty, old);
        self.set_collation(column, collation.clone(), characters);
        column.collation_is_assumed = false;
    }

    /// `CONVERT TO CHARACTER SET` keeps the bytes of labels, and reads them in the new character set. A label
    /// whose bytes are not known is marked as unsure. So is any that `is_restated` in the same statement.
    pub fn convert_labels(&mut self, old: &Column, new: &mut Column, is_restated: bool) -> Result<(), Stuck> {
        let (ColumnType::Enum(labels) | ColumnType::Set(labels)) = &mut new.ty else { return Ok(()) };
        let Some((from, to)) = old.collation.as_ref().zip(new.collation.as_ref()) else { return Ok(()) };
        let from = from.charset();
        let to = to.charset();
        if from == to || (from, to) == ("utf8mb3", "utf8mb4") {
            return Ok(());
        }
        let is_wide = [from, to].iter().any(|name| matches!(*name, "ucs2" | "utf16" | "utf16le" | "utf32"));
        for (at, name) in labels.names.iter_mut().enumerate() {
            // A `?` may stand for a byte that an earlier conversion left with no meaning.
            let is_doubtful = is_wide || name.contains('?') || is_restated && !name.is_ascii();
            if !is_doubtful && name.is_ascii() {
                continue;
            }
            let stored = self.charsets.charset(from).map_err(Stuck::Failed)?.encode(name);
            match if is_doubtful { None } else { stored } {
                Some(stored) => {
                    *name = self.charsets.charset(to).map_err(Stuck::Failed)?.decode(&stored).into_owned()
                }
                None if labels.unsure.contains(&at) => {}
                None => labels.unsure.push(at),
            }
        }
        Ok(())
    }

    fn text_characters(&self, ty: &ColumnType, collation: &Collation) -> Option<u64> {
        let ColumnType::Text { length_bytes } = *ty else { return None };
        Some(((1_u64 << (8 * length_bytes.min(4))) - 1) / u64::from(self.dialect.max_bytes(collation)))
    }

    /// Beside `CONVERT TO CHARACTER SET`, MySQL 8 sizes a changed TEXT column by what it was, unless the
    /// statement says LONGTEXT or gives a length.
    pub fn sized_like(&self, mut column: Column, old: &Column) -> Column {
        if let (ColumnType::Text { length_bytes: ..4 }, Some(collation)) =
            (&column.ty, column.collation.clone())
            && !self.dialect.mariadb
            && self.dialect.version >= 80000
        {
            let characters = match (&old.ty, &old.collation) {
                (ColumnType::Char { length } | ColumnType::VarChar { length }, _) => Some(u64::from(*length)),
                (ColumnType::Json | ColumnType::Spatial(_), _) => Some(u32::MAX.into()),
                (ColumnType::Decimal { precision, scale }, _) => {
                    Some(u64::from(*precision) + 1 + u64::from(*scale > 0))
                }
                (ColumnType::Bit { bits }, _) => Some(u64::from(*bits)),
                (ty, Some(old)) => self.text_characters(ty, old).or(Some(1)),
                _ => Some(1),
            };
            self.set_collation(&mut column, collation, characters);
        }
        column
    }

    /// Outside strict mode, a VARCHAR that is too long becomes a TEXT.
    fn set_collation(&self, column: &mut Column, collation: Collation, text_characters: Option<u64>) {
        let per_char = u64::from(self.dialect.max_bytes(&collation));
        let bytes = match column.ty {
            ColumnType::VarChar { length } => {
                Some(u64::from(length) * per_char).filter(|&bytes| bytes > 65_535)
            }
            _ => text_characters.map(|characters| characters * per_char),
        };
        if let Some(bytes) = bytes {
            column.ty = ColumnType::Text {
                length_bytes: (1..4).find(|width| bytes >> (8 * width) == 0).unwrap_or(4),
            };
        }
        column.collation = Some(collation);
    }

    fn labels(&mut self, labels: &[Label], collation: &Collation) -> Result<Labels, Stuck> {
        let mut names = Vec::with_capacity(labels.len());
        for label in labels {
            let mut name = match label {
                Label::Text(text) if text.is_ascii() => text.clone(),
                Label::Text(text) => {
                    let charset = self.charsets.charset(collation.charset()).map_err(Stuck::Failed)?;
                    let basic_only = matches!(collation.charset(), "utf8mb3" | "ucs2");
                    let kept = |c: char| charset.holds(c) && !(basic_only && c > '\u{ffff}');
                    text.chars().map(|c| if kept(c) { c } else { '?' }).collect()
                }
                Label::Stored(bytes) => self
                    .charsets
                    .charset(collation.charset())
                    .map_err(Stuck::Failed)?
                    .decode(bytes)
                    .into_owned(),
            };
            if !collation.is_binary() {
                name.truncate(name.trim_end_matches(' ').len());
            }
            names.push(name);
        }
        Ok(if self.logged.generated {
            Labels::printed(names, collation)
        } else {
            Labels { names, unsure: Vec::new() }
        })
    }
}
