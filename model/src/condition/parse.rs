//! Parses a condition by recursive descent.
//!
//! ```text
//! condition = term {OR term}            predicate = operand (comparison operand | IS [NOT] NULL | [NOT] LIKE text
//! term      = factor {AND factor}                   | [NOT] IN (operand, …) | [NOT] BETWEEN operand AND operand)
//! factor    = NOT factor | (condition) | predicate | TRUE | FALSE
//! ```

use super::conceal::decode_test;
use super::like::Pattern;
use super::value::{Number, instant_in};
use super::{Condition, Node, Operand, Operator, Value};
use crate::quoted;

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 32;
/// Each takes memory for every run of a segment that is being read.
const MAX_FIELDS: usize = 64;
const MAX_PATTERN_BYTES: usize = 256;
const KEYWORDS: [&str; 10] = ["and", "or", "not", "in", "between", "like", "is", "null", "true", "false"];

type Parsed<T> = Result<T, String>;

struct Parser<'a> {
    whole: &'a str,
    /// What is left. It never starts with a space, except within a path.
    rest: &'a str,
    fields: Vec<Vec<String>>,
    /// A concealed condition is longer and deeper than the one that it was made from.
    is_stored: bool,
}

pub fn condition(text: &str, is_stored: bool) -> Parsed<Condition> {
    if text.len() > MAX_BYTES && !is_stored {
        return Err(format!("it has {} bytes: use at most {MAX_BYTES}", text.len()));
    }
    let mut parser = Parser { whole: text, rest: text.trim_start(), fields: Vec::new(), is_stored };
    let root = parser.condition(0)?;
    if !parser.rest.is_empty() {
        return parser.expected("AND, OR or the end");
    }
    Ok(Condition { root, fields: parser.fields, text: text.into() })
}

fn is_in_word(character: char) -> bool {
    character == ':' || unicode_ident::is_xid_continue(character)
}

fn joined(mut parts: Vec<Node>, join: fn(Vec<Node>) -> Node) -> Node {
    if parts.len() == 1 { parts.remove(0) } else { join(parts) }
}

