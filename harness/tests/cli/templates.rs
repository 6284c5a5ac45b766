//! The templates for users' CI, as far as they can be run here.

use std::fs;
use std::path::Path;

use crate::rates::built_in;
use crate::servers::Image;
use crate::support::{BINARY, Folder, marker};

crate::tests! {
    the_workflows_pass_actionlint: [ACTIONLINT],
    the_actions_script_gates_compares_and_merges: [],
    shards_in_separate_containers_make_the_whole_run: [DOCKER],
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

fn shards_in_separate_containers_make_the_whole_run() {
    let (folder, image) = (Folder::new(), Image(format!("flakeline-test:{}", marker())));
    folder.write("s.toml", built_in(&RESETS, "", "operations = 2000"));
    fs::create_dir(folder.path("tmp")).unwrap();
    folder.call(&format!("cp '{BINARY}' ./flakeline")).exits(0);
    let libraries = folder.call(&format!("ldd '{BINARY}'")).exits(0).stdout;
    let libraries: Vec<_> = libraries.split_whitespace().filter(|word| word.starts_with('/')).collect();
    folder
        .call(&format!("tar --dereference -cf image.tar ./flakeline s.toml tmp {}", libraries.join(" ")))
        .exits(0);
    folder.call(&format!("docker import image.tar {}", image.0)).exits(0);
    for shard in 1..=4 {
        let name = format!("flakeline-test-{}", marker());
        let ran = folder.call(&format!("docker run --name {name} --network none {} /flakeline run s.toml --mode portable --seed 1 --shard {shard}/4 --out=/out", image.0));
        folder.call(&format!("docker cp {name}:/out {shard}"));
        folder.call(&format!("docker rm {name}")).exits(0);
        ran.exits(0);
    }
    let merged = folder.call("flakeline merge 1 2 3 4 --out merged").exits(0);
    assert!(merged.count("failures") > 100);
    assert_eq!(merged.failures(), folder.call("flakeline run s.toml --seed 1 --out whole").failures());
}
