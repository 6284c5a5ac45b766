//! How quickly `serve` takes many proxies, and a change under many connections.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

const CONNECTIONS: usize = 4000;

fn call(api: &str, method: &str, path: &str, body: &Value) -> Value {
    let (mut stream, body, mut response) =
        (TcpStream::connect(api).unwrap(), body.to_string(), String::new());
    stream
        .write_all(
            format!("{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )
        .unwrap();
    stream.read_to_string(&mut response).unwrap();
    assert!(response[9..].starts_with("20"), "{response}");
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
}

fn main() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let mut server = Command::new(env!("CARGO_BIN_EXE_flakeline"))
        .args(["serve", "--port", "0"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let greeting = BufReader::new(server.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let api = greeting.split_once("//").unwrap().1.split_once(',').unwrap().0;
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();

    let proxy = |n| json!({"name": format!("p{n}"), "listen": "127.0.0.1:0", "upstream": upstream.local_addr().unwrap()});
    let (proxies, start) = ((0..1000).map(proxy).collect(), Instant::now());
    let made = call(api, "POST", "/populate", &proxies);
    println!("populating 1,000 proxies: {:.0?}", start.elapsed());

    let listen = made["proxies"][0]["listen"].as_str().unwrap();
    let _open: Vec<_> =
        (0..CONNECTIONS).map(|_| (TcpStream::connect(listen).unwrap(), upstream.accept().unwrap())).collect();
    let change = |n: usize| {
        let (name, start) = (format!("t{n}"), Instant::now());
        call(
            api,
            "POST",
            "/proxies/p0/toxics",
            &json!({"name": name, "type": "latency", "attributes": {"latency": 1}}),
        );
        // Until the last connection has taken the toxic up, not only until the call returns.
        while call(api, "GET", "/flakeline/counts", &Value::Null)["proxies"]["p0"][format!("toxic:{name}")]["fired"]
            != CONNECTIONS
        {}
        let took = start.elapsed();
        call(api, "DELETE", &format!("/proxies/p0/toxics/{name}"), &Value::Null);
        took
    };
    let mut times: Vec<_> = (0..21).map(change).collect();
    times.sort();
    println!("a toxic reaching 4,000 open connections: median {:.1?}, worst {:.1?}", times[10], times[20]);
    server.kill().unwrap();
    server.wait().unwrap();
}
