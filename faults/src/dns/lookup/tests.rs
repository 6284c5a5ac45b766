use super::*;

const SEARCHING: &str = "search ndots:5";

/// Serves queries that are written as in `recorded.txt`. A last word such as `#7` names the process.
struct Bench {
    lookups: Lookups,
    resolver: Resolver,
    begun: usize,
}

impl Bench {
    fn new(settings: &str) -> Self {
        let options: Vec<_> = format!("timeout:1 {settings}").split(' ').map(str::to_owned).collect();
        let domains = [("search", "a.test"), ("longer", "b.test")].into_iter();
        let search = domains
            .filter(|(word, _)| settings.contains(word))
            .map(|(_, domain)| domain.to_owned())
            .collect();
        Self { lookups: Lookups::default(), resolver: Resolver::new(search, &options), begun: 0 }
    }

    /// The number of the query's look-up. `reply_for` gives the fault of each look-up.
    fn ask(&mut self, query: &str, reply_for: impl Fn(usize) -> &'static str) -> usize {
        let words: Vec<_> = query.split(' ').collect();
        let flags = words.get(5).copied().unwrap_or_default();
        let question = Question {
            record_type: words[1].parse().unwrap(),
            name: words[2],
            id: words[3].parse().unwrap(),
            port: words[4].parse().unwrap(),
            over_tcp: flags.contains('t'),
            looks_like_go: flags.contains('e'),
            process: words.get(6).map(|word| word[1..].parse().unwrap()),
        };
        let now = Duration::from_millis(words[0].parse().unwrap());
        let lookup = self.lookups.join(question, &self.resolver, now, || {
            self.begun += 1;
            vec![self.begun - 1]
        });
        let number = lookup.rules[0].0;
        let reply = reply_for(number);
        let outcome = match reply {
            "servfail" | "refused" => Outcome::Failure,
            "drop" => Outcome::Silence,
            "truncate" if !question.over_tcp => Outcome::Truncation,
            "nxdomain" => Outcome::Nothing,
            _ if question.name == "H" && question.record_type == RecordType::A => Outcome::Address,
            _ => Outcome::Nothing,
        };
        let delay = Duration::from_secs(if reply == "late" { 3 } else { 0 });
        lookup.reply(outcome, delay, reply != "ok", &self.resolver);
        number
    }

    /// A digit for each query. Only the first look-up meets the fault.
    fn group(&mut self, fault: &'static str, queries: &str) -> String {
        let reply_for = |number| if number == 0 { fault } else { "ok" };
        queries.split(", ").map(|query| self.ask(query, reply_for).to_string()).collect()
    }
}

#[test]
fn each_call_of_a_real_resolver_is_one_lookup() {
    for paragraph in include_str!("recorded.txt").split("\n\n").skip(1) {
        let (title, calls) = paragraph.split_once('\n').unwrap();
        let reply = title.split(' ').nth(1).unwrap();
        let mut bench = Bench::new(if title.ends_with("searching") { SEARCHING } else { "" });
        for (number, call) in calls.lines().enumerate() {
            for query in call.split(", ") {
                assert_eq!(bench.ask(query, |_| reply), number, "{title}: {query}");
            }
        }
        assert_eq!(bench.begun, 2, "{title}");
    }
}

