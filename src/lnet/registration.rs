// SPDX-License-Identifier: GPL-2.0

//! The table of callbacks through which LNet drives an LND.

use core::ptr::NonNull;

use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full},
        Arc, ArcBorrow,
    },
    types::ForeignOwnable,
};

use super::{
    control, orphans, tunables, Answer, LndTunables, Message, NetTunables, Ni, Request, Starting,
    EOPNOTSUPP,
};
use crate::os::{log, Lender};

/// A driver for o2ib networks. Unless said otherwise, calls may sleep.
pub(crate) trait Lnd: Send + Sync + 'static {
    /// A running interface. Dropping it must give back every loan of its [`Ni`].
    type Interface: Send + Sync;
    /// A handle for sending on an interface.
    type Sender;
    /// A message that [`Ni::parse`] announced.
    type Receive: ForeignOwnable + Send;

    fn startup(&self, ni: Starting<'_, Self::Receive>) -> Result<Self::Interface>;
    fn sender(interface: &Self::Interface) -> Self::Sender;
    fn send(sender: &Self::Sender, message: Message);
    /// With no `message`, LNet does not want what has arrived.
    fn receive(receive: Self::Receive, message: Option<Message>);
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
    module: &'static ThisModule,
    lnd: T,
}

// SAFETY: The callbacks are never written, and point only to statics.
unsafe impl<T: Lnd> Send for Table<T> {}
// SAFETY: As for `Send`.
unsafe impl<T: Lnd> Sync for Table<T> {}

/// What `ni_data` points to. The fields are dropped in this order.
struct Running<T: Lnd> {
    interface: T::Interface,
    _ni: Lender<Ni<T::Receive>>,
    table: Arc<Table<T>>,
}

/// LNet asserts that a type is registered only once.
static REGISTERED: AtomicFlag = AtomicFlag::new(false);

/// Keeps an LND registered.
pub(crate) struct Registration<T: Lnd>(Arc<Table<T>>);

