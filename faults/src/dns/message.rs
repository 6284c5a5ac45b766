//! Reads queries and writes replies.

use std::net::IpAddr;
use std::time::Duration;

use hickory_proto::op::{Edns, Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::address::Family;
use crate::kinds::Reply;

/// The size of datagram that the server says it can take, and the one that Go's resolver states.
const PAYLOAD: u16 = 1232;

pub(super) struct Query {
    message: Message,
    over_tcp: bool,
    /// In lower case, with no final dot.
    pub name: String,
    pub record_type: RecordType,
}

impl Query {
    /// The error is the reply to a message that cannot be answered, if it deserves one.
    pub fn read(bytes: &[u8], over_tcp: bool) -> Result<Self, Option<Vec<u8>>> {
        let message =
            Message::from_vec(bytes).ok().filter(|query| query.metadata.message_type == MessageType::Query);
        let message = message.ok_or(None)?;
        let code = match &message.queries[..] {
            // RFC 6891, section 6.1.3.
            _ if message.version() > 0 => ResponseCode::BADVERS,
            _ if message.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            [asked] => {
                let name = asked.name.to_lowercase().to_ascii().trim_end_matches('.').to_owned();
                return Ok(Self { name, record_type: asked.query_type, message, over_tcp });
            }
            _ => ResponseCode::FormErr,
        };
        Err(write(&response_to(&message, code), size_limit(&message, over_tcp)))
    }

    pub fn id(&self) -> u16 {
        self.message.metadata.id
    }

    pub fn is_over_tcp(&self) -> bool {
        self.over_tcp
    }

    pub fn family(&self) -> Option<Family> {
        match self.record_type {
            RecordType::A => Some(Family::Ipv4),
            RecordType::AAAA => Some(Family::Ipv6),
            _ => None,
        }
    }

    /// Go has sent this OPT record since 1.19. glibc and musl send none, or one with another size.
    pub fn looks_like_go(&self) -> bool {
        self.message
            .edns
            .as_ref()
            .is_some_and(|edns| edns.max_payload() == PAYLOAD && edns.options().as_ref().is_empty())
    }

    /// The address whose name a reverse query asks for.
    pub fn reversed_address(&self) -> Option<IpAddr> {
        let name = &self.message.queries[0].name;
        (self.record_type == RecordType::PTR).then(|| Some(name.parse_arpa_name().ok()?.addr())).flatten()
    }

    /// `ttl` is how long the client may keep the addresses, or the news that there are none.
    pub fn reply(&self, reply: Reply, addresses: &[IpAddr], ttl: Duration) -> Option<Vec<u8>> {
        let code = match reply {
            Reply::Answer | Reply::Moved | Reply::Empty | Reply::Truncate => ResponseCode::NoError,
            Reply::Servfail => ResponseCode::ServFail,
            Reply::Refused => ResponseCode::Refused,
            Reply::Nxdomain => ResponseCode::NXDomain,
            Reply::Drop => return None,
        };
        let mut response = response_to(&self.message, code);
        response.metadata.authoritative = true;
        response.metadata.truncation = reply == Reply::Truncate;
        let (name, ttl) = (&self.message.queries[0].name, ttl.as_secs().min(i32::MAX as u64) as u32);
        response.answers.extend(addresses.iter().map(|&address| {
            let data = match address {
                IpAddr::V4(v4) => RData::A(v4.into()),
                IpAddr::V6(v6) => RData::AAAA(v6.into()),
            };
            Record::from_rdata(name.clone(), ttl, data)
        }));
        if addresses.is_empty()
            && matches!(reply, Reply::Answer | Reply::Moved | Reply::Empty | Reply::Nxdomain)
        {
            response.authorities.push(start_of_authority(name.base_name(), ttl)?);
        }
        write(&response, size_limit(&self.message, self.over_tcp))
    }
}

fn response_to(query: &Message, code: ResponseCode) -> Message {
    let mut response = Message::response(query.metadata.id, query.metadata.op_code);
    response.metadata.response_code = code;
    response.metadata.recursion_available = true;
    response.metadata.recursion_desired = query.metadata.recursion_desired;
    response.add_queries(query.queries.first().cloned());
    if let Some(theirs) = &query.edns {
        let mut ours = Edns::new();
        ours.set_max_payload(PAYLOAD).set_dnssec_ok(theirs.flags().dnssec_ok);
        response.set_edns(ours);
    }
    response
}

/// A negative reply may be cached only if it has this record, and for as long as it says (RFC 2308, section 5).
fn start_of_authority(zone: Name, ttl: u32) -> Option<Record> {
    let name = |label: &str| Name::from_labels([label, "flakeline", "test"].map(str::as_bytes)).ok();
    let soa = SOA::new(name("ns")?, name("hostmaster")?, 1, 3600, 600, 86_400, ttl);
    Some(Record::from_rdata(zone, ttl, RData::SOA(soa)))
}

fn size_limit(query: &Message, over_tcp: bool) -> usize {
    if over_tcp { u16::MAX } else { query.max_payload().min(PAYLOAD) }.into()
}

fn write(response: &Message, limit: usize) -> Option<Vec<u8>> {
    let bytes = response.to_vec().ok()?;
    if bytes.len() <= limit { Some(bytes) } else { response.truncate().to_vec().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(7);

    /// `edns` is a version and a size.
    fn query(edns: Option<(u8, u16)>) -> Message {
        let mut query = Message::query();
        let name = Name::from_ascii("One.fleet.test.").unwrap();
        query.add_query(hickory_proto::op::Query::query(name, RecordType::A));
        if let Some((version, size)) = edns {
            query.edns.insert(Edns::new()).set_version(version).set_max_payload(size).set_dnssec_ok(true);
        }
        query
    }

    fn exchange(query: &Message, over_tcp: bool, reply: Reply, addresses: usize) -> Message {
        let bytes = match Query::read(&query.to_vec().unwrap(), over_tcp) {
            Ok(query) => query.reply(reply, &vec![IpAddr::from([127, 1, 0, 1]); addresses], TTL),
            Err(refusal) => refusal,
        };
        Message::from_vec(&bytes.unwrap()).unwrap()
    }

    #[test]
    fn only_negative_replies_carry_an_soa() {
        for (reply, addresses, is_negative) in [
            (Reply::Nxdomain, 0, true),
            (Reply::Empty, 0, true),
            (Reply::Answer, 0, true),
            (Reply::Answer, 1, false),
            (Reply::Servfail, 0, false),
            (Reply::Refused, 0, false),
            (Reply::Truncate, 0, false),
        ] {
            let response = exchange(&query(None), false, reply, addresses);
            let soas: Vec<_> = response
                .authorities
                .iter()
                .map(|record| match &record.data {
                    RData::SOA(soa) => (record.name.to_ascii(), record.ttl, soa.minimum),
                    other => panic!("{other}"),
                })
                .collect();
            assert_eq!(
                soas,
                Vec::from_iter(is_negative.then(|| ("fleet.test.".to_owned(), 7, 7))),
                "{reply:?}"
            );
            assert!(response.edns.is_none());
        }
    }

    #[test]
    fn edns_is_answered_in_every_reply() {
        for reply in [Reply::Answer, Reply::Nxdomain, Reply::Servfail, Reply::Truncate] {
            let edns = exchange(&query(Some((0, 4096))), false, reply, 0).edns.unwrap();
            assert_eq!((edns.version(), edns.max_payload(), edns.flags().dnssec_ok), (0, 1232, true));
        }
    }

    #[test]
    fn a_query_that_cannot_be_answered_is_told_why() {
        let (mut update, mut empty) = (query(None), query(None));
        update.metadata.op_code = OpCode::Update;
        empty.queries.clear();
        for (query, code) in [(query(Some((1, 4096))), 16), (update, 4), (empty, 1)] {
            let response = exchange(&query, false, Reply::Answer, 1);
            assert_eq!((u16::from(response.metadata.response_code), response.version()), (code, 0));
            assert!(response.answers.is_empty());
        }
    }

    #[test]
    fn a_reply_that_the_client_cannot_take_is_truncated() {
        // The header and the question take 32 bytes, each address 16, and the OPT record 11.
        for (edns, fits) in [(None, 30), (Some((0, 512)), 29), (Some((0, 4096)), 74)] {
            let whole = exchange(&query(edns), false, Reply::Answer, fits);
            assert_eq!((whole.metadata.truncation, whole.answers.len()), (false, fits));
            let cut = exchange(&query(edns), false, Reply::Answer, fits + 1);
            assert_eq!(
                (cut.metadata.truncation, cut.answers.len(), cut.edns.is_some()),
                (true, 0, edns.is_some())
            );
        }
        assert_eq!(exchange(&query(None), true, Reply::Answer, 100).answers.len(), 100);
    }
}
