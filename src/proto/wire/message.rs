// SPDX-License-Identifier: GPL-2.0

//! Messages: a common header, then one of ten bodies.

use core::fmt;

use super::{
    bytes::{Reader, Writer},
    checksum, ByteOrder, Descriptor, Endpoint, Header, Malformed, RemoteBuf, Trailer, Version,
    MAGIC,
};
use crate::Nid;

/// Where the length field lies; the checksum follows it.
const LEN_OFFSET: usize = 8;
/// Where the fields after the checksum start.
const ENDPOINTS_OFFSET: usize = 16;

macro_rules! kinds {
    ($($kind:ident = $code:literal $name:literal,)*) => {
        /// A message type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = concat!("`", $name, "`.")] $kind = $code,)*
        }

        impl Kind {
            fn from_code(code: u8) -> Result<Self, Malformed> {
                match code {
                    $($code => Ok(Self::$kind),)*
                    _ => Err(Malformed::Kind(code)),
                }
            }

            /// Its name in the protocol.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }

        impl<Sink> Body<Sink> {
            /// The type that announces this body.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind { .. } => Kind::$kind,)*
                }
            }
        }
    };
}

kinds! {
    ConnReq = 0xc0 "CONNREQ",
    ConnAck = 0xc1 "CONNACK",
    Noop = 0xd0 "NOOP",
    Immediate = 0xd1 "IMMEDIATE",
    PutReq = 0xd2 "PUT_REQ",
    PutNak = 0xd3 "PUT_NAK",
    PutAck = 0xd4 "PUT_ACK",
    PutDone = 0xd5 "PUT_DONE",
    GetReq = 0xd6 "GET_REQ",
    GetDone = 0xd7 "GET_DONE",
}

impl Kind {
    /// The type and the credits of a message, without parsing the rest.
    pub fn peek(message: &[u8]) -> Option<(Self, u8)> {
        let [.., kind, credits] = *message.first_chunk::<LEN_OFFSET>()?;
        Some((Self::from_code(kind).ok()?, credits))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Names an operation to the node that chose it. Others echo the bytes and never swap them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub [u8; 8]);

/// What a handshake offers, grants or allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// Credits in each direction.
    pub depth: u16,
    /// Fragments in one transfer.
    pub fragments: u16,
    /// The longest message.
    pub message_size: u32,
}

impl Parameters {
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { depth: reader.u16()?, fragments: reader.u16()?, message_size: reader.u32()? })
    }

    #[inline]
    pub(super) fn emit(&self, writer: &mut Writer<'_>) {
        writer.u16(self.depth);
        writer.u16(self.fragments);
        writer.u32(self.message_size);
    }
}

/// The end of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done {
    /// The receiver's name for the exchange.
    pub cookie: Cookie,
    /// Bytes written, or a negative error number.
    pub status: i32,
}

impl Done {
    fn parse(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { cookie: Cookie(reader.bytes()?), status: reader.i32()? })
    }
}

/// What a message says. `Sink` is [`Descriptor`] when receiving and [`RemoteBuf`] when sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<Sink> {
    /// Asks for a connection.
    ConnReq(Parameters),
    /// Grants one.
    ConnAck(Parameters),
    /// Only returns credits, or shows life.
    Noop,
    /// A header, and this many bytes at [`IMMEDIATE_OFFSET`](super::IMMEDIATE_OFFSET).
    Immediate(Header, u32),
    /// Offers a payload.
    PutReq(Header, Cookie),
    /// Declines it.
    PutNak(Done),
    /// Accepts it.
    PutAck {
        /// From the PUT_REQ.
        source: Cookie,
        /// For the PUT_DONE.
        cookie: Cookie,
        /// Where to write.
        sink: Sink,
    },
    /// Follows the writes of a PUT.
    PutDone(Done),
    /// Asks for a payload.
    GetReq(Header, Cookie, Sink),
    /// Follows the writes of a GET.
    GetDone(Done),
}

/// A whole message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<Sink> {
    /// The protocol version.
    pub version: Version,
    /// Credits handed back.
    pub credits: u8,
    /// The sender on this hop.
    pub source: Endpoint,
    /// The receiver on this hop.
    pub target: Endpoint,
    /// What it says.
    pub body: Body<Sink>,
    /// What follows that.
    pub trailer: Option<Trailer>,
}

