use hexwake_model::condition::Condition;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;

const VALUES: &str = r#"0 1 -0 -0.0 0.000 8.50 -0.05 1e5 1.5E-3 999999999 1000000000 -99999999.999999999 999999999.999999999
    1000000000.5 0.0000000001 -999999999999999999 9223372036854775808 null true "" "1" "é\\" "\"1,}" [1,{"a":2}] {}"#;

/// Few keys, so that an event often has the layout of the one before, or nearly so.
fn any_json(random: &mut Pcg64, depth: u32) -> String {
    let mut members = Vec::new();
    for key in ["a", r#"b\":"#, "c"].into_iter().take(random.random_range(1..=3)) {
        let value = match random.random_range(0..8) {
            0 if depth < 2 => any_json(random, depth + 1),
            ..4 => random.random_range(-2..3).to_string(),
            _ => Vec::from_iter(VALUES.split_whitespace()).choose(random).unwrap().to_string(),
        };
        members.push(format!(r#""{key}":{value}"#));
    }
    format!("{{{}}}", members.join(","))
}

#[test]
fn typed_attributes_print_compare_and_pass_as_their_json_does() {
    let conditions = ["a = 1", "a > 0 OR c IS NULL", "a.a < 1", "c = true", "a LIKE 'é%'", "NOT a.c <> 8.5"];
    let conditions = conditions.map(|text| Condition::parse(text).unwrap());
    let mut random = Pcg64::seed_from_u64(1);
    let (mut attrs, mut copies, mut owned) = (Attrs::default(), Attrs::default(), OwnedAttrs::default());
    let (mut before, mut equal) = (String::new(), 0);
    for round in 0..100_000 {
        if round % 50 == 0 {
            attrs.clear();
        }
        let json = if random.random_ratio(1, 20) { String::new() } else { any_json(&mut random, 0) };
        let number = attrs.push_json(&json);
        let split = attrs.get(number);
        assert_eq!(split == owned.get(), json == before, "{json} after {before}");
        equal += u32::from(json == before);
        owned.set(split);
        let copy = split.layout.map_or(0, |layout| copies.push_values(layout, split.values()));
        let mut fresh = Attrs::default();
        let alone = fresh.push_json(&json);
        for form in [owned.get(), copies.get(copy), fresh.get(alone)] {
            assert!(form == split && form.to_json() == json, "{json} came back as {}", form.to_json());
        }
        for condition in &conditions {
            assert_eq!(split.pass(condition), condition.passes_json(&json), "{json}");
        }
        let names = [["a", "b.a", "b.c", "c"], ["a.b", "b", "c.a.a", "z"]].map(|names| names.map(String::from));
        let mut projection = Projection::new(names[..1 + round % 2].iter().map(|names| &names[..])).unwrap();
        let projected = projection.push(split, &mut fresh);
        assert_eq!(fresh.get(projected).to_json(), projection.of_json(&json), "{json}");
        before = json;
    }
    assert!(equal > 200, "{equal}");
}

#[test]
fn the_bytes_are_pinned() {
    let mut attrs = Attrs::default();
    let number = attrs.push_json(r#"{"a":-0.3,"b":{"c":"x"},"d":null,"e":1000000000}"#);
    let AttrsRef { layout, packed } = attrs.get(number);
    assert_eq!(layout.unwrap().skeleton(), "{\"a\":\x02,\"b\":{\"c\":\x01},\"d\":null,\"e\":\x03}");
    assert_eq!(packed, b"\x51\x03\"x\"\x80\xa8\xd6\xb9\x07");
}
