// SPDX-License-Identifier: GPL-2.0

//! The hexadecimal dumps of mlx5's and mlx4's error completion entries.

use super::completion::{syndrome_status, Completion, Side, READ, SEND, WRITE};

const WORD_DIGITS: usize = 8;
const LAST_ROW: u32 = 0x30;
const QUEUE_PAIR: u32 = 0x00ff_ffff;

/// A quarter of a `struct mlx5_err_cqe`. All that it says of the error is in the last.
pub(super) struct Row {
    pub(super) start: usize,
    pub(super) end: usize,
    /// Old kernels print four words and no offset.
    offset: Option<u32>,
    words: [u32; 4],
}

/// The number that has exactly `digits` digits at `at`.
fn number(text: &[u8], at: usize, digits: usize) -> Option<u32> {
    let value = text
        .get(at..at + digits)?
        .iter()
        .try_fold(0, |value, digit| Some((value << 4) | char::from(*digit).to_digit(16)?))?;
    (!text.get(at + digits).is_some_and(u8::is_ascii_alphanumeric)).then_some(value)
}

/// Fills `words` from the groups of `digits` digits that follow `at`, and returns where they end.
fn read_groups(text: &[u8], mut at: usize, digits: usize, words: &mut [u32]) -> Option<usize> {
    for word in words {
        for _ in 0..WORD_DIGITS / digits {
            let group = number(text, at + 1, digits).filter(|_| text[at] == b' ')?;
            *word = word.checked_shl(4 * digits as u32).unwrap_or(0) | group;
            at += 1 + digits;
        }
    }
    Some(at)
}

impl Row {
    /// The first row that starts from `from` and before `to`.
    pub(super) fn find(text: &[u8], mut from: usize, to: usize) -> Option<Self> {
        while from < to {
            // A row opens with eight digits, so one byte in eight is enough to look at.
            let probe = from + WORD_DIGITS - 1;
            let digits = text[from..=probe.min(text.len() - 1)].iter().rev();
            match digits.take_while(|byte| byte.is_ascii_hexdigit()).count() {
                WORD_DIGITS => match Self::read(text, from) {
                    None => from = probe + 1,
                    row => return row,
                },
                count => from = probe + 1 - count,
            }
        }
        None
    }

    fn read(text: &[u8], start: usize) -> Option<Self> {
        if text[..start].last().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'.') {
            return None;
        }
        let (first, after) = (number(text, start, WORD_DIGITS)?, start + WORD_DIGITS);
        let mut words = [0; 4];
        if text.get(after) == Some(&b':') {
            let end = read_groups(text, after + 1, 2, &mut words)?;
            return Some(Self { start, end, offset: Some(first), words });
        }
        words[0] = first;
        let end = read_groups(text, after, WORD_DIGITS, &mut words[1..])?;
        Some(Self { start, end, offset: None, words })
    }

    pub(super) fn is_zero(&self) -> bool {
        self.words == [0; 4]
    }

    /// The failure and its queue pair, if this is a last row. It is known by its content, because
    /// the rows of simultaneous dumps arrive in any order.
    pub(super) fn decode(&self) -> Option<(Completion, u32)> {
        let [hardware, _, vendor, syndrome] = self.words[1].to_be_bytes().map(u32::from);
        let (side, operation) = match (self.words[3] >> 4) & 0xf {
            0xd => (Side::Requester, send_opcode(self.words[2] >> 24)),
            0xe => (Side::Responder, None),
            _ => return None,
        };
        if syndrome == 0 || self.offset.is_some_and(|offset| offset != LAST_ROW) {
            return None;
        }
        let (vendor, hardware) = (Some(vendor), Some(hardware));
        let completion =
            Completion { operation, vendor, hardware, ..Completion::of_syndrome(syndrome) };
        Some((completion.on_side(Some(side)), self.words[2] & QUEUE_PAIR))
    }

    /// Whether it is like enough to a last row to count as one without a header.
    pub(super) fn is_typical(&self) -> bool {
        self.words[0] == 0 && syndrome_status(self.words[1] & 0xff).is_some()
    }
}

fn send_opcode(opcode: u32) -> Option<&'static str> {
    Some(match opcode {
        0x01 => "send with invalidate",
        0x08 => WRITE,
        0x09 => "RDMA write with immediate",
        0x0a => SEND,
        0x0b => "send with immediate",
        0x0e => "segmented send",
        0x10 => READ,
        0x11 | 0x12 | 0x14 | 0x15 => "atomic operation",
        0x18 => "memory window bind",
        0x25 => "UMR (registration or invalidation)",
        _ => return None,
    })
}

/// The failure and queue pair in the words of a `struct mlx4_err_cqe` that follow `at`, and where
/// they end.
pub(super) fn decode_mlx4(text: &[u8], at: usize) -> Option<(Completion, u32, usize)> {
    const IS_SEND: u32 = 0x40;
    let mut words = [0; 8];
    let end = read_groups(text, at, WORD_DIGITS, &mut words)?;
    let [_, _, vendor, syndrome] = words[6].to_be_bytes().map(u32::from);
    let side = if words[7] & IS_SEND != 0 { Side::Requester } else { Side::Responder };
    let completion = Completion { vendor: Some(vendor), ..Completion::of_syndrome(syndrome) };
    Some((completion.on_side(Some(side)), words[0] & QUEUE_PAIR, end))
}
