//! Whether a server can go on from a checkpoint with nothing lost and nothing repeated.
//!
//! On the checkpoint's own server that takes its file, as it was, and no executed transaction that is in no file. On
//! another it takes every published GTID. A GTID can be given out twice, after a reset or a restore, so the last one
//! must also stand for the same transaction.

use tailrace_model::{Code, Error, Gtid, GtidSet, Position, Result};
use tailrace_mysql::{Dump, DumpFrom};
use tailrace_state::{Resume, Stamp, Witness};

use crate::scan::scan;
use crate::source::Source;
use crate::transaction::Step;

pub(crate) enum Verdict {
    /// With the checkpoint in the form that holds on this server. `is_proven` is false if its GTIDs could stand for
    /// other transactions there.
    Fits {
        resume: Box<Resume>,
        is_proven: bool,
    },
    /// The binlog lacks transactions that come next.
    Gap(Error),
    /// The server has gone back, and written another history.
    Rewound(Error),
    /// It has only the earlier part of what was published.
    Behind(Error),
    Foreign(Error),
}

impl Verdict {
    pub fn into_result(self) -> Result<Resume> {
        match self {
            Self::Fits { resume, .. } => Ok(*resume),
            Self::Gap(error) | Self::Rewound(error) | Self::Behind(error) | Self::Foreign(error) => {
                Err(error)
            }
        }
    }
}

pub(crate) fn file_created(source: &Source, file: &str) -> Result<u32> {
    let mut dump = Dump::open(&source.server, DumpFrom::Position(&Position::start_of(file)), &source.folder)?;
    Ok(dump.next_batch()?.file_created)
}

/// The error for transactions that a server has executed, and has in no binlog file.
pub(crate) fn hole(source: &Source, missing: &GtidSet) -> Error {
    source.server.gap(format_args!("it has executed {missing}, and its binlog has a hole in their place"))
}

pub(crate) fn judge(source: &mut Source, resume: &Resume) -> Result<Verdict> {
    let server = source.server.clone();
    let has_gtids = server.has_gtids && (!resume.gtids.is_empty() || resume.server.is_empty());
    if server.has_id(&resume.server) {
        return on_own_server(source, resume, has_gtids);
    }
    if !has_gtids {
        let cause = format!(
            "the position {} belongs to the server {}, this one is {}, and without GTIDs a position means nothing on \
             another",
            resume.position, resume.server, server.id
        );
        let fix = "point `source.url` at the first server, or run `tailrace state reset`; gtid_mode=ON allows failover";
        let what = format!("{} is not the server of the checkpoint", server.host);
        return Ok(Verdict::Foreign(Error::new(Code::ServerMismatch, what).cause(cause).fix(fix)));
    }
    let has_read_one =
        resume.witness.as_ref().is_some_and(|witness| !matches!(witness.stamp, Stamp::NotAfter(_)));
    if server.shares_gtids_with(&resume.server) && !has_read_one && !has_file_of(source, resume)? {
        let error = Error::new(
            Code::ServerMismatch,
            format!("{} is not the server of the checkpoint", server.host),
        )
        .cause("it has the same server_id, and no transaction has been read that would show the same history")
        .fix(
            "point `source.url` at the first server; if this one replaces it, run `tailrace verify --repair`",
        );
        return Ok(Verdict::Behind(error));
    }
    let verdict = by_history(source, resume)?;
    let Some(needed) = resume.needed.clone().filter(|_| resume.partial.is_none()) else { return Ok(verdict) };
    if !matches!(verdict, Verdict::Behind(_) | Verdict::Rewound(_)) {
        return Ok(verdict);
    }
    // What it lacks may have touched no captured table. It is read from the last transaction that did.
    let mut gtids = needed.gtids;
    gtids.extend(&resume.gtids.common(&server.purged(&mut source.connection)?));
    let earlier =
        by_history(source, &Resume { gtids, witness: needed.witness, needed: None, ..resume.clone() })?;
    Ok(if matches!(earlier, Verdict::Fits { .. }) { earlier } else { verdict })
}

/// Whether a MariaDB has the checkpoint's very file, as when its data has moved to another host.
fn has_file_of(source: &mut Source, resume: &Resume) -> Result<bool> {
    let (server, position) = (source.server.clone(), &resume.position);
    Ok(server.files(&mut source.connection)?.iter().any(|end| end.file == position.file && end >= position)
        && file_created(source, &position.file)? == resume.file_created
        && server.gtids_at(&mut source.connection, position).is_ok_and(|gtids| gtids == resume.gtids))
}

