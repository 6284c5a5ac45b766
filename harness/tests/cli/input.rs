//! Bad input, and the commands that run nothing.

use crate::support::Folder;

crate::tests! {
    a_mistake_gives_exit_2_with_its_place_before_anything_starts: [],
    a_bad_flag_is_named: [],
    a_used_folder_is_never_overwritten: [],
    the_starter_file_checks_and_runs: [SANDBOX, CURL],
    the_catalogue_can_be_listed_and_copied: [],
    paths_are_relative_to_the_scenario: [],
}

const GOOD: &str = "[[hosts]]\nserve = 'http'\n[client]\nexec = ['touch', 'ran']\n[[faults]]\nkind = 'reset'\nprobability = 0.5\n";

fn a_mistake_gives_exit_2_with_its_place_before_anything_starts() {
    let folder = Folder::new();
    for (right, wrong, place, remedy) in [
        ("probability", "probabilty", "s.toml:7:1", "did you mean `probability`?"),
        ("0.5", "1.5", "s.toml:7:15", "write \"1.5%\""),
        ("'touch'", "'no-such-program'", "s.toml:4:9", "install it"),
        (
            "[client]",
            "[kernel]\ntcp_syn_retrys = 1\n[client]",
            "s.toml:4:1",
            "did you mean `tcp_syn_retries`?",
        ),
    ] {
        folder.write("s.toml", GOOD.replace(right, wrong));
        for command in ["run s.toml --out out", "check s.toml"] {
            assert_eq!(
                folder.call(&format!("flakeline {command}")).exits(2).says(place).says(remedy).stdout,
                ""
            );
        }
    }
    assert!(!folder.path("ran").exists() && !folder.path("out").exists());
}

fn a_bad_flag_is_named() {
    let folder = Folder::new();
    folder.write("s.toml", format!("params.size = 1\n{GOOD}"));
    for (line, said) in [
        ("exec --fault refus:1% -- true", "--fault refus:1% = help: did you mean `refuse`?"),
        ("exec --hosts 0 -- true", "--hosts 0"),
        ("exec --timeout 5 -- true", "\"5s\""),
        ("exec -- 'curl -f'", "words of their own"),
        ("run quikstart", "did you mean `quickstart`?"),
        ("run s", "did you mean `s.toml`?"),
        ("run s.toml --set sise=2", "did you mean `size`?"),
        ("run s.toml --variant x", "the choices are `default`"),
        ("run s.toml --operations 0", "--operations 0"),
        ("run s.toml --out s.toml", "cannot be used as a folder"),
    ] {
        folder.call(&format!("flakeline {line}")).exits(2).says(said);
    }
}

fn a_used_folder_is_never_overwritten() {
    let folder = Folder::new();
    folder.write("scenario.toml", GOOD);
    folder.call("flakeline run scenario.toml --out .").exits(2).says("is not empty");
    folder.call("flakeline init").exits(2).says("exists already");
    assert!(!folder.path("ran").exists() && folder.read("scenario.toml") == GOOD);
}

fn the_starter_file_checks_and_runs() {
    let folder = Folder::new();
    folder.call("flakeline init").exits(0).says("flakeline run scenario.toml");
    folder.call("flakeline check scenario.toml").exits(0).says("is valid").says("runs in either mode");
    folder.call("flakeline run scenario.toml --seed 1 --variant today").exits(0).says("fail, as expected");
}

fn the_catalogue_can_be_listed_and_copied() {
    let folder = Folder::new();
    folder.call("flakeline list").exits(0).says("quickstart A pooled HTTP client");
    folder.call("flakeline init --from quickstart").exits(0);
    folder.call("flakeline check quickstart.toml").exits(0).says("careful: 6,000 operations on 200 hosts");
}

fn paths_are_relative_to_the_scenario() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("deep")).unwrap();
    std::os::unix::fs::symlink(which::which("touch").unwrap(), folder.path("deep/touch")).unwrap();
    folder.write("deep/s.toml", GOOD.replace("'touch'", "'./touch'"));
    folder.call("flakeline run deep/s.toml --operations 1").exits(3);
    assert!(folder.path("deep/ran").exists());
}
