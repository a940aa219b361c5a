//! The IAM tokens of RDS and MSK. Each is a presigned URL, which the server shows to AWS.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tailrace_model::Secret;
use tailrace_model::url::in_url;

use crate::{Unavailable, aws_keys};

const LIFE: Duration = Duration::from_secs(900);

/// The region in the name of an RDS server or an MSK broker, or else the environment's.
pub fn region_of(host: &str) -> Option<String> {
    let labels = Vec::from_iter(host.split('.'));
    let named = labels.windows(3).find_map(|labels| match labels {
        [region, "rds", "amazonaws"] | ["kafka" | "kafka-serverless", region, "amazonaws"] => {
            Some(region.to_string())
        }
        ["rds", region, "amazonaws"] => Some(region.to_string()),
        _ => None,
    });
    named.or_else(|| {
        ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| std::env::var(name).ok())
    })
}

/// A token from a clock that runs ahead would be refused, so each is dated to the start of its minute.
fn this_minute() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 60 * 60)
}

/// `url` has a query, and no scheme.
fn presign(
    url: String,
    [service, region]: [&str; 2],
    keys: Credentials,
    time: SystemTime,
) -> Result<String, Unavailable> {
    let failed = |_: &dyn std::error::Error| {
        Unavailable::Refused("no IAM token can be signed for this host".to_owned())
    };
    let mut settings = SigningSettings::default();
    settings.expires_in = Some(LIFE);
    settings.signature_location = SignatureLocation::QueryParams;
    let identity = keys.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(time)
        .settings(settings);
    let parameters = parameters.build().map_err(|error| failed(&error))?.into();
    let request =
        SignableRequest::new("GET", format!("https://{url}"), std::iter::empty(), SignableBody::Bytes(&[]));
    let signed = request.and_then(|request| sign(request, &parameters)).map_err(|error| failed(&error))?;
    let add =
        |url, (name, value): &(&str, std::borrow::Cow<'_, str>)| format!("{url}&{name}={}", in_url(value));
    Ok(signed.output().params().iter().fold(url, add))
}

fn rds_url(address: &str, user: &str) -> String {
    format!("{address}/?Action=connect&DBUser={}", in_url(user))
}

/// The password of `user` at `host:port`.
pub fn rds_token(address: &str, user: &str, region: &str) -> Result<Secret, Unavailable> {
    presign(rds_url(address, user), ["rds-db", region], aws_keys::find()?, this_minute()).map(Secret::new)
}

/// The same for given keys, with which a test's server can expect the token.
pub fn rds_token_of(
    address: &str,
    user: &str,
    region: &str,
    [id, secret]: [&str; 2],
) -> Result<Secret, Unavailable> {
    let keys = Credentials::new(id, secret, None, None, "given");
    presign(rds_url(address, user), ["rds-db", region], keys, this_minute()).map(Secret::new)
}

/// With how long it lasts.
pub(crate) fn msk_token(region: &str) -> Result<(Secret, Duration), Unavailable> {
    let (keys, time) = (aws_keys::find()?, this_minute());
    let expires = keys.expiry().unwrap_or(time + LIFE).min(time + LIFE);
    let url = format!("kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let url = format!("https://{}&User-Agent=tailrace", presign(url, ["kafka-cluster", region], keys, time)?);
    Ok((
        Secret::new(BASE64_URL_SAFE_NO_PAD.encode(url)),
        expires.duration_since(SystemTime::now()).unwrap_or_default(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The inputs and the signature are those that AWS publishes with its SDK.
    #[test]
    fn an_rds_token_has_the_published_signature() {
        let token = |session: Option<&str>| {
            let keys = Credentials::new("akid", "secret", session.map(str::to_owned), None, "test");
            let url = rds_url("prod-instance.us-east-1.rds.amazonaws.com:3306", "peccy");
            presign(url, ["rds-db", "us-east-1"], keys, UNIX_EPOCH + Duration::from_secs(1_724_709_600))
                .unwrap()
        };
        let plain = token(None);
        assert!(
            plain.starts_with("prod-instance.us-east-1.rds.amazonaws.com:3306/?Action=connect&DBUser=peccy&"),
            "{plain}"
        );
        assert!(
            plain.contains("&X-Amz-Credential=akid%2F20240826%2Fus-east-1%2Frds-db%2Faws4_request&"),
            "{plain}"
        );
        assert!(
            plain.ends_with(
                "&X-Amz-Signature=dd0cba843009474347af724090233265628ace491ea17ce3eb3da098b983ad89"
            ),
            "{plain}"
        );
        assert!(token(Some("a+/=")).contains("&X-Amz-Security-Token=a%2B%2F%3D"));
    }

    #[test]
    fn a_managed_hosts_name_has_its_region() {
        for (host, region) in [
            ("shop.cluster-abc.eu-west-1.rds.amazonaws.com", "eu-west-1"),
            ("shop.abc.rds.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            ("b-1.shop.abc.c2.kafka.us-east-2.amazonaws.com:9098", "us-east-2"),
            ("boot-abc.c1.kafka-serverless.us-west-2.amazonaws.com", "us-west-2"),
        ] {
            assert_eq!(region_of(host).as_deref(), Some(region));
        }
    }
}
