// SPDX-License-Identifier: GPL-2.0

//! The messages of Linux's mlx5 and mlx4 drivers.

use super::{
    problem,
    Meaning::{Closes, Opens, Problem as Is},
    Parts::{Mlx4Dump, Mlx5Debug, Mlx5Dump},
    Problem, Table, FAILED,
};

pub(in crate::explain) const MLX5: &str = "mlx5";
pub(in crate::explain) const MLX5_ETHERNET: &str = "mlx5 Ethernet";
pub(in crate::explain) const MLX4_ETHERNET: &str = "mlx4 Ethernet";

pub(super) const TABLES: &[(&str, Table)] = &[
    (MLX5, MLX5_TABLE),
    ("mlx4", MLX4_TABLE),
    (MLX5_ETHERNET, MLX5_ETHERNET_TABLE),
    (MLX4_ETHERNET, MLX4_ETHERNET_TABLE),
    (
        "RDMA device",
        &[
            ("Unexpected event type {event:d} on QP {qp:x}", Is(&UNEXPECTED_EVENT)),
            ("Unexpected event type {event:d} on CQ {cq:x}", Is(&UNEXPECTED_EVENT)),
        ],
    ),
];

#[rustfmt::skip]
const MLX5_TABLE: Table = &[
    ("{device}: dump_cqe:{_:d}:(pid {_:d}): dump error cqe", Opens(Mlx5Dump)),
    ("{device}: dump_cqe:{_:d}:(pid {_:d}): WC error: {status:d}", Opens(Mlx5Dump)),
    ("dump error cqe", Opens(Mlx5Dump)),
    ("WC error: {status:d}, Message:", Opens(Mlx5Dump)),
    ("{device}: mlx5_poll_one:{_:d}:(pid {_:d}): {side} error cqe on cqn {cq:x}", Opens(Mlx5Debug)),
    ("{device}: mlx5_poll_one:{_:d}:(pid {_:d}): syndrome {syndrome:x}, vendor syndrome {vendor:x}", Closes(Mlx5Debug)),
    ("{device_port}: QP {qp_decimal:d} error: {syndrome_words:w} ({vendor:x} {hardware_type:x} {hardware:x})", FAILED),
    ("CQ error on CQN {cq:x}, syndrome 0x1 ", Is(&CQ_OVERRUN)),
    ("CQ error on CQN {cq:x}, syndrome 0x2 ", Is(&CQ_ACCESS)),
    ("CQ error on CQN {cq:x}, syndrome {code:x}", Is(&CQ_OTHER)),
    ("{device}: calc_sq_size:{_:d}:(pid {_:d}): wqe count({needed:d}) exceeds limits({limit:d})", Is(&SEND_QUEUE)),
    ("{device}: calc_sq_size:{_:d}:(pid {_:d}): send queue size ({_:w} -> {needed:d}) exceeds limits({limit:d})", Is(&SEND_QUEUE)),
];

#[rustfmt::skip]
const MLX4_TABLE: Table = &[
    ("local QP operation err (QPN {qp:x}, WQE index {_:x}, vendor syndrome {vendor:x}", Opens(Mlx4Dump)),
    ("CQE contents", Closes(Mlx4Dump)),
    ("CQ overrun on CQN {cq:x}", Is(&CQ_OVERRUN)),
    ("CQ access violation on CQN {cq:x}", Is(&CQ_ACCESS)),
];

#[rustfmt::skip]
const MLX5_ETHERNET_TABLE: Table = &[
    ("Error cqe on cqn {cq:x}, ci {_:x}, {_} {qp:x}, opcode {side:x}, syndrome {syndrome:x}, vendor syndrome {vendor:x}", Opens(Mlx5Dump)),
    ("Error cqe on cqn {cq:x}, ci {_:x}, {_} {qp:x}, syndrome {syndrome:x}, vendor syndrome {vendor:x}", Opens(Mlx5Dump)),
];

#[rustfmt::skip]
const MLX4_ETHERNET_TABLE: Table = &[
    ("CQE error - cqn {cq:x}, ci {_:x}, vendor syndrome: {vendor:x} syndrome: {syndrome:x}", FAILED),
    ("CQE error - vendor syndrome: {vendor:x} syndrome: {syndrome:x}", FAILED),
    ("CQE completed in error - vendor syndrome:{vendor_decimal:d} syndrome:{syndrome_decimal:d}", FAILED),
];

const FIRMWARE: &str = "look for IOMMU faults and the device's health messages in this log";

const CQ_OVERRUN: Problem = problem(
    "cq-error",
    "a completion queue overran (CQ syndrome 1)",
    "its owner posted more work than the queue can report; every queue pair that uses it fails",
    "report it to the maintainers of the driver that owns the queue; a lower queue depth may avoid it",
);
const CQ_ACCESS: Problem = problem(
    "cq-error",
    "a completion queue had an access violation (CQ syndrome 2)",
    "the device could not write to the queue's memory; every queue pair that uses it fails",
    FIRMWARE,
);
const CQ_OTHER: Problem = problem(
    "cq-error",
    "a completion queue failed with CQ syndrome {code}",
    "the kernel defines no such syndrome; every queue pair that uses the queue fails",
    FIRMWARE,
);
const UNEXPECTED_EVENT: Problem = problem(
    "qp-error",
    "the device raised event {event}, which its driver does not expect of a queue",
    "the firmware and the driver disagree",
    "compare the firmware's version with the one that the driver's release notes name",
);
const SEND_QUEUE: Problem = problem(
    "queue-size",
    "a queue pair could not be created: its send queue needs {needed} entries, and the device \
     allows {limit}",
    "the queue that was asked for is too large. mlx5 reports that as -12 (ENOMEM), but memory is not short",
    "for ko2iblnd, lower concurrent_sends and peer_credits; for another driver, its queue depth",
);
