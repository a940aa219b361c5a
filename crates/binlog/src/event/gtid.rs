//! The events that open a transaction, and GTID sets in their binary form.

use tailrace_model::{Gtid, GtidSet};
use uuid::Uuid;

use crate::reader::{Malformed, Parsed, Reader, utf8};

#[derive(Clone, Debug, Default)]
pub struct TransactionStart {
    pub gtid: Option<Gtid>,
    /// Microseconds since 1970, on the server that first committed it. MySQL 8 and later log it.
    pub commit_time: Option<i64>,
    /// That time is only this server's own, since the source that it replicates logs none.
    pub is_local_time: bool,
    /// MariaDB's event stands for the `BEGIN` too.
    pub begins: bool,
}

impl TransactionStart {
    #[inline]
    pub(super) fn mysql(mut body: Reader<'_>, anonymous: bool) -> Parsed<Self> {
        const HAS_ORIGINAL: u64 = 1 << 55;
        body.take(1)?;
        let source = Uuid::from_bytes(body.array()?);
        let number = body.le(8)?;
        let mut time = body.take(17).and_then(|_| body.le(7)).unwrap_or(0);
        let mut is_local_time = false;
        if time & HAS_ORIGINAL != 0 {
            // A transaction from a 5.7 source has no original time.
            let original = body.le(7)?;
            is_local_time = original == 0;
            time = if is_local_time { time & !HAS_ORIGINAL } else { original };
        }
        Ok(Self {
            gtid: (!anonymous).then(|| Gtid::MySql { source, tag: String::new(), number }),
            commit_time: (time != 0).then_some(time as i64),
            is_local_time,
            begins: false,
        })
    }

    /// Numbered fields in rising order. Those after the commit times are of no use here.
    pub(super) fn tagged(mut body: Reader<'_>) -> Parsed<Self> {
        for _version_size_and_last_field in 0..3 {
            body.varint()?;
        }
        let mut source = [0; 16];
        let mut tag = String::new();
        let mut number = 0;
        let mut time = 0;
        while !body.is_empty() {
            match body.varint()? {
                0 | 4 | 5 => drop(body.varint()?),
                1 => {
                    for byte in &mut source {
                        *byte = body.varint()? as u8;
                    }
                }
                2 => number = body.varint()? >> 1,
                3 => tag = read_tag(&mut body)?.to_owned(),
                6 | 7 => time = Some(body.varint()?).filter(|&original| original != 0).unwrap_or(time),
                _ => break,
            }
        }
        let gtid = Gtid::MySql { source: Uuid::from_bytes(source), tag, number };
        Ok(Self { gtid: Some(gtid), commit_time: (time != 0).then_some(time as i64), ..Self::default() })
    }

    pub(super) fn mariadb(mut body: Reader<'_>, server: u32) -> Parsed<Self> {
        let sequence = body.le(8)?;
        let domain = body.u32()?;
        let standalone = body.u8()? & 1 != 0;
        Ok(Self {
            gtid: Some(Gtid::MariaDb { domain, server, sequence }),
            begins: !standalone,
            ..Self::default()
        })
    }
}

fn read_tag<'a>(body: &mut Reader<'a>) -> Parsed<&'a str> {
    let length = body.varint()?;
    utf8(body.take(length as usize)?)
}

/// In the tagged form, the count of sources sits between two format bytes.
const TAGGED: u64 = 1 << 56 | 1;

pub(super) fn decode_gtid_set(mut body: Reader<'_>) -> Parsed<GtidSet> {
    let header = body.le(8)?;
    let tagged = header >> 56 == 1;
    let mut set = GtidSet::default();
    for _ in 0..if tagged { header << 8 >> 16 } else { header } {
        let source = Uuid::from_bytes(body.array()?);
        let tag = if tagged { read_tag(&mut body)? } else { "" };
        for _ in 0..body.le(8)? {
            let first = body.le(8)?;
            let end = body.le(8)?;
            if first >= end {
                return Err(Malformed("it has an empty GTID range"));
            }
            set.insert_range(source, tag, first, end - 1);
        }
    }
    Ok(set)
}

/// A set as `COM_BINLOG_DUMP_GTID` takes it.
pub fn encode_gtid_set(set: &GtidSet) -> Vec<u8> {
    let tagged = set.mysql_ranges().any(|(_, tag, _)| !tag.is_empty());
    let count = set.mysql_ranges().count() as u64;
    let mut out = (if tagged { TAGGED | count << 8 } else { count }).to_le_bytes().to_vec();
    for (source, tag, ranges) in set.mysql_ranges() {
        out.extend(source.as_bytes());
        if tagged {
            out.push((tag.len() as u8) << 1);
            out.extend(tag.as_bytes());
        }
        out.extend((ranges.len() as u64).to_le_bytes());
        for (first, last) in ranges {
            out.extend(first.to_le_bytes());
            out.extend(last.saturating_add(1).to_le_bytes());
        }
    }
    out
}

/// MariaDB lists each domain's last transaction after the domain's others.
pub(super) fn decode_gtid_list(mut body: Reader<'_>) -> Parsed<GtidSet> {
    let mut set = GtidSet::default();
    for _ in 0..body.u32()? & 0x0fff_ffff {
        set.insert(&Gtid::MariaDb { domain: body.u32()?, server: body.u32()?, sequence: body.le(8)? });
    }
    Ok(set)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_survive_their_binary_form() {
        for ranges in ["1-9:20", "1-9:batch:4-5"] {
            let set: GtidSet = format!("3e45ab06-0025-11f2-a842-02fc00000001:{ranges}").parse().unwrap();
            assert_eq!(decode_gtid_set(Reader(&encode_gtid_set(&set))), Ok(set));
        }
    }
}
