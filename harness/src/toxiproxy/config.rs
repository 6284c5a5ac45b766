//! `--config`: the same array as for `/populate`, whose entries may also have `toxics` and `faults`.

use flakeline_faults::threads::Threads;
use flakeline_reports::text::one_line;
use flakeline_scenarios::diagnostic::nearest;
use serde_json::Value;

use super::lenient::{Fields, first_value};
use super::proxies::{Proxies, Proxy};
use super::response::Problem;
use super::rules::Rules;
use super::toxics::Toxic;

/// `logger` is in what `GET /proxies` gives, which people save as a config.
const TOXIPROXYS_KEYS: [&str; 5] = ["name", "listen", "upstream", "enabled", "logger"];
const OWN_KEYS: [&str; 2] = ["toxics", "faults"];
const TOXIC_KEYS: [&str; 5] = ["name", "type", "stream", "toxicity", "attributes"];

/// Checked as far as that takes no socket.
pub struct Config {
    /// Each proxy, and whether it is enabled.
    entries: Vec<(Proxy, bool)>,
    /// About keys that have no effect.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn parse(text: &str, seed: u64) -> Result<Self, String> {
        let plain = |problem: Problem| problem.1.replace("bad request body: ", "");
        let body = first_value(text.trim_start_matches('\u{feff}').as_bytes()).map_err(plain)?;
        let (mut entries, mut warnings) = (Proxy::parse_all(&body, seed).map_err(plain)?, Vec::new());
        for ((proxy, _), entry) in entries.iter_mut().zip(body.as_array().into_iter().flatten()) {
            let place = format!("proxy `{}`", one_line(&proxy.name, 200));
            let ignored = complete(proxy, entry).map_err(|problem| format!("{place}: {}", plain(problem)))?;
            warnings.extend(ignored.iter().map(|warning| format!("{place}: {warning}")));
        }
        Ok(Self { entries, warnings })
    }

    pub fn start(self, seed: u64, threads: Threads) -> Result<Proxies, String> {
        let mut proxies = Proxies::new(seed, threads);
        for entry in self.entries {
            let name = entry.0.name.clone();
            proxies.put(entry).map_err(|problem| format!("proxy `{name}`: {problem}"))?;
        }
        Ok(proxies)
    }
}

/// Adds what `/populate` does not read, and gives the warnings.
fn complete(proxy: &mut Proxy, entry: &Value) -> Result<Vec<String>, Problem> {
    let mut warnings = unknown_keys(entry, &TOXIPROXYS_KEYS, &OWN_KEYS)?;
    // Its host may be a name that only the sandbox knows.
    let has_port = proxy.listen.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if !has_port && !proxy.listen.is_empty() {
        return Err(Problem(
            400,
            format!("cannot listen on `{}`; write it like 127.0.0.1:26379", proxy.listen),
        ));
    }
    let list = |key| {
        Fields::of(entry)?
            .read(key, "an array", Value::as_array)
            .map(|list| list.cloned().unwrap_or_default())
    };
    for written in list("toxics")? {
        warnings.extend(unknown_keys(&written, &[], &TOXIC_KEYS)?);
        let toxic = Toxic::parse(&written, &proxy.toxics)?;
        let attributes = Fields::of(&written)?.get("attributes").unwrap_or(&Value::Null);
        warnings.extend(unknown_keys(attributes, &[], &toxic.attribute_names())?);
        proxy.toxics.push(toxic);
    }
    proxy.rules = Rules::for_proxy(list("faults")?)?;
    Ok(warnings)
}

/// A file that Toxiproxy takes must load, so an unknown key earns only a warning. A slip for one of `strict` is an
/// error, because the proxy would run without its faults.
fn unknown_keys(object: &Value, lenient: &[&str], strict: &[&str]) -> Result<Vec<String>, Problem> {
    let is_known = |key: &&String| lenient.iter().chain(strict).any(|known| known.eq_ignore_ascii_case(key));
    let keys = object.as_object().into_iter().flat_map(|object| object.keys());
    let each = keys.filter(|key| !is_known(key)).map(|key| {
        let unknown = format!("unknown key `{}`", one_line(key, 80));
        match (nearest(key, strict), nearest(key, lenient)) {
            (Some(meant), _) => Err(Problem(400, format!("{unknown}; did you mean `{meant}`?"))),
            (None, Some(meant)) => Ok(format!("{unknown} is ignored; did you mean `{meant}`?")),
            (None, None) => Ok(format!("{unknown} is ignored")),
        }
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(keys: &str) -> Result<Vec<String>, String> {
        Config::parse(&format!(r#"[{{"name": "p", "upstream": "db:1", {keys}}}]"#), 1)
            .map(|config| config.warnings)
    }

    #[test]
    fn a_slip_that_would_lose_a_fault_is_an_error() {
        for (keys, meant) in [
            (r#""fault": [{"kind": "reset"}]"#, "faults"),
            (r#""Toxic": []"#, "toxics"),
            (r#""toxics": [{"type": "latency", "attribute": {}}]"#, "attributes"),
            (r#""toxics": [{"type": "latency", "attributes": {"latancy": 5}}]"#, "latency"),
        ] {
            let error = parse(keys).unwrap_err();
            assert!(
                error.starts_with("proxy `p`") && error.ends_with(&format!("mean `{meant}`?")),
                "{error}"
            );
        }
    }

    #[test]
    fn other_unknown_keys_load_with_a_warning() {
        assert_eq!(parse(r#""LISTEN": ":1", "Logger": {}, "toxics": null"#), Ok(vec![]));
        assert_eq!(
            parse(r#""enable": false, "rules": []"#).unwrap(),
            [
                "proxy `p`: unknown key `enable` is ignored; did you mean `enabled`?",
                "proxy `p`: unknown key `rules` is ignored"
            ]
        );
    }
}
