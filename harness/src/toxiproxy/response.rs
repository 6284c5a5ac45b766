//! What the API answers.

use serde_json::{Value, json};

pub const PLAIN: &str = "text/plain; charset=utf-8";

pub struct ApiResponse {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

/// An error that has Toxiproxy's shape.
#[derive(Debug)]
pub struct Problem(pub u16, pub String);

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl ApiResponse {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, content_type: "application/json", body: body.to_string() }
    }

    pub fn text(status: u16, body: &str) -> Self {
        Self { status, content_type: PLAIN, body: format!("{body}\n") }
    }

    pub fn nothing() -> Self {
        Self { status: 204, content_type: "", body: String::new() }
    }
}

impl From<Problem> for ApiResponse {
    fn from(Problem(status, error): Problem) -> Self {
        Self::text(status, &json!({"error": error, "status": status}).to_string())
    }
}
