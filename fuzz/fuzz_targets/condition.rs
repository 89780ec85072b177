//! Any text is a condition or gets an error, and a condition can be tested against any attributes.
#![no_main]

use hexwake_model::condition::Condition;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(condition) = Condition::parse(text) else { return };
    for attrs in ["", r#"{"a":-1.50e400,"b":"é%\n","c":{"a":true,"b":null},"d":[1],"e":9007199254740993,"f":"1e-2"}"#]
    {
        let passes = condition.passes_json(attrs);
        if let Ok(opposite) = Condition::parse(&format!("NOT ({text})")) {
            assert!(!(passes && opposite.passes_json(attrs)));
        }
    }
});
