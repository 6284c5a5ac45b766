//! Which request does what. No handler waits, for traffic or for anything else but a listen address's look-up.

use std::fmt::Write;

use hyper::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::lenient::{bad_body, first_value};
use super::proxies::Proxies;
use super::response::{ApiResponse, Problem};
use super::rules::{self, FleetRules, Rules};
use super::toxics::Toxic;

/// The release of Toxiproxy whose interface this is. Clients choose their methods by it.
pub const TOXIPROXY_VERSION: &str = "2.12.0";

/// On one proxy.
const MOST_TOXICS: usize = 256;

pub struct Api {
    pub proxies: Proxies,
    pub fleet: Option<FleetRules>,
    pub proxy_metrics: bool,
    pub runtime_metrics: bool,
}

fn wrong_method() -> Result<ApiResponse, Problem> {
    Ok(ApiResponse::text(405, "Method Not Allowed"))
}

impl Api {
    pub(super) fn route(&mut self, method: &Method, path: &str, body: &[u8]) -> Result<ApiResponse, Problem> {
        let segments: Vec<_> =
            path.split('/').skip(1).map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
        let all = |each: fn(&super::proxies::Proxy) -> Value| {
            Value::Object(self.proxies.all.iter().map(|(name, proxy)| (name.clone(), each(proxy))).collect())
        };
        match (method.as_str(), &segments[..]) {
            ("GET", ["version"]) => Ok(ApiResponse {
                status: 200,
                content_type: "application/json;charset=utf-8",
                body: format!("{{\"version\": \"{TOXIPROXY_VERSION}\"}}\n"),
            }),
            ("GET", ["metrics"]) if self.proxy_metrics || self.runtime_metrics => Ok(ApiResponse {
                status: 200,
                content_type: "text/plain; version=0.0.4; charset=utf-8",
                body: self.metrics(),
            }),
            ("GET", ["proxies"]) => Ok(ApiResponse::json(200, &all(|proxy| proxy.to_json()))),
            ("POST", ["proxies"]) => Ok(ApiResponse::json(201, &self.proxies.create(&first_value(body)?)?)),
            ("POST", ["populate"]) => Ok(self.populate(body)),
            ("POST", ["reset"]) => self.proxies.reset().map(|()| ApiResponse::nothing()),
            (method, ["proxies", name]) if !name.is_empty() => self.proxy(method, name, body),
            (method, ["proxies", name, "toxics", toxic @ ..]) if toxic.len() <= 1 => {
                self.toxics(method, name, toxic.first().copied(), body)
            }
            ("GET", ["flakeline", "counts"]) => Ok(ApiResponse::json(
                200,
                &json!({"proxies": all(|proxy| proxy.counts()), "fleet": self.fleet.as_ref().map(|fleet| rules::counts(&fleet.engine))}),
            )),
            (method, ["flakeline", "proxies", name, "rules", rule @ ..]) if rule.len() <= 1 => {
                let proxy = self.proxies.get(name)?;
                change_rules(method, rule.first().copied(), body, &proxy.rules.clone(), |faults| {
                    proxy.rules = Rules::for_proxy(faults)?;
                    proxy.apply();
                    Ok(())
                })
            }
            (method, ["flakeline", "rules", rule @ ..]) if rule.len() <= 1 => {
                let fleet = self.fleet.as_mut().ok_or_else(|| {
                    Problem(404, "there is a fleet only under `flakeline serve SCENARIO -- CMD`".to_owned())
                })?;
                change_rules(method, rule.first().copied(), body, &fleet.rules.clone(), |faults| {
                    fleet.set(faults)
                })
            }
            (_, ["version" | "proxies" | "populate" | "reset"] | ["flakeline", "counts"]) => wrong_method(),
            _ => Ok(ApiResponse::text(404, "404 page not found")),
        }
    }

    fn populate(&mut self, body: &[u8]) -> ApiResponse {
        let mut done = Vec::new();
        let populated = self.proxies.populate(body, &mut done);
        let proxies = Some(done).filter(|done| !done.is_empty());
        match populated {
            Ok(()) => ApiResponse::json(201, &json!({"proxies": proxies})),
            Err(Problem(status, error)) => {
                ApiResponse::json(status, &json!({"error": error, "status": status, "proxies": proxies}))
            }
        }
    }

