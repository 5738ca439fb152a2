// SPDX-License-Identifier: GPL-2.0

//! An interface during `lnd_startup`, and the choice of its address.

use core::{ffi::CStr, fmt, net::Ipv4Addr};

use bindings::ffi::{c_char, c_int, c_str, char_ptr};
use sys::{error::to_result, prelude::*, Ref};

use super::{narrow, LndTunables, LnetNi, NetTunables, IPV4_NID_SIZE};
use crate::os::net::Namespace;

/// An interface that nobody else is using yet.
pub(crate) struct Starting<'a, R>(pub(super) &'a Ref<LnetNi<R>>);

/// The list that `lnet_inet_enumerate` allocates.
struct Addresses(*mut bindings::lnet_inetdev);

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: The pointer is null or from kmalloc.
        unsafe { bindings::kfree(self.0.cast()) }
    }
}

/// An IPv4 address of a network interface that is up.
pub(crate) struct LocalAddress {
    name: InterfaceName,
    address: Ipv4Addr,
    /// The CPT nearest to its device.
    cpt: u32,
}

impl LocalAddress {
    fn of(entry: &bindings::lnet_inetdev) -> Option<Self> {
        // SAFETY: The entry is valid for reads.
        let (is_ipv4, address) = unsafe {
            (bindings::c_lnet_inetdev_is_ipv4(entry), bindings::c_lnet_inetdev_ipv4(entry))
        };
        let (name, address) = (InterfaceName(entry.li_name), Ipv4Addr::from_bits(address));
        is_ipv4.then_some(Self { name, address, cpt: entry.li_cpt })
    }

    pub(crate) fn name(self) -> InterfaceName {
        self.name
    }
}

/// The name of a network interface.
pub(crate) struct InterfaceName([c_char; 16]);

impl InterfaceName {
    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for InterfaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_c_str().to_bytes().escape_ascii().fmt(f)
    }
}

impl<R: Send> Starting<'_, R> {
    /// The interface, for use from now on.
    pub(crate) fn finish(self) -> Ref<LnetNi<R>> {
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
            (!name.is_null()).then(|| c_str(name))
        };
        name.filter(|name| !name.is_empty())
    }

    /// The address that was asked for, if any. Fails if it is not IPv4.
    pub(crate) fn preset_address(&self) -> Result<Option<Ipv4Addr>> {
        // SAFETY: The interface is alive.
        let nid = unsafe { (*self.0.as_raw()).ni_nid };
        if { nid.nid_addr } == [0; 4] {
            return Ok(None);
        }
        Ok(Some(Ipv4Addr::from_bits(narrow(nid).ok_or(EINVAL)? as u32)))
    }

    /// The first address in its namespace that is `wanted`.
    pub(crate) fn find(&self, wanted: impl Fn(&CStr, Ipv4Addr) -> bool) -> Option<LocalAddress> {
        let mut list = Addresses(core::ptr::null_mut());
        // SAFETY: The interface holds its namespace, and `list` is valid for writes.
        let count =
            unsafe { bindings::c_lnet_inet_enumerate(&mut list.0, (*self.0.as_raw()).ni_net_ns) };
        let count = usize::try_from(count).ok().filter(|count| *count > 0)?;
        // SAFETY: The list has `count` entries.
        unsafe { core::slice::from_raw_parts(list.0, count) }
            .iter()
            .filter_map(LocalAddress::of)
            .find(|local| wanted(local.name.as_c_str(), local.address))
    }

    /// Gives the interface that address, and returns its NID.
    pub(crate) fn bind(&mut self, local: &LocalAddress) -> Result<u64> {
        let (ni, unnamed) = (self.0.as_raw(), self.interface_name().is_none());
        // SAFETY: These fields are the driver's to set now. The name is a C string, and is copied.
        unsafe {
            (*ni).ni_nid.nid_size = IPV4_NID_SIZE;
            (*ni).ni_nid.nid_addr = [local.address.to_bits().to_be(), 0, 0, 0];
            (*ni).ni_dev_cpt = local.cpt as c_int;
            if unnamed {
                let name = char_ptr(local.name.as_c_str()).cast_mut();
                to_result(bindings::c_lnet_ni_add_interface(ni, name))?;
            }
            to_result(bindings::c_lnet_ni_set_default_cpts(ni))?;
            narrow((*ni).ni_nid).ok_or(EINVAL)
        }
    }
}
