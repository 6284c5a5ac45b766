//! `[[agents]]`, and the keys that go with them.

use flakeline_scenarios::diagnostic::Diagnostic;
use flakeline_scenarios::document::{Document, Overrides, read_plan};
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::source::Source;

fn read(agents: &str, rest: &str) -> Result<Plan, Diagnostic> {
    let client = if rest.contains("client") { "" } else { "client.exec = ['true']" };
    let text = format!(
        "hosts = [{{ name = 'hub', address = '10.0.0.9', port = 80, other_ports = [81], command = ['hub', '{{port_81}}'] }}]
        agents = [{{ command = ['agent'], {agents} }}]\n{client}\n{rest}"
    );
    let source = Source { text, ..Source::default() };
    Ok(Document::parse(&source)?.resolve(&Overrides::default())?.variants.remove(0).plan)
}

#[test]
fn agents_take_the_operations_unless_they_decline_and_are_written_back() {
    for (keys, targets) in
        [("count = 2, restart = '1s', files.a = '{n}'", vec![1, 2]), ("count = 2, target = false", vec![0])]
    {
        let plan = read(keys, "faults = [{ kind = 'reset', from = '50%', port = 81 }]").unwrap();
        let again = read_plan(&plan.to_json()).unwrap();
        assert_eq!((again.targets(), again.to_json(), &again.rules), (targets, plan.to_json(), &plan.rules));
        assert_eq!(again.gate().unit.noun(), if again.targets() == [0] { "run" } else { "host" });
        let specs = again.specs();
        assert_eq!((&specs[0].ports[..], specs[2].fixed), (&[80, 81][..], Some([198, 18, 0, 2].into())));
    }
}

#[test]
fn mistakes_about_agents_are_named() {
    for (keys, rest, words) in [
        ("name = 'hub'", "", "has the name of a host"),
        ("names = ['a', 'a']", "", "has the name of another agent"),
        ("name = '*.test'", "", "cannot be called"),
        ("names = ['10.0.0.1']", "", "cannot be called"),
        ("address = '10.0.0.9'", "", "`hub` is there"),
        ("count = 2, address = '10.0.0.1'", "", "is there"),
        ("address = '127.0.0.1'", "", "no packet can leave"),
        ("address = 'fd00::1'", "", "derives its IPv6 address"),
        ("count = 1001", "", "at most 1000 agents"),
        ("wait = false, ready_log = 'up'", "", "has no effect"),
        ("name = 'a'", "faults = [{ kind = 'reset', from = 'b' }]", "no agent matches `b`"),
        ("name = 'a'", "faults = [{ kind = 'reset', hosts = 'a' }]", "no host matches `a`"),
        ("name = 'a'", "faults = [{ kind = 'reset', pinned = [[0, 0]] }]", "counts within operations"),
        ("name = 'a'", "client.stack = 'hyper'", "the operations go to agents"),
    ] {
        let message = read(keys, rest).unwrap_err().message;
        assert!(message.contains(words), "{keys} {rest}: {message}");
    }
}
