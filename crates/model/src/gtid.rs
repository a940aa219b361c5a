//! Global transaction ids of MySQL (tagged or not) and MariaDB, and sets of them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gtid {
    MySql { source: Uuid, tag: String, number: u64 },
    MariaDb { domain: u32, server: u32, sequence: u64 },
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql { source, tag, number } if tag.is_empty() => write!(f, "{source}:{number}"),
            Self::MySql { source, tag, number } => write!(f, "{source}:{tag}:{number}"),
            Self::MariaDb { domain, server, sequence } => write!(f, "{domain}-{server}-{sequence}"),
        }
    }
}

/// Inclusive ranges: sorted, and neither overlapping nor adjacent.
type Ranges = Vec<(u64, u64)>;

/// The transactions that a server has executed. Sets are only partly ordered, so there is no `Ord`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet {
    mysql: BTreeMap<(Uuid, String), Ranges>,
    /// The server and sequence number of each domain's last transaction.
    mariadb: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.mysql.is_empty() && self.mariadb.is_empty()
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MySql { source, tag, number } => self.insert_range(*source, tag, *number, *number),
            Gtid::MariaDb { domain, server, sequence } => {
                self.mariadb.insert(*domain, (*server, *sequence));
            }
        }
    }

    pub fn insert_range(&mut self, source: Uuid, tag: &str, first: u64, last: u64) {
        // Nearly every transaction takes this way. The search is for the UUID just below, since one for the source itself
        // would compare two empty tags, which is slow in glibc.
        let below = (Uuid::from_u128(source.as_u128().saturating_sub(1)), String::new());
        if tag.is_empty()
            && let Some(((own, own_tag), ranges)) = self.mysql.range_mut(below..).next()
            && *own == source
            && own_tag.is_empty()
            && let Some((_, end)) = ranges.last_mut().filter(|(_, end)| end.checked_add(1) == Some(first))
        {
            return *end = last;
        }
        let ranges = self.mysql.entry((source, tag.to_owned())).or_default();
        let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        if from < to {
            ranges[from] = (first.min(ranges[from].0), last.max(ranges[to - 1].1));
            ranges.drain(from + 1..to);
        } else {
            ranges.insert(from, (first, last));
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (source, tag, ranges) in other.mysql_ranges() {
            for &(first, last) in ranges {
                self.insert_range(source, tag, first, last);
            }
        }
        self.mariadb.extend(&other.mariadb);
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::MySql { source, tag, number } => {
                self.mysql.get(&(*source, tag.clone())).is_some_and(|ranges| {
                    let at = ranges.partition_point(|range| range.1 < *number);
                    ranges.get(at).is_some_and(|range| range.0 <= *number)
                })
            }
            Gtid::MariaDb { domain, sequence, .. } => {
                self.mariadb.get(domain).is_some_and(|last| last.1 >= *sequence)
            }
        }
    }

    /// The transactions that are in this set and not in `other`.
    #[must_use]
    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (key, ranges) in &self.mysql {
            let holes = other.mysql.get(key).map_or(&[][..], Vec::as_slice);
            for &(first, last) in ranges {
                let mut next = Some(first);
                for hole in holes.iter().filter(|hole| hole.1 >= first && hole.0 <= last) {
                    if let Some(next) = next.filter(|next| *next < hole.0) {
                        rest.insert_range(key.0, &key.1, next, hole.0 - 1);
                    }
                    next = hole.1.checked_add(1);
                }
                if let Some(next) = next.filter(|next| *next <= last) {
                    rest.insert_range(key.0, &key.1, next, last);
                }
            }
        }
        for (domain, last) in &self.mariadb {
            if other.mariadb.get(domain).is_none_or(|theirs| theirs.1 < last.1) {
                rest.mariadb.insert(*domain, *last);
            }
        }
        rest
    }

    /// The transactions that are in both sets.
    #[must_use]
    pub fn common(&self, other: &Self) -> Self {
        self.minus(&self.minus(other))
    }

    /// Whether the two sets can stem from one history.
    pub fn is_related_to(&self, other: &Self) -> bool {
        self.mysql.keys().any(|key| other.mysql.contains_key(key))
            || self.mariadb.keys().any(|domain| other.mariadb.contains_key(domain))
    }

    /// The set from which a dump sends `gtid` again.
    #[must_use]
    pub fn before(&self, gtid: &Gtid) -> Self {
        let mut one = Self::default();
        one.insert(gtid);
        let mut rest = self.clone();
        match *gtid {
            Gtid::MySql { .. } => rest.mysql = self.minus(&one).mysql,
            Gtid::MariaDb { domain, sequence: ..=1, .. } => drop(rest.mariadb.remove(&domain)),
            Gtid::MariaDb { domain, server, sequence } => {
                _ = rest.mariadb.insert(domain, (server, sequence - 1));
            }
        }
        rest
    }

    /// The last transaction of each source, or of each of MariaDB's domains.
    pub fn latest(&self) -> impl Iterator<Item = Gtid> {
        let mysql = self.mysql_ranges().filter_map(|(source, tag, ranges)| {
            Some(Gtid::MySql { source, tag: tag.to_owned(), number: ranges.last()?.1 })
        });
        let mariadb = self.mariadb.iter().map(|(&domain, &(server, sequence))| Gtid::MariaDb {
            domain,
            server,
            sequence,
        });
        mysql.chain(mariadb)
    }

    /// Each source and tag with its inclusive ranges, in the server's order.
    pub fn mysql_ranges(&self) -> impl Iterator<Item = (Uuid, &str, &[(u64, u64)])> {
        self.mysql.iter().map(|((source, tag), ranges)| (*source, tag.as_str(), ranges.as_slice()))
    }

    fn parse_member(&mut self, text: &str) -> Option<()> {
        let Some((source, rest)) = text.split_once(':') else {
            let mut numbers = text.splitn(3, '-');
            let domain = numbers.next()?.parse().ok()?;
            self.mariadb.insert(domain, (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?));
            return Some(());
        };
        let source = source.parse().ok()?;
        let mut tag = String::new();
        let mut ends_in_range = false;
        for part in rest.split(':') {
            ends_in_range = part.starts_with(|c: char| c.is_ascii_digit());
            if ends_in_range {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let first = first.parse().ok()?;
                let last = last.parse().ok()?;
                (0 < first && first <= last && last < u64::MAX).then_some(())?;
                self.insert_range(source, &tag, first, last);
            } else {
                let legal = part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
                (legal && (1..=32).contains(&part.len())).then_some(())?;
                tag = part.to_ascii_lowercase();
            }
        }
        ends_in_range.then_some(())
    }
}

