//! The classes that one direction of a connection has carried, so that each is sent only once.
//!
//! A class is a byte: its number. If the top bit is set, the class is new, and follows in
//! postcard. It then replaces whichever had that number.

use super::values;
use crate::Class;

/// How many are remembered. A job has one or two, so more would only lengthen the search.
const CAPACITY: usize = 16;
const IS_NEW: u8 = 0x80;

#[derive(Debug, Default)]
pub(super) struct Classes {
    known: Vec<Class>,
    /// The number that the sender gives the next new class.
    next: usize,
}

impl Classes {
    #[inline]
    pub(super) fn write(&mut self, class: &Class, buffer: &mut Vec<u8>) {
        if let Some(number) = self.known.iter().position(|known| known == class) {
            buffer.push(number as u8);
            return;
        }
        let number = self.next;
        self.next = (number + 1) % CAPACITY;
        self.remember(number, class.clone());
        buffer.push(IS_NEW | number as u8);
        values::write(class, buffer);
    }

    /// Reads a class from the start of `bytes`, and moves past it.
    #[inline]
    pub(super) fn read(&mut self, bytes: &mut &[u8]) -> Option<Class> {
        let head = *bytes.split_off_first()?;
        let number = usize::from(head & !IS_NEW);
        if head & IS_NEW != 0 && number < CAPACITY {
            let (class, rest) =
                values::read::<Class>(bytes).filter(|(class, _)| class.is_valid())?;
            *bytes = rest;
            self.remember(number, class);
        }
        self.known.get(number).cloned()
    }

    fn remember(&mut self, number: usize, class: Class) {
        if number >= self.known.len() {
            self.known.reserve_exact(number + 1 - self.known.len());
            self.known.resize(number + 1, Class::default());
        }
        self.known[number] = class;
    }
}
