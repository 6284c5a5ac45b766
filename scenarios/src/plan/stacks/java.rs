//! The HTTP libraries of the JVM.

use super::http::{REQUEST, VERSION};
use super::{
    Build, CLIENT, CONNECT, Info, Launch, Need, Options, POOL_IDLE, PROGRAM, Stack, Type, adapter, words,
};
use crate::plan::hosts::{HTTP, HTTPS};

const JAVA: Need = Need::Program("java", "sudo apt-get install default-jdk-headless");
const DNS_CACHE: Options = &[("dns_cache", Type::Lifetime)];

/// Where Debian and Ubuntu keep Apache HttpClient and what it loads.
const APACHE_JARS: [&str; 5] = [
    "/usr/share/java/httpclient5.jar",
    "/usr/share/java/httpcore5.jar",
    "/usr/share/java/httpcore5-h2.jar",
    "/usr/share/java/slf4j-api.jar",
    "/usr/share/java/slf4j-nop.jar",
];

pub(super) const JDK: Info = Info {
    name: "java",
    launch: Launch::CompiledWorker(Build {
        program: "java",
        version_flag: "-version",
        sources: &[adapter!("Worker.java"), adapter!("WithJdk.java")],
        compile: |_| compile("WithJdk", "."),
        run: |_, java, folder| run(java, "WithJdk", folder),
    }),
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |_, _| vec![JAVA],
    options: &[PROGRAM, REQUEST, CLIENT, CONNECT, POOL_IDLE, VERSION, DNS_CACHE],
};

pub(super) const APACHE: Info = Info {
    name: "apache",
    launch: Launch::CompiledWorker(Build {
        program: "java",
        version_flag: "-version",
        sources: &[adapter!("Worker.java"), adapter!("WithApache.java")],
        compile: |stack| compile("WithApache", &apache_jars(stack)),
        run: |stack, java, folder| run(java, "WithApache", &format!("{folder}:{}", apache_jars(stack))),
    }),
    speaks: &[&HTTP, &HTTPS],
    server: None,
    needs: |stack, _| {
        let install = "sudo apt-get install libhttpclient5-java, or name its jars in the option `classpath`";
        let jars = APACHE_JARS.into_iter().filter(|_| stack.text("classpath").is_none());
        [JAVA].into_iter().chain(jars.map(|jar| Need::File(jar, install))).collect()
    },
    options: &[
        PROGRAM,
        REQUEST,
        CLIENT,
        CONNECT,
        POOL_IDLE,
        DNS_CACHE,
        &[("backoff", Type::Duration), ("classpath", Type::Text)],
    ],
};

impl Stack {
    /// The `java` that runs it, if it is written in Java.
    pub fn jvm(&self) -> Option<&str> {
        [&JDK, &APACHE].contains(&self.info).then(|| self.text("program").unwrap_or("java"))
    }
}

fn apache_jars(stack: &Stack) -> String {
    stack.text("classpath").map_or_else(|| APACHE_JARS.join(":"), str::to_owned)
}

/// The compiler is called through `java`, so that one option chooses the whole JDK.
fn compile(class: &str, classpath: &str) -> Vec<String> {
    words([
        "-m",
        "jdk.compiler/com.sun.tools.javac.Main",
        "-cp",
        classpath,
        "Worker.java",
        &format!("{class}.java"),
    ])
}

/// The flags shorten the start, and leave the network alone.
fn run(java: &str, class: &str, classpath: &str) -> Vec<String> {
    words([java, "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classpath, class])
}
