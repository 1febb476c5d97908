//! Why a connection ended, in the user's words.

use quinn_proto::{ConnectionError, TransportErrorCode};
use rustls::AlertDescription;
use spadger_core::printable;

/// Some of it may be the peer's own text.
pub(super) fn describe(error: &ConnectionError) -> String {
    let cause: String = match error {
        ConnectionError::TransportError(error) if is_out_of_date(error.code) => {
            "this host's clock is wrong: keys are valid from 1975 to 4095".into()
        }
        ConnectionError::ConnectionClosed(close) if is_out_of_date(close.error_code) => {
            "it finds that this key has expired, or else its clock is wrong".into()
        }
        ConnectionError::TransportError(error) if is_tls_alert(error.code) => {
            "it does not hold this fleet's key".into()
        }
        ConnectionError::ConnectionClosed(close) if is_tls_alert(close.error_code) => {
            "it does not accept this key".into()
        }
        ConnectionError::ApplicationClosed(close) => String::from_utf8_lossy(&close.reason).into(),
        ConnectionError::Reset => "it has restarted, or has closed the connection".into(),
        other => other.to_string(),
    };
    printable(&cause)
}

/// QUIC carries TLS alerts as these codes. All that can go wrong here is a certificate.
fn is_tls_alert(code: TransportErrorCode) -> bool {
    (0x100..0x200).contains(&u64::from(code))
}

/// TLS has one alert for a certificate that has expired and for one that is not yet valid.
fn is_out_of_date(code: TransportErrorCode) -> bool {
    code == TransportErrorCode::crypto(AlertDescription::CertificateExpired.into())
}
