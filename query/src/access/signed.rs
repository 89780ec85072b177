//! Tokens that carry their own scopes and limits, as JWTs.

use hexwake_model::time::now_ms;
use hexwake_net::Secret;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::json;

use super::grant::{Grant, Limits, Scope};

/// The issuer and the audience of the tokens that `hexwake token` signs.
const OWN: &str = "hexwake";

#[derive(Deserialize)]
#[serde(untagged)]
enum Scopes {
    Spaced(String),
    Listed(Vec<String>),
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: f64,
    scope: Option<Scopes>,
    /// Some providers call it this.
    scp: Option<Scopes>,
    #[serde(default)]
    hexwake: Limits,
}

impl Claims {
    fn scopes(&self) -> Vec<Scope> {
        let words = [&self.scope, &self.scp].into_iter().flatten().flat_map(|scopes| match scopes {
            Scopes::Spaced(text) => text.split(' ').collect(),
            Scopes::Listed(words) => Vec::from_iter(words.iter().map(String::as_str)),
        });
        words.filter_map(|word| word.trim_start_matches("hexwake:").parse().ok()).collect()
    }
}

/// The token expires at the start of the second `expires_s`.
pub fn sign(key: &Secret, name: &str, scopes: &[Scope], expires_s: i64, limits: &Limits) -> String {
    let scope = Vec::from_iter(scopes.iter().map(|scope| scope.name())).join(" ");
    let mut claims =
        json!({ "iss": OWN, "aud": OWN, "sub": name, "iat": now_ms() / 1000, "exp": expires_s, "scope": scope });
    if *limits != Limits::default() {
        claims["hexwake"] = json!(limits);
    }
    let key = EncodingKey::from_secret(key.expose().as_bytes()).expect("a secret is not empty");
    jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key).expect("plain data serialises")
}

/// The error says why the token is refused.
pub fn verify_own(token: &str, keys: &[Secret]) -> Result<Grant, String> {
    let keys = keys.iter().filter_map(|key| DecodingKey::from_secret(key.expose().as_bytes()).ok());
    verify(token, keys, Algorithm::HS256, [OWN, OWN])
}

/// Any of the keys may have signed it.
pub fn verify(
    token: &str,
    keys: impl Iterator<Item = DecodingKey>,
    algorithm: Algorithm,
    [issuer, audience]: [&str; 2],
) -> Result<Grant, String> {
    let mut validation = Validation::new(algorithm);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[audience]);
    validation.set_required_spec_claims(&["iss", "aud", "exp"]);
    // The library's minute of leeway suits `nbf`, which a provider sets by its own clock. The end is checked exactly below.
    validation.validate_nbf = true;
    for key in keys.filter(|key| key.family() == algorithm.family()) {
        let claims = match jsonwebtoken::decode::<Claims>(token, &key, &validation).map_err(|error| error.into_kind()) {
            Ok(decoded) if decoded.claims.exp * 1e3 > now_ms() as f64 => decoded.claims,
            Ok(_) | Err(ErrorKind::ExpiredSignature) => return Err("the token has expired".into()),
            Err(ErrorKind::ImmatureSignature) => return Err("the token is not valid yet".into()),
            Err(ErrorKind::InvalidAudience) => return Err(format!("the token's audience is not {audience:?}")),
            Err(ErrorKind::InvalidIssuer) => return Err(format!("the token's issuer is not {issuer:?}")),
            Err(ErrorKind::MissingRequiredClaim(name)) => return Err(format!("the token lacks the claim {name}")),
            Err(ErrorKind::InvalidClaimFormat(name)) => return Err(format!("the token's claim {name} cannot be read")),
            Err(ErrorKind::Json(error)) => return Err(format!("the token's claims cannot be read: {error}")),
            Err(_) => continue,
        };
        let (scopes, expires_ms) = (claims.scopes(), Some((claims.exp * 1e3) as i64));
        return Ok(Grant { name: claims.sub, scopes, expires_ms, limits: claims.hexwake, in_url: None });
    }
    Err("the token is not one of this server's: no key of its has signed it".into())
}
