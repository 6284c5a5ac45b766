//! `routes`, `protocol` and `tls`.

use flakeline_scenarios::diagnostic::Result;
use flakeline_scenarios::document::{Document, Overrides, read_plan};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Route, Server};
use flakeline_scenarios::source::Source;
use http::Method;

/// Of a file in this crate's folder `src`.
fn plan(text: &str) -> Result<Plan> {
    let directory = Some(concat!(env!("CARGO_MANIFEST_DIR"), "/src").into());
    let source = Source { text: format!("client.exec = ['true']\n{text}"), directory, ..Source::default() };
    Ok(Document::parse(&source)?.resolve(&Overrides::default())?.variants.remove(0).plan)
}

fn with_route(keys: &str) -> Result<Plan> {
    plan(&format!("files.'a.json' = '[1]'\nhosts = {{ serve = 'http', routes = [{{ {keys} }}] }}"))
}

fn route(plan: &Plan) -> &Route {
    let Server::Http(http) = &plan.groups[0].server else { panic!() };
    &http.routes[0]
}

#[test]
fn a_saved_plan_holds_each_body_and_names_no_file() {
    for (keys, body) in [
        ("file = 'starter.toml'", &include_bytes!("../src/starter.toml")[..]),
        ("file = '{files}/a.json'", b"[1]"),
        ("body = '{\"a\": {op}}'", b"{\"a\": {op}}"),
        ("body_base64 = 'AP8='", b"\0\xff"),
        ("body_base64 = 'AA=='", b"\0"),
        ("status = 204, headers.set-cookie = ['a=1', 'b=2']", b""),
    ] {
        let plan = with_route(keys).unwrap();
        let (saved, again) = (plan.to_json(), read_plan(&plan.to_json()).unwrap());
        assert_eq!((&*route(&again).body, &route(&again).headers), (body, &route(&plan).headers), "{keys}");
        assert!(saved["hosts"][0]["routes"][0].get("file").is_none());
    }
    assert!(plan("directory = '..'\nhosts = { serve = 'http', routes.file = 'Cargo.toml' }").is_ok());
}

#[test]
fn a_route_matches_by_method_path_and_query() {
    for (keys, method, path, query, matches) in [
        ("", Method::PUT, "/", None, true),
        ("method = 'get'", Method::HEAD, "/", None, true),
        ("method = 'get'", Method::POST, "/", None, false),
        ("path = '/a/*'", Method::GET, "/a/b/c", Some("op=1"), true),
        ("path = '/a'", Method::GET, "/a/b", None, false),
        ("path = '/a?page=2*'", Method::GET, "/a", Some("page=2&op=1"), true),
        ("path = '/a?page=2*'", Method::GET, "/a", Some("page=1"), false),
        ("path = '/a?page=2*'", Method::GET, "/a/page=2", None, false),
    ] {
        assert_eq!(route(&with_route(keys).unwrap()).matches(&method, path, query), matches, "{keys} {path}");
    }
}

#[test]
fn a_mistake_in_a_route_is_named() {
    for (keys, words) in [
        ("file = 'absent.json'", "cannot read the route's `file`, absent.json"),
        ("file = 'plan'", "no ordinary file"),
        ("file = '{files}/b.json'", "[files] does not have it"),
        ("file = 'lib.rs', body = ''", "exclude each other"),
        ("status = 204, body = 'a'", "cannot go with the status 204"),
        ("status = 100", "out of range"),
        ("method = 'GET POST'", "not an HTTP method"),
        ("path = 'v1/users'", "no request has the path"),
        ("headers.'a b' = 'c'", "not a header's name"),
        ("headers.a = \"b\\r\\nc: d\"", "line break"),
        ("headers.Content-Length = 3", "follows from the body"),
        ("body_base64 = '!'", "not Base64"),
    ] {
        let problem = with_route(keys).unwrap_err().message;
        assert!(problem.contains(words), "{keys}: {problem}");
    }
}

#[test]
fn a_front_gives_a_real_server_the_ports_and_faults_of_http() {
    let port = |keys: &str| {
        read_plan(&plan(&format!("hosts = {{ {keys} }}")).unwrap().to_json()).unwrap().groups[0].port
    };
    assert_eq!(port("command = ['a'], protocol = 'http'"), 80);
    assert_eq!(port("upstream = '127.0.0.1:8080', protocol = 'http', tls = true"), 443);
    assert_eq!(port("upstream = '127.0.0.1:8080', protocol = 'http', tls = true, port = 8080"), 8080);
    assert_eq!(port("container = { image = 'a', port = 6379 }, tls = true"), 6379);

    let allows = |keys: &str, fault: &str| {
        plan(&format!("hosts = {{ command = ['a'], port = 1, {keys} }}\nfaults = {{ {fault} }}")).is_ok()
    };
    assert!(allows("protocol = 'http'", "kind = 'status', action = 'POST'"));
    assert!(!allows("tls = true", "kind = 'status'"));
    assert!(!allows("protocol = 'http', tls = true", "kind = 'no_close_notify'"));
    assert!(plan("hosts = { serve = 'echo', protocol = 'http' }").is_err());
}
