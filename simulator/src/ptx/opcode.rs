//! An opcode, taken apart at its dots.

use crate::kernel::Type;

/// The decoder takes each modifier that it understands. One left over makes the instruction
/// unsupported, so that nothing is ever silently ignored.
pub struct Opcode<'a> {
    pub name: &'a str,
    pub types: Vec<Type>,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        Self {
            name: parts.next().unwrap_or_default(),
            types: parts.clone().filter_map(Type::parse).collect(),
            modifiers: parts.filter(|part| Type::parse(part).is_none()).collect(),
        }
    }

    pub fn ty(&self) -> Option<Type> {
        self.types.first().copied()
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    pub fn take_any(&mut self, choices: &[&str]) -> Option<&'a str> {
        let at = self.modifiers.iter().position(|m| choices.contains(m))?;
        Some(self.modifiers.remove(at))
    }

    /// Takes the first modifier that is left, whatever it is.
    pub fn take_next(&mut self) -> Option<&'a str> {
        (!self.modifiers.is_empty()).then(|| self.modifiers.remove(0))
    }

    /// Drops the modifiers that speak only to caches.
    pub fn drop_cache_hints(&mut self) {
        const HINTS: [&str; 7] = ["nc", "ca", "cg", "cs", "lu", "wb", "wt"];
        self.modifiers
            .retain(|m| !(HINTS.contains(m) || m.starts_with("L1::") || m.starts_with("L2::")));
    }

    pub fn understood(&self) -> bool {
        self.modifiers.is_empty()
    }
}
