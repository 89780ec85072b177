//! A condition on attributes, in the scalar part of OGC CQL2 text.
//!
//! As in SQL, a comparison with a missing value, a null or another type is unknown, and only true passes.

mod conceal;
mod like;
mod parse;
#[cfg(test)]
mod tests;
mod uses;
mod value;

use std::cmp::Ordering;
use std::collections::BTreeSet;

pub(crate) use self::conceal::Salt;
use self::like::Pattern;
pub use self::uses::Use;
use self::value::FLOAT_ERROR;
pub use self::value::Value;
use crate::attrs;
use crate::stored::HashedValues;

#[derive(Debug, Clone)]
pub struct Condition {
    root: Node,
    /// The paths of the attributes that it names.
    fields: Vec<Vec<String>>,
    text: Box<str>,
}

/// A part of a condition that an event must pass by itself.
#[derive(Clone, Copy)]
pub struct Clause<'a>(&'a Node);

#[derive(Debug, Clone)]
enum Operand {
    /// A place in `fields`.
    Field(usize),
    Literal(Value<'static>),
}

/// Which of less, equal and greater make a comparison true.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Operator([bool; 3]);

impl Operator {
    const EQUAL: Self = Self([false, true, false]);
    const UNEQUAL: Self = Self([true, false, true]);
    const AT_LEAST: Self = Self([false, true, true]);
    const AT_MOST: Self = Self([true, true, false]);
    /// The longer come first.
    const SYMBOLS: [(&str, Self); 7] = [
        ("<>", Self::UNEQUAL),
        ("!=", Self::UNEQUAL),
        ("<=", Self::AT_MOST),
        (">=", Self::AT_LEAST),
        ("=", Self::EQUAL),
        ("<", Self([true, false, false])),
        (">", Self([false, false, true])),
    ];

    fn symbol(self) -> &'static str {
        Self::SYMBOLS.iter().find(|(_, operator)| *operator == self).expect("each has one").0
    }

    /// For the operands the other way round.
    fn mirrored(self) -> Self {
        let [less, equal, greater] = self.0;
        Self([greater, equal, less])
    }

    fn accepts(self, order: Ordering) -> bool {
        self.0[(order as i8 + 1) as usize]
    }
}

#[derive(Debug, Clone)]
enum Node {
    Constant(bool),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
    Compare(Operand, Operator, Operand),
    In(Operand, Vec<Operand>),
    InHashed(Operand, HashedValues),
    Like(Operand, Pattern),
    IsNull(Operand),
}

/// What is known of one attribute in a group of events.
#[derive(Debug, Clone, Copy)]
pub enum Known {
    Nothing,
    /// No event has a value.
    Absent,
    /// No event has a value that can be compared with a number.
    NoNumbers,
    /// Each that has one has a number from the first to the second.
    NumbersWithin(f64, f64),
}

/// The path of an attribute, as a condition can always have it.
fn format_name(path: &[String]) -> String {
    Vec::from_iter(path.iter().map(|key| format!("\"{}\"", key.replace('"', "\"\"")))).join(".")
}

/// Three-valued: `decisive` if any outcome is, and otherwise unknown if any is.
fn combine(outcomes: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    for outcome in outcomes {
        if outcome == Some(decisive) {
            return outcome;
        }
        result = result.and(outcome);
    }
    result
}

impl Operand {
    #[inline]
    fn with<'a, T>(&self, field: &impl Fn(usize) -> Value<'a>, test: impl FnOnce(&Value<'_>) -> T) -> T {
        match self {
            Self::Field(place) => test(&field(*place)),
            Self::Literal(value) => test(value),
        }
    }
}

