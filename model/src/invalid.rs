//! Why an event was refused.

/// The kinds of invalid input. Few and fixed, because they label metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Empty,
    Syntax,
    Kind,
    Id,
    Position,
    Time,
    Future,
    Attributes,
    TooLarge,
}

impl Cause {
    pub const ALL: [Self; 9] = [
        Self::Empty,
        Self::Syntax,
        Self::Kind,
        Self::Id,
        Self::Position,
        Self::Time,
        Self::Future,
        Self::Attributes,
        Self::TooLarge,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Syntax => "syntax",
            Self::Kind => "kind",
            Self::Id => "id",
            Self::Position => "position",
            Self::Time => "time",
            Self::Future => "future",
            Self::Attributes => "attributes",
            Self::TooLarge => "too_large",
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Invalid {
        Invalid { cause: self, detail: detail.into() }
    }
}

/// A refusal whose text names the field, the value and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Invalid {
    pub cause: Cause,
    pub detail: String,
}

/// Users' text for a message: quoted, cut short, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Users' text for a terminal, which its control characters could otherwise drive, and its marks of direction reverse.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let render = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(render).collect()
}
