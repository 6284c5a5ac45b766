//! Bad input, and the commands that run nothing.

use crate::support::Folder;

crate::tests! {
    a_mistake_gives_exit_2_with_its_place_before_anything_starts: [],
    a_bad_flag_is_named: [],
    a_gate_that_cannot_fail_earns_a_warning: [],
    a_used_folder_is_never_overwritten: [],
    the_starter_file_checks_and_runs: [SANDBOX, CURL],
    the_catalogue_can_be_listed_and_copied: [],
    paths_are_relative_to_the_scenario: [],
    files_as_people_save_and_type_them_give_the_same_run: [],
    past_each_limit_comes_a_refusal_that_names_it: [],
}

const GOOD: &str = "[[hosts]]\nserve = 'http'\n[client]\nexec = ['touch', 'ran']\n[[faults]]\nkind = 'reset'\nprobability = 0.5\n";

fn a_mistake_gives_exit_2_with_its_place_before_anything_starts() {
    let folder = Folder::new();
    for (right, wrong, place, remedy) in [
        ("probability", "probabilty", "s.toml:7:1", "did you mean `probability`?"),
        ("0.5", "1.5", "s.toml:7:15", "write \"1.5%\""),
        ("0.5", "'0,5%'", "s.toml:7:15", "with a point"),
        ("0.5", "0,5%", "s.toml:7:16", "in quotes"),
        ("[client]", "[client]\ntimeout = 10", "s.toml:4:11", "\"10s\""),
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

fn a_gate_that_cannot_fail_earns_a_warning() {
    let folder = Folder::new();
    folder.write("s.toml", format!("{GOOD}[gate]\nmax_failure_rate = 1\nmax_failures = 2\n"));
    for (command, code) in [("check", 0), ("run", 3)] {
        let ran = folder.call(&format!("flakeline {command} s.toml --operations 2")).exits(code);
        ran.says("s.toml:9:20").says("write \"1%\"").says("s.toml:10:16").says("allows 2 in 2 operations");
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
    folder.call("flakeline check scenario.toml").exits(0).says("is valid").says("runs in any mode");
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

fn files_as_people_save_and_type_them_give_the_same_run() {
    let clean = "[[hosts]]\ncount = 20\nserve = 'http'\n[client]\nstack = 'hyper'\ntimeout = '90.5s'\n\
                 [[faults]]\nkind = 'reset'\nat = 'response'\nprobability = '5%'\n";
    let typed = [
        ("http", "HTTP"),
        ("hyper", "Hyper"),
        ("90.5s", "90.5 S"),
        ("reset", "Reset"),
        ("response", "RESPONSE"),
        ("5%", "5 %"),
    ]
    .into_iter()
    .fold(clean.to_owned(), |text, (right, loose)| text.replace(right, loose));
    let windows = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = Folder::new();
    let runs = [("clean", clean.as_bytes()), ("Bloc-notes é", windows.as_bytes()), ("mon scénario", &utf16)]
        .map(|(name, bytes)| {
            folder.write(&format!("{name}.toml"), bytes);
            folder
                .call(&format!("flakeline run '{name}.toml' --seed 1 --out 'résultats de {name}'"))
                .exits(0)
                .failures()
        });
    assert!(runs[0].len() > 20 && runs[0] == runs[1] && runs[0] == runs[2]);
    folder.write("latin.toml", b"\nname = 'caf\xe9'");
    folder.call("flakeline check latin.toml").exits(2).says("line 2 is not UTF-8");
}

fn past_each_limit_comes_a_refusal_that_names_it() {
    let many =
        |count: usize, each: &str| (0..count).map(|n| each.replace('#', &n.to_string())).collect::<String>();
    let nested = |depth: usize| format!("params.a = {}{}\n", "[".repeat(depth), "]".repeat(depth));
    let large = format!("files.a = '{}'\n", "x".repeat(3 << 20));
    let folder = Folder::new();
    for (text, said) in [
        (GOOD.replace("serve", "count = 256001\nserve"), "choose from 1 to 256000"),
        (many(999, "[[hosts]]\nname = 'h#-{n}'\ncount = 60000\nserve = 'echo'\n"), "at most 256000 hosts"),
        (GOOD.to_owned() + &many(50_000, "[[faults]]\nkind = 'reset'\nname = 'f#'\n"), "at most 256 faults"),
        (GOOD.to_owned() + &many(101, "[variants.v#]\n"), "at most 100 variants"),
        (many(200_000, "params.p# = 1\n") + GOOD, "at most 10000 keys"),
        (nested(40) + GOOD, "nest at most 32 deep"),
        (nested(1_000_000) + GOOD, "nest at most 32 deep"),
        (format!("params{} = 1\n{GOOD}", ".a".repeat(1_000_000)), "nest at most 32 deep"),
        (large.repeat(2), "larger than 4 MiB"),
        (large.clone() + GOOD + &many(20, "[variants.v#]\n"), "more than 32 MiB"),
        (large.replace("files.a", "load.gap") + GOOD, "is not a duration"),
    ] {
        folder.write("s.toml", text);
        let refused = folder.call("flakeline run s.toml").exits(2);
        assert!(refused.stderr.len() < 2000, "{said}: {} bytes", refused.stderr.len());
        refused.says(said);
    }
    folder.call("flakeline check /dev/zero").exits(2).says("larger than 4 MiB");
    std::os::unix::fs::symlink("/dev/zero", folder.path("history.jsonl")).unwrap();
    folder.call("flakeline report .").exits(2).says("longer than 64 MiB");
}
