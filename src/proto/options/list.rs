// SPDX-License-Identifier: GPL-2.0

//! The one list of the module's numeric options. The driver, the doctor and, through
//! `scripts/kbuild/options.sed`, the C declarations are all made from it.

/// Calls the macro `$with` on each option's name, C type, default, sysfs mode and description.
#[macro_export]
macro_rules! with_options {
    ($with:ident) => {
        $with! {
            service: int = 987, 0o444, "RDMA CM port to listen on and connect to";
            cksum: int = 0, 0o644, "non-zero: checksum the messages sent";
            timeout: int = 50, 0o644, "seconds that a message may take; 0: LNet's choice";
            nscheds: int = 0, 0o444, "no effect";
            conns_per_peer: uint = 1, 0o444, "connections made to each peer";
            ntx: int = 512, 0o444, "no effect";
            credits: int = 256, 0o444, "sends in flight on an interface";
            peer_credits: int = 8, 0o444, "sends in flight to one peer";
            peer_credits_hiw: int = 0, 0o444, "credits owed before a NOOP returns them";
            peer_buffer_credits: int = 0, 0o444, "router buffers for one peer";
            peer_timeout: int = 180, 0o444, "seconds of silence before LNet takes a peer for dead";
            retry_count: int = 5, 0o644, "retransmissions when nothing is acknowledged";
            rnr_retry_count: int = 6, 0o644, "retransmissions when the receiver is not ready";
            keepalive: int = 100, 0o644, "idle seconds before a NOOP; 0: never";
            ib_mtu: int = 0, 0o444, "path MTU: 256, 512, 1024, 2048 or 4096; 0: the path's own";
            concurrent_sends: int = 0, 0o444, "uncompleted sends on a connection";
            use_fastreg_gaps: int = 0, 0o444, "non-zero: register buffers with gaps, if the device can";
            map_on_demand: int = 1, 0o444, "2 to 256: fragments offered when connecting";
            fmr_pool_size: int = 512, 0o444, "dirty regions that the FMR pool keeps";
            fmr_flush_trigger: int = 384, 0o444, "dirty regions that make the FMR pool flush";
            fmr_cache: int = 1, 0o444, "non-zero: the FMR pool reuses registrations";
            dev_failover: int = 0, 0o444, "non-zero: follow a bond to another RDMA device";
            require_privileged_port: int = 0, 0o644, "non-zero: refuse peers that connect from port 1024 or above";
            use_privileged_port: int = 1, 0o644, "non-zero: connect from a port below 1024";
            wrq_sge: uint = 2, 0o444, "gather elements to ask for in one RDMA write; 1: no gathering";
            use_fmr_pool: int = 0, 0o444, "non-zero: cache source regions, and invalidate them in batches";
            remote_invalidation: int = 1, 0o444, "non-zero: the message that ends a transfer closes its sink, if the peer agrees";
            landing_areas: uint = 1024, 0o444, "landing areas for small transfers that an address has open at most; 0: none";
            busy_poll: uint = 0, 0o644, "microseconds to go on polling after a completion, up to 200";
            tos: tos = -1, 0o444, "type of service when connecting, 0 to 255; -1: the port's own";
        }
    };
}

macro_rules! declare {
    ($($name:ident: $type:ident = $default:literal, $mode:literal, $text:literal;)*) => {
        /// A numeric module option. An unsigned one's value is cast to `i32`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "these are the names that users type")]
        pub enum Opt {
            $(#[doc = $text] $name,)*
        }

        impl Opt {
            /// Every option.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its name.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// Its value if it is not set.
            pub const fn default(self) -> i32 {
                match self {
                    $(Self::$name => $default,)*
                }
            }

            /// Whether the kernel refuses a minus sign in it.
            pub fn is_unsigned(self) -> bool {
                match self {
                    $(Self::$name => stringify!($type) == "uint",)*
                }
            }
        }
    };
}

with_options!(declare);