impl FromStr for GtidSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut set = Self::default();
        for member in text.split(',').map(str::trim).filter(|member| !member.is_empty()) {
            set.parse_member(member).ok_or_else(|| {
                format!("`{member}` is not a GTID set; write `uuid:1-100` for MySQL or `0-1-100` for MariaDB")
            })?;
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut previous = None;
        let mut separator = "";
        for (source, tag, ranges) in self.mysql_ranges() {
            if previous.replace(source) != Some(source) {
                write!(f, "{}{source}", std::mem::replace(&mut separator, ","))?;
            }
            if !tag.is_empty() {
                write!(f, ":{tag}")?;
            }
            for &(first, last) in ranges {
                if first == last { write!(f, ":{first}")? } else { write!(f, ":{first}-{last}")? }
            }
        }
        for (domain, (server, sequence)) in &self.mariadb {
            write!(f, "{}{domain}-{server}-{sequence}", std::mem::replace(&mut separator, ","))?;
        }
        Ok(())
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const A: &str = "3e45ab06-0025-11f2-a842-02fc00000001";

    #[test]
    fn reads_the_servers_own_text() {
        for text in [format!("{A}:1-9:11:batch:1-2"), "0-1-44,7-2-9".to_owned(), String::new()] {
            assert_eq!(text.parse::<GtidSet>().unwrap().to_string(), text);
        }
        assert_eq!(format!("{A}:3-4,\n{A}:1-2").parse::<GtidSet>().unwrap().to_string(), format!("{A}:1-4"));
        for bad in
            [format!("{A}:5-3"), format!("{A}:tag"), format!("{A}:0"), "x:1".to_owned(), "1-2".to_owned()]
        {
            assert!(bad.parse::<GtidSet>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_set_can_step_back_over_its_latest() {
        for (text, earlier) in [
            (format!("{A}:1-9"), format!("{A}:1-8")),
            ("0-7-5".into(), "0-7-4".into()),
            ("0-7-1".into(), "".into()),
        ] {
            let set: GtidSet = text.parse().unwrap();
            assert_eq!(set.before(&set.latest().next().unwrap()).to_string(), earlier);
        }
    }

    #[test]
    fn agrees_with_a_plain_set() {
        let source: Uuid = A.parse().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut draw = || {
            let (mut set, mut plain) = (GtidSet::default(), BTreeSet::new());
            for _ in 0..rng.usize(0..8) {
                let first = rng.u64(1..40);
                let last = first + rng.u64(0..6);
                set.insert_range(source, "", first, last);
                plain.extend(first..=last);
            }
            (set, plain)
        };
        for _ in 0..2000 {
            let ((a, plain_a), (b, plain_b)) = (draw(), draw());
            let rest = a.minus(&b);
            for number in 0..50 {
                let gtid = Gtid::MySql { source, tag: String::new(), number };
                assert_eq!(a.contains(&gtid), plain_a.contains(&number));
                assert_eq!(
                    a.common(&b).contains(&gtid),
                    plain_a.contains(&number) && plain_b.contains(&number)
                );
                assert_eq!(rest.contains(&gtid), plain_a.contains(&number) && !plain_b.contains(&number));
            }
            assert_eq!(rest.is_empty(), plain_a.is_subset(&plain_b));
        }
    }
}
