//! What the text of a table's cell means.

use std::borrow::Cow;

use hexwake_decode::Value;
use serde_json::value::RawValue;

pub fn has_decimal_comma(text: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix(['-', '−'])
        .unwrap_or(text)
        .split_once(',')
        .is_some_and(|(whole, fraction)| digits(whole) && digits(fraction))
}

/// A long whole number as a spreadsheet shows it, such as `1.67339E+12`.
pub fn lost_digits(text: &str) -> bool {
    text.split_once(['E', 'e']).is_some_and(|(digits, exponent)| {
        let shown = digits.replace([',', '.'], "");
        digits.contains([',', '.'])
            && shown.parse::<u64>().is_ok()
            && exponent
                .strip_prefix('+')
                .and_then(|exponent| exponent.parse().ok())
                .is_some_and(|exponent: usize| exponent >= shown.len())
    })
}

/// Decimal degrees, from a number that may have a decimal comma, a degree sign, a hemisphere, or an
/// accountant's minus. `hemispheres` are the letters for positive and for negative.
pub fn degrees(text: &str, hemispheres: [char; 2]) -> String {
    let text = text.trim().replace(',', ".").replace('−', "-");
    let number = text.trim_matches(|c: char| hemispheres.contains(&c) || c == '°' || c == ' ');
    let bracketed = number.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    match bracketed.or(number.strip_suffix('-')).or(text.contains(hemispheres[1]).then_some(number)) {
        Some(negative) => format!("-{negative}"),
        None => number.into(),
    }
}

/// The digits of a whole number written in groups of three. The file's decimal sign is no separator.
fn ungrouped(text: &str, decimal_comma: bool) -> Option<String> {
    let groups: Vec<_> = text.split([if decimal_comma { '.' } else { ',' }, '\u{a0}', '\u{202f}']).collect();
    let digits = groups.concat();
    let grouped =
        groups.len() > 1 && (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    (grouped && !digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits)
}

/// An id that was saved as a number, such as `367752440.0` or `5,515,867`, as its digits.
pub fn whole_number(text: &str, decimal_comma: bool) -> Option<String> {
    let whole = text.strip_suffix(if decimal_comma { ",0" } else { ".0" });
    let plain = whole.filter(|whole| whole.parse::<u64>().is_ok()).map(String::from);
    plain.or_else(|| ungrouped(whole.unwrap_or(text), decimal_comma))
}

/// A number or a boolean becomes one. `007` is no JSON number, and stays text.
pub fn typed(text: Cow<'_, str>, decimal_comma: bool) -> Value<'_> {
    let mut number =
        if decimal_comma && has_decimal_comma(&text) { text.replace(',', ".").into() } else { text.clone() };
    if let Some(negative) = number.strip_prefix('−') {
        number = format!("-{negative}").into();
    }
    if number.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(&number).is_ok_and(|raw| raw.get() == number)
    {
        return Value::Json(number);
    }
    ["true", "false"]
        .into_iter()
        .find(|word| text.eq_ignore_ascii_case(word))
        .map_or(Value::Text(text), |word| Value::Json(word.into()))
}

/// Such as `1,030.25`, which stays text.
pub fn has_thousands(text: &str, decimal_comma: bool) -> bool {
    let text = text.trim_start_matches(['-', '−']);
    let (whole, fraction) = text.split_once(if decimal_comma { ',' } else { '.' }).unwrap_or((text, ""));
    fraction.bytes().all(|byte| byte.is_ascii_digit())
        && ungrouped(&whole.replace([' ', '\''], "\u{a0}"), decimal_comma).is_some()
}

/// Whether a time is written just as Hexwake writes it. Beside Hexwake's columns, that shows a file to be an export, whose
/// other columns are attributes whatever their names.
pub fn is_exported_time(text: &str) -> bool {
    text.len() == "2020-03-28T13:23:32.000Z".len() && text.ends_with('Z') && text.contains('.')
}