impl<T: Lnd> Registration<T> {
    pub(crate) fn new(module: &'static ThisModule, lnd: T) -> Result<Self> {
        let callbacks = bindings::lnet_lnd {
            lnd_type: bindings::O2IBLND,
            lnd_startup: Some(startup::<T>),
            lnd_shutdown: Some(shutdown::<T>),
            lnd_ctl: Some(control::<T>),
            lnd_send: Some(send::<T>),
            lnd_recv: Some(receive::<T>),
            lnd_get_dev_prio: Some(device_priority::<T>),
            lnd_get_timeout: Some(timeout::<T>),
            lnd_tun_defaults: Some(default_tunables::<T>),
            lnd_nl_get: Some(get_tunables::<T>),
            lnd_nl_set: Some(set_tunable),
            lnd_keys: (&raw const tunables::KEYS).cast(),
            ..Default::default()
        };
        let table = Arc::new(Table { callbacks, module, lnd }, GFP_KERNEL)?;
        // SAFETY: No preconditions.
        to_result(unsafe { bindings::libcfs_setup() })?;
        if REGISTERED.xchg(true, Full) {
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
        REGISTERED.xchg(false, Full);
        orphans::flush();
    }
}

/// # Safety
///
/// `ni` must have been started by `startup::<T>`, and must not be shut down during `'a`.
unsafe fn interface<'a, T: Lnd>(ni: *mut bindings::lnet_ni) -> &'a T::Interface {
    // SAFETY: The caller's promise.
    unsafe { &(*(*ni).ni_data.cast::<Running<T>>()).interface }
}

/// # Safety
///
/// This and the functions below are for LNet to call, through a `Table<T>`.
unsafe extern "C" fn startup<T: Lnd>(ni: *mut bindings::lnet_ni) -> c_int {
    from_result(|| {
        // SAFETY: The net's LND is the table, which is alive while it is registered.
        let table = unsafe { ArcBorrow::from_raw((*(*ni).ni_net).net_lnd.cast::<Table<T>>()) };
        let table = Arc::from(table);
        let slot = KBox::new_uninit(GFP_KERNEL)?;
        // SAFETY: The lender is dropped before this call fails, or before `shutdown` returns.
        let lender = Lender::new(unsafe { Ni::new(NonNull::new(ni).ok_or(EINVAL)?) })?;
        let interface = table.lnd.startup(Starting(&lender))?;
        // LNet takes no reference to the module.
        // SAFETY: This code is running, so the module exists.
        if !unsafe { bindings::try_module_get(table.module.as_ptr().cast()) } {
            return Err(ENODEV);
        }
        let running = slot.write(Running::<T> { interface, _ni: lender, table });
        // SAFETY: The field is the driver's.
        unsafe { (*ni).ni_data = KBox::into_raw(running).cast() };
        Ok(0)
    })
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn shutdown<T: Lnd>(ni: *mut bindings::lnet_ni) {
    // SAFETY: `startup` stored this box. The interface is unpublished and has no references, so
    // LNet will not send on it again.
    let running = unsafe { KBox::from_raw((*ni).ni_data.cast::<Running<T>>()) };
    let module = running.table.module;
    drop(running);
    // SAFETY: Pairs with `startup`. An unload must unregister, and so waits for this call's mutex.
    unsafe {
        (*ni).ni_data = core::ptr::null_mut();
        bindings::module_put(module.as_ptr().cast());
    }
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn send<T: Lnd>(
    ni: *mut bindings::lnet_ni,
    _: *mut c_void,
    message: *mut bindings::lnet_msg,
) -> c_int {
    let Some(message) = NonNull::new(message) else { return EINVAL.to_errno() };
    // The message holds the interface only until it is finalized, which another thread may do
    // before `T::send` returns, so the driver gets a handle of its own.
    // SAFETY: The message is still holding the interface.
    let sender = T::sender(unsafe { interface::<T>(ni) });
    // SAFETY: This returns 0.
    T::send(&sender, unsafe { Message::sending(message) });
    0
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn receive<T: Lnd>(
    _ni: *mut bindings::lnet_ni,
    private: *mut c_void,
    message: *mut bindings::lnet_msg,
    _delayed: c_int,
    wanted: *mut bindings::iov_iter,
    _sent: c_uint,
) -> c_int {
    // SAFETY: `private` is from `Ni::parse`, and comes back once. This returns 0.
    let (receive, message) = unsafe {
        (
            T::Receive::from_foreign(private),
            NonNull::new(message).map(|raw| Message::receiving(raw, &*wanted)),
        )
    };
    T::receive(receive, message);
    0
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
    from_result(|| {
        control::serve(command, data, |request| T::control(interface, request)).map(|()| 0)
    })
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn device_priority<T: Lnd>(ni: *mut bindings::lnet_ni, gpu: c_uint) -> c_uint {
    // SAFETY: The net lock keeps the interface published.
    T::device_priority(unsafe { interface::<T>(ni) }, gpu)
}

extern "C" fn timeout<T: Lnd>() -> c_int {
    T::timeout().try_into().unwrap_or(c_int::MAX)
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn default_tunables<T: Lnd>(
    lnd: *mut bindings::lnet_lnd_tunables,
    net: *mut NetTunables,
) -> c_int {
    // SAFETY: Both are the request's own.
    unsafe { (*lnd).lnd_tun_u.lnd_o2ib = T::default_tunables(&mut *net) };
    0
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn get_tunables<T: Lnd>(
    command: c_int,
    message: *mut bindings::sk_buff,
    attribute: c_int,
    ni: *mut c_void,
    for_export: bool,
) -> c_int {
    if (command as u32, attribute as u32)
        != (bindings::LNET_CMD_NETS, bindings::LNET_NET_LOCAL_NI_ATTR_LND_TUNABLES)
    {
        return EOPNOTSUPP;
    }
    // SAFETY: For this attribute, the data is an interface. LNet is building `message`.
    from_result(|| unsafe {
        let lnd = (*ni.cast::<bindings::lnet_ni>()).ni_lnd_tunables.lnd_tun_u.lnd_o2ib;
        tunables::put(message, &lnd, (!for_export).then(T::timeout)).map(|()| 0)
    })
}

/// # Safety
///
/// See `startup`.
unsafe extern "C" fn set_tunable(
    command: c_int,
    value: *mut bindings::nlattr,
    attribute: c_int,
    all: *mut c_void,
) -> c_int {
    if command as u32 != bindings::LNET_CMD_NETS {
        return EOPNOTSUPP;
    }
    // SAFETY: A value is null or an attribute of the request.
    let kind = (!value.is_null()).then(|| unsafe { bindings::c_nla_type(value) } as u32);
    if kind != Some(bindings::LN_SCALAR_ATTR_INT_VALUE) {
        return EINVAL.to_errno();
    }
    // SAFETY: `nla_get_s64` copies no more than the attribute holds. For this command the data is
    // a `lnet_lnd_tunables`, whose readers cope with any value; writers are serialised by LNet.
    unsafe {
        let value = bindings::c_nla_get_s64(value);
        let stored = &raw mut (*all.cast::<bindings::lnet_lnd_tunables>()).lnd_tun_u.lnd_o2ib;
        let mut lnd = stored.read_volatile();
        if let Err(name) = tunables::set(&mut lnd, attribute, value) {
            log::limited!(Node, pr_err, "{name}={value} is out of range");
            return ERANGE.to_errno();
        }
        stored.write_volatile(lnd);
    }
    0
}
