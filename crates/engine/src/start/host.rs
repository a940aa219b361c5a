//! Chooses the server that a pipeline goes on with.

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_mysql::Host;
use tailrace_state::Resume;

use super::resume::{Verdict, judge};
use crate::source::Source;
use crate::{OnPurged, Settings};

/// How the pipeline stands on the chosen server.
pub(crate) enum Footing {
    /// It has no checkpoint.
    First,
    Resumes(Box<Resume>),
    /// Changes are lost between the checkpoint and this server's binlog.
    Gap(Error),
}

/// Which servers will do if none can go on from the checkpoint.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gaps {
    /// As `source.on_purged` says.
    AsConfigured,
    /// Any that shares the checkpoint's history: a repair makes up for the rest.
    Repaired,
}

/// Why no host can serve.
pub(crate) struct NoHost {
    pub error: Error,
    /// Some host did not answer, and may do better.
    pub may_pass: bool,
}

fn connect(settings: &Settings, host: &Host, stop: &Stop) -> Result<Source> {
    let mut source = Source::connect(settings, host, stop)?;
    let mut problems = source.problems()?.into_iter();
    let first = problems.next();
    problems.for_each(|problem| crate::log_error(&problem));
    first.map_or(Ok(source), Err)
}

/// The first host that answers and has the settings and grants.
pub(crate) fn any_host(settings: &Settings) -> Result<Source> {
    let chosen = choose_host(settings, None, Gaps::AsConfigured, &Stop::default());
    chosen.map(|(source, _)| source).map_err(|none| none.error)
}

/// The first host that can go on from `resume`.
pub(crate) fn choose_host(
    settings: &Settings,
    resume: Option<&Resume>,
    gaps: Gaps,
    stop: &Stop,
) -> Result<(Source, Footing), NoHost> {
    let (mut errors, mut with_gap, mut unproven, mut rewound) = (Vec::new(), None, None, None);
    for host in &settings.endpoint.hosts {
        let judged = connect(settings, host, stop).and_then(|mut source| {
            Ok((resume.map(|resume| judge(&mut source, resume)).transpose()?, source))
        });
        let error = match judged {
            Ok((None, source)) => return Ok((source, Footing::First)),
            Ok((Some(Verdict::Fits { resume, is_proven: true }), source)) => {
                return Ok((source, Footing::Resumes(resume)));
            }
            Ok((Some(Verdict::Fits { resume, .. }), source)) => {
                unproven.get_or_insert((source, Footing::Resumes(resume)));
                continue;
            }
            Ok((Some(Verdict::Behind(error)), _)) if gaps == Gaps::AsConfigured => error,
            Ok((Some(Verdict::Rewound(error)), source)) => {
                if resume.is_some_and(|resume| source.server.has_id(&resume.server)) {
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
        if settings.endpoint.hosts.len() > 1 {
            tracing::warn!("cannot use {host}: {}", error.summary());
        }
        errors.push(error);
    }
    // Once the checkpoint's own server has gone back, its GTIDs may mean anything on the servers that follow it.
    if let Some(unproven) = unproven.filter(|_| rewound.is_none()) {
        return Ok(unproven);
    }
    let may_pass = errors.iter().any(Error::is_retryable);
    let passes_gaps = gaps == Gaps::Repaired || settings.on_purged == OnPurged::Snapshot && !may_pass;
    if let Some(with_gap) = with_gap.filter(|_| passes_gaps) {
        return Ok(with_gap);
    }
    let error = rewound.or_else(|| errors.into_iter().min_by_key(Error::is_retryable));
    Err(NoHost {
        error: error.unwrap_or_else(|| Error::new(Code::Config, "`source.url` names no host")),
        may_pass,
    })
}
