// SPDX-License-Identifier: GPL-2.0

//! Containers over memory that the caller provides.

use core::{mem, ops::DerefMut};

/// The caller has no more memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoMemory;

/// A source of fixed-length arrays.
pub trait Storage {
    /// An owned array. The default one is empty and needs no memory.
    type Array<T>: DerefMut<Target = [T]> + Default;

    /// Where an array should lie. The default is anywhere.
    type Node: Copy + Default;

    /// Makes an array of `len` elements.
    fn array<T>(
        len: usize,
        node: Self::Node,
        element: impl FnMut() -> T,
    ) -> Result<Self::Array<T>, NoMemory>;
}

/// A ring. It never allocates after it is made.
pub struct Queue<T, S: Storage> {
    slots: S::Array<Option<T>>,
    head: usize,
    len: usize,
}

impl<T, S: Storage> Default for Queue<T, S> {
    fn default() -> Self {
        Self { slots: Default::default(), head: 0, len: 0 }
    }
}

impl<T, S: Storage> Queue<T, S> {
    const FIRST_CAPACITY: usize = 4;

    pub(crate) fn with_capacity(capacity: usize, node: S::Node) -> Result<Self, NoMemory> {
        Ok(Self { slots: S::array(capacity, node, || None)?, head: 0, len: 0 })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Wraps without dividing, so an `index` beyond the capacity gives no slot, or a wrong one.
    fn slot_of(&self, index: usize) -> Option<usize> {
        let slot = self.head.checked_add(index)?;
        Some(slot.checked_sub(self.slots.len()).unwrap_or(slot))
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        self.slots.get(self.slot_of(index)?)?.as_ref().filter(|_| index < self.len)
    }

    pub(crate) fn last_mut(&mut self) -> Option<&mut T> {
        let slot = self.slot_of(self.len.checked_sub(1)?)?;
        self.slots.get_mut(slot)?.as_mut()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        (0..self.len).filter_map(|index| self.get(index))
    }

    /// Visits the elements in no particular order.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    /// Appends `value`, or hands it back if the ring is full.
    pub(crate) fn push(&mut self, value: T) -> Result<(), T> {
        if self.len == self.slots.len() {
            return Err(value);
        }
        let Some(slot) = self.slot_of(self.len).and_then(|at| self.slots.get_mut(at)) else {
            return Err(value);
        };
        *slot = Some(value);
        self.len = self.len.saturating_add(1);
        Ok(())
    }

    /// Removes the oldest element.
    pub fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.head)?.take()?;
        self.head = self.slot_of(1).unwrap_or(0);
        self.len = self.len.saturating_sub(1);
        Some(value)
    }

    /// Removes the element at `index`; the others keep their order.
    pub(crate) fn remove(&mut self, index: usize) -> Option<T> {
        self.get(index)?;
        for older in (0..index).rev() {
            let (from, to) = (self.slot_of(older)?, self.slot_of(older.saturating_add(1))?);
            self.slots.swap(from, to);
        }
        self.pop()
    }

    /// The capacity to grow to, if it is full.
    pub(crate) fn next_capacity(&self) -> Option<usize> {
        (self.len == self.slots.len()).then(|| self.len.saturating_mul(2).max(Self::FIRST_CAPACITY))
    }

    /// Moves into the slots of the `empty` ring, if it has more.
    pub(crate) fn grow(&mut self, empty: Self) {
        let (mut slots, len) = (empty.slots, self.len);
        if slots.len() > self.slots.len() {
            slots.iter_mut().take(len).for_each(|slot| *slot = self.pop());
            *self = Self { slots, head: 0, len };
        }
    }
}

/// Names a value in a [`Slab`]. The serial keeps an old id from naming the slot's next value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id {
    index: u32,
    serial: u32,
}

impl Id {
    pub(crate) fn to_bits(self) -> u64 {
        (u64::from(self.serial) << 32) | u64::from(self.index)
    }
}

/// A first-in, first-out list of slab entries. It is threaded through the slab, so joining one
/// cannot fail. An entry is on at most one list.
#[derive(Default)]
pub(crate) struct List {
    ends: Option<(u32, u32)>,
}

