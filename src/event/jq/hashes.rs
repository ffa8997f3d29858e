//! `sha256` and `hmac_sha256(NAME)`, which turn a field into a pseudonym.

use std::fmt::Write;

use jaq_core::RunPtr;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::Term;
use jaq_core::native::{Filter, bome, v};
use jaq_json::{Error, Val, ValR};
use jaq_std::ValT as _;
use ring::{digest, hmac};

use super::library::Jq;
use super::syntax::{Mistake, Tree, children};

const HMAC: &str = "hmac_sha256";

/// The secrets of `hmac_sha256`, by name. `Debug` shows only the names.
#[derive(Clone, Debug, Default)]
pub struct HashKeys(Vec<(String, hmac::Key)>);

impl HashKeys {
    pub fn add(&mut self, name: String, secret: &[u8]) {
        self.0.push((name, hmac::Key::new(hmac::HMAC_SHA256, secret)));
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name.as_bytes()).is_some()
    }

    fn get(&self, name: &[u8]) -> Option<&hmac::Key> {
        self.0.iter().find(|key| key.0.as_bytes() == name).map(|key| &key.1)
    }
}

/// The keys that an expression names. Each must be written out, so that a missing one is found at
/// the start, and no record can choose one.
pub fn key_names<'a>(tree: &mut Tree<'a>) -> Result<Vec<String>, Mistake<'a>> {
    let mut names = Vec::new();
    if let Term::Call(place @ HMAC, arguments) = tree
        && let [argument] = &mut arguments[..]
    {
        let name = match argument {
            Term::Str(None, parts) if let [StrPart::Str(name)] = parts[..] => name,
            Term::Call(name, arguments) if arguments.is_empty() => name,
            _ => {
                let why = "write the name of a --hash-key, as in hmac_sha256(\"users\")";
                return Err((Some(place), why.into()));
            }
        };
        *argument = Term::Str(None, vec![StrPart::Str(name)]);
        names.push(name.to_owned());
    }
    for child in children(tree) {
        names.extend(key_names(child)?);
    }
    Ok(names)
}

pub fn natives() -> Vec<Filter<RunPtr<Jq>>> {
    vec![
        ("sha256", v(0), |(context, value)| {
            let budget = context.data().budget;
            bome(hashed(value, |bytes| {
                budget.steps(bytes.len() / 64);
                Ok(hex(digest::digest(&digest::SHA256, bytes).as_ref()))
            }))
        }),
        (HMAC, v(1), |(mut context, value)| {
            let name = context.pop_var();
            let run = context.data();
            bome(hashed(value, |bytes| {
                run.budget.steps(bytes.len() / 64);
                let key = run.hash_keys.get(name.try_as_utf8_bytes()?);
                let key = key.ok_or_else(|| Error::str("no --hash-key has that name"))?;
                Ok(hex(hmac::sign(key, bytes).as_ref()))
            }))
        }),
    ]
}

/// A missing field stays null: its hash would be one pseudonym shared by all who lack the field.
fn hashed(value: Val, hash: impl FnOnce(&[u8]) -> ValR) -> ValR {
    match value {
        Val::Null => Ok(Val::Null),
        Val::TStr(bytes) | Val::BStr(bytes) => hash(&bytes),
        Val::Num(_) | Val::Bool(_) => hash(value.to_string().as_bytes()),
        Val::Arr(_) | Val::Obj(_) => {
            Err(Error::str("an array or an object cannot be hashed; put tojson before the hash"))
        }
    }
}

fn hex(bytes: &[u8]) -> Val {
    let mut text = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    Val::utf8_str(text)
}
