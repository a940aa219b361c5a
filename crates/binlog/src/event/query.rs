//! A logged statement, and the settings of the session that ran it.

use std::borrow::Cow;

use super::header::Header;
use crate::reader::{Parsed, Reader, inflate, utf8};

#[derive(Debug)]
pub struct Query<'a> {
    pub thread: u32,
    /// What the statement returned on the server; not 0 if it was logged after failing part way.
    pub error_code: u16,
    /// The session's default database, or empty.
    pub db: &'a str,
    /// In the client's character set.
    pub sql: Cow<'a, [u8]>,
    /// It used a temporary table, or something else of its own session.
    pub is_session_bound: bool,
    status: &'a [u8],
}

/// The settings that change what a statement means. Collations are given by id.
#[derive(Clone, Debug, Default)]
pub struct Session {
    pub sql_mode: u64,
    pub client_collation: Option<u32>,
    pub server_collation: Option<u32>,
    pub utf8mb4_collation: Option<u32>,
    pub explicit_timestamps: Option<bool>,
    /// MariaDB can log an ALTER when it starts and again when it ends. This is the first of the two, or
    /// the second of one that failed.
    pub unfinished_alter: bool,
    /// The databases of all the tables that it opened, through triggers and functions too. MySQL lists them
    /// unless they are many, or a foreign key leads to them.
    pub databases: Option<Vec<String>>,
}

impl<'a> Query<'a> {
    #[inline]
    pub(super) fn parse(
        header: &Header,
        mut body: Reader<'a>,
        extra_header: usize,
        compressed: bool,
    ) -> Parsed<Self> {
        let thread = body.u32()?;
        body.take(4)?;
        let db_length = body.u8()?;
        let error_code = body.le(2)? as u16;
        let status_length = body.le(2)?;
        body.take(extra_header)?;
        let status = body.take(status_length as usize)?;
        let db = utf8(body.take(db_length.into())?)?;
        body.take(1)?;
        let sql = if compressed { Cow::Owned(inflate(body.0)?) } else { Cow::Borrowed(body.0) };
        Ok(Self { thread, error_code, db, sql, is_session_bound: header.flags & 0x4 != 0, status })
    }

    pub fn session(&self, mariadb: bool) -> Parsed<Session> {
        let mut session = Session::default();
        let mut status = Reader(self.status);
        while !status.is_empty() {
            let skip = match status.u8()? {
                0 if mariadb => {
                    session.explicit_timestamps = Some(status.u32()? & 1 << 24 != 0);
                    0
                }
                1 => {
                    session.sql_mode = status.le(8)?;
                    0
                }
                4 => {
                    session.client_collation = Some(status.le(2)? as u32);
                    status.take(2)?;
                    session.server_collation = Some(status.le(2)? as u32);
                    0
                }
                16 => {
                    session.explicit_timestamps = Some(status.u8()? != 0);
                    0
                }
                18 => {
                    session.utf8mb4_collation = Some(status.le(2)? as u32);
                    0
                }
                130 => {
                    session.unfinished_alter = status.u8()? & (2 | 8) != 0;
                    break;
                }
                12 => {
                    let count = status.u8()?;
                    if count != 254 {
                        let mut name = || {
                            let length =
                                status.0.iter().position(|&byte| byte == 0).unwrap_or(status.0.len());
                            Ok(String::from_utf8_lossy(&status.take(length + 1)?[..length]).into_owned())
                        };
                        session.databases = Some((0..count).map(|_| name()).collect::<Parsed<_>>()?);
                    }
                    0
                }
                11 => {
                    status.prefixed(1)?;
                    status.u8()?.into()
                }
                2 => usize::from(status.u8()?) + 1,
                5 | 6 => status.u8()?.into(),
                131 => usize::from(status.u8()?) * 4,
                19 | 20 => 1,
                7 | 8 => 2,
                13 | 128 => 3,
                0 | 3 | 10 => 4,
                9 | 17 | 129 => 8,
                // Newer codes come last, and their length is not known.
                _ => break,
            };
            status.take(skip)?;
        }
        Ok(session)
    }
}
