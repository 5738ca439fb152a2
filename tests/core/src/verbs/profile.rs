// SPDX-License-Identifier: GPL-2.0

//! How the providers of Linux 7.2 differ. Where firmware decides, a profile refuses, and its limits
//! are typical ones.

use proto::{DeviceLimits, Errno, WcStatus};

/// Whether a registration or invalidation runs ahead of the writes and sends before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overtaking {
    /// It is fenced.
    Never,
    /// It has no fence.
    Sometimes,
    /// It runs inside the post, and takes no slot unless it is signalled.
    Always,
}

/// What becomes of an invalidation whose key has the wrong low byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StaleKey {
    /// It succeeds.
    Ignored,
    /// It completes with an error.
    Fails,
    /// The post returns `EINVAL`.
    RefusesPost,
}

/// One kind of device.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Its driver's name.
    pub name: &'static str,
    /// What it advertises.
    pub limits: DeviceLimits,
    /// The longest queue that it really creates, if less than it advertises.
    pub real_limit: Option<u32>,
    /// What creating a longer one returns.
    pub too_large: Errno,
    /// The status of a refused registration or invalidation.
    pub mr_error: WcStatus,
    /// Whether it registers a region that is still valid.
    pub registers_twice: bool,
    /// Whether it invalidates a region that is free.
    pub invalidates_free: bool,
    /// How it takes an invalidation by an old key.
    pub stale_key: StaleKey,
    /// Whether a message that names a bad key to invalidate still arrives, without that effect.
    pub ignores_bad_invalidation: bool,
    /// Whether a retransmission runs registrations and invalidations again.
    pub replays: bool,
    /// When a registration runs.
    pub registration: Overtaking,
    /// When an invalidation runs.
    pub invalidation: Overtaking,
    /// Whether loading a valid region points its old key at the new pages.
    pub loads_at_once: bool,
    /// Whether a send slot stays taken until a completion at or after it is polled.
    pub frees_slots_on_poll: bool,
    /// Whether an IOMMU makes one DMA segment of a buffer without gaps. Otherwise nothing merges.
    pub merges_pages: bool,
    /// The gather elements that it grants at least, with the room for inline data.
    pub least_sge: u32,
    /// Whether it leaves a chain of requests to a thread.
    pub delays_chains: bool,
    /// The size of its host's pages, which regions are loaded in.
    pub page: u32,
    /// The most pages in a region.
    pub mr_pages: u32,
    /// Whether its connections run over TCP.
    pub is_iwarp: bool,
    /// Whether its regions cover buffers with gaps.
    pub covers_gaps: bool,
    /// The statuses at the receiver and at the sender when a message overruns its buffer.
    pub overrun: (WcStatus, WcStatus),
}

const fn limits(requests: u32, completions: u32, max_sge: u32) -> DeviceLimits {
    DeviceLimits { max_qp_wr: requests, max_cqe: completions, max_sge }
}

impl Profile {
    /// Whether an invalidation runs inside the post, as on hfi1.
    pub fn invalidates_in_post(&self) -> bool {
        self.invalidation == Overtaking::Always
    }

    /// Refuses all that any other does. Tests set its limits as they need.
    pub const STRICT: Self = Self {
        name: "strict",
        limits: limits(8192, 32_767, 30),
        real_limit: None,
        too_large: Errno::ENOMEM,
        mr_error: WcStatus::MW_BIND_ERR,
        registers_twice: false,
        invalidates_free: false,
        stale_key: StaleKey::Fails,
        ignores_bad_invalidation: false,
        replays: false,
        registration: Overtaking::Sometimes,
        invalidation: Overtaking::Sometimes,
        loads_at_once: true,
        frees_slots_on_poll: true,
        merges_pages: false,
        least_sge: 0,
        delays_chains: false,
        page: 4096,
        mr_pages: 257,
        is_iwarp: false,
        covers_gaps: false,
        overrun: (WcStatus::LOC_LEN_ERR, WcStatus::REM_INV_REQ_ERR),
    };

