//! The patterns of `LIKE`.

use crate::stored::HashedText;

#[derive(Debug, Clone)]
pub enum Piece {
    AnyText,
    AnyCharacter,
    Text(String),
    Hashed(HashedText),
}

#[derive(Debug, Clone)]
pub struct Pattern(pub Vec<Piece>);

fn after_first_character(text: &str) -> Option<&str> {
    text.strip_prefix(|_| true)
}

impl Pattern {
    /// `%` is any text and `_` any character, unless a backslash comes before it.
    pub fn new(pattern: &str) -> Self {
        let (mut pieces, mut characters) = (Vec::new(), pattern.chars());
        while let Some(next) = characters.next() {
            let character = if next == '\\' { characters.next().unwrap_or('\\') } else { next };
            match (next, pieces.last_mut()) {
                ('%', _) => pieces.push(Piece::AnyText),
                ('_', _) => pieces.push(Piece::AnyCharacter),
                (_, Some(Piece::Text(text))) => text.push(character),
                _ => pieces.push(Piece::Text(character.into())),
            }
        }
        Self(pieces)
    }

    /// After a mismatch, only the last `%` needs to take more, so the time is at most the product of the lengths.
    pub fn matches(&self, mut text: &str) -> bool {
        let (mut pieces, mut retry) = (&self.0[..], None);
        loop {
            let rest = match pieces.first() {
                None if text.is_empty() => return true,
                None => None,
                Some(Piece::AnyText) => Some(retry.insert((&pieces[1..], text)).1),
                Some(Piece::AnyCharacter) => after_first_character(text),
                Some(Piece::Text(start)) => text.strip_prefix(start),
                Some(Piece::Hashed(start)) => start.strip_from(text),
            };
            if let Some(rest) = rest {
                (pieces, text) = (&pieces[1..], rest);
                continue;
            }
            retry = retry.and_then(|(after, start)| Some((after, after_first_character(start)?)));
            let Some(again) = retry else { return false };
            (pieces, text) = again;
        }
    }
}
