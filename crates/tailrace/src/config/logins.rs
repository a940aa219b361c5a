//! The keys that say how to reach MySQL and the registry, and how to log in there.

use std::path::{Path, PathBuf};

use tailrace_login::{Issuer, Oidc, SecretSource, Tokens, aws};
use tailrace_model::{Result, Secret};
use tailrace_mysql::{Endpoint, Password, TlsMode};
use tailrace_sink::{GroupOptions, RegistryLogin, RegistryOptions};
use toml::Value;

use super::checks::refuse;
use super::document::Document;
use super::file::{Config, Registry, Source};
use super::shards::Server;

/// The server, and its replica.
pub(super) fn endpoints(
    document: &Document<'_>,
    source: &Source,
    server: &Server<'_>,
    base: &Path,
) -> Result<(Endpoint, Option<Endpoint>)> {
    let (has_file, has_command) = (source.password_file.is_some(), source.password_command.is_some());
    let is_weak = source.tls.mode.is_some_and(|mode| mode < TlsMode::VerifyCa);
    let conflicts = [
        (has_file && has_command, "password_command", "is in the place of `source.password_file`"),
        (source.aws_iam.is_some() && (has_file || has_command), "aws_iam", "is in the place of a password"),
        (
            source.aws_iam.is_some() && is_weak,
            "tls.mode",
            "would send an IAM token to a server that is not verified",
        ),
        (source.tls.mode == Some(TlsMode::Disabled) && source.tls.cert.is_some(), "tls.cert", "needs TLS"),
    ];
    refuse(document, "source.", &conflicts)?;

    let mut endpoint = reach(document, source, &server.url, base)?;
    if let Some((key, path)) = &server.password_file {
        endpoint.password = Password::Secret(password_file(document, key, &base.join(path))?);
    } else if let Some(value) = &source.password_command {
        endpoint.password = Password::Secret(command(document, value, base)?);
    } else {
        use_iam(document, source, &mut endpoint)?;
    }

    // What a replica's URL does not say is as for its source, so that it is no less protected.
    let replica = server.replica.as_ref().map(|url| {
        let mut replica = reach(document, source, url, base)?;
        replica.tls = replica.tls.or(endpoint.tls.clone());
        if matches!(&replica.password, Password::Secret(own) if own.is_empty()) {
            replica.password = endpoint.password.clone();
            use_iam(document, source, &mut replica)?;
        }
        Ok(replica)
    });
    let replica: Result<_> = replica.transpose();
    Ok((endpoint, replica?))
}

/// What a URL and `source.tls` say.
fn reach(
    document: &Document<'_>,
    source: &Source,
    (key, url): &(String, &Secret),
    base: &Path,
) -> Result<Endpoint> {
    let mut endpoint = Endpoint::parse(url.expose()).map_err(|reason| {
        document
            .error(key, format_args!("cannot be used: {reason}"))
            .fix("write mysql://user:password@host:port")
    })?;
    endpoint.tls = source.tls.clone().or(endpoint.tls);
    let tls = &mut endpoint.tls;
    if tls.key.is_some() && tls.cert.is_none() {
        return Err(document.error("source.tls.key", "has no certificate").fix("set `source.tls.cert`"));
    }
    let sockets = endpoint.hosts.iter_mut().map(|host| &mut host.socket);
    for path in [&mut tls.ca, &mut tls.cert, &mut tls.key].into_iter().chain(sockets).flatten() {
        *path = base.join(&*path);
    }
    Ok(endpoint)
}

fn use_iam(document: &Document<'_>, source: &Source, endpoint: &mut Endpoint) -> Result<()> {
    let Some(iam) = &source.aws_iam else { return Ok(()) };
    let region = iam.region.clone().or_else(|| aws::region_of(&endpoint.hosts[0].name)).ok_or_else(|| {
        document.error("source.aws_iam", "has no region, nor has the host's name").fix("set `region` in it")
    })?;
    endpoint.password = Password::AwsIam(region);
    endpoint.tls.mode =
        Some(endpoint.tls.mode.map_or(TlsMode::VerifyIdentity, |mode| mode.max(TlsMode::VerifyCa)));
    Ok(())
}

