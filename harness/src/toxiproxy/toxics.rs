//! Toxiproxy's toxics, as rules of our engine.

use std::time::Duration;

use flakeline_faults::kinds::{Direction, Fault, Shape, Shaping, Valve};
use flakeline_faults::rule::{Rule, Trigger};
use serde_json::{Map, Value, json};

use super::lenient::Fields;
use super::response::Problem;

/// Keeps their names apart from those of the user's own rules.
pub(super) const PREFIX: &str = "toxic:";
const YEAR_IN_MICROS: i64 = 366 * 24 * 3600 * 1_000_000;

const TYPES: [(&str, &[&str]); 8] = [
    ("latency", &["latency", "jitter"]),
    ("bandwidth", &["rate"]),
    ("slow_close", &["delay"]),
    ("timeout", &["timeout"]),
    ("reset_peer", &["timeout"]),
    ("slicer", &["average_size", "size_variation", "delay"]),
    ("limit_data", &["bytes"]),
    ("noop", &[]),
];

#[derive(Clone)]
pub(super) struct Toxic {
    pub name: String,
    kind: &'static str,
    /// As it was sent.
    stream: String,
    toxicity: f32,
    attributes: Vec<(&'static str, i64)>,
}

impl Toxic {
    /// Checks in Toxiproxy's order: the JSON, the stream, the type, the name, and then the attributes.
    pub fn parse(body: &Value, existing: &[Self]) -> Result<Self, Problem> {
        let fields = Fields::of(body)?;
        let (name, kind, stream) = (
            fields.text("name")?,
            fields.text("type")?.unwrap_or_default(),
            fields.text("stream")?.unwrap_or("downstream"),
        );
        fields.read("toxicity", "a number", Value::as_f64)?;
        if !["upstream", "downstream"].iter().any(|known| known.eq_ignore_ascii_case(stream)) {
            return Err(Problem(400, "stream was invalid, can be either upstream or downstream".to_owned()));
        }
        let &(kind, keys) = TYPES
            .iter()
            .find(|(known, _)| *known == kind)
            .ok_or_else(|| Problem(400, "invalid toxic type".to_owned()))?;
        let name = name.filter(|name| !name.is_empty()).map_or(format!("{kind}_{stream}"), str::to_owned);
        if existing.iter().any(|other| other.name == name) {
            return Err(Problem(409, "toxic already exists".to_owned()));
        }
        Self {
            name,
            kind,
            stream: stream.to_owned(),
            toxicity: 1.0,
            attributes: keys.iter().map(|&key| (key, 0)).collect(),
        }
        .updated(body)
    }

    pub fn updated(&self, body: &Value) -> Result<Self, Problem> {
        let (fields, mut toxic) = (Fields::of(body)?, self.clone());
        let as_f32 = |value: &Value| Some(value.as_f64()? as f32).filter(|toxicity| toxicity.is_finite());
        toxic.toxicity = fields.read("toxicity", "a 32-bit number", as_f32)?.unwrap_or(self.toxicity);
        let attributes = Fields::of(fields.get("attributes").unwrap_or(&Value::Null))?;
        for (key, value) in &mut toxic.attributes {
            *value = attributes.read(key, "an integer", Value::as_i64)?.unwrap_or(*value);
        }
        Ok(toxic)
    }

    pub fn attribute_names(&self) -> Vec<&'static str> {
        self.attributes.iter().map(|&(name, _)| name).collect()
    }

    pub fn is_upstream(&self) -> bool {
        self.stream.eq_ignore_ascii_case("upstream")
    }

    pub fn to_json(&self) -> Value {
        let attributes: Map<_, _> =
            self.attributes.iter().map(|&(key, value)| (key.to_owned(), value.into())).collect();
        // Through its shortest text, so that 0.3 does not become 0.30000001192092896 and 1 stays 1.
        let toxicity: Value = serde_json::from_str(&self.toxicity.to_string()).unwrap_or_default();
        json!({"attributes": attributes, "name": self.name, "type": self.kind, "stream": self.stream, "toxicity": toxicity})
    }

    /// A negative attribute acts as zero. Nothing for a toxic that has no effect.
    pub fn rule(&self) -> Option<Rule> {
        let value = |position: usize| self.attributes[position].1.max(0);
        let micros = |micros: i64| Duration::from_micros(micros.min(YEAR_IN_MICROS) as u64);
        let millis = |position| micros(value(position).saturating_mul(1000));
        let shape = match self.kind {
            "latency" => Shape::Latency { delay: millis(0), jitter: millis(1) },
            "bandwidth" if value(0) == 0 => Shape::Valve(Valve::Hold),
            "bandwidth" => Shape::Throttle { bytes_per_second: value(0) as f64 * 1000.0 },
            "slow_close" => Shape::Valve(Valve::SlowClose(millis(0))),
            "timeout" => Shape::Valve(Valve::Discard(Some(millis(0)).filter(|patience| !patience.is_zero()))),
            "reset_peer" => Shape::Valve(Valve::ResetAfter(millis(0))),
            "slicer" if value(0) > 0 => Shape::Slice {
                at: None,
                size: value(0) as usize,
                variation: value(1) as usize,
                delay: micros(value(2)),
            },
            "limit_data" => Shape::Valve(Valve::Limit(value(0) as u64)),
            _ => return None,
        };
        let fault = Fault::Shaping(Shaping {
            shape,
            direction: if self.is_upstream() { Direction::Upstream } else { Direction::Downstream },
        });
        let trigger = Trigger { probability: f64::from(self.toxicity).clamp(0.0, 1.0), ..Trigger::default() };
        Some(Rule { name: format!("{PREFIX}{}", self.name), fault, trigger })
    }
}
