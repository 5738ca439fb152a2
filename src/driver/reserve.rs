// SPDX-License-Identifier: GPL-2.0

//! A connection's own MR and scatterlists.

use proto::Role;
use sys::Linked;

use crate::verbs::Verbs;

/// What lets a connection finish a transfer each way when nothing can be allocated.
///
/// A source gives back what it took without the peer's help, and can do without an MR, so one MR
/// serves both. It needs a table of its own, because a sink keeps one until the peer acts.
pub(crate) struct Reserve<V: Verbs> {
    pub(crate) mr: Option<Linked<V::Mr>>,
    pub(crate) source_table: Option<Linked<V::SgTable>>,
    pub(crate) sink_table: Option<Linked<V::SgTable>>,
}

impl<V: Verbs> Reserve<V> {
    pub(crate) const EMPTY: Self = Self { mr: None, source_table: None, sink_table: None };

    pub(crate) fn table(&mut self, role: Role) -> &mut Option<Linked<V::SgTable>> {
        match role {
            Role::Source => &mut self.source_table,
            Role::Sink => &mut self.sink_table,
        }
    }
}
