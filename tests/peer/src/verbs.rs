// SPDX-License-Identifier: GPL-2.0

//! A safe wrapper over librdmacm and libibverbs. Whatever fails here fails the scenario.

use std::{
    io,
    net::SocketAddrV4,
    ops::Range,
    ptr::{null_mut, NonNull},
    thread::sleep,
    time::{Duration, Instant},
};

#[allow(warnings, clippy::all, clippy::cast_lossless, clippy::undocumented_unsafe_blocks)]
#[allow(unreachable_pub)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub(crate) use sys::{IBV_WC_REM_ACCESS_ERR, IBV_WC_SUCCESS};

/// How long to wait for what must come. Emulated guests can stall for seconds.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);
const BUFFER: usize = 4096;
const SEND_QUEUE: u32 = 256;

#[track_caller]
fn succeeds(status: i32) {
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
}

#[track_caller]
fn created<T>(pointer: *mut T) -> *mut T {
    NonNull::new(pointer).unwrap_or_else(|| panic!("{}", io::Error::last_os_error())).as_ptr()
}

fn socket_address(address: SocketAddrV4) -> sys::sockaddr_in {
    sys::sockaddr_in {
        sin_family: sys::AF_INET as u16,
        sin_port: address.port().to_be(),
        sin_addr: sys::in_addr { s_addr: address.ip().to_bits().to_be() },
        ..Default::default()
    }
}

/// What the connection manager reports, with the other end's private data.
pub(crate) enum Event {
    Resolved,
    Request(Id, Vec<u8>),
    Established(Vec<u8>),
    Rejected(Vec<u8>),
    Disconnected,
    Other(u32),
}

/// A live id, which has an event channel to itself.
pub(crate) struct Id(*mut sys::rdma_cm_id);

impl Id {
    fn new() -> Self {
        let mut id = null_mut();
        // SAFETY: The channel is new, and `drop` destroys it after the id.
        succeeds(unsafe {
            let channel = created(sys::rdma_create_event_channel());
            sys::rdma_create_id(channel, &mut id, null_mut(), sys::RDMA_PS_TCP)
        });
        Self(id)
    }

    pub(crate) fn listen(address: SocketAddrV4) -> Self {
        let (id, mut address) = (Self::new(), socket_address(address));
        // SAFETY: The id is alive, and copies the address.
        unsafe {
            succeeds(sys::rdma_bind_addr(id.0, (&raw mut address).cast()));
            succeeds(sys::rdma_listen(id.0, 64));
        }
        id
    }

    /// An id with a route to `to`.
    pub(crate) fn resolve(from: SocketAddrV4, to: SocketAddrV4) -> Self {
        let id = Self::new();
        let (mut from, mut to) = (socket_address(from), socket_address(to));
        // SAFETY: The id is alive, and copies the addresses.
        succeeds(unsafe {
            sys::rdma_resolve_addr(id.0, (&raw mut from).cast(), (&raw mut to).cast(), 3000)
        });
        assert!(matches!(id.event(PATIENCE), Some(Event::Resolved)), "no address");
        // SAFETY: The id is alive.
        succeeds(unsafe { sys::rdma_resolve_route(id.0, 3000) });
        assert!(matches!(id.event(PATIENCE), Some(Event::Resolved)), "no route");
        id
    }

