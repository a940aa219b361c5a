//! Finds the secrets among a table's options. Where it is in doubt, it takes a value for one.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What is printed in the place of a secret.
pub const STARS: &str = "******";

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?is){text}")).expect("the pattern is fixed")
}

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"passw|passphrase|pwd|secret|token|credential|jaas|user.?info|auth($|[^o]|oriz)|\.key",
        r"|(access|account|api|private|shared|signing|encryption).?key"
    ))
});
/// The word `key` where it means a message's or a row's.
static ROW_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.key(\.(de)?serializer|-column|-delimiter)$"));
static LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(://[^/:]*:|:thin:[^/@]*/)(.*)@"));
/// What follows a host's colon if the next `@` is in a parameter.
static PORT_AND_PARAMETER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d+[/;,?][^@]*="));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"((?:(?:passw|pwd|secret|token|credential)\w*|key|sig|signature)=)(?:\{(?:[^}]|\}\})*\}|[^&;]*)")
});

fn star_in_url(url: &str) -> String {
    let url = LOGIN.replace(url, |found: &Captures<'_>| match PORT_AND_PARAMETER.is_match(&found[2]) {
        true => found[0].to_owned(),
        false => format!("{}{STARS}@", &found[1]),
    });
    PARAMETER.replace_all(&url, format!("${{1}}{STARS}")).into_owned()
}

/// Stars each option that is a secret, and each secret in a URL.
pub(super) fn star_secrets(options: &mut [(String, String)]) {
    for (key, value) in options {
        let is_secret = SECRET_NAME.is_match(&ROW_KEY.replace(key, ""));
        *value = if is_secret { STARS.to_owned() } else { star_in_url(value) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_starred_by_its_name() {
        let is_starred = |name: &str| {
            let mut options = [(name.to_owned(), "x".to_owned())];
            star_secrets(&mut options);
            options[0].1 == STARS
        };
        let secrets = "key.avro-confluent.ssl.keystore.password apiKey api_key access_key private-key pwd ssl.key \
                       fs.azure.account.key.a.net pulsar.client.authParams http.header.Authorization basic-auth.user-info";
        let others = "key.format key.fields properties.key.deserializer scan.incremental.snapshot.chunk.key-column \
                      fields.author.length document-id.key-delimiter";
        assert_eq!(secrets.split(' ').find(|name| !is_starred(name)), None);
        assert_eq!(others.split(' ').find(|name| is_starred(name)), None);
    }

    #[test]
    fn a_url_keeps_all_but_its_secrets() {
        for (url, starred) in [
            (
                "jdbc:mysql://h:3306/d?user=me@corp&password=a@b&x=1",
                "jdbc:mysql://h:3306/d?user=me@corp&password=*&x=1",
            ),
            ("mysql://me@corp:a/key=@b@h:1/d", "mysql://me@corp:*@h:1/d"),
            ("mysql://me:12/3@h/d", "mysql://me:*@h/d"),
            ("jdbc:sqlserver://h;password={a;b}};c};x=1", "jdbc:sqlserver://h;password=*;x=1"),
            ("https://h/p?api_key=a&sig=b", "https://h/p?api_key=*&sig=*"),
            (
                "Endpoint=sb://h/;SharedAccessKeyName=n;SharedAccessKey=a=",
                "Endpoint=sb://h/;SharedAccessKeyName=n;SharedAccessKey=*",
            ),
            ("jdbc:oracle:thin:me/a@h:1521/s", "jdbc:oracle:thin:me/*@h:1521/s"),
        ] {
            assert_eq!(star_in_url(url).replace(STARS, "*"), starred);
        }
    }
}
