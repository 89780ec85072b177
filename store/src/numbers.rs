//! A set of objects' numbers, quick to test and to copy.

#[derive(Debug, Clone, Default)]
pub struct Numbers(Vec<u64>);

impl Numbers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, number: u32) -> bool {
        self.0.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn insert(&mut self, number: u32) {
        self.0.resize(self.0.len().max(number as usize / 64 + 1), 0);
        self.0[number as usize / 64] |= 1 << (number % 64);
    }
}

impl FromIterator<u32> for Numbers {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.insert(number));
        set
    }
}
