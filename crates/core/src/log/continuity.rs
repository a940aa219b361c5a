//! Whether a server can go on from a checkpoint with nothing lost and nothing repeated.
//!
//! On the checkpoint's own server that takes its file, as it was, and no executed transaction that is in no file. On
//! another it takes every published GTID. A GTID can be given out twice, after a reset or a restore, so the last one
//! must also stand for the same transaction.

use std::time::Duration;

use tailrace_binlog::DumpFrom;
use tailrace_model::{Code, Error, Gtid, GtidSet, Position, Result};
use tailrace_state::{CommitTime, Resume, Witness};

use super::scan::Scan;
use crate::source::Source;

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

/// The checkpoint in the form that holds on this server.
pub fn check_resume(source: &mut dyn Source, resume: &Resume) -> Result<Resume> {
    match judge(source, resume)? {
        Verdict::Fits { resume, .. } => Ok(*resume),
        Verdict::Gap(error) | Verdict::Rewound(error) | Verdict::Behind(error) | Verdict::Foreign(error) => {
            Err(error)
        }
    }
}

pub(crate) fn judge(source: &mut dyn Source, resume: &Resume) -> Result<Verdict> {
    let context = source.context().clone();
    let server = &context.server;
    let has_gtids = server.has_gtids && (!resume.gtids.is_empty() || resume.is_by_gtids());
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
        resume.witness.as_ref().is_some_and(|witness| !matches!(witness.stamp, CommitTime::NotAfter(_)));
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
    let Some(needed) = resume.needed.clone() else { return Ok(verdict) };
    if resume.partial.is_some() || !matches!(verdict, Verdict::Behind(_) | Verdict::Rewound(_)) {
        return Ok(verdict);
    }
    // What it lacks may have touched no captured table. It is read from the last transaction that did.
    let mut gtids = needed.gtids;
    gtids.extend(&resume.gtids.common(&source.purged()?));
    let earlier =
        by_history(source, &Resume { gtids, witness: needed.witness, needed: None, ..resume.clone() })?;
    Ok(if matches!(earlier, Verdict::Fits { .. }) { earlier } else { verdict })
}

/// Whether a MariaDB has the checkpoint's very file, as when its data has moved to another host.
fn has_file_of(source: &mut dyn Source, resume: &Resume) -> Result<bool> {
    let position = &resume.position;
    Ok(source.files()?.iter().any(|end| end.file == position.file && end >= position)
        && source.file_created(&position.file)? == resume.file_created
        && source.gtids_at(position).is_ok_and(|gtids| gtids == resume.gtids))
}

