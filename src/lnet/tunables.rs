// SPDX-License-Identifier: GPL-2.0

//! LNet's structures of tunables.

pub(crate) type NetTunables = bindings::lnet_ioctl_config_lnd_cmn_tunables;
pub(crate) type LndTunables = bindings::lnet_ioctl_config_o2iblnd_tunables;

/// The fields that not every release has.
pub(crate) trait ReleaseFields {
    /// The type of service, if an interface can have its own.
    fn tos(&self) -> Option<i16>;
    /// Stores those of the two that there is a field for.
    fn with_timeout_and_tos(self, timeout: u32, tos: i16) -> Self;
}

#[cfg(have_lnd_tos)]
impl ReleaseFields for LndTunables {
    fn tos(&self) -> Option<i16> {
        Some(self.lnd_tos)
    }

    fn with_timeout_and_tos(self, lnd_timeout: u32, lnd_tos: i16) -> Self {
        Self { lnd_timeout, lnd_tos, ..self }
    }
}

#[cfg(not(have_lnd_tos))]
impl ReleaseFields for LndTunables {
    fn tos(&self) -> Option<i16> {
        None
    }

    fn with_timeout_and_tos(self, _: u32, _: i16) -> Self {
        self
    }
}
