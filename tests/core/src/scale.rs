// SPDX-License-Identifier: GPL-2.0

//! One server with many clients: what the driver spends on each operation and each connection.

use std::time::Instant;

use sys::backend::kernel::Stats;

use crate::{
    cluster::{Cluster, Micros, Software, SECOND},
    Config, Job, Layout, Profile,
};

const SERVER: usize = 0;
/// The time from one operation to the next, whichever client starts it.
const PACE: Micros = 100;
const IDLE_SECONDS: u64 = 600;

/// A connection counts once at each end.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Costs {
    /// Includes the simulator's own work, and both ends.
    pub nanoseconds_per_operation: f64,
    pub events_per_operation: f64,
    pub allocations_per_operation: f64,
    pub core_bytes_per_connection: f64,
    pub idle_wakes_per_hour: f64,
}

/// The clients take turns with small messages, PUTs and GETs.
fn run(cluster: &mut Cluster, clients: usize, operations: usize) {
    let jobs = [Job::immediate(200), Job::put(4096), Job::get(4096)];
    for (turn, job) in (0..operations).zip(jobs.into_iter().cycle()) {
        cluster.send(1 + turn % clients, SERVER, job);
        cluster.run_for(PACE);
    }
    cluster.run_for(SECOND);
}

/// The sum of one figure over the nodes.
fn total(cluster: &Cluster, clients: usize, figure: fn(Stats) -> u64) -> f64 {
    (0..=clients).map(|node| figure(cluster.platform(node).kernel.stats())).sum::<u64>() as f64
}

/// Connects `clients`, leaves them idle, and runs `operations` among them.
pub fn measure(clients: usize, operations: usize) -> Costs {
    let config = Config { invites: true, profile: Profile::MLX5, ..Config::depth(8) };
    let mut cluster = Cluster::new(0, &vec![Software::Rust(config); 1 + clients]);
    cluster.event_limit = u32::MAX;
    cluster.hurry();
    (0..=clients).for_each(|node| cluster.set_layout(node, Layout::Pages(0)));
    let ends = 2.0 * clients as f64;
    let bytes_at_start = total(&cluster, clients, |stats| stats.allocated_bytes);
    run(&mut cluster, clients, clients);
    cluster.judge();

    // The handshakes leave timers behind.
    cluster.run_for(20 * SECOND);
    let wakes = total(&cluster, clients, |stats| stats.timer_runs);
    cluster.run_for(IDLE_SECONDS * SECOND);
    let wakes = total(&cluster, clients, |stats| stats.timer_runs) - wakes;

    let bytes = total(&cluster, clients, |stats| stats.allocated_bytes);
    let allocations = total(&cluster, clients, |stats| stats.allocations);
    let (began, events) = (Instant::now(), cluster.events);
    run(&mut cluster, clients, operations);
    let (elapsed, events) = (began.elapsed(), cluster.events - events);
    let allocations = total(&cluster, clients, |stats| stats.allocations) - allocations;
    cluster.judge();

    Costs {
        nanoseconds_per_operation: elapsed.as_nanos() as f64 / operations as f64,
        events_per_operation: f64::from(events) / operations as f64,
        allocations_per_operation: allocations / operations as f64,
        core_bytes_per_connection: (bytes - bytes_at_start) / ends,
        idle_wakes_per_hour: wakes / ends * 3600.0 / IDLE_SECONDS as f64,
    }
}