fn on_own_server(source: &mut dyn Source, resume: &Resume, has_gtids: bool) -> Result<Verdict> {
    let context = source.context().clone();
    let server = &context.server;
    let position = &resume.position;
    let files = source.files()?;
    let reset = |sign: &str| {
        Ok(Verdict::Rewound(
            server.gap(format_args!("the binlog was reset: the checkpoint is at {position}, {sign}")),
        ))
    };
    if let Some(end) = files.iter().find(|end| end.file == position.file) {
        if end.offset < position.offset {
            return reset(&format!("past the end, {end}"));
        }
        if resume.file_created != 0 && source.file_created(&position.file)? != resume.file_created {
            return reset("in an older file of that name");
        }
        let mut missing = resume.hole.clone();
        if server.has_gtids && !resume.gtids_are_partial {
            missing.extend(&source.purged()?.minus(&resume.gtids));
        }
        if !missing.is_empty() {
            return Ok(Verdict::Gap(server.hole(&missing)));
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
        true => source.gtids_at(&oldest)?,
        false => source.purged()?,
    };
    let reused = resume.gtids.minus(&gone);
    if !reused.is_empty() {
        return reset(&format!("in a file that is gone, and the files after it begin before {reused}"));
    }
    by_history(source, resume)
}

/// A server sends a transaction before it counts it as executed. With semi-synchronous replication, ten seconds can lie
/// between the two.
fn executed_once_committed(source: &mut dyn Source, published: &GtidSet) -> Result<GtidSet> {
    let deadline = source.context().now() + Duration::from_secs(15);
    loop {
        let is_committing = !source.context().server.dialect.mariadb && source.is_committing()?;
        let executed = source.executed()?;
        if !is_committing || published.minus(&executed).is_empty() || source.context().now() > deadline {
            return Ok(executed);
        }
        source.sleep(Duration::from_millis(50))?;
    }
}

fn by_history(source: &mut dyn Source, resume: &Resume) -> Result<Verdict> {
    let context = source.context().clone();
    let server = &context.server;
    let mut published = resume.gtids.clone();
    if let Some(Ok(begun)) = resume.partial.as_ref().map(|partial| partial.transaction.parse::<GtidSet>()) {
        published.extend(&begun);
    }
    let executed = executed_once_committed(source, &published)?;
    let lacking = published.minus(&executed);
    if !lacking.is_empty() {
        let error = Error::server_behind(&server.host, format_args!("it has not executed {lacking}"));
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

fn reused(source: &dyn Source, gtid: &Gtid) -> Error {
    source.context().server.gap(format_args!(
        "GTIDs were given out twice, as after a reset or a restore: its {gtid} is not the transaction that was read"
    ))
}

/// Whether the server's transaction under the witness's GTID is the same one. `None` if it can't show that.
fn has_witness(source: &mut dyn Source, gtids: &GtidSet, witness: &Witness) -> Result<Option<bool>> {
    let mut only = GtidSet::default();
    only.insert(&witness.gtid);
    let mut find = || {
        let head = source.head()?;
        let mut scan = Scan::open(source, DumpFrom::After(&gtids.before(&witness.gtid)), &head, false)?;
        while let Some(transaction) = scan.next_transaction(source)? {
            // MariaDB's sets go by the sequence number, whichever server wrote it.
            match &transaction.gtid {
                Some(gtid) if *gtid == witness.gtid => return Ok(transaction.fits(witness.stamp)),
                Some(gtid) if only.contains(gtid) => break,
                _ => {}
            }
        }
        Ok::<_, Error>(None)
    };
    match find() {
        Err(error) if matches!(error.code(), Code::BinlogPurged | Code::ServerMismatch) => Ok(None),
        other => other,
    }
}

/// A witness for a start that has read no transaction: the server's own last one, which has committed by now.
pub(crate) fn first_witness(source: &mut dyn Source, gtids: &GtidSet) -> Result<Option<Witness>> {
    let context = source.context().clone();
    let server = &context.server;
    let is_own = |gtid: &Gtid| match gtid {
        Gtid::MySql { source, .. } => source.to_string() == server.id,
        Gtid::MariaDb { server: id, .. } => id.to_string() == server.server_id,
    };
    let Some(gtid) = gtids.latest().find(is_own) else { return Ok(None) };
    Ok(Some(Witness { gtid, stamp: CommitTime::NotAfter(source.server_time()?) }))
}

/// The checkpoint with no file position, if the server has every transaction that comes next.
pub(crate) fn by_gtids(source: &mut dyn Source, resume: Resume) -> Result<Resume> {
    let missing = source.purged()?.minus(&resume.gtids);
    if !missing.is_empty() {
        return Err(source.context().server.gap(format_args!("the transactions {missing} have been purged")));
    }
    // MariaDB says so only when asked for them.
    source.dump(DumpFrom::After(&resume.gtids))?(None).map_err(|error| {
        if error.is_retryable() { error } else { error.at(format_args!("after {}", resume.gtids)) }
    })?;
    Ok(Resume {
        server: String::new(),
        position: Position::start_of(""),
        file_created: 0,
        hole: GtidSet::default(),
        ..resume
    })
}
