//! Chooses the server that a pipeline goes on with.

use tailrace_model::{Code, Error, Result};
use tailrace_state::Resume;

use crate::log::{Verdict, judge};
use crate::source::Source;

/// How the pipeline stands on the chosen server.
pub enum Footing {
    /// It has no checkpoint.
    First,
    Resumes(Box<Resume>),
    /// Changes are lost between the checkpoint and this server's binlog.
    Gap(Error),
}

/// Which servers will do if none can go on from the checkpoint.
#[derive(Clone, Copy, PartialEq)]
pub enum Gaps {
    None,
    /// One that has lost binlog, once every host has answered. A snapshot makes up for that.
    Purged,
    /// Any that shares the checkpoint's history. A repair makes up for the rest.
    Any,
}

/// Why no host can serve.
pub struct NoHost {
    pub error: Error,
    /// Some host did not answer, and may do better.
    pub may_pass: bool,
}

fn examine<S: Source>(source: &mut S, resume: Option<&Resume>) -> Result<Option<Verdict>> {
    let mut problems = source.unmet_requirements()?.into_iter();
    if let Some(first) = problems.next() {
        problems.for_each(|problem| problem.log());
        return Err(first);
    }
    resume.map(|resume| judge(source, resume)).transpose()
}

/// The first host that can go on from `resume`. `hosts` gives each one's name, and connects to it.
pub fn choose_host<S: Source>(
    hosts: impl ExactSizeIterator<Item = (String, Result<S>)>,
    resume: Option<&Resume>,
    gaps: Gaps,
) -> Result<(S, Footing), NoHost> {
    let has_choice = hosts.len() > 1;
    let mut errors = Vec::new();
    let mut with_gap = None;
    let mut unproven = None;
    let mut rewound = None;
    for (host, connected) in hosts {
        let error = match connected.and_then(|mut source| Ok((examine(&mut source, resume)?, source))) {
            Err(error) if error.code() == Code::Interrupted => return Err(NoHost { error, may_pass: false }),
            Ok((None, source)) => return Ok((source, Footing::First)),
            Ok((Some(Verdict::Fits { resume, is_proven: true }), source)) => {
                return Ok((source, Footing::Resumes(resume)));
            }
            Ok((Some(Verdict::Fits { resume, .. }), source)) => {
                unproven.get_or_insert((source, Footing::Resumes(resume)));
                continue;
            }
            Ok((Some(Verdict::Behind(error)), _)) if gaps != Gaps::Any => error,
            Ok((Some(Verdict::Rewound(error)), source)) => {
                if resume.is_some_and(|resume| source.context().server.has_id(&resume.server)) {
                    rewound = Some(error.clone());
                }
                with_gap.get_or_insert((source, Footing::Gap(error.clone())));
                error
            }
            Ok((Some(Verdict::Gap(error) | Verdict::Behind(error)), source)) => {
                with_gap.get_or_insert((source, Footing::Gap(error.clone())));
                error
            }
            Ok((Some(Verdict::Foreign(error)), _)) | Err(error) => error,
        };
        if has_choice {
            tracing::warn!("cannot use {host}: {}", error.summary());
        }
        errors.push(error);
    }
    // Once the checkpoint's own server has gone back, its GTIDs may mean anything on the servers that follow it.
    if let (Some(unproven), None) = (unproven, &rewound) {
        return Ok(unproven);
    }
    let may_pass = errors.iter().any(Error::is_passing);
    if let Some(with_gap) = with_gap
        && (gaps == Gaps::Any || gaps == Gaps::Purged && !errors.iter().any(Error::is_retryable))
    {
        return Ok(with_gap);
    }
    let error =
        rewound.or_else(|| errors.into_iter().min_by_key(|error| (error.is_retryable(), error.is_passing())));
    Err(NoHost {
        error: error.unwrap_or_else(|| Error::new(Code::Config, "`source.url` names no host")),
        may_pass,
    })
}
