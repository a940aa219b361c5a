//! A password that is given, kept in a file, or printed by a command.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tailrace_model::text::{self, limit};
use tailrace_model::{Secret, Stop};

use crate::Unavailable;

const PATIENCE: Duration = Duration::from_secs(30);
const STOP_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum SecretSource {
    Given(Secret),
    File(PathBuf),
    Command { program: Secret, arguments: Vec<Secret>, folder: PathBuf },
}

impl Default for SecretSource {
    fn default() -> Self {
        Self::Given(Secret::default())
    }
}

/// Blank lines are no part of it, but spaces on its own line may be.
fn without_line_ends(text: &str) -> Secret {
    let (own, rest) = text.split_at(text.trim_end().len());
    Secret::new([own, rest.split(['\r', '\n']).next().unwrap_or_default()].concat())
}

impl SecretSource {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Given(secret) if secret.expose().is_empty())
    }

    pub fn read(&self) -> Result<Secret, Unavailable> {
        self.read_for(&[], &Stop::default())
    }

    /// A command gets `variables` in its environment.
    pub fn read_for(&self, variables: &[(&str, &str)], stop: &Stop) -> Result<Secret, Unavailable> {
        let text = match self {
            Self::Given(secret) => return Ok(secret.clone()),
            Self::File(path) => text::read(path, limit::SECRET)
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
            Self::Command { program, arguments, folder } => {
                let mut command = Command::new(program.expose());
                command.args(arguments.iter().map(Secret::expose)).envs(variables.iter().copied());
                output(command.current_dir(folder), stop)
                    .map_err(|reason| format!("the password command {reason}"))
            }
        };
        text.map(|text| without_line_ends(&text)).map_err(Unavailable::Refused)
    }
}

/// What a command prints. Its standard error is dropped, since that may quote a secret.
pub(crate) fn output(command: &mut Command, stop: &Stop) -> Result<String, String> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.map_err(|error| format!("cannot be started: {error}"))?;
    let pipe = child.stdout.take();
    let reader = std::thread::spawn(move || pipe.map(|pipe| text::read_from(pipe, limit::SECRET)));
    let began = Instant::now();
    while began.elapsed() < PATIENCE && stop.check(STOP_GRACE).is_ok() {
        match child.try_wait() {
            Ok(Some(status)) if !status.success() => {
                return Err(format!("has ended with {status}; run it by hand to see why"));
            }
            Ok(Some(_)) if reader.is_finished() => {
                let text = reader.join().ok().flatten().and_then(Result::ok);
                return text.filter(|text| !text.trim().is_empty()).ok_or("has printed no text".to_owned());
            }
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    drop(child.kill().and_then(|()| child.wait()));
    Err(format!("has not ended in {} s", began.elapsed().as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_each_time_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = SecretSource::File(file.path().to_owned());
        for (text, password) in [("a b", "a b"), ("\u{feff}c\r\n\r\n", "c"), ("d \n", "d ")] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(source.read().unwrap().expose(), password);
        }
    }

    #[test]
    fn a_command_that_fails_is_not_quoted() {
        let run = |script: &str| {
            let arguments = vec![Secret::new("-c"), Secret::new(script)];
            let source = SecretSource::Command { program: Secret::new("sh"), arguments, folder: ".".into() };
            let read = source.read_for(&[("WHO", "a; b")], &Stop::default());
            read.map_or_else(|reason| reason.to_string(), |secret| secret.expose().to_owned())
        };
        assert_eq!(run(r#"echo "$WHO""#), "a; b");
        let failed = run("echo hunter2; echo hunter2 >&2; exit 3");
        assert!(failed.contains("exit status: 3") && !failed.contains("hunter2"), "{failed}");
        assert!(run("true").contains("no text") && run("exec yes").starts_with("the password command"));
    }
}
