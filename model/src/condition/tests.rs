use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;

const JSON: &str = r#"{"a b":1,"big":9007199254740993,"code":"042","gps":{"accuracy":12.50,"fix":true},"gps.x":2,"list":[1],"name":"O'Hara \"é\"","none":null,"not":{"so":3},"seats":"4","status":"free","tiny":1e-400,"zero":-0.0}"#;

/// Unknown is where neither it nor its negation passes.
fn outcome(text: &str) -> Option<bool> {
    let passes = |text: &str| Condition::parse(text).unwrap_or_else(|why| panic!("{text}: {why}")).passes_json(JSON);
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
        false OR true AND true; true OR true AND false; code = '042'; status > 'e'"#;
    let false_ones = "big = 9007199254740992; missing = 1 AND false; seats = '4.0'; status LIKE 'fre'; gps IS NULL; NOT true AND false";
    let unknown_ones = "missing = 1; none <> 1; status > 1; code = 42; gps = 1; list = 1; gps.fix = 1; gps.fix = 'true'
        big LIKE '9%'; status IN (1, 'x'); missing NOT IN (1); missing BETWEEN 1 AND 2; missing = 1 OR false; none = none";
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
