//! Tells what a keystore or a truststore holds from its bytes, and words the way to convert it.

use std::path::Path;

use crate::config::read_file;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Pem,
    Pkcs12,
    /// JKS or JCEKS, which only Java reads.
    Java,
}

fn format(path: &str) -> Result<Format, String> {
    let bytes = read_file(Path::new(path))?;
    // A DER certificate starts with a sequence too, but not with the version 3 inside it.
    let is_pkcs12 = |length: u8, rest: &[u8]| {
        let skipped = usize::from(length.saturating_sub(0x80));
        rest.get(skipped..).is_some_and(|rest| rest.starts_with(&[2, 1, 3]))
    };
    match bytes.as_slice() {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => Ok(Format::Java),
        [0x30, length, rest @ ..] if is_pkcs12(*length, rest) => Ok(Format::Pkcs12),
        _ if String::from_utf8_lossy(&bytes).contains("-----BEGIN ") => Ok(Format::Pem),
        _ => Err(format!("{path} is not PEM, PKCS12 or JKS; check that it is the right file")),
    }
}

/// Succeeds for PEM. `property` is the one that should name the converted file.
pub(super) fn truststore(path: &str, property: &str) -> Result<(), String> {
    let kind = match format(path)? {
        Format::Pem => return Ok(()),
        Format::Pkcs12 => "PKCS12",
        Format::Java => "JKS",
    };
    let file = shell_word(path);
    let command = match kind {
        "JKS" => format!("keytool -list -rfc -keystore {file} > ca.pem"),
        _ => format!("openssl pkcs12 -in {file} -nokeys -out ca.pem"),
    };
    Err(format!(
        "librdkafka can't read a {kind} truststore; run `{command}`, and set {property}=ca.pem"
    ))
}

/// Never [`Format::Java`].
pub(super) fn keystore(path: &str) -> Result<Format, String> {
    match format(path)? {
        Format::Java => Err(format!(
            "librdkafka can't read a JKS keystore; run `keytool -importkeystore -srckeystore {} \
             -destkeystore client.p12 -deststoretype PKCS12`, and set \
             ssl.keystore.location=client.p12",
            shell_word(path)
        )),
        readable => Ok(readable),
    }
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Continued lines reach us joined. Java takes PEM in that form, and OpenSSL does not.
pub(super) fn inline_pem(text: &str) -> Result<String, String> {
    let malformed =
        || "it is not PEM; give whole blocks, each from -----BEGIN to its -----END line";
    let mut pem = String::new();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once("-----").ok_or_else(malformed)?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----")).ok_or_else(malformed)?;
        let body: Vec<char> = body.chars().filter(|c| !c.is_whitespace()).collect();
        if !body.iter().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(*c)) {
            return Err(malformed().into());
        }
        let lines: Vec<_> = body.chunks(64).map(String::from_iter).collect();
        pem += &format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"));
    }
    if pem.is_empty() { Err(malformed().into()) } else { Ok(pem) }
}
