use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;

const JSON: &str = r#"{"a b":1,"big":9007199254740993,"code":"042","date":"2024-03-15T10:20:30+01:00","gps":{"accuracy":12.50,"fix":true},"gps.x":2,"list":[1],"name":"O'Hara \"é\"","none":null,"not":{"so":3},"seats":"4","status":"free","tiny":1e-400,"zero":-0.0}"#;

/// Unknown is where neither it nor its negation passes.
fn outcome(text: &str) -> Option<bool> {
    let passes = |text: &str| {
        let condition = Condition::parse(text).unwrap_or_else(|why| panic!("{text}: {why}"));
        let concealed = Condition::parse_stored(&condition.conceal(&[7; 8])).unwrap();
        assert_eq!(concealed.passes_json(JSON), condition.passes_json(JSON), "{text}, concealed");
        condition.passes_json(JSON)
    };
    match (passes(text), passes(&format!("NOT ({text})"))) {
        (true, true) => panic!("{text} is true and false"),
        (is_true, is_false) => (is_true || is_false).then_some(is_true),
    }
}

#[test]
fn conditions_follow_sql() {
    let true_ones = r#"status = 'free' AND (seats >= 4 OR gps.accuracy < 20); status<>'x' and status != 'y'; gps.fix = TRUE
        gps.accuracy = 12.5; gps."accuracy" = +1.25e1; "gps.x" = 2.; "a b" > .5; not.so = 3; 13 > gps.accuracy; seats = 4.0
        big > 9007199254740992; big = 9007199254740993.0; -9007199254740993 < -9007199254740992; tiny > 0; zero = 0
        gps.accuracy = '12.5'; seats > "gps.x"; name = 'O''Hara "é"'; name LIKE '%a "_"'; status like 'f%e'; '5%' LIKE '_\%'
        status NOT LIKE 'F%'; seats IN (1, 'x', 4); status not in ('a'); seats BETWEEN 4 AND 4; seats NOT BETWEEN 5 AND 9
        missing IS NULL; none is null; gps IS NOT NULL; list.x IS NULL; missing = 1 OR true; 1e999 > big; NOT NOT true
        false OR true AND true; true OR true AND false; code = '042'; status > 'e'
        date > DATE('2024-03-15'); date = timestamp ( '2024-03-15T09:20:30Z' ); 'free' IN (code, status); 'g' > status"#;
    let false_ones = "big = 9007199254740992; missing = 1 AND false; seats = '4.0'; status LIKE 'fre'; gps IS NULL; NOT true AND false";
    let unknown_ones = "missing = 1; none <> 1; status > 1; code = 42; gps = 1; list = 1; gps.fix = 1; gps.fix = 'true'
        big LIKE '9%'; status IN (1, 'x'); missing NOT IN (1); missing BETWEEN 1 AND 2; missing = 1 OR false; none = none
        status < DATE('2024-03-15')";
    for (cases, expected) in [(true_ones, Some(true)), (false_ones, Some(false)), (unknown_ones, None)] {
        cases.split([';', '\n']).for_each(|case| assert_eq!(outcome(case), expected, "{case}"));
    }
}

