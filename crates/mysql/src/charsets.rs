//! Character sets, learnt from the server's own `CONVERT` when first needed.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tailrace_binlog::{CharMap, Charset, Charsets};
use tailrace_model::{Code, Error, Result};

use crate::{Connection, Server};

pub struct ServerCharsets<'a> {
    pub server: &'a Server,
    pub connection: &'a mut Connection,
    pub learnt: &'a mut HashMap<String, Charset>,
}

impl Charsets for ServerCharsets<'_> {
    fn charset(&mut self, name: &str) -> Result<Charset> {
        if let Some(charset) = Charset::built_in(name).or_else(|| self.learnt.get(name).cloned()) {
            return Ok(charset);
        }
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let info = if is_plain { self.server.dialect.charsets.get(name) } else { None };
        let info = info.ok_or_else(|| {
            Error::new(Code::SchemaUnknown, format!("the server has no character set `{name}`"))
                .fix("read from a server that has it")
        })?;
        let shapes: [&[RangeInclusive<u8>]; 4] = [
            &[0..=0xff],
            &[0x80..=0xff, 0x20..=0xff],
            &[0x8f..=0x8f, 0xa1..=0xfe, 0xa1..=0xfe],
            &[0x81..=0x84, 0x30..=0x39, 0x81..=0xfe, 0x30..=0x39],
        ];
        let mut codes = Vec::new();
        for shape in shapes {
            if shape.len() == info.max_bytes as usize || shape.len() <= 2.min(info.max_bytes as usize) {
                for row in self.connection.query(&conversions(name, shape))? {
                    codes.extend(row.bytes(0).map(<[u8]>::to_vec).zip(row.text(1).chars().next()));
                }
            }
        }
        let charset = Charset::Mapped(Arc::new(CharMap::new(codes)));
        self.learnt.insert(name.to_owned(), charset.clone());
        Ok(charset)
    }
}

/// A query for each code of this shape that is one whole character, with its Unicode form.
fn conversions(charset: &str, shape: &[RangeInclusive<u8>]) -> String {
    let mut bytes = Vec::new();
    let mut tables = Vec::new();
    for (at, range) in shape.iter().enumerate() {
        let values: Vec<_> = range.clone().map(|byte| format!("SELECT {byte} AS n")).collect();
        tables.push(format!("({}) AS b{at}", values.join(" UNION ALL ")));
        bytes.push(format!("b{at}.n"));
    }
    let code = format!("CHAR({})", bytes.join(", "));
    let text = format!("CONVERT({code} USING {charset})");
    // Servers count a lone lead byte as a character, and convert it to `?`.
    let lone = if shape.len() == 1 {
        format!("AND (b0.n < 128 OR HEX(CONVERT({text} USING utf8mb4)) NOT IN ('3F', ''))")
    } else {
        String::new()
    };
    format!(
        "SELECT {code}, CONVERT({text} USING utf8mb4) FROM {} \
         WHERE CHAR_LENGTH({text}) = 1 AND HEX({text}) = HEX({code}) {lone}",
        tables.join(", ")
    )
}
