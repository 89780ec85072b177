//! Finds values in attributes without parsing them. It relies on their canonical form, which has no spaces.

use std::borrow::Cow;

/// The length of the value that `json` starts with.
#[inline]
pub fn value_len(json: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut at = 0;
    while let Some(byte) = json.get(at) {
        match byte {
            b'"' => {
                at += 1;
                while let Some(byte) = json.get(at).filter(|byte| **byte != b'"') {
                    at += 1 + usize::from(*byte == b'\\');
                }
            }
            b'{' | b'[' => depth += 1,
            b',' | b':' | b'}' | b']' if depth == 0 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at.min(json.len())
}

/// Each key, with its quotes, and its value. Anything but an object has none.
#[inline]
pub fn members(json: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = json.strip_prefix('{').unwrap_or_default();
    let mut take = move || {
        let (taken, after) = rest.split_at_checked(value_len(rest.as_bytes()))?;
        rest = after.get(1..).unwrap_or_default();
        Some(taken).filter(|taken| !taken.is_empty())
    };
    std::iter::from_fn(move || Some((take()?, take()?)))
}

/// The text of a JSON string.
#[inline]
pub fn unquote(string: &str) -> Cow<'_, str> {
    if string.as_bytes().contains(&b'\\') {
        return serde_json::from_str::<String>(string).unwrap_or_default().into();
    }
    string.get(1..string.len().saturating_sub(1)).unwrap_or_default().into()
}

/// The value under these keys, each within the one before.
#[inline]
pub fn find<'a>(json: &'a str, path: &[String]) -> Option<&'a str> {
    path.iter().try_fold(json, |json, wanted| Some(members(json).find(|(key, _)| unquote(key) == **wanted)?.1))
}

/// Only the attributes with these names. A dot in a name may lead into an object.
pub fn select(json: &str, names: &[&str]) -> String {
    select_noting(json, names, &mut |_| ())
}

/// The same, and shows `note` each slice of `json` that it keeps as a value, in order.
pub fn select_noting(json: &str, names: &[&str], note: &mut dyn FnMut(&str)) -> String {
    let mut kept = String::new();
    for (key, value) in members(json) {
        let name = unquote(key);
        let value: Cow<'_, str> = if names.contains(&&*name) {
            note(value);
            value.into()
        } else {
            let inner: Vec<_> = names.iter().filter_map(|path| path.strip_prefix(&*name)?.strip_prefix('.')).collect();
            if inner.is_empty() { "".into() } else { select_noting(value, &inner, note).into() }
        };
        if !value.is_empty() {
            kept.extend([if kept.is_empty() { "{" } else { "," }, key, ":", &value]);
        }
    }
    if !kept.is_empty() {
        kept.push('}');
    }
    kept
}

/// The same as [`select`], or all attributes if there is no list.
#[inline]
pub fn only<'a>(json: &'a str, names: Option<&[&str]>) -> Cow<'a, str> {
    names.map_or(json.into(), |names| select(json, names).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = r#"{"":{},"a":[1,{"b":"]"}],"a.b":2,"g":{"h":{"i":null},"j":"x\",:}"},"q\"":true}"#;

    #[test]
    fn a_path_finds_its_value_past_any_other() {
        let at = |path: &[&str]| find(JSON, &Vec::from_iter(path.iter().map(|key| key.to_string())));
        assert_eq!([at(&[""]), at(&["a.b"]), at(&["g", "h", "i"])], ["{}", "2", "null"].map(Some));
        assert_eq!([at(&["g", "j"]), at(&["q\""])], [r#""x\",:}""#, "true"].map(Some));
        assert_eq!([at(&["a", "b"]), at(&["b"]), at(&["", "x"]), at(&["g", "j", "x"])], [None; 4]);
    }

    #[test]
    fn a_selection_keeps_the_nesting_and_the_order() {
        assert_eq!(select(JSON, &["g.h", "a.b", "z"]), r#"{"a.b":2,"g":{"h":{"i":null}}}"#);
        assert_eq!(select(JSON, &["", "a", "a.b", "g", "q\""]), JSON);
        assert_eq!([select(JSON, &[]), select(JSON, &["g.z"]), select("", &["a"])], ["", "", ""]);
    }
}