impl Message<Descriptor> {
    /// Parses the message at the start of `bytes`; padding may follow it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::after_magic(bytes)?;
        let version = Version::from_code(reader.u16()?)?;
        let kind = reader.u8()?;
        let credits = reader.u8()?;
        let len = reader.u32()? as usize;
        let sum = reader.u32()?;

        let message = bytes.get(..len).ok_or(Malformed::Truncated)?;
        reader.rest = message.get(ENDPOINTS_OFFSET..).ok_or(Malformed::Truncated)?;
        if sum != 0 && !checksum::matches(message, sum) {
            return Err(Malformed::Checksum);
        }
        let source = Endpoint { nid: Nid(reader.u64()?), incarnation: reader.u64()? };
        let target = Endpoint { nid: Nid(reader.u64()?), incarnation: reader.u64()? };
        if source.nid == Nid::ANY {
            return Err(Malformed::Anonymous);
        }
        let kind = Kind::from_code(kind)?;
        let body = Body::parse(kind, &mut reader, len)?;
        let trailer = Trailer::parse(kind, &mut reader);
        Ok(Self { version, credits, source, target, body, trailer })
    }
}

impl Body<Descriptor> {
    fn parse(kind: Kind, r: &mut Reader<'_>, len: usize) -> Result<Self, Malformed> {
        Ok(match kind {
            Kind::ConnReq => Self::ConnReq(Parameters::parse(r)?),
            Kind::ConnAck => Self::ConnAck(Parameters::parse(r)?),
            Kind::Noop => Self::Noop,
            Kind::Immediate => Self::Immediate(Header(r.bytes()?), r.rest.len() as u32),
            Kind::PutReq => Self::PutReq(Header(r.bytes()?), Cookie(r.bytes()?)),
            Kind::PutNak => Self::PutNak(Done::parse(r)?),
            Kind::PutAck => Self::PutAck {
                source: Cookie(r.bytes()?),
                cookie: Cookie(r.bytes()?),
                sink: Descriptor::parse(r, len)?,
            },
            Kind::PutDone => Self::PutDone(Done::parse(r)?),
            Kind::GetReq => {
                Self::GetReq(Header(r.bytes()?), Cookie(r.bytes()?), Descriptor::parse(r, len)?)
            }
            Kind::GetDone => Self::GetDone(Done::parse(r)?),
        })
    }
}

impl Message<RemoteBuf> {
    /// Writes the message and returns its length, unless it does not fit in `buffer`.
    ///
    /// An IMMEDIATE's payload must already be in place.
    #[inline]
    pub fn emit(&self, buffer: &mut [u8], order: ByteOrder, checksummed: bool) -> Option<usize> {
        let mut writer = Writer::new(buffer, order);
        writer.u32(MAGIC);
        writer.u16(self.version as u16);
        writer.u8(self.body.kind() as u8);
        writer.u8(self.credits);
        writer.u64(0);
        for endpoint in [self.source, self.target] {
            writer.u64(endpoint.nid.0);
            writer.u64(endpoint.incarnation);
        }
        self.body.emit(&mut writer);
        if let Some(trailer) = &self.trailer {
            trailer.emit(&mut writer);
        }

        let message = writer.finish()?;
        let len = message.len();
        Writer::new(message.get_mut(LEN_OFFSET..)?, order).u32(len as u32);
        if checksummed {
            let sum = checksum(message);
            let mut writer = Writer::new(message.get_mut(LEN_OFFSET..)?, order);
            writer.skip(size_of::<u32>());
            writer.u32(sum);
        }
        Some(len)
    }
}

impl Body<RemoteBuf> {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) {
        match self {
            Self::ConnReq(parameters) | Self::ConnAck(parameters) => parameters.emit(writer),
            Self::Noop => {}
            Self::Immediate(header, len) => {
                writer.bytes(&header.0);
                writer.skip(*len as usize);
            }
            Self::PutReq(header, cookie) => {
                writer.bytes(&header.0);
                writer.bytes(&cookie.0);
            }
            Self::PutAck { source, cookie, sink } => {
                writer.bytes(&source.0);
                writer.bytes(&cookie.0);
                sink.emit(writer);
            }
            Self::GetReq(header, cookie, sink) => {
                writer.bytes(&header.0);
                writer.bytes(&cookie.0);
                sink.emit(writer);
            }
            Self::PutNak(done) | Self::PutDone(done) | Self::GetDone(done) => {
                writer.bytes(&done.cookie.0);
                writer.i32(done.status);
            }
        }
    }
}
