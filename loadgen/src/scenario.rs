//! The fleets that a load can have.

/// Each has five kinds of objects that follow street grids around six cities.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// All objects report equally often
    #[default]
    City,
    /// Half the fleet is within a kilometre of one place
    Stadium,
    /// One object sends a tenth of all events
    Chatty,
}

impl Scenario {
    /// The audit's sample starts at object 0, and would hold all of this one's events.
    pub(crate) const CHATTY_OBJECT: u32 = 1;

    /// Whose turn it is to send the event with this number.
    pub(crate) fn object_of(self, number: u64, objects: u32) -> u32 {
        let turn = match self {
            Self::Chatty if number % 10 == 9 => Self::CHATTY_OBJECT.into(),
            Self::Chatty => number - number / 10,
            _ => number,
        };
        (turn % u64::from(objects)) as u32
    }
}
