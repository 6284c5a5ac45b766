//! Any bytes, as an envelope or as PSRP fragments, get a well-formed reply.
#![cfg_attr(not(test), no_main)]

use flakeline::parsers::{psrp, soap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut assembler = psrp::Assembler::default();
    let reply = match soap::Envelope::parse(bytes) {
        Ok(envelope) => soap::reply(&envelope, Ok(soap::created(&envelope, &envelope.shell_id))),
        Err(fault) => soap::reply(&soap::Envelope::default(), Err(fault)),
    };
    roxmltree::Document::parse(&reply).unwrap();

    // Also as the body of a whole message of each kind that is read, which mutation would seldom frame.
    let framed = [0x21006, 0x41002].map(|kind: u32| {
        let length = (40 + bytes.len() as u32).to_be_bytes();
        [&[0; 16][..], &[3], &length, &[0; 4], &kind.to_le_bytes(), &[0; 32], bytes].concat()
    });
    for fragments in [bytes, bytes, &framed[0], &framed[1]] {
        if let Err(fault) = assembler.feed(fragments) {
            roxmltree::Document::parse(&soap::reply(&soap::Envelope::default(), Err(fault))).unwrap();
        }
    }
});
