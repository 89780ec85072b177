//! Asks a schema registry, by Confluent's REST API.

use std::error::Error;
use std::fmt;
use std::io::Read;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, StatusCode, Url};
use serde::Deserialize;

use crate::{Avro, Schema, protobuf};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Of a schema with all that it refers to.
const MAX_BYTES: u64 = 1 << 20;
const MAX_REFERENCES: usize = 100;

/// All are in PEM, but the token.
#[derive(Clone, Default)]
pub struct Access {
    pub token: Option<String>,
    /// If set, only the certificates that it has signed are trusted.
    pub authority: Option<Vec<u8>>,
    /// A client's certificate, and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub struct Registry {
    /// With the user and the password, if any.
    url: Url,
    /// Whose records are read. Its subjects lead to their context.
    topic: String,
    token: Option<String>,
    authority: Option<Vec<Certificate>>,
    identity: Option<Identity>,
}

/// It shows no secret.
impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }
}

pub(crate) enum Failure {
    /// The registry may answer later, so the records wait.
    Unreachable(String),
    /// It has no such schema, so they are rejected. It may get one.
    Unknown(String),
    /// They are rejected, and always will be.
    Unusable(String),
}

/// Each context of a registry has its own ids, and a topic's keys and values may be in different ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SchemaId {
    pub id: u32,
    pub is_of_key: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    schema: String,
    /// It starts with `:.CONTEXT:`, unless that is the default one.
    subject: Option<String>,
    /// Absent for Avro.
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone, PartialEq)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

/// The requests for one schema.
struct Fetch<'a> {
    registry: &'a Registry,
    client: Client,
    bytes_left: u64,
    started: Vec<Reference>,
    /// By name. Each comes after those that it refers to.
    referred: Vec<(String, String)>,
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let all = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    Vec::from_iter(all.map(ToString::to_string)).join(": ")
}

impl Registry {
    pub fn new(url: &str, topic: &str, access: Access) -> Result<Self, String> {
        // The text is not shown, since it may hold a password.
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let authority =
            |pem: Vec<u8>| Certificate::from_pem_bundle(&pem).ok().filter(|certificates| !certificates.is_empty());
        let identity = |(certificate, key): (Vec<u8>, Vec<u8>)| Identity::from_pkcs8_pem(&certificate, &key);
        Ok(Self {
            url: url.ok_or("registry is not a URL: use one such as https://USER:PASSWORD@HOST:8081")?,
            topic: topic.into(),
            token: access.token,
            authority: access
                .authority
                .map(|pem| authority(pem).ok_or("registry_ca holds no certificate in PEM"))
                .transpose()?,
            identity: access.identity.map(identity).transpose().map_err(|error| {
                format!(
                    "registry_certificate and registry_key must be a certificate and its PKCS #8 key, in PEM: {}",
                    causes(error)
                )
            })?,
        })
    }

    /// It blocks, and must not be called from within an async runtime.
    pub(crate) fn fetch(&self, SchemaId { id, is_of_key }: SchemaId) -> Result<Schema, Failure> {
        // For such a number Confluent's registry gives a plain 404, which would pass for an outage.
        if i32::try_from(id).is_err() {
            return Err(Failure::Unusable("no registry has so high an id, so the record has no frame".into()));
        }
        let mut client = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        client =
            self.authority.clone().into_iter().fold(client, |client, certificates| client.tls_certs_only(certificates));
        client = self.identity.clone().into_iter().fold(client, |client, identity| client.identity(identity));
        let client = client.build().map_err(|error| Failure::Unreachable(causes(error)))?;
        let mut fetch =
            Fetch { registry: self, client, bytes_left: MAX_BYTES, started: Vec::new(), referred: Vec::new() };
        let path = ["schemas", "ids", &id.to_string()];
        let subject = format!("{}-{}", self.topic, if is_of_key { "key" } else { "value" });
        // Subjects may be named for the records, and not for the topic.
        let answer = match fetch.get(&path, Some(("subject", &subject))) {
            Err(Failure::Unknown(_)) => fetch.get(&path, None),
            answer => answer,
        }?;
        if answer.schema_type.as_deref() == Some("JSON") {
            return Ok(Schema::Json);
        }
        fetch.follow(answer.subject.as_deref().unwrap_or_default(), answer.references.unwrap_or_default())?;
        match answer.schema_type.as_deref() {
            None | Some("AVRO") => {
                Avro::parse(fetch.referred.iter().map(|(_, text)| &**text).chain([&*answer.schema])).map(Schema::Avro)
            }
            Some("PROTOBUF") => protobuf::File::parse(answer.schema, fetch.referred).map(Schema::Protobuf),
            Some(other) => Err(format!("its type is {other:?}")),
        }
        .map_err(Failure::Unusable)
    }
}

impl Fetch<'_> {
    /// A reference that names no context means that of the `subject` which has it.
    fn follow(&mut self, subject: &str, references: Vec<Reference>) -> Result<(), Failure> {
        let context = subject.strip_prefix(":.").and_then(|rest| rest.split_once(':')).map(|(context, _)| context);
        for mut reference in references {
            if let Some(context) = context.filter(|_| !reference.subject.starts_with(":.")) {
                reference.subject = format!(":.{context}:{}", reference.subject);
            }
            if self.started.contains(&reference) {
                continue;
            }
            if self.started.len() == MAX_REFERENCES {
                return Err(Failure::Unusable(format!("it refers to over {MAX_REFERENCES} others")));
            }
            self.started.push(reference.clone());
            let version = if reference.version < 0 { "latest".into() } else { reference.version.to_string() };
            // Old records outlive the versions that they refer to.
            let answer =
                self.get(&["subjects", &reference.subject, "versions", &version], Some(("deleted", "true")))?;
            self.follow(&reference.subject, answer.references.unwrap_or_default())?;
            self.referred.push((reference.name, answer.schema));
        }
        Ok(())
    }

    fn get(&mut self, path: &[&str], query: Option<(&str, &str)>) -> Result<Answer, Failure> {
        let mut url = self.registry.url.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().extend(path);
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let request =
            self.registry.token.iter().fold(self.client.get(url), |request, token| request.bearer_auth(token));
        let response = request.send().map_err(|error| Failure::Unreachable(causes(error)))?;
        let (status, mut body) = (response.status(), Vec::new());
        let read = response.take(self.bytes_left + 1).read_to_end(&mut body);
        let read = read.map_err(|error| Failure::Unreachable(error.to_string()))? as u64;
        let code =
            serde_json::from_slice::<serde_json::Value>(&body).ok().and_then(|error| error["error_code"].as_u64());
        match (status, code) {
            (StatusCode::OK, _) if read > self.bytes_left && body.starts_with(b"{") => {
                Err(Failure::Unusable(format!("it takes over {MAX_BYTES} bytes, with those that it refers to")))
            }
            (StatusCode::OK, _) => {
                self.bytes_left = self.bytes_left.saturating_sub(read);
                serde_json::from_slice(&body)
                    .map_err(|_| Failure::Unreachable("its answer is no schema: check the URL".into()))
            }
            // Any other 404 comes from a wrong URL, which is no fault of the records.
            (StatusCode::NOT_FOUND, Some(40401..=40403)) => {
                Err(Failure::Unknown(format!("it has no {}", path.join("/"))))
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Err(Failure::Unreachable(format!(
                "it answers {status}: check the user and the password in `registry`, or `registry_token`"
            ))),
            _ => Err(Failure::Unreachable(format!("it answers {status}"))),
        }
    }
}