impl<'a> Parser<'a> {
    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let place = self.whole[..self.whole.len() - self.rest.len()].chars().count() + 1;
        let found = if self.rest.is_empty() { "the end".into() } else { quoted(self.rest) };
        Err(format!("at character {place}, expected {what}, and found {found}"))
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn word(&self) -> &'a str {
        &self.rest[..self.rest.find(|next| !is_in_word(next)).unwrap_or(self.rest.len())]
    }

    fn take_symbol(&mut self, symbol: &str) -> bool {
        let found = self.rest.starts_with(symbol);
        self.advance(if found { symbol.len() } else { 0 });
        found
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        // Before a dot, it is the start of a path.
        let found = self.word().eq_ignore_ascii_case(keyword) && !self.is_path_after(keyword.len());
        self.advance(if found { keyword.len() } else { 0 });
        found
    }

    fn is_path_after(&self, bytes: usize) -> bool {
        self.rest[bytes..].strip_prefix('.').is_some_and(|after| !after.starts_with(|next: char| next.is_ascii_digit()))
    }

    fn condition(&mut self, depth: usize) -> Parsed<Node> {
        let mut terms = vec![self.term(depth)?];
        while self.take_keyword("or") {
            terms.push(self.term(depth)?);
        }
        Ok(joined(terms, Node::Any))
    }

    fn term(&mut self, depth: usize) -> Parsed<Node> {
        let mut factors = vec![self.factor(depth)?];
        while self.take_keyword("and") {
            factors.push(self.factor(depth)?);
        }
        Ok(joined(factors, Node::All))
    }

    fn factor(&mut self, depth: usize) -> Parsed<Node> {
        if depth > if self.is_stored { 4 * MAX_DEPTH } else { MAX_DEPTH } {
            return self.expected(&format!("no more than {MAX_DEPTH} levels of brackets and NOT"));
        }
        if self.take_keyword("not") {
            return Ok(Node::Not(self.factor(depth + 1)?.into()));
        }
        if !self.take_symbol("(") {
            return self.predicate();
        }
        let inner = self.condition(depth + 1)?;
        if self.take_symbol(")") { Ok(inner) } else { self.expected("AND, OR or a closing bracket") }
    }

    fn predicate(&mut self) -> Parsed<Node> {
        let left = self.operand()?;
        if self.is_stored && self.take_keyword("concealed") {
            return decode_test(self.test(left)?).map_or_else(|| self.expected("a concealed test before this"), Ok);
        }
        self.test(left)
    }

    fn test(&mut self, left: Operand) -> Parsed<Node> {
        if let Some((_, operator)) = Operator::SYMBOLS.iter().find(|(symbol, _)| self.take_symbol(symbol)) {
            return Ok(Node::Compare(left, *operator, self.operand()?));
        }
        let has_is = self.take_keyword("is");
        let negated = self.take_keyword("not");
        let node = if has_is {
            if self.take_keyword("null") { Node::IsNull(left) } else { return self.expected("NULL") }
        } else if self.take_keyword("in") {
            Node::In(left, self.list()?)
        } else if self.take_keyword("like") {
            Node::Like(left, self.pattern()?)
        } else if self.take_keyword("between") {
            let low = self.operand()?;
            if !self.take_keyword("and") {
                return self.expected("AND");
            }
            let low = Node::Compare(left.clone(), Operator::AT_LEAST, low);
            Node::All(vec![low, Node::Compare(left, Operator::AT_MOST, self.operand()?)])
        } else if let (Operand::Literal(Value::Boolean(constant)), false) = (&left, negated) {
            Node::Constant(*constant)
        } else {
            return self.expected(if negated {
                "IN, BETWEEN or LIKE"
            } else {
                "=, <>, <, <=, >, >=, IN, BETWEEN, LIKE or IS"
            });
        };
        Ok(if negated { Node::Not(node.into()) } else { node })
    }

    fn list(&mut self) -> Parsed<Vec<Operand>> {
        if !self.take_symbol("(") {
            return self.expected("a list in brackets");
        }
        let mut items = vec![self.operand()?];
        while self.take_symbol(",") {
            items.push(self.operand()?);
        }
        if self.take_symbol(")") { Ok(items) } else { self.expected("a comma or a closing bracket") }
    }

    fn pattern(&mut self) -> Parsed<Pattern> {
        let start = self.rest;
        let pattern = self.rest.starts_with('\'').then(|| self.quoted('\'')).transpose()?;
        let Some(pattern) = pattern.filter(|pattern| pattern.len() <= MAX_PATTERN_BYTES || self.is_stored) else {
            self.rest = start;
            return self.expected(&format!("a pattern of up to {MAX_PATTERN_BYTES} bytes in single quotes"));
        };
        self.advance(0);
        Ok(Pattern::new(&pattern))
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let value = if self.rest.starts_with('\'') {
            Value::Text(self.quoted('\'')?.into())
        } else if self.rest.starts_with(|next: char| next.is_ascii_digit() || "+-.".contains(next)) {
            Value::Number(self.number()?)
        } else if self.take_keyword("true") {
            Value::Boolean(true)
        } else if self.take_keyword("false") {
            Value::Boolean(false)
        } else if self.take_call("date") || self.take_call("timestamp") {
            self.instant()?
        } else {
            return self.field();
        };
        self.advance(0);
        Ok(Operand::Literal(value))
    }

    /// Without the bracket, the word is a name.
    fn take_call(&mut self, function: &str) -> bool {
        let is_call = self.rest[self.word().len()..].trim_start().starts_with('(');
        is_call && self.take_keyword(function) && self.take_symbol("(")
    }

    fn instant(&mut self) -> Parsed<Value<'static>> {
        let start = self.rest;
        let Some(instant) = instant_in(&self.quoted('\'')?) else {
            self.rest = start;
            return self.expected("a date or a time of RFC 3339 in single quotes");
        };
        self.advance(0);
        if self.take_symbol(")") { Ok(Value::Instant(instant)) } else { self.expected("a closing bracket") }
    }

    fn number(&mut self) -> Parsed<Number<'static>> {
        let end =
            self.rest.find(|next: char| !next.is_ascii_digit() && !"+-.eE".contains(next)).unwrap_or(self.rest.len());
        let (text, after) = self.rest.split_at(end);
        let Some(number) = Number::parse(text.to_owned().into()).filter(|_| !after.starts_with(is_in_word)) else {
            return self.expected("a number");
        };
        self.rest = after;
        Ok(number)
    }

    fn field(&mut self) -> Parsed<Operand> {
        let start = self.rest;
        let word = self.word();
        if KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)) && !self.is_path_after(word.len()) {
            let hint = if word.eq_ignore_ascii_case("null") { " (to test for null, write IS NULL)" } else { "" };
            return self.expected(&format!("a name or a value{hint}"));
        }
        let mut path = vec![self.key()?];
        while let Some(after) = self.rest.strip_prefix('.') {
            self.rest = after;
            path.push(self.key()?);
        }
        self.advance(0);
        let place = self.fields.iter().position(|known| *known == path).unwrap_or(self.fields.len());
        if place == MAX_FIELDS {
            self.rest = start;
            return self.expected(&format!("no more than {MAX_FIELDS} different names (a text needs single quotes)"));
        }
        if place == self.fields.len() {
            self.fields.push(path);
        }
        Ok(Operand::Field(place))
    }

    fn key(&mut self) -> Parsed<String> {
        if self.rest.starts_with('"') {
            return self.quoted('"');
        }
        let word = self.word();
        if word.is_empty() {
            return self.expected("a name or a value");
        }
        self.rest = &self.rest[word.len()..];
        Ok(word.into())
    }

    /// Within it, the quote is written twice.
    fn quoted(&mut self, quote: char) -> Parsed<String> {
        let mut text = String::new();
        let mut rest = self.rest;
        while let Some(opened) = rest.strip_prefix(quote) {
            let Some((part, after)) = opened.split_once(quote) else {
                return self.expected(&format!("text that ends with {quote}"));
            };
            text.push_str(part);
            text.extend(after.starts_with(quote).then_some(quote));
            rest = after;
        }
        self.rest = rest;
        Ok(text)
    }
}
