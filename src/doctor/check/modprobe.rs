// SPDX-License-Identifier: GPL-2.0

//! Reads `modprobe.d` files as kmod and the kernel do.

use anyhow::{ensure, Result};

use super::{
    options::{self, suggestion, OPTIONS},
    profile::{o2ib_network, Assignment, Finding, Origin, Profile},
};

const MODULE: &str = "ko2iblnd";
/// Lustre ships this alias in a file of its own, so others use it without declaring it.
const SHIPPED_ALIAS: &str = "ko2iblnd-opa";
const MOST_ALIASES: usize = 16;
const COMMANDS: [&str; 7] =
    ["options", "alias", "install", "remove", "blacklist", "softdep", "weakdep"];

struct Line {
    origin: Origin,
    words: Vec<String>,
}

/// One profile for the module's own name, and one for each alias that has options.
pub(super) fn read(
    files: &[(String, String)],
    findings: &mut Vec<Finding>,
) -> Result<Vec<Profile>> {
    let mut lines = Vec::new();
    for (name, text) in files {
        let own = logical_lines(name, text, findings);
        let is_command = |line: &Line| {
            COMMANDS.contains(&line.words[0].as_str())
                || line.words.get(1).is_some_and(|word| word == MODULE)
        };
        ensure!(
            own.is_empty() || own.iter().any(is_command) || files.len() > 1,
            "{name} is neither a modprobe.d file nor lnetctl's output: no line is a modprobe \
             command, such as \"options ko2iblnd ...\", and none is \"net:\""
        );
        lines.extend(own);
    }

    let mut aliases = vec![SHIPPED_ALIAS];
    aliases.extend(lines.iter().filter_map(|line| match line.words.as_slice() {
        [command, alias, module] if command == "alias" && module == MODULE => Some(alias.as_str()),
        _ => None,
    }));
    ensure!(aliases.len() <= MOST_ALIASES, "{MODULE} has more than {MOST_ALIASES} aliases");
    let mut profiles = vec![Profile { name: MODULE.into(), ..Profile::default() }];
    let mut networks = Vec::new();
    // The module's own options apply under every alias, so all aliases are needed first.
    for alias in &aliases {
        let has_options =
            lines.iter().any(|line| options_of(line).is_some_and(|o| same(o.0, alias)));
        if has_options && profiles.iter().all(|profile| !same(&profile.name, alias)) {
            profiles.push(Profile { name: (*alias).into(), is_alias: true, ..Profile::default() });
        }
    }

    for line in &lines {
        let ignored = |message| line.origin.finding("ignored", None, message);
        match options_of(line) {
            Some((module, words))
                if module == MODULE || aliases.iter().any(|a| same(a, module)) =>
            {
                let (assignments, is_refused) = assignments(words, &line.origin, findings);
                for profile in
                    profiles.iter_mut().filter(|p| module == MODULE || same(&p.name, module))
                {
                    profile.assignments.extend_from_slice(&assignments);
                    profile.is_refused |= is_refused;
                }
            }
            Some(("lnet", words)) => read_lnet(words, &line.origin, &mut networks, findings),
            Some((module, _)) => {
                let hint =
                    suggestion(module.trim_end_matches(".ko"), [MODULE, SHIPPED_ALIAS].into_iter());
                if !hint.is_empty() {
                    findings.push(ignored(format!("no module or alias is called {module}{hint}")));
                }
            }
            None if COMMANDS.contains(&line.words[0].as_str()) => {}
            None => {
                let (first, is_ours) = (&line.words[0], |word: &String| {
                    word.contains(MODULE)
                        || options::find(split(word).0).is_some_and(|_| word.contains('='))
                });
                if line.words.iter().any(is_ours) {
                    let hint = suggestion(first, COMMANDS.into_iter());
                    findings.push(ignored(format!(
                        "modprobe ignores a line that starts with {first}{hint}"
                    )));
                }
            }
        }
    }
    profiles.iter_mut().for_each(|profile| profile.networks.clone_from(&networks));
    Ok(profiles)
}

