//! Rewrites a condition so that it decides as before, but no longer holds the texts and numbers that it looks for. An erasure
//! is kept for ever, and its condition may name a person.
//!
//! ```text
//! name CONCEALED = '…'       one of some values: a `HashedValues`
//! name CONCEALED LIKE '…'    each stretch between the wildcards is a `HashedText`
//! name CONCEALED <= '…'      a bound. It must stay comparable, so it is only scrambled
//! ```
//!
//! All are in base64. This syntax is part of the stored format.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use prost::Message;
use sha2::{Digest, Sha256};

use super::like::{Pattern, Piece};
use super::value::number_in;
use super::{Condition, Node, Operand, Operator, Value, format_name};
use crate::stored::{HashedText, HashedValues};

const SALT_BYTES: usize = 8;
pub type Salt = [u8; SALT_BYTES];

/// What a hash is of. A text is never equal to another just because both are the same number.
#[derive(Clone, Copy)]
enum Tag {
    Text = 0,
    Number = 1,
    NumberInText = 2,
    Bound = 3,
}

fn hash(salt: &[u8], tag: Tag, bytes: &[u8]) -> [u8; 16] {
    let digest = Sha256::new().chain_update(salt).chain_update([tag as u8]).chain_update(bytes).finalize();
    std::array::from_fn(|at| digest[at])
}

fn decode<M: Message + Default>(base64: &str) -> Option<M> {
    M::decode(&BASE64.decode(base64).ok()?[..]).ok()
}

impl HashedText {
    pub(crate) fn conceal(text: &str, salt: &Salt) -> String {
        let hash = hash(salt, Tag::Text, text.as_bytes()).into();
        BASE64.encode(Self { salt: salt.into(), bytes: text.len() as u32, hash }.encode_to_vec())
    }

    pub(crate) fn parse(concealed: &str) -> Option<Self> {
        decode(concealed)
    }

    /// The rest of `text`, if it starts with this one.
    pub(crate) fn strip_from<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (start, rest) = text.split_at_checked(self.bytes as usize)?;
        (self.hash == hash(&self.salt, Tag::Text, start.as_bytes())).then_some(rest)
    }
}

impl HashedValues {
    fn new(values: &[&Value<'_>], salt: &Salt) -> Self {
        let (mut set, mut hashes) = (Self { salt: salt.into(), ..Self::default() }, Vec::new());
        for value in values {
            match value {
                Value::Text(text) => {
                    let number = number_in(text);
                    set.has_words |= number.is_none();
                    hashes.push(hash(salt, Tag::Text, text.as_bytes()));
                    hashes.extend(number.map(|number| hash(salt, Tag::Number, &number.key())));
                }
                Value::Number(number) => {
                    set.has_numbers = true;
                    hashes.extend([Tag::Number, Tag::NumberInText].map(|tag| hash(salt, tag, &number.key())));
                }
                _ => {}
            }
        }
        hashes.sort_unstable();
        Self { hashes: hashes.concat(), ..set }
    }

    /// What `IN` would say of the values themselves.
    pub(super) fn contains(&self, value: &Value<'_>) -> Option<bool> {
        let has = |tag, bytes: &[u8]| self.hashes.as_chunks().0.binary_search(&hash(&self.salt, tag, bytes)).is_ok();
        match value {
            Value::Text(text) if has(Tag::Text, text.as_bytes()) => Some(true),
            Value::Text(text) if self.has_numbers => number_in(text).map(|it| has(Tag::NumberInText, &it.key())),
            Value::Text(_) => Some(false),
            Value::Number(number) if has(Tag::Number, &number.key()) => Some(true),
            Value::Number(_) => (!self.has_words).then_some(false),
            _ => None,
        }
    }
}

/// It is its own inverse.
fn scramble(salt: &[u8], bytes: &[u8]) -> Vec<u8> {
    bytes.iter().zip(hash(salt, Tag::Bound, &[]).into_iter().cycle()).map(|(byte, key)| byte ^ key).collect()
}

/// The test that a predicate after `CONCEALED` stands for.
pub(super) fn decode_test(predicate: Node) -> Option<Node> {
    Some(match predicate {
        Node::Compare(left, Operator::EQUAL, Operand::Literal(Value::Text(values))) => {
            Node::InHashed(left, decode(&values)?)
        }
        Node::Compare(left, operator, Operand::Literal(Value::Text(bound))) => {
            let bytes = BASE64.decode(&*bound).ok()?;
            let (salt, scrambled) = bytes.split_at_checked(SALT_BYTES)?;
            let bound = String::from_utf8(scramble(salt, scrambled)).ok()?;
            Node::Compare(left, operator, Operand::Literal(Value::Text(bound.into())))
        }
        Node::Like(left, Pattern(pieces)) => {
            let piece = |piece| match piece {
                Piece::Text(text) => HashedText::parse(&text).map(Piece::Hashed),
                wildcard => Some(wildcard),
            };
            Node::Like(left, Pattern(pieces.into_iter().map(piece).collect::<Option<_>>()?))
        }
        _ => return None,
    })
}

struct Concealer<'a> {
    fields: &'a [Vec<String>],
    salt: &'a Salt,
}