#[test]
fn overlapping_and_unusual_calls_are_told_apart() {
    #[rustfmt::skip]
    let cases = [
        ("two threads of glibc", "", "servfail", "01001",
         "0 A H 1 90, 0 A H 3 91, 0 AAAA H 2 90, 1 A H 1 90, 1 AAAA H 4 91"),
        ("a retry around c-ares, on its one socket", "", "servfail", "0011",
         "0 A H 1 90 e, 0 AAAA H 2 90 e, 1 A H 3 90 e, 1 AAAA H 4 90 e"),
        ("a retry around a c-ares that looks like Go", "attempts:5", "servfail", "001",
         "0 A H 1 90 e, 0 A H 1 90 e, 1 A H 2 91 e"),
        ("a retry around Node's resolve4", "", "servfail", "01", "0 A H 1 90, 1 A H 2 91"),
        ("single-request-reopen", "", "ok", "0011", "0 A H 1 90, 1 AAAA H 2 91, 2 A H 3 92, 3 AAAA H 4 93"),
        ("pairs after a call for AAAA alone", "", "ok", "0012233",
         "0 AAAA H 1 90, 1 A H 2 91, 1 AAAA H 3 91, 2 A H 4 92, 2 AAAA H 5 92, 3 A H 6 93, 3 AAAA H 7 93"),
        ("an ID that is equal by chance", "", "servfail", "001", "0 A H 1 90, 1 A H 1 90, 2 A H 1 91"),
        ("a port of Go's that is equal by chance", "", "truncate", "0011",
         "0 A H 1 90 e, 0 AAAA H 2 91 e, 1 AAAA H 3 90 e, 1 A H 4 92 e"),
        ("Go for one family", "", "servfail", "001", "0 A H 1 90 e, 1 A H 2 91 e, 2 A H 3 92 e"),
        ("Go with one attempt", "attempts:1", "servfail", "01", "0 A H 1 90 e, 1 A H 2 91 e"),
        ("Go with three", "attempts:3", "refused", "0001", "0 A H 1 90 e, 1 A H 2 91 e, 2 A H 3 92 e, 3 A H 4 93 e"),
        ("Go repeating A before it asks for AAAA", "", "servfail", "0000",
         "0 A H 1 90 e, 1 A H 2 91 e, 2 AAAA H 3 92 e, 3 AAAA H 4 93 e"),
        ("Go with single-request", "", "drop", "0000",
         "0 A H 1 90 e, 1000 A H 2 91 e, 2001 AAAA H 3 92 e, 3001 AAAA H 4 93 e"),
        ("Go's caller giving up and retrying", "timeout:5", "drop", "01", "0 A H 1 90 e, 2000 A H 2 91 e"),
        ("Go's caller giving up and going on", "timeout:5", "drop", "012",
         "0 A H 1 90 e #7, 2000 A H 2 91 e #7, 5000 A H 3 92 e #7"),
        ("Go's caller retrying much later", "", "drop", "01", "0 A H 1 90 e, 3000 A H 2 91 e"),
        ("Go with an answer after its time-out", "", "late", "001", "0 A H 1 90 e, 1000 A H 2 91 e, 2000 A H 3 92 e"),
        ("two processes of Go", "", "servfail", "011000",
         "0 A H 1 90 e #7, 0 AAAA H 2 91 e #8, 0 A H 3 92 e #8, 0 A H 4 93 e #7, 1 AAAA H 5 94 e #7, 1 AAAA H 6 95 e #7"),
        ("glibc beside Go", "", "servfail", "0110", "0 A H 1 90 e, 0 A H 2 91, 0 AAAA H 3 91, 1 A H 4 92 e"),
        ("the search list after the name", "search", "nxdomain", "0011",
         "0 A H 1 90, 0 A H.a.test 2 91, 1 A H 3 92, 1 AAAA H 4 92"),
        ("a search that passes one that waits", SEARCHING, "drop", "0110",
         "0 A H.a.test 1 90, 5 A H.a.test 2 91, 6 A H 3 92, 1000 A H 4 93"),
        ("searches at different names", "search longer ndots:5", "ok", "001011",
         "0 A H.a.test 1 90, 0 A H.b.test 2 91, 0 A H.a.test 3 92, 1 A H 4 93, 1 A H.b.test 5 94, 1 A H 6 95"),
        ("a search after one that succeeded", SEARCHING, "ok", "011", "0 A H 1 90, 1 A H.a.test 2 91, 2 A H 3 92"),
    ];
    for (title, settings, fault, expected, queries) in cases {
        assert_eq!(Bench::new(settings).group(fault, queries), expected, "{title}");
    }
}

#[test]
fn a_busy_host_remembers_the_lookup_that_waits() {
    let mut bench = Bench::new("");
    bench.group("drop", "0 A H 0 1");
    for other in 1..5000 {
        bench.group("drop", &format!("500 A H {other} {}", other + 1));
    }
    assert_eq!(bench.group("drop", "1000 A H 0 1"), "0");
    assert!(bench.lookups.recent.len() < 100);
}

#[test]
fn an_id_that_a_failed_lookup_had_long_ago_is_no_repeat() {
    let mut bench = Bench::new("");
    for number in 0..200 {
        assert_eq!(bench.ask(&format!("0 A H {} {number}", number % 100), |_| "servfail"), number);
    }
}

#[test]
fn each_call_for_an_unknown_name_is_one_lookup() {
    for (expected, queries) in [
        ("0001", "0 A x 1 90, 0 AAAA x 2 90, 0 HTTPS x 3 90, 1 AAAA x 4 91"),
        ("012", "0 A x 1 90, 1 AAAA x 2 91, 2 MX x 3 92"),
        ("00", "0 AAAA x 1 90 e, 0 A x 2 91 e"),
        ("0102", "0 A x.a.test 1 90, 0 A y.a.test 2 91, 1 A x 3 92, 2 A x.a.test 4 93"),
    ] {
        let mut bench = Bench { lookups: Lookups::of_unknown_names(), ..Bench::new(SEARCHING) };
        assert_eq!(bench.group("ok", queries), expected, "{queries}");
    }
}
