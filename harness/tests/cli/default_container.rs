//! The README's commands in a container with Docker's default security settings.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::servers::Image;
use crate::shipping::blocks;
use crate::support::{BINARY, Folder, Ran, marker};

crate::tests! {
    the_readmes_commands_work_as_root: [DOCKER, CURL, ANSIBLE, HTTP_LIBRARIES, SSH] Long,
    the_readmes_commands_work_as_an_unknown_user: [DOCKER, CURL, ANSIBLE, HTTP_LIBRARIES, SSH] Long,
}

/// An image that is only a frame, since none can be pulled. This machine's programs are mounted into it.
struct Container {
    folder: Folder,
    image: Image,
    user: &'static str,
}

impl Container {
    fn new(user: &'static str) -> Self {
        let (folder, image) = (Folder::new(), Image(format!("flakeline-test:{}", marker())));
        std::fs::copy(BINARY, folder.path("flakeline")).unwrap();
        folder.write("marker", &image.0);
        let frame = "mkdir -p root/etc root/tmp && chmod 1777 root/tmp && cp marker root && \
                     echo root:x:0:0::/tmp:/bin/sh > root/etc/passwd && \
                     for link in /bin /lib /lib64; do [ ! -e $link ] || ln -s usr$link root$link; done && \
                     tar -C root -cf image.tar .";
        folder.call(&format!("sh -c '{frame}'")).exits(0);
        folder.call(&format!("docker import image.tar {}", image.0)).exits(0);
        Self { folder, image, user }
    }

    /// Runs a command with `--out`, and gives the JSON file of that name which it leaves.
    fn run(&self, line: &str, file: &str) -> (Ran, Value) {
        let prefixes =
            "import sys; print(*[path.split('/lib/python')[0] for path in sys.path[1:]], sep=chr(10))";
        let prefixes = self.folder.call(&format!("python3 -c \"{prefixes}\"")).exits(0).stdout;
        let shared = ["/usr", "/etc/alternatives", "/etc/ld.so.cache"].into_iter().chain(prefixes.lines());
        let mounts: BTreeSet<_> = shared.map(|path| format!("--volume '{path}:{path}:ro'")).collect();
        let path = std::env::var("PATH").unwrap();
        let (command, rest) = line.trim_start_matches("flakeline ").split_once(' ').unwrap();
        let script =
            format!("/flakeline {command} --out out {rest} >&2; status=$?; cat out/{file}; exit $status");
        let script = shlex::try_quote(&script).unwrap().into_owned();
        let ran = self.folder.call(&format!(
            "docker run --rm --network none --user {} --workdir /tmp --env HOME=/tmp --env LANG=C.UTF-8 \
             --env 'PATH={path}' --volume '{}:/flakeline:ro' {} {} sh -c {script}",
            self.user,
            self.folder.path("flakeline").display(),
            Vec::from_iter(mounts).join(" "),
            self.image.0
        ));
        let saved = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran}"));
        (ran.says("Using intercept mode"), saved)
    }

    fn runs_the_readmes_exec_line(&self) {
        let commands = blocks("README.md", "sh").join("\n");
        let line = commands.lines().find(|line| line.starts_with("flakeline exec --hosts")).unwrap();
        let (ran, report) =
            self.run(&line.replace("--operations 5000", "--operations 200 --seed 3"), "report.json");
        let report = &report["variants"][0];
        let classes: Vec<_> = report["classes"].as_object().unwrap().keys().collect();
        assert!(classes.len() == 3 && report["unexplained"] == 0 && report["operations"] == 200, "{ran}");
        ran.exits(0);
    }

    fn runs_winrm_fleet(&self, variant: &str) {
        let size = "--set hosts=2 --set tasks=3 --set probability=1/3 --seed 1";
        let (ran, report) =
            self.run(&format!("flakeline run winrm-fleet --variant {variant} {size}"), "report.json");
        let report = &report["variants"][0];
        assert!(report["operations"] == 6 && report["unexplained"] == 0, "{ran}");
        assert!(report["failures"].as_u64().unwrap() < 6, "{ran}");
        ran.exits(0);
    }
}

fn the_readmes_commands_work_as_root() {
    let container = Container::new("0");
    container.runs_the_readmes_exec_line();
    container.runs_winrm_fleet("winrm");
}

fn the_readmes_commands_work_as_an_unknown_user() {
    let container = Container::new("12345:12345");
    container.runs_the_readmes_exec_line();
    container.runs_winrm_fleet("winrm");
    let (ran, report) = container
        .run("flakeline exec --serve ssh --hosts 1 --operations 1 -- ssh '{host}' true", "report.json");
    assert_eq!(report["variants"][0]["failures"], 0, "{ran}");
    let (ran, card) = container.run("flakeline audit --stack requests", "audit.json");
    let tried = card["rows"].as_array().unwrap().iter().filter(|row| row["grade"] != "not_tried");
    assert!(tried.count() >= 15, "{ran}");
}
