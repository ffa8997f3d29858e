//! Refuses a name that the record can't have, where the input is certain to be the record.
//! It would read as null, and a filter on it would drop the whole topic without a word.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::Part;

use super::reads::{FIELDS, RAW_FIELDS, TRANSPARENT, hides_transparent};
use super::syntax::{Mistake, Tree, children};

/// `tree` is given the record. Returns whether it gives nothing but the record.
pub fn check<'a>(tree: &mut Tree<'a>) -> Result<bool, Mistake<'a>> {
    match tree {
        Term::Id => return Ok(true),
        Term::BinOp(left, BinaryOp::Pipe(None), right) => return Ok(check(left)? && check(right)?),
        Term::BinOp(left, BinaryOp::Pipe(Some(_)), right) => return check(left).and(check(right)),
        Term::Def(definitions, rest) => return Ok(!hides_transparent(definitions) && check(rest)?),
        // These may add a field on purpose.
        Term::BinOp(_, BinaryOp::Assign | BinaryOp::UpdateAlt, new) => _ = check(new)?,
        Term::BinOp(first, BinaryOp::Update, _) | Term::TryCatch(first, _) => _ = check(first)?,
        Term::Fold(_, items, _, steps) => {
            check(items)?;
            steps.first_mut().map(check).transpose()?;
        }
        Term::Call(name, arguments) if !TRANSPARENT.contains(&(*name, arguments.len())) => {}
        _ => {
            match tree {
                Term::Path(start, path) => {
                    if let (true, Some((Part::Index(name), _))) = (check(start)?, path.0.first()) {
                        field(name)?;
                    }
                }
                Term::Obj(entries) => {
                    let mut short = entries.iter().filter(|(_, value)| value.is_none());
                    short.try_for_each(|(name, _)| field(name))?;
                }
                _ => {}
            }
            let checked = usize::from(matches!(tree, Term::Path(..)));
            for child in children(tree).into_iter().skip(checked) {
                check(child)?;
            }
        }
    }
    Ok(matches!(tree, Term::Call("select" | "del", arguments) if arguments.len() == 1))
}

fn field<'a>(name: &Tree<'a>) -> Result<(), Mistake<'a>> {
    let Term::Str(None, parts) = name else { return Ok(()) };
    let [StrPart::Str(name)] = parts[..] else { return Ok(()) };
    if FIELDS.contains(&name) || RAW_FIELDS.contains(&name) {
        return Ok(());
    }
    let is_near =
        |field: &&str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), field) >= 0.7;
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let step = if is_word { name.to_owned() } else { format!("\"{name}\"") };
    let advice = match FIELDS.into_iter().chain(RAW_FIELDS).find(is_near) {
        Some(field) => format!("did you mean .{field}, or .value.{step}?"),
        None => {
            format!("it has {}. For a field of the value, write .value.{step}", FIELDS.join(", "))
        }
    };
    Err((Some(name), format!("the input here is the record, which has no .{step}; {advice}")))
}
