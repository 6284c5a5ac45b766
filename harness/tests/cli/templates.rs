//! The templates for users' CI, as far as they can be run here.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::rates::built_in;
use crate::servers::Image;
use crate::support::{BINARY, Folder, Ran, marker};

crate::tests! {
    the_workflows_pass_actionlint: [ACTIONLINT],
    the_actions_script_gates_compares_and_merges: [],
    the_archive_has_the_names_that_binstall_expects: [],
    the_image_and_the_jobs_work_in_default_containers: [DOCKER, CURL] Long,
}

const CI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci");
const RESETS: [&str; 1] = ["kind = 'reset', probability = '10%'"];

fn the_workflows_pass_actionlint() {
    let folder = Folder::new();
    // Laid out as in a user's repository, so that the action's inputs are checked too.
    folder.call("mkdir -p .git .github/workflows flakeline/").exits(0);
    folder.call(&format!("cp -r '{CI}' flakeline/")).exits(0);
    folder
        .call(&format!(
            "cp '{CI}/templates/github-baseline.yml' '{CI}/templates/github-matrix.yml' .github/workflows"
        ))
        .exits(0);
    folder.call("actionlint").exits(0);
    folder.write(
        ".github/workflows/github-matrix.yml",
        folder.read(".github/workflows/github-matrix.yml").replace("merge: shards", "marge: shards"),
    );
    folder.call("actionlint").exits(1).says("marge");
}

fn the_actions_script_gates_compares_and_merges() {
    let folder = Folder::new();
    folder.write(
        "s.toml",
        built_in(&RESETS, "retries = '{retries}'", "operations = 2000") + "params.retries = 1",
    );
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let gate = |inputs: &str| {
        folder.call(&format!("env 'PATH={path}' GITHUB_STEP_SUMMARY=summary GITHUB_OUTPUT=output SCENARIO=s.toml SEED=1 {inputs} '{CI}/github-action/gate.sh'"))
    };
    gate("OUT=base BASELINE=base-of-nothing").exits(0).says("no baseline yet");
    gate("OUT=worse BASELINE=base 'ARGS=--set retries=0'").exits(1);
    for shard in 1..=2 {
        gate(&format!("OUT=shards/{shard} SHARD={shard}/2")).exits(0);
    }
    gate("OUT=merged MERGE=shards BASELINE=base 'COMPARE_ARGS=--floor 5%'")
        .exits(0)
        .says("0 operations did worse and 0 better");
    assert_eq!(folder.read("output"), "verdict=pass\nverdict=fail\nverdict=pass\n");
    assert!(folder.read("summary").contains("Against the baseline: fail"));
}

/// Packs the binary under test into `archives`.
fn release(folder: &Folder) -> Ran {
    folder.call(&format!("env GZIP_LEVEL=1 'FLAKELINE={BINARY}' '{CI}/release' archives")).exits(0)
}