    pub(crate) fn event(&self, limit: Duration) -> Option<Event> {
        // SAFETY: The id and its channel are alive. The event is copied before it is acknowledged,
        // and a request's new id is nobody else's.
        unsafe {
            let channel = (*self.0).channel;
            let mut ready =
                sys::pollfd { fd: (*channel).fd, events: sys::POLLIN as i16, revents: 0 };
            if sys::poll(&mut ready, 1, limit.as_millis() as i32) < 1 {
                return None;
            }
            let mut event = null_mut();
            succeeds(sys::rdma_get_cm_event(channel, &mut event));
            let (kind, id, parameters) = ((*event).event, (*event).id, (*event).param.conn);
            let data = match parameters.private_data_len {
                0 => Vec::new(),
                len => {
                    std::slice::from_raw_parts(parameters.private_data.cast(), len.into()).into()
                }
            };
            succeeds(sys::rdma_ack_cm_event(event));
            Some(match kind {
                sys::RDMA_CM_EVENT_ADDR_RESOLVED | sys::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                    Event::Resolved
                }
                sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                    succeeds(sys::rdma_migrate_id(id, created(sys::rdma_create_event_channel())));
                    Event::Request(Self(id), data)
                }
                sys::RDMA_CM_EVENT_ESTABLISHED => Event::Established(data),
                sys::RDMA_CM_EVENT_REJECTED => Event::Rejected(data),
                sys::RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected,
                other => Event::Other(other),
            })
        }
    }

    pub(crate) fn reject(self, data: &[u8]) {
        // SAFETY: The id is alive, and copies the data.
        succeeds(unsafe { sys::rdma_reject(self.0, data.as_ptr().cast(), data.len() as u8) });
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: Every event has been acknowledged, and any queue pair is gone.
        unsafe {
            let channel = (*self.0).channel;
            sys::rdma_destroy_id(self.0);
            sys::rdma_destroy_event_channel(channel);
        }
    }
}

/// Registered memory. The device uses it at any time, so it is only ever copied.
pub(crate) struct Memory {
    region: *mut sys::ibv_mr,
    bytes: *mut [u8],
}

impl Memory {
    pub(crate) fn address(&self) -> u64 {
        self.bytes.addr() as u64
    }

    pub(crate) fn remote_key(&self) -> u32 {
        // SAFETY: The region is alive.
        unsafe { (*self.region).rkey }
    }

    pub(crate) fn read(&self, range: Range<usize>) -> Vec<u8> {
        assert!(range.end <= self.bytes.len());
        let mut copy = vec![0; range.len()];
        // SAFETY: The range is within the memory.
        unsafe { self.bytes.cast::<u8>().add(range.start).copy_to(copy.as_mut_ptr(), copy.len()) };
        copy
    }

    fn element(&self, range: Range<usize>) -> sys::ibv_sge {
        assert!(range.end <= self.bytes.len());
        // SAFETY: The region is alive.
        let lkey = unsafe { (*self.region).lkey };
        sys::ibv_sge { addr: self.address() + range.start as u64, length: range.len() as u32, lkey }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: Once deregistered, the memory is ours alone. It came from a box.
        unsafe {
            succeeds(sys::ibv_dereg_mr(self.region));
            drop(Box::from_raw(self.bytes));
        }
    }
}

/// An id with its queue pair, in the device's default protection domain.
pub(crate) struct QueuePair {
    inbox: Memory,
    pub(crate) id: Id,
}

/// Where a send request's bytes go.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Receive,
    /// A receive, which also invalidates this key.
    Invalidating(u32),
    Memory {
        key: u32,
        address: u64,
    },
}

