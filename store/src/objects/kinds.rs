//! The numbers of a tablet's kinds, which row keys hold in place of the names.

use foldhash::HashMap;

#[derive(Default)]
pub struct Kinds {
    /// By number. A kind that has been removed leaves an empty name.
    names: Vec<String>,
    /// By number: how many objects are of the kind, retired ones included.
    objects: Vec<u32>,
    numbers: HashMap<String, u16>,
    /// The numbers that a new kind may take.
    free: Vec<u16>,
}

impl Kinds {
    pub fn new(names: Vec<String>) -> Self {
        let (free, named): (Vec<_>, Vec<_>) = names.iter().cloned().zip(0..).partition(|(name, _)| name.is_empty());
        let free = free.into_iter().map(|(_, number)| number).collect();
        Self { objects: vec![0; names.len()], numbers: named.into_iter().collect(), free, names }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Gives a new kind a number. `None` if all are taken.
    pub fn number_of(&mut self, name: &str) -> Option<u16> {
        if let Some(number) = self.numbers.get(name) {
            return Some(*number);
        }
        let number = self.free.pop().or_else(|| u16::try_from(self.names.len()).ok())?;
        if usize::from(number) == self.names.len() {
            self.names.push(String::new());
            self.objects.push(0);
        }
        self.names[usize::from(number)] = name.into();
        self.numbers.insert(name.into(), number);
        Some(number)
    }

    pub fn add_object(&mut self, number: u16) {
        self.objects[usize::from(number)] += 1;
    }

    pub fn remove_object(&mut self, number: u16) {
        self.objects[usize::from(number)] -= 1;
    }

    pub fn unused(&self) -> impl Iterator<Item = u16> {
        self.numbers.values().copied().filter(|number| self.objects[usize::from(*number)] == 0)
    }

    /// Removes the kinds that have no objects. Their numbers stay taken until they are given to [`Self::release`].
    pub fn remove_unused(&mut self) -> Vec<u16> {
        let unused: Vec<_> = self.unused().collect();
        for number in &unused {
            self.numbers.remove(&std::mem::take(&mut self.names[usize::from(*number)]));
        }
        unused
    }

    pub fn release(&mut self, numbers: Vec<u16>) {
        self.free.extend(numbers);
    }
}