impl List {
    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_none()
    }
}

struct Slot<T> {
    value: Option<T>,
    serial: u32,
    next: u32,
}

/// Vacant slots, for a [`Slab`] to move into.
pub(crate) struct Slots<T, S: Storage>(S::Array<Slot<T>>);

impl<T, S: Storage> Slots<T, S> {
    pub(crate) fn new(len: usize, node: S::Node) -> Result<Self, NoMemory> {
        S::array(len, node, || Slot { value: None, serial: 0, next: 0 }).map(Self)
    }
}

/// Values under stable ids. It never allocates.
pub(crate) struct Slab<T, S: Storage> {
    slots: S::Array<Slot<T>>,
    vacant: List,
    len: usize,
}

impl<T, S: Storage> Default for Slab<T, S> {
    fn default() -> Self {
        Self { slots: Default::default(), vacant: List::default(), len: 0 }
    }
}

impl<T, S: Storage> Slab<T, S> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn vacancies(&self) -> usize {
        self.capacity().saturating_sub(self.len)
    }

    /// Moves into `slots`, if there are more of them.
    pub(crate) fn grow(&mut self, Slots(mut slots): Slots<T, S>) {
        let added = self.slots.len()..slots.len();
        if !added.is_empty() {
            slots.iter_mut().zip(self.slots.iter_mut()).for_each(|(to, from)| mem::swap(to, from));
            self.slots = slots;
        }
        added.for_each(|index| Self::link(&mut self.slots, &mut self.vacant, index as u32));
    }

    /// Stores `value`, or hands it back if no slot is vacant.
    pub(crate) fn insert(&mut self, value: T) -> Result<Id, T> {
        let Some((index, slot)) = Self::unlink(&mut self.slots, &mut self.vacant) else {
            return Err(value);
        };
        slot.value = Some(value);
        slot.serial = slot.serial.wrapping_add(1);
        self.len = self.len.saturating_add(1);
        Ok(Id { index, serial: slot.serial })
    }

    /// Drops an entry that is on no list.
    pub(crate) fn remove(&mut self, id: Id) {
        if let Some(slot) = self.slot_mut(id).filter(|slot| slot.value.is_some()) {
            slot.value = None;
            Self::link(&mut self.slots, &mut self.vacant, id.index);
            self.len = self.len.saturating_sub(1);
        }
    }

    fn slot_mut(&mut self, id: Id) -> Option<&mut Slot<T>> {
        self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial)
    }

    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.slot_mut(id)?.value.as_mut()
    }

    /// The value in slot `index`, whatever its serial.
    pub(crate) fn at_index(&mut self, index: u32) -> Option<(Id, &mut T)> {
        let slot = self.slots.get_mut(index as usize)?;
        Some((Id { index, serial: slot.serial }, slot.value.as_mut()?))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|slot| slot.value.as_ref())
    }

    pub(crate) fn join(&mut self, list: &mut List, id: Id) {
        Self::link(&mut self.slots, list, id.index);
    }

    pub(crate) fn first(&self, list: &List) -> Option<(Id, &T)> {
        let (index, _) = list.ends?;
        let slot = self.slots.get(index as usize)?;
        Some((Id { index, serial: slot.serial }, slot.value.as_ref()?))
    }

    /// Takes the first entry out of `list`; it stays in the slab.
    pub(crate) fn leave(&mut self, list: &mut List) -> Option<Id> {
        Self::unlink(&mut self.slots, list).map(|(index, slot)| Id { index, serial: slot.serial })
    }

    fn link(slots: &mut [Slot<T>], list: &mut List, index: u32) {
        let (first, last) = list.ends.unwrap_or((index, index));
        if let Some(slot) = slots.get_mut(last as usize) {
            slot.next = index;
        }
        list.ends = Some((first, index));
    }

    fn unlink<'a>(slots: &'a mut [Slot<T>], list: &mut List) -> Option<(u32, &'a mut Slot<T>)> {
        let (first, last) = list.ends?;
        let slot = slots.get_mut(first as usize)?;
        list.ends = (first != last).then_some((slot.next, last));
        Some((first, slot))
    }
}
