// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and the state of their interfaces.

use core::{cell::UnsafeCell, net::Ipv4Addr, ptr::NonNull};

use bindings::ffi::{c_int, c_ulong, c_void};
use driver::verbs::NetdevHandler;
use sys::{box_dyn, error::to_result, prelude::*};

/// A network namespace.
///
/// # Invariants
///
/// Holds a reference to it.
#[derive(PartialEq)]
pub(crate) struct Namespace(NonNull<bindings::net>);

// SAFETY: The reference count is atomic, and any thread may look things up in a namespace.
unsafe impl Send for Namespace {}
// SAFETY: As for `Send`.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// # Safety
    ///
    /// `net` must be null or a namespace with a non-zero count.
    pub(crate) unsafe fn from_raw(net: *mut bindings::net) -> Result<Self> {
        let net = NonNull::new(net).ok_or(EINVAL)?;
        // SAFETY: It is not null, so the caller guarantees its count.
        unsafe { bindings::c_get_net(net.as_ptr()) };
        Ok(Self(net))
    }

    /// The calling task's.
    #[cfg(not(lnet))]
    pub(crate) fn current() -> Result<Self> {
        // SAFETY: A task holds a reference to its namespace.
        unsafe { Self::from_raw(bindings::c_current_net()) }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.as_ptr()
    }

    /// Whether `address` is on an interface that is up and has carrier.
    ///
    /// This takes no RTNL, whose holder may be waiting for us to let go of a device.
    pub(crate) fn is_live(&self, address: Ipv4Addr) -> bool {
        let (net, address) = (self.as_raw(), address.to_bits().to_be());
        let scope = bindings::RT_SCOPE_HOST as c_int;
        // SAFETY: The namespace is alive. `ip_dev_find` returns null or a counted device.
        unsafe {
            let device = bindings::c_ip_dev_find(net, address);
            if device.is_null() {
                return false;
            }
            let live = bindings::c_netif_running(device)
                && bindings::c_netif_oper_up(device)
                && bindings::c_netif_carrier_ok(device)
                // `ip_dev_find` also consults routes, which outlive the notice of a removal.
                && bindings::inet_confirm_addr(net, core::ptr::null_mut(), 0, address, scope) != 0;
            bindings::c_dev_put(device);
            live
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::c_put_net(self.as_raw()) }
    }
}

type Registration = unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int;

/// # Invariants
///
/// `block` stays in place while it is registered.
#[repr(C)]
struct Notifier {
    block: UnsafeCell<bindings::notifier_block>,
    handler: Box<dyn Fn() + Send + Sync>,
}

struct Subscription {
    notifier: Box<Notifier>,
    unregister: Registration,
}

// SAFETY: Only the notifier chain touches `block`, under its own lock.
unsafe impl Send for Subscription {}
// SAFETY: A shared `Subscription` offers nothing.
unsafe impl Sync for Subscription {}

impl Subscription {
    /// # Safety
    ///
    /// The two functions must be those of one notifier chain.
    unsafe fn new(
        handler: impl NetdevHandler,
        register: Registration,
        unregister: Registration,
    ) -> Result<Self> {
        let block = bindings::notifier_block { notifier_call: Some(notify), ..Default::default() };
        let handler = box_dyn!(move || handler.netdev_changed() => dyn Fn() + Send + Sync)?;
        let notifier = Box::new(Notifier { block: UnsafeCell::new(block), handler })?;
        // SAFETY: The box stays until `drop` has unregistered it.
        to_result(unsafe { register(core::ptr::from_ref(&*notifier).cast_mut().cast()) })?;
        Ok(Self { notifier, unregister })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: `new` registered the block. This waits for calls in progress.
        unsafe { (self.unregister)(self.notifier.block.get()) };
    }
}

/// # Safety
///
/// `block` must open a live `Notifier`.
unsafe extern "C" fn notify(
    block: *mut bindings::notifier_block,
    _: c_ulong,
    _: *mut c_void,
) -> c_int {
    // SAFETY: The caller guarantees that `block` opens a live, `repr(C)` `Notifier`.
    let notifier = unsafe { &*block.cast::<Notifier>() };
    (notifier.handler)();
    bindings::NOTIFY_DONE as c_int
}

/// Keeps a [`NetdevHandler`] informed until it is dropped. Making and dropping one take RTNL.
pub(crate) struct Watch {
    _links: Subscription,
    _addresses: Subscription,
}

impl Watch {
    pub(crate) fn new(handler: impl NetdevHandler) -> Result<Self> {
        // SAFETY: Each pair of functions belongs to one chain.
        unsafe {
            Ok(Self {
                _links: Subscription::new(
                    handler.clone(),
                    bindings::register_netdevice_notifier,
                    bindings::unregister_netdevice_notifier,
                )?,
                _addresses: Subscription::new(
                    handler,
                    bindings::register_inetaddr_notifier,
                    bindings::unregister_inetaddr_notifier,
                )?,
            })
        }
    }
}
