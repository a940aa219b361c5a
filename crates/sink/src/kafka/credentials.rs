//! The SASL credentials that `[sink.properties]` names. Tailrace fetches them itself, for librdkafka and for its own producer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tailrace_login::{Issuer, Oidc, SecretSource, Token, Tokens, Unavailable, aws};
use tailrace_model::Secret;

use super::KafkaOptions;

/// These properties are not passed on to librdkafka. Most have its names, though it would need curl for them.
pub(super) const OWN: [&str; 10] = [
    "sasl.password.location",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.client.secret.location",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.extensions",
    "https.ca.location",
    "sasl.aws.region",
];

/// How often a Kerberos ticket is replaced, which is well within any usual lifetime.
const TICKET_AGE: Duration = Duration::from_secs(300);
/// When this process last got one for each principal.
static TICKETS: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub(super) enum Credentials {
    Password {
        mechanism: &'static str,
        user: String,
        source: SecretSource,
    },
    Bearer {
        tokens: Tokens,
        extensions: Vec<(String, String)>,
    },
    /// With no keytab, another program keeps the ticket cache filled.
    Kerberos {
        principal: String,
        keytab: Option<PathBuf>,
    },
}

/// What they are at one moment.
#[derive(Clone, PartialEq)]
pub(super) enum Proof {
    Password {
        user: String,
        password: Secret,
    },
    Bearer {
        token: Token,
        extensions: Vec<(String, String)>,
    },
    /// It is in the ticket cache.
    Ticket,
}

impl Credentials {
    /// `None` if the protocol has no SASL.
    pub fn of(options: &KafkaOptions) -> Result<Option<Self>, String> {
        let get = |key: &str| options.properties.get(key).map(|value| value.expose().to_owned());
        let need = |key: &str| get(key).ok_or_else(|| format!("this `sasl.mechanism` needs `{key}`"));
        let secret = |key: &str| match get(&format!("{key}.location")) {
            Some(path) => Ok(SecretSource::File(path.into())),
            None => need(key).map(|text| SecretSource::Given(Secret::new(text))),
        };
        let protocol = get("security.protocol").unwrap_or_default().to_lowercase();
        if !protocol.starts_with("sasl") {
            return Ok(None);
        }
        let mechanism =
            get("sasl.mechanism").or(get("sasl.mechanisms")).unwrap_or("GSSAPI".to_owned()).to_uppercase();
        if let Some(mechanism) =
            ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].into_iter().find(|known| *known == mechanism)
        {
            return Ok(Some(Self::Password {
                mechanism,
                user: need("sasl.username")?,
                source: secret("sasl.password")?,
            }));
        }
        let issuer = match mechanism.as_str() {
            "OAUTHBEARER" => match need("sasl.oauthbearer.token.endpoint.url")? {
                url if url.starts_with("file:") => Issuer::File(url["file:".len()..].trim_start_matches("//").into()),
                token_url => Issuer::Oidc(Oidc {
                    token_url,
                    client_id: need("sasl.oauthbearer.client.id")?,
                    client_secret: secret("sasl.oauthbearer.client.secret")?,
                    scope: get("sasl.oauthbearer.scope"),
                    ca: get("https.ca.location").filter(|path| path != "probe").map(PathBuf::from),
                }),
            },
            "AWS_MSK_IAM" if protocol != "sasl_ssl" => return Err("an IAM token needs `security.protocol = \"SASL_SSL\"`".to_owned()),
            "AWS_MSK_IAM" => {
                let region = get("sasl.aws.region").or_else(|| aws::region_of(&options.brokers));
                Issuer::Msk(region.map_or_else(|| need("sasl.aws.region"), Ok)?)
            }
            "GSSAPI" if cfg!(feature = "kerberos") => {
                let keytab = get("sasl.kerberos.keytab").map(PathBuf::from);
                let principal = keytab.as_ref().map(|_| need("sasl.kerberos.principal")).transpose()?;
                return Ok(Some(Self::Kerberos { principal: principal.unwrap_or_default(), keytab }));
            }
            "GSSAPI" => return Err("`sasl.mechanism` is GSSAPI or not set, and that needs a build with `--features kerberos`".to_owned()),
            _ => return Err("`sasl.mechanism` must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI".to_owned()),
        };
        let pair = |text: &str| {
            let (name, value) = text.split_once('=').filter(|_| !text.contains(char::is_control))?;
            Some((name.trim().to_owned(), value.trim().to_owned()))
        };
        let list = get("sasl.oauthbearer.extensions").unwrap_or_default();
        let extensions: Option<_> = list.split_terminator(',').map(pair).collect();
        let extensions = extensions.ok_or("`sasl.oauthbearer.extensions` must be name=value,name=value")?;
        Ok(Some(Self::Bearer { tokens: Tokens::new(issuer), extensions }))
    }

    /// Its name on the wire.
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Password { mechanism, .. } => mechanism,
            Self::Bearer { .. } => "OAUTHBEARER",
            Self::Kerberos { .. } => "GSSAPI",
        }
    }

    pub fn proof(&self) -> Result<Proof, Unavailable> {
        Ok(match self {
            Self::Password { user, source, .. } => {
                Proof::Password { user: user.clone(), password: source.read()? }
            }
            Self::Bearer { tokens, extensions } => {
                Proof::Bearer { token: tokens.get()?, extensions: extensions.clone() }
            }
            Self::Kerberos { keytab: None, .. } => Proof::Ticket,
            Self::Kerberos { principal, keytab: Some(keytab) } => {
                let mut tickets = TICKETS.lock().unwrap_or_else(PoisonError::into_inner);
                if tickets.get(principal).is_none_or(|time| time.elapsed() > TICKET_AGE) {
                    get_ticket(principal, keytab)?;
                    tickets.insert(principal.clone(), Instant::now());
                }
                Proof::Ticket
            }
        })
    }

    /// Whether they can change while a client lives.
    pub fn rotate(&self) -> bool {
        !matches!(
            self,
            Self::Password { source: SecretSource::Given(_), .. } | Self::Kerberos { keytab: None, .. }
        )
    }

    /// Has the next proof fetched afresh.
    pub fn forget(&self) {
        match self {
            Self::Password { .. } => {}
            Self::Bearer { tokens, .. } => tokens.forget(),
            Self::Kerberos { principal, .. } => {
                _ = TICKETS.lock().unwrap_or_else(PoisonError::into_inner).remove(principal)
            }
        }
    }
}

/// librdkafka would do this in each of its clients, and through a shell.
fn get_ticket(principal: &str, keytab: &std::path::Path) -> Result<(), Unavailable> {
    let mut kinit = Command::new("kinit");
    kinit.args(["-k", "-t"]).arg(keytab).args(["--", principal]).env("LC_ALL", "C").stdin(Stdio::null());
    let output =
        kinit.output().map_err(|error| Unavailable::Refused(format!("cannot run kinit: {error}")))?;
    match String::from_utf8_lossy(&output.stderr).trim().to_owned() {
        _ if output.status.success() => Ok(()),
        reason if reason.contains("Cannot contact any KDC") => Err(Unavailable::Outage(reason)),
        reason => Err(Unavailable::Refused(reason)),
    }
}
