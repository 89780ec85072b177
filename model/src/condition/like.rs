//! The patterns of `LIKE`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Piece {
    AnyText,
    AnyCharacter,
    Character(char),
}

#[derive(Debug, Clone)]
pub struct Pattern(Vec<Piece>);

impl Pattern {
    /// `%` is any text and `_` any character, unless a backslash comes before it.
    pub fn new(pattern: &str) -> Self {
        let mut characters = pattern.chars();
        let next = || {
            Some(match characters.next()? {
                '%' => Piece::AnyText,
                '_' => Piece::AnyCharacter,
                '\\' => Piece::Character(characters.next().unwrap_or('\\')),
                other => Piece::Character(other),
            })
        };
        Self(std::iter::from_fn(next).collect())
    }

    /// After a mismatch, only the last `%` needs to take more, so the time is at most the product of the lengths.
    pub fn matches(&self, text: &str) -> bool {
        let mut pieces = &self.0[..];
        let mut text = text.chars();
        let mut retry = None;
        loop {
            if let [Piece::AnyText, after @ ..] = pieces {
                pieces = after;
                retry = Some((after, text.clone()));
                continue;
            }
            match (pieces.split_first(), text.next()) {
                (None, None) => return true,
                (Some((piece, after)), Some(next)) if [Piece::AnyCharacter, Piece::Character(next)].contains(piece) => {
                    pieces = after;
                }
                _ => {
                    let Some((after, start)) = &mut retry else { return false };
                    if start.next().is_none() {
                        return false;
                    }
                    pieces = after;
                    text = start.clone();
                }
            }
        }
    }
}
