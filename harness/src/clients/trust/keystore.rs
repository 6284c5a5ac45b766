//! Adds a certificate to a Java key store, without the half second that `keytool` takes to start.
//!
//! The result is in the JKS format, as `sun.security.provider.JavaKeyStore` describes it. Java reads that wherever it
//! expects PKCS #12.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};

/// The magic number and version 2. The number of entries follows.
const HEADER: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
const TRUSTED_CERTIFICATE: u32 = 2;
/// The object identifier `x509Certificate` of RFC 7292, which opens each certificate's bag.
const BAG: &[u8] = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";

/// Nothing for a store that is neither JKS nor the unencrypted PKCS #12 that Java ships from release 18 on.
pub(super) fn with_certificate(store: &[u8], password: &str, certificate: &[u8]) -> Option<Vec<u8>> {
    let (count, entries, mut added) = match store.strip_prefix(HEADER) {
        Some(rest) => {
            let (count, rest) = rest.split_first_chunk()?;
            (u32::from_be_bytes(*count), rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?.0, Vec::new())
        }
        None => (0, &[][..], Some(in_bags(store)).filter(|found| !found.is_empty())?),
    };
    added.push(certificate);
    let mut bytes = [HEADER, &count.checked_add(added.len() as u32)?.to_be_bytes(), entries].concat();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    for (number, certificate) in added.into_iter().enumerate() {
        let (alias, made_at, length) = (format!("flakeline-{number}"), 0u64, certificate.len() as u32);
        bytes.extend(
            TRUSTED_CERTIFICATE.to_be_bytes().into_iter().chain(text(&alias)).chain(made_at.to_be_bytes()),
        );
        bytes.extend(text("X.509").iter().chain(&length.to_be_bytes()).chain(certificate));
    }
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let seal = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &bytes].concat());
    bytes.extend(seal.as_ref());
    Some(bytes)
}

/// After its identifier, a bag has the certificate as an octet string inside an explicit tag.
fn in_bags(store: &[u8]) -> Vec<&[u8]> {
    let bags = (0..store.len()).filter_map(|at| store[at..].strip_prefix(BAG));
    bags.filter_map(|bag| contents(0x04, contents(0xa0, bag)?)).collect()
}

/// Of the DER value that `bytes` starts with. A certificate's length takes one or two further bytes.
fn contents(tag: u8, bytes: &[u8]) -> Option<&[u8]> {
    match bytes.strip_prefix(&[tag])? {
        [0x81, length, rest @ ..] => rest.get(..usize::from(*length)),
        [0x82, high, low, rest @ ..] => rest.get(..usize::from(u16::from_be_bytes([*high, *low]))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_keeps_its_certificates_and_a_cut_one_causes_no_panic() {
        let theirs = [7; 300];
        let pkcs12 = [b"\x30\x82", BAG, b"\xa0\x82\x01\x30\x04\x82\x01\x2c", &theirs].concat();
        let once = with_certificate(&pkcs12, "", b"first").unwrap();
        let twice = with_certificate(&once, "", b"second").unwrap();
        assert_eq!(twice[HEADER.len()..][..4], [0, 0, 0, 3]);
        for certificate in [&theirs[..], b"first", b"second"] {
            assert!(twice.windows(certificate.len()).any(|part| part == certificate));
        }
        assert!((0..pkcs12.len()).all(|cut| with_certificate(&pkcs12[..cut], "", b"ours").is_none()));
        assert!((0..32).all(|cut| with_certificate(&once[..cut], "", b"ours").is_none()));
    }
}
