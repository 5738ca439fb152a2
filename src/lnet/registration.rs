// SPDX-License-Identifier: GPL-2.0

//! The table of callbacks through which LNet drives an LND.

use core::{
    mem::{ManuallyDrop, MaybeUninit},
    ptr::NonNull,
};

use bindings::ffi::{c_int, c_uint, c_void};
use sys::{
    error::{to_result, to_status},
    prelude::*,
    AtomicFlag, Owner,
};

#[cfg(have_lnd_nl_get)]
use super::netlink;
use super::{
    control, orphans, Answer, LndTunables, LnetNi, Message, NetTunables, Request, Starting,
};

/// A driver for o2ib networks. Unless said otherwise, calls may sleep.
pub(crate) trait Lnd: Send + Sync + 'static {
    /// A running interface.
    type Interface: Send + Sync;
    /// The way to a message's next hop.
    type Route;
    /// A message that `parse` announced.
    type Receive: Send;

    fn startup(&self, ni: Starting<'_, Self::Receive>) -> Result<Self::Interface>;
    /// Must give back every `Ref` of its [`LnetNi`].
    fn shutdown(interface: Self::Interface);
    fn route(interface: &Self::Interface, message: &Message) -> Self::Route;
    fn lnd_send(route: Self::Route, message: Message);
    /// With no `message`, LNet does not want what has arrived.
    fn lnd_recv(receive: Box<Self::Receive>, message: Option<Message>);
    fn control(interface: &Self::Interface, request: Request) -> Result<Answer>;
    /// Fills in the tunables on which the administrator's are laid.
    fn default_tunables(net: &mut NetTunables) -> LndTunables;
    /// Seconds that a message may take. Must not sleep.
    fn timeout() -> u32;
    /// The interface's distance from a GPU. Must not sleep.
    fn device_priority(interface: &Self::Interface, gpu: u32) -> u32;
}

#[repr(C)]
struct Table<T> {
    callbacks: bindings::lnet_lnd,
    lnd: T,
}

// SAFETY: The callbacks are never written, and point only to statics.
unsafe impl<T: Lnd> Send for Table<T> {}
// SAFETY: As for `Send`.
unsafe impl<T: Lnd> Sync for Table<T> {}

/// What `ni_data` points to.
struct Running<T: Lnd> {
    interface: T::Interface,
    ni: Owner<LnetNi<T::Receive>>,
    table: Arc<Table<T>>,
}

/// LNet asserts that a type is registered only once.
static REGISTERED: AtomicFlag = AtomicFlag::new(false);

/// Keeps an LND registered.
pub(crate) struct Registration<T: Lnd>(Arc<Table<T>>);

impl<T: Lnd> Registration<T> {
    pub(crate) fn new(lnd: T) -> Result<Self> {
        let callbacks = bindings::lnet_lnd {
            lnd_type: bindings::O2IBLND,
            lnd_startup: Some(startup::<T>),
            lnd_shutdown: Some(shutdown::<T>),
            lnd_ctl: Some(control::<T>),
            lnd_send: Some(lnd_send::<T>),
            lnd_recv: Some(lnd_recv::<T>),
            lnd_eager_recv: Some(eager_recv::<T>),
            lnd_get_dev_prio: Some(device_priority::<T>),
            #[cfg(have_lnd_get_timeout)]
            lnd_get_timeout: Some(timeout::<T>),
            #[cfg(have_lnd_tun_defaults)]
            lnd_tun_defaults: Some(default_tunables::<T>),
            #[cfg(have_lnd_nl_get)]
            lnd_nl_get: Some(netlink::get_tunables::<T>),
            #[cfg(have_lnd_nl_get)]
            lnd_nl_set: Some(netlink::set_tunable::<T>),
            #[cfg(have_lnd_nl_get)]
            lnd_keys: (&raw const netlink::KEYS).cast(),
            ..Default::default()
        };
        // This LNet never asks for these two, which are not dead code on others.
        #[cfg(not(have_lnd_nl_get))]
        let _ = (T::default_tunables, T::timeout);
        let table = Arc::new(Table { callbacks, lnd })?;
        // SAFETY: No preconditions.
        to_result(unsafe { bindings::c_libcfs_setup() })?;
        if REGISTERED.swap(true) {
            return Err(EEXIST);
        }
        // SAFETY: The table stays until it is unregistered, and its last interface is gone.
        unsafe { bindings::lnet_register_lnd(Arc::as_ptr(&table).cast()) };
        Ok(Self(table))
    }
}

impl<T: Lnd> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: `new` registered it.
        unsafe { bindings::lnet_unregister_lnd(Arc::as_ptr(&self.0).cast()) };
        REGISTERED.store(false);
        orphans::flush();
    }
}

/// # Safety
///
/// `ni` must have been started by `startup::<T>`, and must not be shut down during `'a`.
unsafe fn interface<'a, T: Lnd>(ni: *mut bindings::lnet_ni) -> &'a T::Interface {
    // SAFETY: `startup` stored a `Running<T>` there, and only `shutdown` frees it.
    unsafe { &(*(*ni).ni_data.cast::<Running<T>>()).interface }
}

