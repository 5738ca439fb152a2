// SPDX-License-Identifier: GPL-2.0

//! LNet's network interfaces.

use core::{ffi::CStr, net::Ipv4Addr, ptr::NonNull};

use kernel::{
    device::Device,
    error::to_result,
    prelude::*,
    types::{ForeignOwnable, ScopeGuard},
};

use super::{narrow, widen, LndTunables, NetTunables, WireHeader, ESHUTDOWN, IPV4_NID_SIZE};
use crate::os::{net::Namespace, Loan};

/// LNet's choice of timeout, in seconds.
pub(crate) fn default_timeout() -> u32 {
    // SAFETY: No preconditions.
    unsafe { bindings::lnet_get_lnd_timeout() }
}

/// The number of CPU partitions.
pub(crate) fn partitions() -> usize {
    // SAFETY: The table lives as long as the LNet module.
    unsafe { bindings::c_cfs_cpt_number() as usize }
}

/// How far the device is from GPU `index`; `u32::MAX` if nobody knows.
pub(crate) fn device_priority(device: &Device, index: u32) -> u32 {
    // SAFETY: The device is alive, and `Device` is a transparent wrapper of it.
    unsafe { bindings::lnet_get_dev_prio(core::ptr::from_ref(device).cast_mut().cast(), index) }
}

/// An interface, on which the driver receives with values of type `R`.
///
/// # Invariants
///
/// `raw` is an interface of an LND whose `lnd_recv` takes an `R`. It is not freed before this is.
pub(crate) struct Ni<R> {
    raw: NonNull<bindings::lnet_ni>,
    _receives: core::marker::PhantomData<fn(R)>,
}

// SAFETY: The calls below are meant for any thread, at the same time.
unsafe impl<R> Send for Ni<R> {}
// SAFETY: As for `Send`.
unsafe impl<R> Sync for Ni<R> {}

impl<R: ForeignOwnable + Send> Ni<R> {
    /// # Safety
    ///
    /// The invariants must hold.
    pub(super) unsafe fn new(raw: NonNull<bindings::lnet_ni>) -> Self {
        Self { raw, _receives: core::marker::PhantomData }
    }

    fn as_raw(&self) -> *mut bindings::lnet_ni {
        self.raw.as_ptr()
    }

    /// Its tunables as of now. An administrator can store anything in them at any time.
    pub(crate) fn tunables(&self) -> (NetTunables, LndTunables) {
        let ni = self.as_raw();
        // SAFETY: The interface and its net are alive. Any bits are valid, so a torn read is too.
        unsafe {
            (
                (&raw const (*(*ni).ni_net).net_tunables).read_volatile(),
                (&raw const (*ni).ni_lnd_tunables.lnd_tun_u.lnd_o2ib).read_volatile(),
            )
        }
    }

    fn state(&self) -> bindings::lnet_ni_state {
        // SAFETY: The interface is alive. This is C's `READ_ONCE`.
        unsafe { (&raw const (*self.as_raw()).ni_state).read_volatile() }
    }

