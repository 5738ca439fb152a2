// SPDX-License-Identifier: GPL-2.0

//! What follows a connection's close and may wait for anything: destroying its CQ and its id, and
//! making connections in its place.

use proto::Seconds;

use crate::{
    config,
    conn::{Conn, ConnOwner},
};

/// How long to keep an id for the peer to hear of the close. The CM sends a DREQ every 4.3 s.
const DISCONNECT_LIMIT: Seconds = Seconds(10);
/// The same, while an NI's shutdown waits for it. The CM sends only 128 DREQs at a time, and
/// destroying an id cancels one that is still queued.
const STOPPING_LIMIT: Seconds = Seconds(3);
/// After how many milliseconds to look again. Nothing else can find a closed connection to say
/// that its NI is stopping, or that its device is going.
const RECHECK_DELAY: u64 = 250;

impl<N: ConnOwner> Conn<N> {
    pub(crate) fn release_work(&self) {
        let (now, stopping) = (config::now(), self.ni.is_stopping());
        let mut state = self.state.lock();
        let disconnecting = state.core.is_disconnecting();
        let limit = if stopping { STOPPING_LIMIT } else { DISCONNECT_LIMIT };
        let released = state.detached.take_if(|(detached, since)| {
            !(disconnecting && now < since.after(limit) && detached.is_on(self.ni.address()))
        });
        let (lingers, tops_up) = (state.detached.is_some(), core::mem::take(&mut state.tops_up));
        drop(state);
        drop(released);

        let tops_up = tops_up && !stopping && self.ni.top_up(self.info.peer);
        self.state.lock().tops_up |= tops_up;
        if lingers || tops_up {
            self.queue_release_in(RECHECK_DELAY);
        }
    }
}