fn password_file(document: &Document<'_>, key: &str, path: &Path) -> Result<SecretSource> {
    let source = SecretSource::File(path.to_owned());
    let now = source
        .read()
        .map_err(|cause| document.error(key, "cannot be read").cause(cause).fix("correct the path"))?;
    if now.expose().ends_with(char::is_whitespace) {
        tracing::warn!("the password in `{key}` ends in white space, which is taken as part of it");
    }
    Ok(source)
}

/// One that is given, or else is in the file of `key`.
pub(super) fn secret(
    document: &Document<'_>,
    key: &str,
    given: &Option<Secret>,
    file: &Option<PathBuf>,
    base: &Path,
) -> Result<SecretSource> {
    match file {
        Some(path) => password_file(document, key, &base.join(path)),
        None => Ok(SecretSource::Given(given.clone().unwrap_or_default())),
    }
}

fn command(document: &Document<'_>, value: &Value, base: &Path) -> Result<SecretSource> {
    let words: Option<Vec<_>> = match value {
        Value::String(line) => Some(vec!["sh", "-c", line]),
        Value::Array(words) => words.iter().map(Value::as_str).collect(),
        _ => None,
    };
    let mut words = words.into_iter().flatten().map(Secret::new);
    let program = words.next().ok_or_else(|| {
        document
            .error("source.password_command", "is no command")
            .fix(r#"write a line for the shell, or ["program", "argument"]"#)
    })?;
    Ok(SecretSource::Command { program, arguments: words.collect(), folder: base.join(".") })
}

pub(super) fn registry(
    document: &Document<'_>,
    config: &Config,
    groups: Option<GroupOptions>,
    base: &Path,
) -> Result<Option<RegistryOptions>> {
    let Some(registry) = &config.registry else { return Ok(None) };
    let url = registry.url.expose();
    let host = ["http://", "https://"].iter().find_map(|scheme| url.strip_prefix(scheme));
    if host.is_none_or(|rest| {
        rest.is_empty()
            || rest.contains(['@', '?', '#', ','])
            || !rest.bytes().all(|byte| byte.is_ascii_graphic())
    }) {
        return Err(document.error("registry.url", "cannot be used").fix(
            "write http://host:port or https://host:port, and put credentials in `user` and `password`",
        ));
    }
    let headers = registry.oauth.iter().flat_map(|oauth| {
        [("target-sr-cluster", &oauth.logical_cluster), ("Confluent-Identity-Pool-Id", &oauth.identity_pool)]
    });
    Ok(Some(RegistryOptions {
        groups,
        unregistered: None,
        url: url.to_owned(),
        login: registry_login(document, registry, base)?,
        headers: headers.filter_map(|(name, value)| Some((name, value.clone()?))).collect(),
        ca: registry.ca.as_ref().map(|path| base.join(path)),
        identity: registry.identity.as_ref().map(|path| base.join(path)),
    }))
}

fn registry_login(document: &Document<'_>, registry: &Registry, base: &Path) -> Result<RegistryLogin> {
    let secret = |key, given, file| secret(document, key, given, file, base);
    Ok(match registry {
        Registry { oauth: Some(oauth), .. } => RegistryLogin::Issued(Tokens::new(Issuer::Oidc(Oidc {
            token_url: oauth.token_url.clone(),
            client_id: oauth.client_id.clone(),
            client_secret: secret(
                "registry.oauth.client_secret_file",
                &oauth.client_secret,
                &oauth.client_secret_file,
            )?,
            scope: oauth.scope.clone(),
            ca: oauth.ca.as_ref().map(|path| base.join(path)),
        }))),
        Registry { token, token_file, .. } if token.is_some() || token_file.is_some() => {
            RegistryLogin::Bearer(secret("registry.token_file", token, token_file)?)
        }
        Registry { user: Some(user), password, password_file, .. } => {
            RegistryLogin::Basic(user.clone(), secret("registry.password_file", password, password_file)?)
        }
        _ => RegistryLogin::None,
    })
}