    fn hold_if_active(&self) -> Option<impl Drop + '_> {
        let ni = self.as_raw();
        // SAFETY: The interface is alive. Its state and its references change under this lock.
        let held = unsafe {
            let partition = bindings::c_lnet_net_lock_current();
            let active = self.state() == bindings::LNET_NI_STATE_ACTIVE;
            if active {
                bindings::c_lnet_ni_addref_locked(ni, partition);
            }
            bindings::c_lnet_net_unlock(partition);
            active.then_some(partition)
        };
        held.map(|partition| {
            // SAFETY: Gives the reference back in the partition that counts it.
            ScopeGuard::new(move || unsafe {
                bindings::c_lnet_net_lock(partition);
                bindings::c_lnet_ni_decref_locked(ni, partition);
                bindings::c_lnet_net_unlock(partition);
            })
        })
    }

    /// Whether LNet has published it, and has not begun to delete it.
    pub(crate) fn is_published(&self) -> bool {
        // SAFETY: The interface is alive. The reference that the look-up takes is given back.
        unsafe {
            let found = bindings::lnet_nid_to_ni_addref(&raw mut (*self.as_raw()).ni_nid);
            if !found.is_null() {
                bindings::c_lnet_ni_decref(found);
            }
            found == self.as_raw()
        }
    }

    /// Hands LNet a header from the peer `from`. LNet passes `receive` to the driver exactly once,
    /// now or at any later time, unless this fails with a negative error number.
    ///
    /// This sleeps, and can call the driver to send and receive.
    pub(crate) fn parse(
        &self,
        header: &WireHeader,
        from: u64,
        by_rdma: bool,
        receive: R,
    ) -> Result<(), c_int> {
        // A deletion waits for the last reference, and the message will not have its own at once.
        let _reference = self.hold_if_active().ok_or(ESHUTDOWN)?;
        let mut host_header = bindings::lnet_hdr::default();
        let private = receive.into_foreign();
        // SAFETY: The interface is alive, and LNet copies the header and the NID.
        let status = unsafe {
            bindings::c_lnet_hdr_from_nid4(
                &mut host_header,
                &bindings::lnet_hdr_nid4 { _bytes: *header },
            );
            bindings::lnet_parse(
                self.as_raw(),
                &mut host_header,
                &mut widen(from),
                private,
                by_rdma.into(),
            )
        };
        if status < 0 {
            // SAFETY: After an error LNet does not use `private`.
            drop(unsafe { R::from_foreign(private) });
            return Err(status);
        }
        Ok(())
    }

    /// Reports that `peer` is dead, and was last alive at `seconds` on the monotonic clock.
    pub(crate) fn notify_down(&self, peer: u64, seconds: i64) {
        // SAFETY: The interface is alive, and LNet copies the NID.
        unsafe { bindings::lnet_notify(self.as_raw(), &mut widen(peer), false, false, seconds) };
    }

    /// Steers LNet away from this interface, or back to it, and tells its peers.
    pub(crate) fn set_link_down(&self, down: bool) {
        // SAFETY: The interface is alive.
        let was = unsafe { bindings::lnet_set_link_fatal_state(self.as_raw(), down.into()) };
        if (was != 0) != down && self.state() == bindings::LNET_NI_STATE_ACTIVE {
            // SAFETY: LNet is running, since it has an active interface.
            unsafe { bindings::lnet_mark_ping_buffer_for_update() };
        }
    }

    /// The CPU partition that serves `peer`, and the CPU in it that `choice` falls on.
    pub(crate) fn place(&self, peer: u64, choice: u32) -> (usize, u32) {
        // SAFETY: The interface is alive, and the partition is one that LNet has just named.
        unsafe {
            let partition = bindings::lnet_nid2cpt(&mut widen(peer), self.as_raw());
            let nth = choice.checked_rem(bindings::c_cfs_cpt_weight(partition) as u32).unwrap_or(0);
            (partition as usize, bindings::c_cfs_cpt_nth_cpu(partition, nth))
        }
    }
}

/// An interface during `lnd_startup`, when nobody else is using it.
pub(crate) struct Starting<'a, R>(pub(super) &'a Loan<Ni<R>>);

/// The list that `lnet_inet_enumerate` allocates.
struct Addresses(*mut bindings::lnet_inetdev);

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: The pointer is null or from kmalloc.
        unsafe { bindings::kfree(self.0.cast()) }
    }
}

