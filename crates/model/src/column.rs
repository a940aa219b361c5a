//! Column definitions. They are stored in checkpoints, so a change here is a change of the state format.

use serde::{Deserialize, Serialize};

/// A collation's name, which begins with its character set's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Collation(String);

impl Collation {
    /// Servers spell one character set `utf8` or `utf8mb3`; this type has the second.
    pub fn new(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        Self(name.strip_prefix("utf8_").map_or_else(|| name.clone(), |rest| format!("utf8mb3_{rest}")))
    }

    pub fn binary() -> Self {
        Self::new("binary")
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn charset(&self) -> &str {
        self.0.split('_').next().unwrap_or_default()
    }

    pub fn is_binary(&self) -> bool {
        self.0 == "binary"
    }
}

/// The labels of an ENUM or a SET, in definition order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub names: Vec<String>,
    /// Labels in which a `?` may stand for an emoji: servers print definitions in utf8mb3.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsure: Vec<usize>,
}

impl Labels {
    /// Labels as a server printed them for a column of this collation.
    pub fn printed(names: Vec<String>, collation: &Collation) -> Self {
        let holds_emoji =
            matches!(collation.charset(), "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030");
        let unsure = (0..names.len()).filter(|&at| holds_emoji && names[at].contains('?')).collect();
        Self { names, unsure }
    }
}

/// Spatial types, in the order of their WKB codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GeometryKind {
    Geometry,
    Point,
    LineString,
    Polygon,
    MultiPoint,
    MultiLineString,
    MultiPolygon,
    Collection,
}

impl GeometryKind {
    pub const ALL: [(Self, &str); 8] = [
        (Self::Geometry, "geometry"),
        (Self::Point, "point"),
        (Self::LineString, "linestring"),
        (Self::Polygon, "polygon"),
        (Self::MultiPoint, "multipoint"),
        (Self::MultiLineString, "multilinestring"),
        (Self::MultiPolygon, "multipolygon"),
        (Self::Collection, "geometrycollection"),
    ];
}

/// `Char`, `VarChar` and `Text` are BINARY, VARBINARY and BLOB when the column's collation is `binary`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Int {
        bytes: u8,
        unsigned: bool,
    },
    /// `digits` is the (M, D) of `FLOAT(M, D)`.
    Float {
        digits: Option<(u8, u8)>,
    },
    Double {
        digits: Option<(u8, u8)>,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Time {
        fraction: u8,
    },
    DateTime {
        fraction: u8,
    },
    Timestamp {
        fraction: u8,
    },
    Char {
        length: u32,
    },
    VarChar {
        length: u32,
    },
    /// From TINYTEXT, whose length takes one byte, to LONGTEXT, whose length takes four.
    Text {
        length_bytes: u8,
    },
    Enum(Labels),
    Set(Labels),
    Json,
    Spatial(GeometryKind),
    Vector {
        dimensions: u32,
    },
    /// MariaDB's.
    Uuid,
    /// MariaDB's.
    Inet4,
    /// MariaDB's.
    Inet6,
}

impl ColumnType {
    pub fn has_collation(&self) -> bool {
        matches!(
            self,
            Self::Char { .. } | Self::VarChar { .. } | Self::Text { .. } | Self::Enum(_) | Self::Set(_)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    Text(String),
    Bytes(#[serde(with = "hex")] Vec<u8>),
    Now,
    Expression,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: ColumnType,
    pub nullable: bool,
    /// Set for strings, ENUM and SET.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Collation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<ColumnDefault>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto_increment: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// The columns that its values are computed from, in table order. `None` if they are not known, or there are none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads: Option<Vec<String>>,
    /// It took its table's collation while that was only [assumed](Table::collation_is_assumed).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collation_is_assumed: bool,
    /// It is declared TINYINT(1) or BOOL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_boolean: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: ColumnType) -> Self {
        let name = name.into();
        Self {
            name,
            ty,
            nullable: true,
            collation: None,
            default: None,
            auto_increment: false,
            generated: false,
            reads: None,
            collation_is_assumed: false,
            is_boolean: false,
        }
    }

    /// Column names ignore case on every server.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.chars().flat_map(char::to_lowercase).eq(name.chars().flat_map(char::to_lowercase))
    }

    pub fn is_binary(&self) -> bool {
        self.collation.as_ref().is_some_and(Collation::is_binary)
    }

    /// The type's name in SQL, in lower case, with no length and no attributes.
    pub fn type_name(&self) -> &'static str {
        let either = |binary, text| if self.is_binary() { binary } else { text };
        match &self.ty {
            ColumnType::Int { bytes: 1, .. } => "tinyint",
            ColumnType::Int { bytes: 2, .. } => "smallint",
            ColumnType::Int { bytes: 3, .. } => "mediumint",
            ColumnType::Int { bytes: 4, .. } => "int",
            ColumnType::Int { .. } => "bigint",
            ColumnType::Float { .. } => "float",
            ColumnType::Double { .. } => "double",
            ColumnType::Decimal { .. } => "decimal",
            ColumnType::Bit { .. } => "bit",
            ColumnType::Year => "year",
            ColumnType::Date => "date",
            ColumnType::Time { .. } => "time",
            ColumnType::DateTime { .. } => "datetime",
            ColumnType::Timestamp { .. } => "timestamp",
            ColumnType::Char { .. } => either("binary", "char"),
            ColumnType::VarChar { .. } => either("varbinary", "varchar"),
            ColumnType::Text { length_bytes: 1 } => either("tinyblob", "tinytext"),
            ColumnType::Text { length_bytes: 2 } => either("blob", "text"),
            ColumnType::Text { length_bytes: 3 } => either("mediumblob", "mediumtext"),
            ColumnType::Text { .. } => either("longblob", "longtext"),
            ColumnType::Enum(_) => "enum",
            ColumnType::Set(_) => "set",
            ColumnType::Json => "json",
            ColumnType::Spatial(shape) => GeometryKind::ALL[*shape as usize].1,
            ColumnType::Vector { .. } => "vector",
            ColumnType::Uuid => "uuid",
            ColumnType::Inet4 => "inet4",
            ColumnType::Inet6 => "inet6",
        }
    }
}
