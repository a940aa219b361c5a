//! Java's keystores and truststores, which OpenSSL needs in PEM.

use super::draft::Draft;

/// Notes how to make the PEM file `target` of the store in the setting `key`.
pub(super) fn explain(draft: &mut Draft, key: &str, target: &str, has_key: bool) {
    let options = if has_key { "-nodes" } else { "-nokeys" };
    draft.note(format!(
        "make {target} of the file in {key}: keytool -importkeystore -srckeystore FILE -destkeystore store.p12 -deststoretype PKCS12 \
         && openssl pkcs12 -in store.p12 {options} -out {target}"
    ));
}