impl<R: ForeignOwnable + Send> Starting<'_, R> {
    /// The interface, for use from now on.
    pub(crate) fn finish(self) -> Loan<Ni<R>> {
        self.0.clone()
    }

    pub(crate) fn namespace(&self) -> Result<Namespace> {
        // SAFETY: The interface holds a reference to its namespace.
        unsafe { Namespace::from_raw((*self.0.as_raw()).ni_net_ns) }
    }

    /// The net's tunables, and the interface's if the administrator gave any.
    pub(crate) fn tunables(&self) -> (NetTunables, Option<LndTunables>) {
        let (net, lnd) = self.0.tunables();
        // SAFETY: The interface is alive.
        (net, unsafe { (*self.0.as_raw()).ni_lnd_tunables_set }.then_some(lnd))
    }

    pub(crate) fn set_tunables(&mut self, net: NetTunables, lnd: LndTunables) {
        let ni = self.0.as_raw();
        // SAFETY: LNet leaves both to the driver now. Readers of the net's cope with any value.
        unsafe {
            (&raw mut (*(*ni).ni_net).net_tunables).write_volatile(net);
            (*ni).ni_lnd_tunables.lnd_tun_u.lnd_o2ib = lnd;
        }
    }

    /// The network interface that was asked for, if any.
    pub(crate) fn interface_name(&self) -> Option<&CStr> {
        // SAFETY: The field is null or a C string, which only `&mut self` replaces.
        let name = unsafe {
            let name = (*self.0.as_raw()).ni_interface;
            (!name.is_null()).then(|| CStr::from_char_ptr(name))
        };
        name.filter(|name| !name.is_empty())
    }

    /// The address that was asked for, if any. Fails if it is not IPv4.
    pub(crate) fn preset_address(&self) -> Result<Option<Ipv4Addr>> {
        // SAFETY: The interface is alive.
        let nid = unsafe { (*self.0.as_raw()).ni_nid };
        // SAFETY: `nid` is valid for reads.
        if !unsafe { bindings::c_nid_addr_is_set(&nid) } {
            return Ok(None);
        }
        Ok(Some(Ipv4Addr::from_bits(narrow(nid).ok_or(EINVAL)? as u32)))
    }

    /// Binds to the first IPv4 address that `wanted` picks among the interfaces that are up, and
    /// returns the NID. Fails with `ENOENT` if it picks none.
    pub(crate) fn bind(&mut self, wanted: impl Fn(&CStr, Ipv4Addr) -> bool) -> Result<u64> {
        let ni = self.0.as_raw();
        let mut list = Addresses(core::ptr::null_mut());
        // SAFETY: The interface holds its namespace, and `list` is valid for writes.
        let count = unsafe { bindings::lnet_inet_enumerate(&mut list.0, (*ni).ni_net_ns, false) };
        let count = usize::try_from(count).ok().filter(|count| *count > 0).ok_or(ENOENT)?;
        // SAFETY: The list has `count` entries. Those that are IPv4 use this member of the union.
        let mut addresses = unsafe { core::slice::from_raw_parts(list.0, count) }
            .iter()
            .filter(|entry| entry.li_size as usize == size_of::<Ipv4Addr>())
            // SAFETY: As above.
            .map(|entry| (entry, unsafe { entry.__bindgen_anon_1.__bindgen_anon_1.li_ipaddr }));
        let (entry, address) = addresses
            .find(|(entry, address)| {
                let name = CStr::from_bytes_until_nul(&entry.li_name);
                name.is_ok_and(|name| wanted(name, Ipv4Addr::from_bits(u32::from_be(*address))))
            })
            .ok_or(ENOENT)?;

        let unnamed = self.interface_name().is_none();
        // SAFETY: These fields are the driver's to set now. The name ends in a NUL, and is copied.
        unsafe {
            (*ni).ni_nid.nid_size = IPV4_NID_SIZE;
            (*ni).ni_nid.nid_addr = [address, 0, 0, 0];
            (*ni).ni_dev_cpt = entry.li_cpt as c_int;
            if unnamed {
                to_result(bindings::lnet_ni_add_interface(ni, entry.li_name.as_ptr().cast_mut()))?;
            }
            to_result(bindings::lnet_ni_set_default_cpts(ni))?;
            narrow((*ni).ni_nid).ok_or(EINVAL)
        }
    }
}
