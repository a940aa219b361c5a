//! Whether a server can go on from a checkpoint with nothing lost and nothing repeated.

use tailrace_model::{Code, Error, GtidSet, Position, Result};
use tailrace_mysql::{Dump, DumpFrom};
use tailrace_state::Resume;

use crate::source::Source;

pub(crate) fn file_created(source: &Source, file: &str) -> Result<u32> {
    let mut dump = Dump::open(&source.server, DumpFrom::Position(&Position::start_of(file)), &source.folder)?;
    Ok(dump.next_batch()?.file_created)
}

/// The checkpoint in the form that holds on this server.
pub(crate) fn check(source: &mut Source, resume: &Resume) -> Result<Resume> {
    let server = source.server.clone();
    let has_gtids = server.has_gtids && (!resume.gtids.is_empty() || resume.server.is_empty());
    let position = &resume.position;
    if resume.server == server.id {
        let files = server.files(&mut source.connection)?;
        let reset = |sign: &str| {
            server.gap(format_args!("the binlog was reset: the checkpoint is at {position}, {sign}"))
        };
        match (files.iter().find(|end| end.file == position.file), files.first()) {
            (Some(end), _) if end.offset < position.offset => {
                return Err(reset(&format!("past the end, {end}")));
            }
            (Some(_), _)
                if resume.file_created != 0
                    && file_created(source, &position.file)? != resume.file_created =>
            {
                return Err(reset("in an older file of that name"));
            }
            (Some(_), _) => return Ok(resume.clone()),
            (None, Some(oldest)) if oldest > position && has_gtids => {}
            (None, Some(oldest)) if oldest > position => {
                let oldest = Position::start_of(&oldest.file);
                return Err(
                    server.gap(format_args!("everything from {position} up to {oldest} has been purged"))
                );
            }
            (None, _) => return Err(reset("in a file that the server has not written yet")),
        }
    } else if !has_gtids {
        return Err(Error::new(Code::ServerMismatch, format!("{} is not the server of the checkpoint", server.host))
            .cause(format_args!(
                "the position {position} belongs to the server {}, this one is {}, and without GTIDs a position \
                 means nothing on another",
                resume.server, server.id
            ))
            .fix("point `source.url` at the first server, or run `tailrace state reset`; gtid_mode=ON allows failover"));
    }
    let mut published = resume.gtids.clone();
    if let Some(Ok(begun)) = resume.partial.as_ref().map(|partial| partial.transaction.parse::<GtidSet>()) {
        published.extend(&begun);
    }
    let lacking = published.minus(&server.executed(&mut source.connection)?);
    if !lacking.is_empty() {
        let what = format!("{} lacks transactions that have been published", server.host);
        return Err(Error::new(Code::ServerMismatch, what).cause(format_args!("it has not executed {lacking}")).fix(
            "let it catch up, or point `source.url` at a server that has them; if they are lost for good, run \
             `tailrace state reset`",
        ));
    }
    by_gtids(source, resume.clone())
}

/// The checkpoint with no file position, if the server has every transaction that comes next.
pub(super) fn by_gtids(source: &mut Source, resume: Resume) -> Result<Resume> {
    let missing = source.server.purged(&mut source.connection)?.minus(&resume.gtids);
    if !missing.is_empty() {
        return Err(source.server.gap(format_args!("the transactions {missing} have been purged")));
    }
    // MariaDB says so only when asked for them.
    Dump::open(&source.server, DumpFrom::After(&resume.gtids), &source.folder)?.next_batch().map_err(
        |error| {
            if error.code() == Code::BinlogPurged {
                error.at(format_args!("after {}", resume.gtids))
            } else {
                error
            }
        },
    )?;
    Ok(Resume { server: String::new(), position: Position::start_of(""), file_created: 0, ..resume })
}
