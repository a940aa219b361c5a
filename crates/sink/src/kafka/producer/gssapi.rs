//! A Kerberos login, by the Cyrus SASL that librdkafka uses too.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::Once;

use sasl2_sys::sasl::{
    SASL_CONTINUE, SASL_OK, sasl_client_init, sasl_client_new, sasl_client_start, sasl_client_step,
    sasl_conn_t, sasl_dispose, sasl_errdetail,
};

struct Session(*mut sasl_conn_t);

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: it is null, or from `sasl_client_new`.
        unsafe { sasl_dispose(&mut self.0) }
    }
}

impl Session {
    fn new([service, host]: [&str; 2]) -> Option<Self> {
        static STARTED: Once = Once::new();
        let (service, host) = (CString::new(service).ok()?, CString::new(host).ok()?);
        let mut session = Self(null_mut());
        // SAFETY: the library copies both names, and takes null for the addresses and the callbacks.
        let outcome = unsafe {
            STARTED.call_once(|| _ = sasl_client_init(null()));
            sasl_client_new(service.as_ptr(), host.as_ptr(), null(), null(), null(), 0, &mut session.0)
        };
        (outcome == SASL_OK).then_some(session)
    }

    /// The next message, and whether it is the last. The first follows no challenge.
    fn step(&mut self, challenge: Option<&[u8]>) -> Result<(Vec<u8>, bool), String> {
        let (mut out, mut length) = (null(), 0);
        // SAFETY: the session is open. What it points to is valid until its next call, and is copied before that.
        unsafe {
            let outcome = match challenge {
                None => sasl_client_start(
                    self.0,
                    c"GSSAPI".as_ptr(),
                    null_mut(),
                    &mut out,
                    &mut length,
                    null_mut(),
                ),
                Some(bytes) => sasl_client_step(
                    self.0,
                    bytes.as_ptr().cast(),
                    bytes.len() as u32,
                    null_mut(),
                    &mut out,
                    &mut length,
                ),
            };
            if outcome != SASL_OK && outcome != SASL_CONTINUE {
                return Err(CStr::from_ptr(sasl_errdetail(self.0)).to_string_lossy().into_owned());
            }
            let message =
                if out.is_null() { &[][..] } else { std::slice::from_raw_parts(out.cast(), length as usize) };
            Ok((message.to_vec(), outcome == SASL_OK))
        }
    }
}

/// `broker` is its service and its host. The outer error is the exchange's, and the inner one the reason for a refusal.
pub(super) fn log_in<E>(
    broker: [&str; 2],
    mut exchange: impl FnMut(&[u8]) -> Result<Vec<u8>, E>,
) -> Result<Result<(), String>, E> {
    let Some(mut session) = Session::new(broker) else {
        return Ok(Err("Cyrus SASL cannot be started".to_owned()));
    };
    let mut challenge = None;
    loop {
        match session.step(challenge.as_deref()) {
            Ok((message, true)) => return exchange(&message).map(|_| Ok(())),
            Ok((message, false)) => challenge = Some(exchange(&message)?),
            Err(reason) => return Ok(Err(reason)),
        }
    }
}
