// SPDX-License-Identifier: GPL-2.0

//! The NIs of one address. Those of different networks can share it.

use proto::Nid;
use sys::{new_mutex, prelude::*, with_noio, Mutex};

use crate::ni::{Ni, Upcalls};

/// No other lock is taken under this one.
pub(crate) struct NiList<U: Upcalls>(Mutex<Vec<Ni<U>>>);

impl<U: Upcalls> NiList<U> {
    pub(crate) fn new() -> Result<Self> {
        new_mutex!(Vec::new()).map(Self)
    }

    pub(crate) fn add(&self, ni: &Ni<U>) -> Result {
        with_noio(|| self.0.lock().push(ni.clone()))
    }

    pub(crate) fn remove(&self, ni: &Ni<U>) {
        self.0.lock().retain(|other| other != ni);
    }

    /// In order of NID. The list is not locked between them.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Ni<U>> + '_ {
        let mut last: Option<Nid> = None;
        core::iter::from_fn(move || {
            let nis = self.0.lock();
            let next = nis.iter().filter(|ni| Some(ni.nid()) > last).min_by_key(|ni| ni.nid())?;
            last = Some(next.nid());
            Some(next.clone())
        })
    }
}