fn the_archive_has_the_names_that_binstall_expects() {
    let folder = Folder::new();
    let said = release(&folder).stdout;
    let manifest = include_str!("../../Cargo.toml");
    let setting = |key: &str| {
        let line = manifest.lines().find(|line| line.starts_with(key)).unwrap();
        let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
        let values = [
            ("name", "flakeline"),
            ("bin", "flakeline"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("target", &target),
        ];
        let template = line.split('"').nth(1).unwrap().to_owned();
        values.iter().fold(template, |text, (name, value)| text.replace(&format!("{{ {name} }}"), value))
    };
    let (url, binary) = (setting("pkg-url"), setting("bin-dir"));
    let archive = url.rsplit('/').next().unwrap();
    folder
        .call(&format!("sh -c 'cd archives && sha256sum -c {archive}.sha256 && tar -xzf {archive} -C ..'"))
        .exits(0);
    folder.call(&format!("env ./{binary} --version")).exits(0).says(env!("CARGO_PKG_VERSION"));
    let glibc = said.split_once(" needs ").unwrap().1.trim_end().trim_end_matches('.');
    assert!(
        glibc.starts_with("glibc 2.")
            && folder.read(&binary.replace("/flakeline", "/INSTALL")).contains(glibc)
    );
}

/// Removed with the test.
struct Volume(String);

impl Drop for Volume {
    fn drop(&mut self) {
        Folder::new().call(&format!("docker volume rm {}", self.0));
    }
}

fn template(name: &str) -> Value {
    serde_norway::from_str(&fs::read_to_string(format!("{CI}/templates/{name}")).unwrap()).unwrap()
}

fn lines(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect()
}

fn the_image_and_the_jobs_work_in_default_containers() {
    let folder = Folder::new();
    let [base, image] = [(); 2].map(|()| Image(format!("flakeline-test:{}", marker())));
    let volume = Volume(format!("flakeline-test-{}", marker()));
    release(&folder);
    folder
        .call(&format!("'{CI}/local-image' {} sh cat chmod curl expr gzip tar '{BINARY}'", base.0))
        .exits(0);
    let bases = format!("--build-arg BASE={0} --build-arg BUILDER={0}", base.0);
    folder
        .call(&format!(
            "docker build --force-rm --network none {bases} -f '{CI}/templates/Dockerfile' -t {} archives",
            image.0
        ))
        .exits(0);

    // Names, a DNS fault and a single refusal are all beyond portable mode.
    let scenario = "hosts = [{ count = 8, serve = 'http' }]\nclient.stack = 'curl'\nload.operations = 48\n\
                    faults = [{ kind = 'dns', probability = '10%' }, { kind = 'refuse', probability = '10%', first = 1 }]";
    let in_container = |flags: &str, words: &[&str]| {
        let mounts =
            ["builds", "results", "scenario"].map(|path| format!("-v {}:/{path}", volume.0)).join(" ");
        let mut command = folder.command(&format!(
            "docker run --rm --network none {mounts} -w /builds --entrypoint= {flags} {}",
            image.0
        ));
        command.args(words);
        folder.spawn(command).finish().exits(0)
    };
    // GitLab opens the build folder to every user, and `fsGroup` does as much for the pod's.
    in_container("--user 0", &["sh", "-c", "chmod 777 . && echo \"$0\" >scenario.toml", scenario]);

    let gitlab = template("gitlab-ci.yml");
    let job = |name: &str, flags: &str| {
        in_container(flags, &["sh", "-ec", &lines(&gitlab[name]["script"]).join("\n")])
    };
    let jobs = gitlab["flakeline-shard"]["parallel"].as_u64().unwrap();
    for index in 1..=jobs {
        job(
            "flakeline-shard",
            &format!("-e CI_PIPELINE_IID=1 -e CI_NODE_INDEX={index} -e CI_NODE_TOTAL={jobs}"),
        );
    }
    job("flakeline", "").says("intercept mode");
    in_container("", &["cat", gitlab["flakeline"]["artifacts"]["reports"]["junit"].as_str().unwrap()])
        .says("<testsuite");

    let kubernetes = &template("kubernetes-job.yml")["spec"];
    for index in 0..kubernetes["completions"].as_u64().unwrap() {
        // Unlike Docker, a pod may keep the low ports for root.
        let flags =
            format!("-e JOB_COMPLETION_INDEX={index} --sysctl net.ipv4.ip_unprivileged_port_start=1024");
        in_container(&flags, &lines(&kubernetes["template"]["spec"]["containers"][0]["command"]));
    }
    in_container("", &["sh", "-c", "flakeline merge /results/shard-* --out /results/whole"]);

    let whole = folder.run(scenario, "").failures();
    assert!(whole.len() > 3);
    for out in ["flakeline-results", "whole"] {
        let ran = in_container("", &["cat", &format!("{out}/history.jsonl")]);
        assert_eq!(Ran { history: ran.stdout.clone(), ..ran }.failures(), whole, "{out}");
    }
}