fn on_own_server(source: &mut Source, resume: &Resume, has_gtids: bool) -> Result<Verdict> {
    let (server, position) = (source.server.clone(), &resume.position);
    let files = server.files(&mut source.connection)?;
    let reset = |sign: &str| {
        Ok(Verdict::Rewound(
            server.gap(format_args!("the binlog was reset: the checkpoint is at {position}, {sign}")),
        ))
    };
    if let Some(end) = files.iter().find(|end| end.file == position.file) {
        if end.offset < position.offset {
            return reset(&format!("past the end, {end}"));
        }
        if resume.file_created != 0 && file_created(source, &position.file)? != resume.file_created {
            return reset("in an older file of that name");
        }
        let mut missing = resume.hole.clone();
        if server.has_gtids && !resume.gtids_are_partial {
            missing.extend(&server.purged(&mut source.connection)?.minus(&resume.gtids));
        }
        if !missing.is_empty() {
            return Ok(Verdict::Gap(hole(source, &missing)));
        }
        let resume = Resume { server: server.id.clone(), ..resume.clone() };
        return Ok(Verdict::Fits { resume: Box::new(resume), is_proven: true });
    }
    let Some(oldest) = files.first().filter(|oldest| *oldest > position) else {
        return reset("in a file that the server has not written yet");
    };
    let oldest = Position::start_of(&oldest.file);
    if !has_gtids {
        return Ok(Verdict::Gap(
            server.gap(format_args!("everything from {position} up to {oldest} has been purged")),
        ));
    }
    // All that was published lay before the checkpoint, and so went with its file.
    let gone = match server.dialect.mariadb {
        true => server.gtids_at(&mut source.connection, &oldest)?,
        false => server.purged(&mut source.connection)?,
    };
    let reused = resume.gtids.minus(&gone);
    if !reused.is_empty() {
        return reset(&format!("in a file that is gone, and the files after it begin before {reused}"));
    }
    by_history(source, resume)
}

fn by_history(source: &mut Source, resume: &Resume) -> Result<Verdict> {
    let (server, mut published) = (source.server.clone(), resume.gtids.clone());
    if let Some(Ok(begun)) = resume.partial.as_ref().map(|partial| partial.transaction.parse::<GtidSet>()) {
        published.extend(&begun);
    }
    let executed = server.executed(&mut source.connection)?;
    let lacking = published.minus(&executed);
    if !lacking.is_empty() {
        let error = server.lacks(&lacking);
        return Ok(if published.is_related_to(&executed) {
            Verdict::Behind(error)
        } else {
            Verdict::Foreign(error)
        });
    }
    let mut is_proven = false;
    if let Some(witness) = &resume.witness {
        match has_witness(source, &resume.gtids, witness)? {
            Some(false) => return Ok(Verdict::Rewound(reused(source, &witness.gtid))),
            found => is_proven = found.is_some(),
        }
    }
    match by_gtids(source, resume.clone()) {
        Ok(resume) => Ok(Verdict::Fits { resume: Box::new(resume), is_proven }),
        Err(error) if error.code() == Code::BinlogPurged => Ok(Verdict::Gap(error)),
        Err(error) if error.code() == Code::ServerMismatch => Ok(Verdict::Behind(error)),
        Err(error) => Err(error),
    }
}

fn reused(source: &Source, gtid: &Gtid) -> Error {
    source.server.gap(format_args!(
        "GTIDs were given out twice, as after a reset or a restore: its {gtid} is not the transaction that was read"
    ))
}

/// Whether the server's transaction under the witness's GTID is the same one. `None` if it can't show that.
fn has_witness(source: &mut Source, gtids: &GtidSet, witness: &Witness) -> Result<Option<bool>> {
    let (head, mut found, mut only) = (source.head()?, None, GtidSet::default());
    only.insert(&witness.gtid);
    let scanned = scan(source, (DumpFrom::After(&gtids.before(&witness.gtid)), &head), false, |step| {
        let Step::Transaction(transaction) = step else { return Ok(true) };
        // MariaDB's sets go by the sequence number, whichever server wrote it.
        let is_it = transaction.gtid.as_ref().is_some_and(|gtid| only.contains(gtid));
        if is_it && transaction.gtid.as_ref() == Some(&witness.gtid) {
            found = transaction.fits(witness.stamp);
        }
        Ok(!is_it)
    });
    match scanned {
        Err(error) if matches!(error.code(), Code::BinlogPurged | Code::ServerMismatch) => Ok(None),
        other => other.map(|()| found),
    }
}

/// A witness for a start that has read no transaction: the server's own last one, which has committed by now.
pub(super) fn first_witness(source: &mut Source, gtids: &GtidSet) -> Result<Option<Witness>> {
    let server = source.server.clone();
    let is_own = |gtid: &Gtid| match gtid {
        Gtid::MySql { source, .. } => source.to_string() == server.id,
        Gtid::MariaDb { server: id, .. } => id.to_string() == server.variable("server_id"),
    };
    let Some(gtid) = gtids.latest().find(is_own) else { return Ok(None) };
    Ok(Some(Witness { gtid, stamp: Stamp::NotAfter(server.now(&mut source.connection)?) }))
}

/// The checkpoint with no file position, if the server has every transaction that comes next.
pub(super) fn by_gtids(source: &mut Source, resume: Resume) -> Result<Resume> {
    let missing = source.server.purged(&mut source.connection)?.minus(&resume.gtids);
    if !missing.is_empty() {
        return Err(source.server.gap(format_args!("the transactions {missing} have been purged")));
    }
    // MariaDB says so only when asked for them.
    Dump::open(&source.server, DumpFrom::After(&resume.gtids), &source.folder)?.next_batch().map_err(
        |error| if error.is_retryable() { error } else { error.at(format_args!("after {}", resume.gtids)) },
    )?;
    let (position, hole) = (Position::start_of(""), GtidSet::default());
    Ok(Resume { server: String::new(), position, file_created: 0, hole, ..resume })
}