impl Node {
    /// `None` is unknown.
    fn evaluate<'a>(&self, field: &impl Fn(usize) -> Value<'a>) -> Option<bool> {
        match self {
            Self::Constant(outcome) => Some(*outcome),
            Self::Not(inner) => inner.evaluate(field).map(|outcome| !outcome),
            Self::All(parts) => combine(parts.iter().map(|part| part.evaluate(field)), false),
            Self::Any(parts) => combine(parts.iter().map(|part| part.evaluate(field)), true),
            Self::Compare(left, operator, right) => left
                .with(field, |left| right.with(field, |right| left.compare(right)))
                .map(|order| operator.accepts(order)),
            Self::In(left, list) => left.with(field, |left| {
                combine(list.iter().map(|item| item.with(field, |item| left.compare(item).map(Ordering::is_eq))), true)
            }),
            Self::InHashed(left, values) => left.with(field, |left| values.contains(left)),
            Self::Like(left, pattern) => {
                left.with(field, |left| if let Value::Text(text) = left { Some(pattern.matches(text)) } else { None })
            }
            Self::IsNull(left) => Some(left.with(field, |left| matches!(left, Value::Null))),
        }
    }

    /// False only if no event of the group has this outcome.
    fn may_be(&self, outcome: bool, known: &impl Fn(usize) -> Known) -> bool {
        let is_absent = |left: &Operand| matches!(left, Operand::Field(at) if matches!(known(*at), Known::Absent));
        match self {
            Self::Constant(constant) => *constant == outcome,
            Self::Not(inner) => inner.may_be(!outcome, known),
            Self::All(parts) | Self::Any(parts) if matches!(self, Self::All(_)) == outcome => {
                parts.iter().all(|part| part.may_be(outcome, known))
            }
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.may_be(outcome, known)),
            Self::IsNull(left) if is_absent(left) => outcome,
            Self::Compare(left, ..) | Self::In(left, _) | Self::InHashed(left, _) | Self::Like(left, _)
                if is_absent(left) =>
            {
                false
            }
            Self::Compare(Operand::Field(place), operator, Operand::Literal(Value::Number(number))) => {
                let (low, high) = match known(*place) {
                    Known::Nothing => return true,
                    Known::Absent | Known::NoNumbers => return false,
                    Known::NumbersWithin(low, high) => (low, high),
                };
                let literal = number.approximate;
                // Whole numbers of this size are exact as floats, so a bound that equals one still rules much out.
                let margin =
                    if number.is_small_integer() { 0.0 } else { FLOAT_ERROR * literal.abs() + f64::MIN_POSITIVE };
                let (below, above) = (literal - margin, literal + margin);
                let possible = [low < above, low <= above && below <= high, high > below];
                !literal.is_finite() || possible.into_iter().zip(operator.0).any(|(can, is)| can && is == outcome)
            }
            _ => true,
        }
    }
}

impl Clause<'_> {
    /// The places of the fields that it names, in order.
    pub fn fields(self) -> Vec<usize> {
        let operands: Vec<&Operand> = match self.0 {
            Node::Constant(_) => Vec::new(),
            Node::Not(inner) => return Clause(inner).fields(),
            Node::All(parts) | Node::Any(parts) => {
                return Vec::from_iter(BTreeSet::from_iter(parts.iter().flat_map(|part| Clause(part).fields())));
            }
            Node::Compare(left, _, right) => vec![left, right],
            Node::In(left, list) => list.iter().chain([left]).collect(),
            Node::InHashed(left, _) | Node::Like(left, _) | Node::IsNull(left) => vec![left],
        };
        let place = |operand: &Operand| if let Operand::Field(place) = operand { Some(*place) } else { None };
        Vec::from_iter(BTreeSet::from_iter(operands.into_iter().filter_map(place)))
    }

    #[inline]
    pub fn passes<'a>(self, field: impl Fn(usize) -> Value<'a>) -> bool {
        self.0.evaluate(&field) == Some(true)
    }
}

impl Condition {
    /// The error points at the place.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::condition(text, false)
    }

    /// The same for the condition of a stored erasure, which may be concealed.
    pub fn parse_stored(text: &str) -> Result<Self, String> {
        parse::condition(text, true)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// An event passes just when it passes all of these.
    pub fn clauses(&self) -> impl Iterator<Item = Clause<'_>> {
        match &self.root {
            Node::All(parts) if self.fields.len() > 1 => &parts[..],
            whole => std::slice::from_ref(whole),
        }
        .iter()
        .map(Clause)
    }

    /// The paths of the attributes that it names. The calls below know each by its place here.
    pub fn fields(&self) -> &[Vec<String>] {
        &self.fields
    }

    #[inline]
    pub fn passes<'a>(&self, field: impl Fn(usize) -> Value<'a>) -> bool {
        Clause(&self.root).passes(field)
    }

    /// `json` is attributes in canonical form.
    pub fn passes_json(&self, json: &str) -> bool {
        self.passes(|place| Value::from_json(attrs::find(json, &self.fields[place])))
    }

    /// False only if no event of a group passes. The bounds must be whole numbers.
    pub fn may_pass(&self, known: impl Fn(usize) -> Known) -> bool {
        self.root.may_be(true, &known)
    }
}