/// Module and option names may have `-` for `_`.
fn same(a: &str, b: &str) -> bool {
    a.replace('-', "_") == b.replace('-', "_")
}

fn options_of(line: &Line) -> Option<(&str, &[String])> {
    match line.words.as_slice() {
        [command, module, words @ ..] if command == "options" => Some((module, words)),
        _ => None,
    }
}

fn split(word: &str) -> (&str, Option<&str>) {
    word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)))
}

/// The lines that are not comments, with continuations joined.
fn logical_lines(file: &str, text: &str, findings: &mut Vec<Finding>) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut physical = (1..).zip(text.split('\n'));
    while let Some((line, mut part)) = physical.next() {
        let origin = Origin { file: file.into(), line };
        let mut joined = String::new();
        while let Some(start) = part.trim_end().strip_suffix('\\') {
            if !part.ends_with('\\') {
                let message =
                    "a space or a Windows line ending follows the backslash, so modprobe \
                    does not join the next line; the values shown are those with that mended";
                findings.push(origin.finding("ignored", None, message.into()));
            }
            joined += start;
            part = physical.next().map_or("", |(_, next)| next);
        }
        joined += part;
        if joined.trim_end().contains('\r') {
            let message = "lines end in a carriage return alone, so modprobe reads them as one; \
                the values shown are those with that mended";
            findings.push(origin.finding("ignored", None, message.into()));
        }
        for words in joined.split('\r').map(words) {
            if words.first().is_some_and(|first| !first.starts_with('#')) {
                lines.push(Line { origin: origin.clone(), words });
            }
        }
    }
    lines
}

/// Splits at spaces outside double quotes, and drops the quotes.
fn words(line: &str) -> Vec<String> {
    let mut quoted = false;
    line.split(|c: char| {
        quoted ^= c == '"';
        c.is_ascii_whitespace() && !quoted
    })
    .filter(|word| !word.is_empty())
    .map(|word| word.replace('"', ""))
    .collect()
}

/// What the words of an `options` line set, and whether the kernel refuses one of them.
fn assignments(
    words: &[String],
    origin: &Origin,
    findings: &mut Vec<Finding>,
) -> (Vec<Assignment>, bool) {
    let (mut assignments, mut is_refused, mut in_comment) = (Vec::new(), false, false);
    for word in words {
        if word.starts_with('#') && !in_comment {
            in_comment = true;
            let message = "# starts a comment only at the start of a line; here the words after \
                it go to the module";
            findings.push(origin.finding("ignored", None, message.into()));
        }
        let (name, value) = split(word);
        let Some(option) = options::find(&name.replace('-', "_")) else {
            if !in_comment && !name.is_empty() {
                let hint = suggestion(name, OPTIONS.iter().map(|option| option.name));
                let message = format!("{name} is not an option, so the kernel ignores it{hint}");
                findings.push(origin.finding("misspelt", Some(name), message));
            }
            continue;
        };
        match value.and_then(|value| Assignment::new(option, value, origin)) {
            Some(assignment) => assignments.push(assignment),
            None => {
                is_refused = true;
                let fault = match value {
                    None | Some("") => {
                        format!("{name} has no value (no space may stand around the =)")
                    }
                    Some(_) => format!("{word} is not a whole number that the option can hold"),
                };
                let message = format!("{fault}, so the module does not load");
                findings.push(origin.finding("invalid", Some(option.name), message));
            }
        }
    }
    (assignments, is_refused)
}

/// Takes the o2ib networks from an `options lnet` line.
fn read_lnet(
    words: &[String],
    origin: &Origin,
    networks: &mut Vec<String>,
    findings: &mut Vec<Finding>,
) {
    for word in words {
        match split(word) {
            ("networks", Some(list)) => {
                let names = list.split(',').filter_map(|item| item.split(['(', '[']).next());
                *networks = names.filter_map(|name| o2ib_network(name.trim())).collect();
            }
            (name, Some(_)) if options::find(name).is_some() => {
                let message = format!("{name} is an option of {MODULE}, so lnet ignores it");
                findings.push(origin.finding("ignored", Some(name), message));
            }
            _ => {}
        }
    }
}
