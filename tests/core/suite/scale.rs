// SPDX-License-Identifier: GPL-2.0

//! What an operation and an idle connection cost does not depend on the number of peers.

use sim::scale;

#[test]
fn costs_stay_flat_from_200_peers_to_2000() {
    let [few, many] = [200, 2000].map(|peers| scale::measure(peers, 6000));
    assert!(many.events_per_operation < 1.05 * few.events_per_operation, "{few:?} {many:?}");
    assert!(many.core_bytes_per_connection < 1.05 * few.core_bytes_per_connection);
    for costs in [few, many] {
        assert_eq!(costs.allocations_per_operation, 0.0);
        // One for each `timeout` of 50 s, and at most one as the keepalives fall into step.
        assert!((72.0..=78.0).contains(&costs.idle_wakes_per_hour), "{costs:?}");
    }
}
