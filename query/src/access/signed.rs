//! Tokens that carry their own scopes and limits, as JWTs.

use hexwake_model::time::now_ms;
use hexwake_net::Secret;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde_json::{Value, json};

use super::grant::{Grant, Limits, Scope};

/// The issuer and the audience of the tokens that `hexwake token` signs.
const OWN: &str = "hexwake";

/// What a token with a valid signature says.
pub struct Claims(Value);

impl Claims {
    /// The words of a claim, which is a list or a text. Unless a claim has this very name, its dots lead into objects.
    pub fn words(&self, name: &str) -> Vec<&str> {
        match self.0.get(name).or_else(|| name.split('.').try_fold(&self.0, |outer, key| outer.get(key))) {
            Some(Value::String(text)) => text.split(' ').collect(),
            Some(Value::Array(words)) => words.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        }
    }

    fn expires_ms(&self) -> i64 {
        (self.0["exp"].as_f64().unwrap_or(0.0) * 1e3) as i64
    }

    pub fn grant(&self, scopes: Vec<Scope>) -> Result<Grant, String> {
        let limits = match self.0.get("hexwake") {
            None => Ok(Limits::default()),
            // Some providers can add only texts to a token.
            Some(Value::String(json)) => {
                serde_json::from_str(json).map_err(|error| error.to_string()).and_then(|claim| Limits::parse(&claim))
            }
            Some(claim) => Limits::parse(claim),
        };
        let limits = limits.map_err(|why| format!("the token's claim hexwake cannot be read: {why}"))?;
        let name = self.0["sub"].as_str().ok_or("the token lacks the claim sub")?.into();
        Ok(Grant::new(name, scopes, Some(self.expires_ms()), limits))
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
    let claims = verify(token, keys, Algorithm::HS256, [OWN, OWN])?;
    claims.grant(claims.words("scope").into_iter().filter_map(|word| word.parse().ok()).collect())
}

/// Any of the keys may have signed it.
pub fn verify(
    token: &str,
    keys: impl Iterator<Item = DecodingKey>,
    algorithm: Algorithm,
    [issuer, audience]: [&str; 2],
) -> Result<Claims, String> {
    let mut validation = Validation::new(algorithm);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[audience]);
    validation.set_required_spec_claims(&["iss", "aud", "exp"]);
    // The library's minute of leeway suits `nbf`, which a provider sets by its own clock. The end is checked exactly below.
    validation.validate_nbf = true;
    for key in keys.filter(|key| key.family() == algorithm.family()) {
        let decoded = jsonwebtoken::decode::<Value>(token, &key, &validation);
        match decoded.map(|decoded| Claims(decoded.claims)).map_err(|error| error.into_kind()) {
            Ok(claims) if claims.expires_ms() > now_ms() => return Ok(claims),
            Ok(_) | Err(ErrorKind::ExpiredSignature) => return Err("the token has expired".into()),
            Err(ErrorKind::ImmatureSignature) => return Err("the token is not valid yet".into()),
            Err(ErrorKind::InvalidAudience) => return Err(format!("the token's audience is not {audience:?}")),
            Err(ErrorKind::InvalidIssuer) => return Err(format!("the token's issuer is not {issuer:?}")),
            Err(ErrorKind::MissingRequiredClaim(name)) => return Err(format!("the token lacks the claim {name}")),
            Err(ErrorKind::InvalidClaimFormat(name)) => return Err(format!("the token's claim {name} cannot be read")),
            Err(ErrorKind::Json(error)) => return Err(format!("the token's claims cannot be read: {error}")),
            Err(_) => {}
        }
    }
    Err("the token is not one of this server's: no key of its has signed it".into())
}