    /// Mellanox ConnectX-4 and later.
    pub const MLX5: Self = Self {
        name: "mlx5",
        limits: limits(8192, 4_194_303, 30),
        least_sge: 10,
        invalidates_free: true,
        stale_key: StaleKey::Ignored,
        loads_at_once: false,
        ..Self::STRICT
    };

    /// The same behind an IOMMU that translates.
    pub const MLX5_IOMMU: Self = Self { merges_pages: true, ..Self::MLX5 };

    /// The same with `use_fastreg_gaps=1`.
    pub const MLX5_GAPS: Self = Self { covers_gaps: true, ..Self::MLX5 };

    /// The same in a host with 64 KiB pages, as arm64 may have.
    pub const MLX5_64K: Self = Self { name: "mlx5, 64 KiB pages", page: 65_536, ..Self::MLX5 };

    /// Mellanox ConnectX-3.
    pub const MLX4: Self = Self {
        name: "mlx4",
        limits: limits(16_351, 4_194_303, 30),
        too_large: Errno::EINVAL,
        registration: Overtaking::Never,
        invalidation: Overtaking::Never,
        loads_at_once: false,
        ..Self::STRICT
    };

    /// Omni-Path.
    pub const HFI1: Self = Self {
        name: "hfi1",
        limits: limits(16_383, 3_145_727, 96),
        too_large: Errno::EINVAL,
        mr_error: WcStatus::LOC_PROT_ERR,
        registers_twice: true,
        delays_chains: true,
        invalidates_free: true,
        stale_key: StaleKey::RefusesPost,
        ignores_bad_invalidation: true,
        registration: Overtaking::Always,
        invalidation: Overtaking::Always,
        frees_slots_on_poll: false,
        ..Self::STRICT
    };

    /// Intel Ethernet, second generation. The third has one more gather element.
    pub const IRDMA: Self = Self {
        name: "irdma",
        limits: limits(4063, 1_048_575, 13),
        loads_at_once: true,
        ..Self::MLX4
    };

    /// The first generation.
    pub const IRDMA_GEN1: Self = Self { limits: limits(895, 1_048_575, 3), ..Self::IRDMA };

    /// Broadcom, from the P5 chips on.
    pub const BNXT_RE: Self = Self {
        name: "bnxt_re",
        limits: limits(65_535, 1_048_575, 6),
        too_large: Errno::EINVAL,
        mr_error: WcStatus::GENERAL_ERR,
        loads_at_once: false,
        ..Self::STRICT
    };

    /// The same with work requests of variable size.
    pub const BNXT_RE_VARIABLE: Self =
        Self { limits: limits(4351, 1_048_575, 13), ..Self::BNXT_RE };

    /// Soft-RoCE.
    pub const RXE: Self = Self {
        name: "rxe",
        limits: limits(1_048_576, 32_767, 32),
        too_large: Errno::EINVAL,
        mr_error: WcStatus::LOC_QP_OP_ERR,
        replays: true,
        least_sge: 11,
        invalidates_free: true,
        registration: Overtaking::Never,
        invalidation: Overtaking::Never,
        frees_slots_on_poll: false,
        overrun: (WcStatus::LOC_QP_OP_ERR, WcStatus::REM_OP_ERR),
        ..Self::STRICT
    };

    /// Soft iWARP. Its connection manager is not modelled.
    pub const SIW: Self = Self {
        name: "siw",
        limits: limits(32_768, 3_276_800, 6),
        stale_key: StaleKey::Ignored,
        replays: false,
        least_sge: 0,
        mr_pages: 256,
        is_iwarp: true,
        ..Self::RXE
    };

    /// All of them.
    pub const ALL: [Self; 13] = [
        Self::STRICT,
        Self::MLX5,
        Self::MLX5_IOMMU,
        Self::MLX5_GAPS,
        Self::MLX5_64K,
        Self::MLX4,
        Self::HFI1,
        Self::IRDMA_GEN1,
        Self::IRDMA,
        Self::BNXT_RE,
        Self::BNXT_RE_VARIABLE,
        Self::RXE,
        Self::SIW,
    ];
}