#[test]
fn an_error_points_at_its_place() {
    let deep = "(".repeat(5000);
    for (text, expected) in [
        ("", "at character 1, expected a name or a value, and found the end"),
        ("é == 1", r#"at character 4, expected a name or a value, and found "= 1""#),
        ("a = 'x", "at character 5, expected text that ends with '"),
        ("a = 1 b", "at character 7, expected AND, OR or the end"),
        ("a = null", "write IS NULL"),
        ("a", "at character 2, expected =, <>"),
        ("a IN ()", "at character 7"),
        ("a = 1km", "at character 5, expected a number"),
        ("(a = 1", "a closing bracket"),
        ("a = DATE('soon')", "at character 10, expected a date"),
        ("a CONCEALED = ''", "at character 3"),
        ("a LIKE b", "in single quotes"),
        (&deep, "at character 34, expected no more than 32 levels"),
        (&"NOT ".repeat(4000), "no more than 32 levels"),
        (&format!("a IN (n{})", Vec::from_iter((0..99).map(|n| n.to_string())).join(",n")), "64 different names"),
        (&deep.repeat(4), "it has 20000 bytes"),
    ] {
        let why = Condition::parse(text).unwrap_err();
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn a_pattern_matches_as_trying_every_split_does() {
    fn brute(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|taken| brute(rest, &text[taken..])),
            [first, rest @ ..] => {
                text.first().is_some_and(|next| ['_', *next].contains(first) && brute(rest, &text[1..]))
            }
        }
    }
    let mut random = Pcg64::seed_from_u64(1);
    for _ in 0..50_000 {
        let mut word = |letters: &[char]| {
            Vec::from_iter((0..random.random_range(0..7)).map(|_| *letters.choose(&mut random).unwrap()))
        };
        let (pattern, text) = (word(&['a', 'é', '%', '_']), word(&['a', 'é']));
        let found = Pattern::new(&String::from_iter(&pattern)).matches(&String::from_iter(&text));
        assert_eq!(found, brute(&pattern, &text), "{pattern:?} {text:?}");
    }
}

#[test]
fn bounds_rule_a_group_out_only_if_none_of_it_passes() {
    let (mut random, mut ruled_out) = (Pcg64::seed_from_u64(2), 0);
    for _ in 0..20_000 {
        let mut comparison = || {
            let literal = ["2", "2.5", "-1", "3.0000000000000000001", "1.9999999999999999999", "1e999", "0"]
                .choose(&mut random)
                .unwrap();
            format!(
                "{} a {} {literal}",
                ["", "NOT"].choose(&mut random).unwrap(),
                ["=", "<>", "<", "<=", ">", ">="].choose(&mut random).unwrap()
            )
        };
        let (first, second) = (comparison(), comparison());
        let text = format!(
            "{}({first} {} {second})",
            ["", "NOT "].choose(&mut random).unwrap(),
            ["AND", "OR"].choose(&mut random).unwrap()
        );
        let condition = Condition::parse(&text).unwrap();
        let low = random.random_range(-2..4);
        let high = low + random.random_range(0..3);
        if !condition.may_pass(|_| Known::NumbersWithin(low as f64, high as f64)) {
            ruled_out += 1;
            assert!(
                (10 * low..=10 * high).all(|tenths| !condition.passes(|_| Value::from_digits(tenths, 1))),
                "{text} {low} {high}"
            );
        }
    }
    assert!(ruled_out > 3000, "{ruled_out}");
}

#[test]
fn a_concealed_condition_decides_as_it_did_and_holds_none_of_its_texts() {
    let numbers =
        "0 -0.0 7 7.00 0.7e1 70 9007199254740993 9007199254740992 900719925474099.30e1 1e400 123456789.12345678";
    let texts = ["Ann Lee", "Ann", "Ann Lee-Ng", "", "7", "7.0", "9007199254740993", "é Ann"];
    let literals = numbers.split(' ').map(String::from).chain(texts.map(|text| format!("'{text}'")));
    let literals = Vec::from_iter(literals.chain(["true", "b"].map(String::from)));
    let values = literals.iter().map(|literal| literal.replace('\'', "\"").replace('b', "null"));
    let events = Vec::from_iter(values.map(|value| format!(r#"{{"a":{value},"b":7}}"#)));
    let mut random = Pcg64::seed_from_u64(3);
    for _ in 0..3000 {
        let mut predicate = || {
            let [x, y, z] = [(); 3].map(|()| literals.choose(&mut random).unwrap());
            let operator = ["=", "<>", "<", ">="].choose(&mut random).unwrap();
            let pattern = ["Ann%", "%Lee", "%Ann_L%", "_ Ann", "%", "Ann Lee"].choose(&mut random).unwrap();
            let all = [
                format!("a {operator} {x}"),
                format!("{x} {operator} a"),
                format!("a IN ({x}, {y}, {z})"),
                format!("{x} NOT IN (a, {y})"),
                format!("a BETWEEN {x} AND {y}"),
                format!("a LIKE '{pattern}'"),
            ];
            all.choose(&mut random).unwrap().clone()
        };
        let [first, second] = [predicate(), predicate()];
        for text in [format!("NOT {first}"), format!("NOT ({first} AND {second})"), first] {
            let condition = Condition::parse(&text).unwrap();
            let stored = condition.conceal(&[1; 8]);
            assert!(!stored.contains("Ann ") && !stored.contains("'Ann"), "{stored}");
            let concealed = Condition::parse_stored(&stored).unwrap();
            for json in &events {
                assert_eq!(concealed.passes_json(json), condition.passes_json(json), "{text} on {json}");
            }
        }
    }
    let deepest = format!("{}a NOT BETWEEN 1 AND 2{}", "a <> 1 OR a <> 2 AND (".repeat(32), ")".repeat(32));
    Condition::parse_stored(&Condition::parse(&deepest).unwrap().conceal(&[1; 8])).unwrap();
}

#[test]
fn a_concealed_condition_is_pinned() {
    let condition = Condition::parse("a IN ('x', 7) AND a LIKE 'x%' AND a >= 'x'").unwrap();
    let tests = [
        r#"("a" CONCEALED = 'CggBAQEBAQEBARIwKDzrLkwxmp17PK5GhDHuWyhNOv0xQoifkdR2vFUaQB32NK/PI++BuFtQHjSEMqYyGAEgAQ')"#,
        r#""a" CONCEALED LIKE 'CggBAQEBAQEBARABGhD2NK/PI++BuFtQHjSEMqYy%'"#,
        r#""a" CONCEALED >= 'AQEBAQEBAQEx'"#,
    ];
    assert_eq!(condition.conceal(&[1; 8]), format!("({})", tests.join(" AND ")));
}