/// # Safety
///
/// This and the functions below are for LNet to call, through a `Table<T>`.
unsafe extern "C" fn startup<T: Lnd>(ni: *mut bindings::lnet_ni) -> c_int {
    to_status(|| {
        // SAFETY: The net's LND is the table, which is alive while it is registered. The
        // count is the registration's, and is not given up.
        let table = unsafe { Arc::from_raw((*(*ni).ni_net).net_lnd.cast::<Table<T>>()) };
        let table = Arc::clone(&ManuallyDrop::new(table));
        let slot = Box::new_uninit()?;
        // SAFETY: The owner is dropped before this call fails, or before `shutdown` returns.
        let owner = Owner::new(unsafe { LnetNi::new(NonNull::new(ni).ok_or(EINVAL)?) })?;
        // LNet takes no reference to the module.
        // SAFETY: This code is running, so the module exists.
        if !unsafe { bindings::c_try_get_this_module() } {
            return Err(ENODEV);
        }
        let interface = table.lnd.startup(Starting(&owner));
        // SAFETY: Pairs with the call above. An unload must unregister, and so waits for this call.
        let interface = interface.inspect_err(|_| unsafe { bindings::c_put_this_module() })?;
        let running = slot.write(Running::<T> { interface, ni: owner, table });
        // SAFETY: The field is the driver's.
        unsafe { (*ni).ni_data = Box::into_raw(running).cast() };
        Ok(())
    })
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn shutdown<T: Lnd>(ni: *mut bindings::lnet_ni) {
    // SAFETY: `startup` stored this box. The interface is unpublished and has no references, so
    // LNet will not send on it again.
    let (running, _slot) = unsafe {
        let slot = Box::from_raw((*ni).ni_data.cast::<MaybeUninit<Running<T>>>());
        (slot.assume_init_read(), slot)
    };
    T::shutdown(running.interface);
    running.ni.shutdown();
    drop(running.table);
    // SAFETY: Pairs with `startup`. An unload must unregister, and so waits for this call's mutex.
    unsafe {
        (*ni).ni_data = core::ptr::null_mut();
        bindings::c_put_this_module();
    }
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn lnd_send<T: Lnd>(
    ni: *mut bindings::lnet_ni,
    _: *mut c_void,
    message: *mut bindings::lnet_msg,
) -> c_int {
    let Some(message) = NonNull::new(message) else { return EINVAL.to_errno() };
    // SAFETY: This returns 0.
    let message = unsafe { Message::sending(message) };
    // SAFETY: The message holds the interface until it is finalized. Another thread may do that
    // before `lnd_send` returns, so only the route is taken from it.
    let route = T::route(unsafe { interface::<T>(ni) }, &message);
    T::lnd_send(route, message);
    0
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn lnd_recv<T: Lnd>(
    _ni: *mut bindings::lnet_ni,
    private: *mut c_void,
    message: *mut bindings::lnet_msg,
    _delayed: c_int,
    #[cfg(have_lnd_recv_iter)] wanted: *mut bindings::iov_iter,
    #[cfg(not(have_lnd_recv_iter))] _count: c_uint,
    #[cfg(not(have_lnd_recv_iter))] _vectors: *mut bindings::bio_vec,
    #[cfg(not(have_lnd_recv_iter))] _offset: c_uint,
    #[cfg(not(have_lnd_recv_iter))] wanted: c_uint,
    _sent: c_uint,
) -> c_int {
    let message = NonNull::new(message).map(|raw| {
        #[cfg(have_lnd_recv_iter)]
        // SAFETY: With a message, LNet passes an iterator.
        let wanted = unsafe { bindings::c_iov_iter_count(wanted) } as u32;
        // SAFETY: Both are from this call, which returns 0.
        unsafe { Message::receiving(raw, wanted) }
    });
    // SAFETY: `private` is from `parse`, and comes back once.
    let receive = unsafe { Box::from_raw(private.cast()) };
    T::lnd_recv(receive, message);
    0
}

/// LNet is about to park a message. It empties its lazy portals only once, as it begins to delete an
/// interface, and would wait without limit for a message that came later.
///
/// # Safety
///
/// See `startup`.
unsafe extern "C" fn eager_recv<T: Lnd>(
    ni: *mut bindings::lnet_ni,
    _private: *mut c_void,
    _message: *mut bindings::lnet_msg,
    _new_private: *mut *mut c_void,
) -> c_int {
    let Some(ni) = NonNull::new(ni) else { return EINVAL.to_errno() };
    // SAFETY: The message holds the interface, which is one of this LND's.
    if unsafe { LnetNi::<T::Receive>::new(ni) }.is_active() {
        0
    } else {
        ENODEV.to_errno()
    }
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn control<T: Lnd>(
    ni: *mut bindings::lnet_ni,
    command: c_uint,
    data: *mut c_void,
) -> c_int {
    // SAFETY: LNet's copy of the data opens with a header, and is as long as that says.
    let len = unsafe { (*data.cast::<bindings::libcfs_ioctl_hdr>()).ioc_len };
    if (len as usize) < size_of::<bindings::libcfs_ioctl_data>() {
        return EINVAL.to_errno();
    }
    // SAFETY: LNet holds the interface, and the data is long enough.
    let (interface, data) = unsafe { (interface::<T>(ni), &mut *data.cast()) };
    to_status(|| control::serve(command, data, |request| T::control(interface, request)))
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn device_priority<T: Lnd>(ni: *mut bindings::lnet_ni, gpu: c_uint) -> c_uint {
    // SAFETY: The net lock keeps the interface published.
    T::device_priority(unsafe { interface::<T>(ni) }, gpu)
}

#[cfg(have_lnd_get_timeout)]
extern "C" fn timeout<T: Lnd>() -> c_int {
    T::timeout().try_into().unwrap_or(c_int::MAX)
}

/// # Safety
///
/// See `startup`.
#[cfg(have_lnd_tun_defaults)]
unsafe extern "C" fn default_tunables<T: Lnd>(
    lnd: *mut bindings::lnet_lnd_tunables,
    net: *mut NetTunables,
) -> c_int {
    // SAFETY: Both are the request's own.
    unsafe { (*lnd).lnd_tun_u.lnd_o2ib = T::default_tunables(&mut *net) };
    0
}