impl QueuePair {
    pub(crate) fn new(id: Id, receives: usize) -> Self {
        let mut attributes = sys::ibv_qp_init_attr {
            cap: sys::ibv_qp_cap {
                max_send_wr: SEND_QUEUE,
                max_recv_wr: receives as u32 + 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: sys::IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: The id is alive. The library makes the domain and the completion queues.
        succeeds(unsafe { sys::rdma_create_qp(id.0, null_mut(), &mut attributes) });
        let this = Self { inbox: register(&id, vec![0; BUFFER * (receives + 1)]), id };
        (0..receives).for_each(|index| this.post_receive(index));
        this
    }

    /// Opens `bytes` to remote writes.
    pub(crate) fn register(&self, bytes: Vec<u8>) -> Memory {
        register(&self.id, bytes)
    }

    /// Connects, or accepts, and returns the outcome.
    pub(crate) fn call(&self, dial: bool, data: &[u8]) -> Event {
        let mut parameters = sys::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len() as u8,
            retry_count: 7,
            rnr_retry_count: 3,
            ..Default::default()
        };
        let call = if dial { sys::rdma_connect } else { sys::rdma_accept };
        // SAFETY: The id is alive, and copies the data.
        succeeds(unsafe { call(self.id.0, &mut parameters) });
        self.id.event(PATIENCE).expect("the handshake got no answer")
    }

    fn post_receive(&self, index: usize) {
        let mut element = self.inbox.element(index * BUFFER..(index + 1) * BUFFER);
        let mut request = sys::ibv_recv_wr {
            wr_id: index as u64,
            sg_list: &mut element,
            num_sge: 1,
            next: null_mut(),
        };
        // SAFETY: The queue pair is alive, and the device checks the element's key.
        succeeds(unsafe {
            let qp = (*self.id.0).qp;
            (*(*qp).context).ops.post_recv.unwrap()(qp, &mut request, &mut null_mut())
        });
    }

    /// The next message, unless none comes in time or the queue pair has failed.
    pub(crate) fn receive(&self, limit: Duration) -> Option<Vec<u8>> {
        let done =
            self.poll(|id| id.recv_cq, limit).filter(|done| done.status == IBV_WC_SUCCESS)?;
        let index = done.wr_id as usize;
        let message = self.inbox.read(index * BUFFER..index * BUFFER + done.byte_len as usize);
        self.post_receive(index);
        Some(message)
    }

    /// Posts all at once. They fail if the result is dropped before they have run.
    pub(crate) fn post(&self, requests: &[(Target, &[u8])]) -> Memory {
        let memory =
            self.register(requests.iter().map(|(_, bytes)| *bytes).collect::<Vec<_>>().concat());
        let mut start = 0;
        for (target, bytes) in requests {
            let mut element = memory.element(start..start + bytes.len());
            start += bytes.len();
            let mut request = sys::ibv_send_wr {
                opcode: sys::IBV_WR_SEND,
                sg_list: &mut element,
                num_sge: 1,
                ..Default::default()
            };
            match *target {
                Target::Receive => {}
                Target::Invalidating(key) => {
                    request.opcode = sys::IBV_WR_SEND_WITH_INV;
                    request.__bindgen_anon_1.invalidate_rkey = key;
                }
                Target::Memory { key, address } => {
                    request.opcode = sys::IBV_WR_RDMA_WRITE;
                    (request.wr.rdma.rkey, request.wr.rdma.remote_addr) = (key, address);
                }
            }
            // SAFETY: As in `post_receive`.
            succeeds(unsafe {
                let qp = (*self.id.0).qp;
                (*(*qp).context).ops.post_send.unwrap()(qp, &mut request, &mut null_mut())
            });
        }
        memory
    }

    /// Posts all at once, waits for them, and returns the first status that is not a success.
    pub(crate) fn transmit(&self, requests: &[(Target, &[u8])]) -> u32 {
        let _sending = self.post(requests);
        let statuses = requests
            .iter()
            .map(|_| self.poll(|id| id.send_cq, PATIENCE).expect("a send never completed").status);
        statuses
            .fold(IBV_WC_SUCCESS, |first, next| if first == IBV_WC_SUCCESS { next } else { first })
    }

    fn poll(
        &self,
        queue: fn(&sys::rdma_cm_id) -> *mut sys::ibv_cq,
        limit: Duration,
    ) -> Option<sys::ibv_wc> {
        let (began, mut done) = (Instant::now(), sys::ibv_wc::default());
        loop {
            // SAFETY: The id and its queues are alive, and there is room for one completion.
            let found = unsafe {
                let cq = queue(&*self.id.0);
                (*(*cq).context).ops.poll_cq.unwrap()(cq, 1, &mut done)
            };
            if found == 1 || began.elapsed() >= limit {
                return (found == 1).then_some(done);
            }
            sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: The id is alive. Disconnecting one that is not connected only fails.
        unsafe {
            sys::rdma_disconnect(self.id.0);
            sys::rdma_destroy_qp(self.id.0);
        }
    }
}

fn register(id: &Id, bytes: Vec<u8>) -> Memory {
    let bytes = Box::into_raw(bytes.into_boxed_slice());
    let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
    // SAFETY: An id with a queue pair has a domain, and `Memory` keeps the bytes.
    let region = unsafe { sys::ibv_reg_mr((*id.0).pd, bytes.cast(), bytes.len(), access as i32) };
    Memory { region: created(region), bytes }
}
