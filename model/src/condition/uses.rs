//! What a condition expects of the attributes, so that a read can say why it cannot match.

use super::value::number_in;
use super::{Condition, Node, Operand, Value, format_name};

/// An attribute that a condition names.
#[derive(Debug, PartialEq, Eq)]
pub struct Use {
    /// As a condition has it.
    pub name: String,
    /// What it is compared with, as in "a number", and a condition that just the comparable values pass.
    pub compared: Option<(&'static str, String)>,
}

/// `None` for a value that is no literal.
fn comparable(name: &str, value: &Value<'_>) -> Option<(&'static str, String)> {
    let (sort, example) = match value {
        Value::Boolean(_) => ("true or false", "true"),
        Value::Number(_) => ("a number", "0"),
        Value::Text(text) if number_in(text).is_some() => ("a text or a number", "'0'"),
        Value::Text(_) => ("a text", "''"),
        Value::Instant(_) => ("a time", "DATE('2000-01-01')"),
        Value::Null | Value::Other => return None,
    };
    Some((sort, format!("{name} < {example} OR {name} >= {example}")))
}

impl Node {
    /// Shows `take` each pair of operands that it compares, both ways round.
    fn each_pair(&self, take: &mut impl FnMut(&Operand, &Operand)) {
        let mut both = |left, right| [(left, right), (right, left)].into_iter().for_each(|(a, b)| take(a, b));
        match self {
            Self::Not(inner) => inner.each_pair(take),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.each_pair(take)),
            Self::Compare(left, _, right) => both(left, right),
            Self::In(left, list) => list.iter().for_each(|item| both(left, item)),
            Self::Like(left, _) => take(left, &Operand::Literal(Value::Text("".into()))),
            Self::IsNull(left) | Self::InHashed(left, _) => take(left, left),
            Self::Constant(_) => {}
        }
    }

    fn needs_all(&self) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(Self::needs_all),
            Self::Not(inner) => matches!(**inner, Self::IsNull(_) | Self::Compare(..) | Self::In(..) | Self::Like(..)),
            Self::Compare(..) | Self::Like(..) | Self::Constant(_) => true,
            Self::Any(_) | Self::In(..) | Self::InHashed(..) | Self::IsNull(_) => false,
        }
    }
}

impl Condition {
    /// Each once.
    pub fn uses(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        self.root.each_pair(&mut |operand, other| {
            let Operand::Field(place) = operand else { return };
            let name = format_name(&self.fields[*place]);
            let compared = if let Operand::Literal(value) = other { comparable(&name, value) } else { None };
            let found = Use { name, compared };
            if !uses.contains(&found) {
                uses.push(found);
            }
        });
        uses
    }

    /// Whether an event that passes has every attribute that is named, with the type that it is compared with.
    pub fn needs_all_uses(&self) -> bool {
        self.root.needs_all()
    }
}
