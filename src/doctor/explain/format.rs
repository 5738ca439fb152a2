// SPDX-License-Identifier: GPL-2.0

//! Matches text against a driver's format string.
//!
//! A format is literal text with fields: `{name}` is a word, `{name:d}` a decimal number,
//! `{name:x}` a hexadecimal one, `{name:w}` a few words, and `{name:s}` the kernel's words for a
//! status. A format may open with a word field, which is the word before its first literal; the
//! colons and spaces between the two may vary.

use super::status_words::status_words;

const MOST_FIELDS: usize = 10;
const LONGEST_FIELD: usize = 80;
const LEAD_SEPARATORS: [char; 2] = [':', ' '];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Word,
    Words,
    Decimal,
    Hexadecimal,
    Status,
}

struct Field {
    name: &'static str,
    class: Class,
    /// The literal that follows it.
    then: &'static str,
}

pub(super) struct Format {
    lead: Option<&'static str>,
    /// The first literal, by which a message is found.
    pub(super) anchor: &'static str,
    fields: Vec<Field>,
}

impl Format {
    pub(super) fn new(format: &'static str) -> Self {
        let mut parts = format.split('{');
        let mut anchor = parts.next().unwrap_or_default();
        let mut fields: Vec<_> = parts.map(Field::new).collect();
        assert!(fields.len() <= MOST_FIELDS, "too many fields in {format}");
        let lead = anchor.is_empty().then(|| {
            let lead = fields.remove(0);
            anchor = lead.then.trim_start_matches(LEAD_SEPARATORS);
            lead.name
        });
        Self { lead, anchor, fields }
    }

    /// Matches the message whose anchor should be at `offset`.
    pub(super) fn read<'a>(&self, text: &'a str, offset: usize) -> Option<Match<'a>> {
        let mut rest = text[offset..].strip_prefix(self.anchor)?;
        let mut found = Match::empty(offset);
        if let Some(name) = self.lead {
            let near = offset.saturating_sub(LONGEST_FIELD);
            let before = text[near..offset].trim_end_matches(LEAD_SEPARATORS);
            let word = before.rsplit([' ', ':', ')', ']', '"', ';']).next()?;
            found.start = near + before.len() - word.len();
            found.add(name, word);
        }
        for field in &self.fields {
            let (value, after) = rest.split_at(field.length(rest.as_bytes())?);
            rest = after.strip_prefix(field.then)?;
            found.add(field.name, value);
        }
        found.end = text.len() - rest.len();
        // Other LNDs have some of the same messages.
        found.get("peer").is_none_or(|nid| nid.contains("@o2ib")).then_some(found)
    }
}

impl Field {
    fn new(text: &'static str) -> Self {
        let (field, then) = text.split_once('}').expect("formats close their braces");
        let (name, class) = match field.split_once(':') {
            None => (field, Class::Word),
            Some((name, "w")) => (name, Class::Words),
            Some((name, "d")) => (name, Class::Decimal),
            Some((name, "x")) => (name, Class::Hexadecimal),
            Some((name, "s")) => (name, Class::Status),
            Some(_) => panic!("unknown class in {field}"),
        };
        Self { name, class, then }
    }

    /// How much of `text` is this field's value.
    fn length(&self, text: &[u8]) -> Option<usize> {
        let near = &text[..text.len().min(LONGEST_FIELD)];
        let run = |from: usize, takes: fn(&u8) -> bool| {
            let count = near[from..].iter().take_while(|byte| takes(byte)).count();
            (count > 0).then_some(from + count)
        };
        let then = self.then.as_bytes();
        let up_to_literal = |most| {
            (1..=most).find(|at| text.get(*at) == then.first() && text[*at..].starts_with(then))
        };
        match self.class {
            Class::Decimal => run(usize::from(near.starts_with(b"-")), u8::is_ascii_digit),
            Class::Hexadecimal => {
                run(if near.starts_with(b"0x") { 2 } else { 0 }, u8::is_ascii_hexdigit)
            }
            Class::Status => status_words(text).map(|(_, length)| length),
            Class::Word if then.is_empty() => run(0, |byte| !b" \"".contains(byte)),
            Class::Word => up_to_literal(run(0, |byte| *byte != b' ')?),
            // A bracket is the next message's stamp.
            Class::Words => up_to_literal(run(0, |byte| *byte != b'[')?),
        }
    }
}

/// A message that fits a format.
pub(super) struct Match<'a> {
    pub(super) start: usize,
    pub(super) end: usize,
    fields: [(&'static str, &'a str); MOST_FIELDS],
    count: usize,
}

impl<'a> Match<'a> {
    pub(super) fn empty(offset: usize) -> Self {
        Self { start: offset, end: offset, fields: [("", ""); MOST_FIELDS], count: 0 }
    }

    pub(super) fn add(&mut self, name: &'static str, value: &'a str) {
        if name != "_" {
            self.fields[self.count] = (name, value);
            self.count += 1;
        }
    }

    pub(super) fn fields(&self) -> &[(&'static str, &'a str)] {
        &self.fields[..self.count]
    }

    pub(super) fn get(&self, name: &str) -> Option<&'a str> {
        self.fields().iter().find(|field| field.0 == name).map(|field| field.1)
    }

    pub(super) fn decimal(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    pub(super) fn hexadecimal(&self, name: &str) -> Option<u32> {
        u32::from_str_radix(self.get(name)?.trim_start_matches("0x"), 16).ok()
    }
}
