//! An Avro schema, as a list of types that refer to each other by their places.

use foldhash::HashMap;
use hexwake_model::quoted;
use serde_json::Value;

/// Times have the nanoseconds of their unit.
#[derive(Debug, Clone, Copy)]
pub enum Logical {
    None,
    Instant(i64),
    LocalTime(i64),
    TimeOfDay(i64),
    Date,
    /// With its scale.
    Decimal(u32),
    Uuid,
}

#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    Long(Logical),
    Float,
    Double,
    String,
    /// With their size, if it is fixed.
    Bytes(Option<usize>, Logical),
    Enum(Vec<String>),
    Union(Vec<usize>),
    Array(usize),
    Map(usize),
    Record(Vec<(String, usize)>),
}

/// A named type is in the list once, so no schema is larger here than its text.
#[derive(Debug, Default)]
pub struct Avro {
    pub(super) types: Vec<Type>,
    pub(super) root: usize,
    by_name: HashMap<String, usize>,
}

impl Avro {
    /// The last text is the schema. Each may use the named types of those before it.
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let mut avro = Self::default();
        for text in texts {
            let json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            avro.root = avro.add(&json, "")?;
        }
        Ok(avro)
    }

    fn push(&mut self, new: Type) -> usize {
        self.types.push(new);
        self.types.len() - 1
    }

    fn add(&mut self, json: &Value, namespace: &str) -> Result<usize, String> {
        if let Value::Array(branches) = json {
            let branches: Vec<_> =
                branches.iter().map(|branch| self.add(branch, namespace)).collect::<Result<_, _>>()?;
            if branches.iter().any(|branch| matches!(self.types[*branch], Type::Union(_))) {
                return Err("a union is a branch of a union".into());
            }
            return Ok(self.push(Type::Union(branches)));
        }
        let name = match (json, &json["type"]) {
            (Value::String(name), _) | (_, Value::String(name)) => name.as_str(),
            (_, Value::Null) => return Err("a type has no name".into()),
            (_, inner) => return self.add(inner, namespace),
        };
        let new = match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Long(logical(json)),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None, logical(json)),
            "array" => Type::Array(self.add(&json["items"], namespace)?),
            "map" => Type::Map(self.add(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => return self.add_named(name, json, namespace),
            _ => {
                let known = self.by_name.get(&format!("{namespace}.{name}")).or(self.by_name.get(name));
                return known
                    .copied()
                    .ok_or_else(|| format!("it uses the type {}, which it does not define", quoted(name)));
            }
        };
        Ok(self.push(new))
    }

    fn add_named(&mut self, sort: &str, json: &Value, namespace: &str) -> Result<usize, String> {
        let lacks = |key: &str| format!("a {sort} has no {key}");
        let name = json["name"].as_str().ok_or_else(|| lacks("name"))?;
        let (namespace, name) =
            name.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(namespace), name));
        // It has its place before its fields are read, since they may refer to it.
        let place = self.push(Type::Null);
        self.by_name.insert(if namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }, place);
        let list = |key: &str| json[key].as_array().ok_or_else(|| lacks(key));
        self.types[place] = match sort {
            "fixed" => Type::Bytes(Some(json["size"].as_u64().ok_or_else(|| lacks("size"))? as usize), logical(json)),
            "enum" => {
                Type::Enum(list("symbols")?.iter().map(|symbol| symbol.as_str().unwrap_or_default().into()).collect())
            }
            _ => {
                let member = |field: &Value| {
                    let name = field["name"].as_str().ok_or("a field has no name")?;
                    Ok((name.to_owned(), self.add(&field["type"], namespace)?))
                };
                Type::Record(list("fields")?.iter().map(member).collect::<Result<_, String>>()?)
            }
        };
        Ok(place)
    }
}

/// One that is not known is passed over, as the specification asks.
fn logical(json: &Value) -> Logical {
    let name = json["logicalType"].as_str().unwrap_or_default();
    let (sort, unit_ns) = match name.rsplit_once('-') {
        Some((sort, "millis")) => (sort, 1_000_000),
        Some((sort, "micros")) => (sort, 1000),
        Some((sort, "nanos")) => (sort, 1),
        _ => (name, 0),
    };
    match sort {
        "timestamp" if unit_ns > 0 => Logical::Instant(unit_ns),
        "local-timestamp" if unit_ns > 0 => Logical::LocalTime(unit_ns),
        "time" if unit_ns > 0 => Logical::TimeOfDay(unit_ns),
        "date" => Logical::Date,
        "decimal" => Logical::Decimal(json["scale"].as_u64().unwrap_or(0).try_into().unwrap_or(u32::MAX)),
        "uuid" => Logical::Uuid,
        _ => Logical::None,
    }
}
