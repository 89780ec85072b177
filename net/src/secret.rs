use std::fmt;

use openssl::sha::sha256;

/// A token, or the secret between processes. It is never printed.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// `None` unless the text can stand in an HTTP header as one word.
    pub fn new(text: &str) -> Option<Self> {
        // A secret from a file often ends with a line break.
        let text = text.trim();
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Self(text.into()))
    }

    /// Takes as long wherever the two differ. Digests are compared, so that lengths give nothing away either.
    pub fn matches(&self, offered: &[u8]) -> bool {
        openssl::memcmp::eq(&sha256(self.0.as_bytes()), &sha256(offered))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}