fn secret(operand: &Operand) -> Option<&Value<'static>> {
    match operand {
        Operand::Literal(value @ (Value::Text(_) | Value::Number(_))) => Some(value),
        _ => None,
    }
}

fn joined(parts: impl IntoIterator<Item = String>, word: &str) -> String {
    format!("({})", Vec::from_iter(parts).join(word))
}

impl Concealer<'_> {
    fn node(&self, node: &Node) -> String {
        use Operand::{Field, Literal};
        match node {
            Node::Not(inner) => format!("NOT {}", self.node(inner)),
            Node::All(parts) => joined(parts.iter().map(|part| self.node(part)), " AND "),
            Node::Any(parts) => joined(parts.iter().map(|part| self.node(part)), " OR "),
            Node::Compare(left @ Field(_), operator, right) => self.comparison(left, *operator, right),
            Node::Compare(left, operator, right @ Field(_)) => self.comparison(right, operator.mirrored(), left),
            Node::In(left @ Field(_), list) => self.one_of(left, list),
            Node::In(left @ Literal(_), list) => {
                let equals = |item: &Operand| self.node(&Node::Compare(item.clone(), Operator::EQUAL, left.clone()));
                joined(list.iter().map(equals), " OR ")
            }
            Node::Like(left @ Field(_), Pattern(pieces)) => {
                let piece = |piece: &Piece| match piece {
                    Piece::Text(text) => HashedText::conceal(text, self.salt),
                    Piece::AnyText => "%".into(),
                    Piece::AnyCharacter | Piece::Hashed(_) => "_".into(),
                };
                format!("{} CONCEALED LIKE '{}'", self.plain(left), String::from_iter(pieces.iter().map(piece)))
            }
            Node::IsNull(left @ Field(_)) => format!("{} IS NULL", self.plain(left)),
            // It names no attribute. Values of two types compare as unknown.
            constant => constant.evaluate(&|_| Value::Null).map_or("0 = true".into(), |outcome| outcome.to_string()),
        }
    }

    fn comparison(&self, field: &Operand, operator: Operator, other: &Operand) -> String {
        match (operator, other) {
            (Operator::EQUAL, _) => self.one_of(field, std::slice::from_ref(other)),
            (Operator::UNEQUAL, _) => format!("NOT {}", self.comparison(field, Operator::EQUAL, other)),
            (_, Operand::Literal(Value::Text(bound))) => {
                let bound = BASE64.encode([&self.salt[..], &scramble(self.salt, bound.as_bytes())].concat());
                format!("{} CONCEALED {} '{bound}'", self.plain(field), operator.symbol())
            }
            _ => format!("{} {} {}", self.plain(field), operator.symbol(), self.plain(other)),
        }
    }

    fn one_of(&self, field: &Operand, list: &[Operand]) -> String {
        let (name, secrets) = (self.plain(field), Vec::from_iter(list.iter().filter_map(secret)));
        let others = Vec::from_iter(list.iter().filter(|item| secret(item).is_none()).map(|item| self.plain(item)));
        let hashed = BASE64.encode(HashedValues::new(&secrets, self.salt).encode_to_vec());
        let tests = [
            (!secrets.is_empty()).then(|| format!("{name} CONCEALED = '{hashed}'")),
            (!others.is_empty()).then(|| format!("{name} IN ({})", others.join(", "))),
        ];
        joined(tests.into_iter().flatten(), " OR ")
    }

    fn plain(&self, operand: &Operand) -> String {
        match operand {
            Operand::Field(place) => format_name(&self.fields[*place]),
            Operand::Literal(Value::Number(number)) => number.text().into(),
            Operand::Literal(Value::Boolean(flag)) => flag.to_string(),
            Operand::Literal(Value::Instant(instant)) => format!("TIMESTAMP('{instant}')"),
            Operand::Literal(other) => unreachable!("{other:?} is concealed, or is never a literal"),
        }
    }
}

impl Condition {
    /// The text for [`Self::parse_stored`]. This condition must be from [`Self::parse`].
    pub(crate) fn conceal(&self, salt: &Salt) -> String {
        Concealer { fields: &self.fields, salt }.node(&self.root)
    }
}