    fn proxy(&mut self, method: &str, name: &str, body: &[u8]) -> Result<ApiResponse, Problem> {
        match method {
            "GET" => {}
            "POST" | "PATCH" => self.proxies.get(name)?.update(&first_value(body)?)?,
            "DELETE" => {
                self.proxies.get(name)?;
                self.proxies.all.remove(name);
                return Ok(ApiResponse::nothing());
            }
            _ => return wrong_method(),
        }
        Ok(ApiResponse::json(200, &self.proxies.get(name)?.to_json()))
    }

    fn toxics(
        &mut self,
        method: &str,
        name: &str,
        toxic: Option<&str>,
        body: &[u8],
    ) -> Result<ApiResponse, Problem> {
        let proxy = self.proxies.get(name)?;
        let position = toxic.map(|name| {
            proxy
                .toxics
                .iter()
                .position(|toxic| toxic.name == name)
                .ok_or_else(|| Problem(404, "toxic not found".to_owned()))
        });
        let reply = match (method, position.transpose()?) {
            ("GET", None) => return Ok(ApiResponse::json(200, &proxy.toxics_json())),
            ("GET", Some(position)) => return Ok(ApiResponse::json(200, &proxy.toxics[position].to_json())),
            ("POST", None) if proxy.toxics.len() >= MOST_TOXICS => {
                return Err(Problem(400, format!("a proxy has at most {MOST_TOXICS} toxics")));
            }
            ("POST", None) => {
                let toxic = Toxic::parse(&first_value(body)?, &proxy.toxics)?;
                ApiResponse::json(200, &proxy.toxics.push_mut(toxic).to_json())
            }
            ("POST" | "PATCH", Some(position)) => {
                proxy.toxics[position] = proxy.toxics[position].updated(&first_value(body)?)?;
                ApiResponse::json(200, &proxy.toxics[position].to_json())
            }
            ("DELETE", Some(position)) => {
                proxy.toxics.remove(position);
                ApiResponse::nothing()
            }
            _ => return wrong_method(),
        };
        proxy.apply();
        Ok(reply)
    }

    /// In Prometheus's text format.
    fn metrics(&self) -> String {
        let label = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut text = String::new();
        for name in ["received", "sent"].into_iter().filter(|_| self.proxy_metrics) {
            let _ = writeln!(text, "# TYPE toxiproxy_proxy_{name}_bytes_total counter");
            for proxy in self.proxies.all.values() {
                let totals = *proxy.totals.lock();
                for (direction, bytes) in ["upstream", "downstream"].into_iter().zip(if name == "sent" {
                    totals.sent
                } else {
                    totals.received
                }) {
                    let [listener, proxy, upstream] =
                        [&proxy.listen, &proxy.name, &proxy.upstream].map(|text| label(text));
                    let _ = writeln!(
                        text,
                        r#"toxiproxy_proxy_{name}_bytes_total{{direction="{direction}",listener="{listener}",proxy="{proxy}",upstream="{upstream}"}} {bytes}"#
                    );
                }
            }
        }
        if self.runtime_metrics {
            let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
            let descriptors = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
            let _ = writeln!(
                text,
                "# TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total {}.{:09}",
                cpu.tv_sec, cpu.tv_nsec
            );
            let _ = writeln!(text, "# TYPE process_open_fds gauge\nprocess_open_fds {descriptors}");
            let _ = writeln!(
                text,
                "# TYPE process_resident_memory_bytes gauge\nprocess_resident_memory_bytes {}",
                crate::os::machine::memory("VmRSS")
            );
        }
        text
    }
}

/// GET lists, POST adds one, PUT replaces all, and DELETE removes the named one or all.
fn change_rules(
    method: &str,
    name: Option<&str>,
    body: &[u8],
    rules: &Rules,
    set: impl FnOnce(Vec<Value>) -> Result<(), Problem>,
) -> Result<ApiResponse, Problem> {
    let faults = match (method, name) {
        ("GET", None) => return Ok(ApiResponse::json(200, &rules.written().into())),
        ("POST", None) => [rules.written(), vec![first_value(body)?]].concat(),
        ("PUT", None) => {
            first_value(body)?.as_array().cloned().ok_or_else(|| bad_body("expected an array"))?
        }
        ("DELETE", None) => Vec::new(),
        ("DELETE", Some(name)) => rules.without(name)?,
        _ => return wrong_method(),
    };
    set(faults.clone())?;
    Ok(if method == "DELETE" { ApiResponse::nothing() } else { ApiResponse::json(200, &faults.into()) })
}
