//! What a Java client's file has and librdkafka lacks: escapes, names, JAAS entries and keystores.

use std::iter::{Peekable, from_fn};
use std::path::{Path, PathBuf};
use std::str::Chars;

use crate::config::catalogue::{self, split_client};
use crate::config::secrets::{java_properties, read_file};
use crate::config::typed::Origin;

/// One property as a file has it. No `Debug`: the value may be a secret, and so may a bad key.
pub(super) struct Entry {
    pub path: PathBuf,
    pub line: usize,
    pub key: String,
    pub value: String,
}

impl Entry {
    pub fn origin(&self) -> Origin {
        Origin::PropertiesFile { path: self.path.clone(), line: self.line }
    }
}

type Lines = Vec<(usize, String, String)>;

/// Names that no Java client knows.
const LIBRDKAFKA_ONLY: &str = "\
    sasl.username sasl.password sasl.mechanisms sasl.oauthbearer.method sasl.oauthbearer.client.id
    sasl.oauthbearer.client.secret sasl.oauthbearer.config metadata.broker.list ssl.ca.location
    ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem
    enable.ssl.certificate.verification";

/// Java reads a backslash as an escape and kcat as itself, so the names in the file decide which
/// reading holds.
pub(super) fn entries(path: &Path, text: &str) -> Result<Vec<Entry>, String> {
    let lines = lines(text).map_err(|why| format!("{} {why}", path.display()))?;
    // Both kinds of client trim a value, a password too.
    let entry = |(line, key, value): (usize, String, String)| Entry {
        path: path.to_owned(),
        line,
        key,
        value: value.trim().to_owned(),
    };
    Ok(lines.into_iter().map(entry).collect())
}

fn lines(text: &str) -> Result<Lines, String> {
    let literal = literal(text);
    let has = |test: fn(&str) -> bool| literal.iter().any(|(_, key, _)| test(split_client(key).1));
    let for_kcat = has(|name| is_in(LIBRDKAFKA_ONLY, name));
    match (has(is_java_only), for_kcat) {
        (false, true) => return Ok(literal),
        (true, false) => return java_properties(text),
        _ => {}
    }
    let is_at_risk = |(_, key, value): &&(usize, String, String)| {
        let name = split_client(key).1;
        let is_credential = ["password", "secret", "username"].iter().any(|s| name.ends_with(s));
        is_credential && value.contains('\\')
    };
    match literal.iter().find(is_at_risk) {
        None => java_properties(text),
        Some((line, ..)) => Err(format!(
            "has a backslash in the credential at line {line}, which Java reads as an escape and \
             kcat as itself, and the file's names don't tell whose it is; put the value in a file \
             of its own, and write ${{file:PATH}}"
        )),
    }
}

/// No escapes and no continued lines. The separators are Java's, of which kcat's `=` is one.
fn literal(text: &str) -> Lines {
    let numbered = (1..).zip(text.lines().map(str::trim));
    let entry = |(number, line): (usize, &str)| {
        let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let rest = rest.trim_start();
        (number, key.to_owned(), rest.strip_prefix(['=', ':']).unwrap_or(rest).to_owned())
    };
    numbered.filter(|(_, l)| !l.is_empty() && !l.starts_with(['#', '!'])).map(entry).collect()
}

/// Java's name, and librdkafka's for the same thing.
pub(super) const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];

/// A name that ends in a dot stands for all that start with it.
const HARMLESS: &str = "\
    key.serializer value.serializer key.deserializer value.deserializer key.converter
    value.converter key.converter. value.converter. key.subject.name.strategy
    value.subject.name.strategy schema.registry. basic.auth. bearer.auth. auto.register.schemas
    use.latest.version specific.avro.reader specific.protobuf. json. spring. application.id
    interceptor.classes confluent.monitoring. config.providers config.providers. metric.reporters
    metrics. auto.include.jmx.reporter buffer.memory max.block.ms metadata.max.idle.ms
    default.api.timeout.ms exclude.internal.topics partitioner. compression.gzip.level
    compression.lz4.level compression.zstd.level socket.connection.setup.timeout.max.ms
    internal.leave.group.on.close replication.factor";

/// Security settings whose loss weakens nothing: timings, and what only brokers use.
const HARMLESS_SECURITY: &str = "\
    sasl.login.refresh. sasl.login.retry. sasl.login.connect.timeout.ms sasl.login.read.timeout.ms
    sasl.kerberos.ticket. sasl.kerberos.principal.to.local.rules sasl.enabled.mechanisms
    sasl.mechanism.inter.broker.protocol
    sasl.oauthbearer.jwks. sasl.oauthbearer.expected. sasl.oauthbearer.clock.skew.seconds
    sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name
    sasl.oauthbearer.header.urlencode ssl.client.auth ssl.secure.random.implementation
    security.inter.broker.protocol";

pub fn is_in(list: &str, name: &str) -> bool {
    let covers = |item: &str| item == name || item.ends_with('.') && name.starts_with(item);
    list.split_whitespace().any(covers)
}

pub(super) fn is_harmless(name: &str) -> bool {
    // librdkafka has the last for share groups alone.
    is_in(HARMLESS, name) || is_in(HARMLESS_SECURITY, name) || name == "max.poll.records"
}

/// Whether the name shows that a file was written for Java. Files for librdkafka's clients carry
/// the schema registry's settings too.
pub(super) fn is_java_only(name: &str) -> bool {
    const SIGNS: &str = "\
        sasl.jaas.config sasl.login. sasl.client. ssl.truststore. ssl.keystore. ssl.protocol
        ssl.enabled.protocols key.serializer value.serializer key.deserializer value.deserializer
        config.providers";
    is_in(SIGNS, name) && catalogue::canonical(name).is_none()
}

/// Java's default list names an eager and a cooperative assignor, which
/// librdkafka can't mix, so the first one's kind is kept.
pub(super) fn assignors(list: &str) -> Result<String, String> {
    let mut names = Vec::new();
    for class in list.split(',').map(str::trim) {
        names.push(
            match class.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(class) {
                "RangeAssignor" | "range" => "range",
                "RoundRobinAssignor" | "roundrobin" => "roundrobin",
                "CooperativeStickyAssignor" | "cooperative-sticky" => "cooperative-sticky",
                _ => {
                    return Err("librdkafka has no such assignor; use RangeAssignor, \
                            RoundRobinAssignor or CooperativeStickyAssignor"
                        .into());
                }
            },
        );
    }
    let is_cooperative = |name: &&str| *name == "cooperative-sticky";
    let cooperative = names.first().is_some_and(is_cooperative);
    names.retain(|name| is_cooperative(name) == cooperative);
    Ok(names.join(","))
}

const JAAS_FORM: &str = "write it as MODULE required name=\"value\" name=\"value\"; with the semicolon, \
    and in a Java file put \\\\ before a quote inside a value";

/// Makes an `OAuthBearerLoginModule` an IAM login.
pub const IAM_BEARER_HANDLER: &str =
    "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";

pub struct Login {
    /// The class, without its package.
    pub module: String,
    pub options: Vec<(String, String)>,
}

type Options = [(String, String)];

/// The property that a JAAS option stands for, and whether it is OAuth's rather than PLAIN's and SCRAM's.
pub fn credential(option: &str) -> Option<(&'static str, bool)> {
    Some(match option {
        "username" => ("sasl.username", false),
        "password" => ("sasl.password", false),
        "clientId" => ("sasl.oauthbearer.client.id", true),
        "clientSecret" => ("sasl.oauthbearer.client.secret", true),
        "scope" => ("sasl.oauthbearer.scope", true),
        _ => return None,
    })
}

/// `Krb5LoginModule`'s options, as librdkafka's properties.
pub fn kerberos(options: &Options) -> Result<Vec<(String, String)>, String> {
    const KNOWN: &str = "\
        useKeyTab keyTab principal useTicketCache serviceName storeKey doNotPrompt renewTGT
        renewTicket refreshKrb5Config isInitiator client debug";
    let get = |name: &str| options.iter().rfind(|it| it.0 == name).map(|it| it.1.clone());
    let switch = |name| get(name).map(|value| value.eq_ignore_ascii_case("true"));
    if get("ticketCache").is_some() {
        return Err("remove ticketCache, and name that cache in the variable KRB5CCNAME".into());
    } else if !options.iter().all(|(name, _)| is_in(KNOWN, name)) {
        return Err(untranslatable("useKeyTab, keyTab, principal, useTicketCache and serviceName"));
    }
    let uses_cache = switch("useTicketCache") == Some(true);
    let keytab = get("keyTab").filter(|_| switch("useKeyTab").unwrap_or(!uses_cache));
    if keytab.is_none() && !uses_cache {
        return Err("no Kerberos password can be asked for; give it useKeyTab=true and \
                    keyTab=\"FILE\", or useTicketCache=true"
            .into());
    }
    let all =
        [("keytab", keytab), ("principal", get("principal")), ("service.name", get("serviceName"))];
    let property = |(name, value): (_, Option<_>)| Some((format!("sasl.kerberos.{name}"), value?));
    Ok(all.into_iter().filter_map(property).collect())
}

/// The options of Amazon's login, which keep their names inside one property.
pub fn iam(options: &Options) -> Vec<(String, String)> {
    let words = options.iter().map(|(name, value)| shell_word(&format!("{name}={value}")));
    let text = words.reduce(|text, word| format!("{text} {word}"));
    Vec::from_iter(text.map(|text| ("sasl.oauthbearer.config".into(), text)))
}

pub(super) fn untranslatable(known: &str) -> String {
    format!("it has an option that can't be translated; keep only {known}")
}

enum Token {
    Text(String),
    Equals,
    End,
}

/// Parses `sasl.jaas.config`. An error shows nothing of it: after one stray quote, any word may be
/// part of the password.
pub fn jaas(text: &str) -> Result<Login, String> {
    let malformed = || format!("it is not a JAAS entry; {JAAS_FORM}");
    let tokens = tokens(text).ok_or_else(malformed)?;
    let [Token::Text(class), Token::Text(flag), rest @ ..] = tokens.as_slice() else {
        return Err(malformed());
    };
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase()) {
        return Err(malformed());
    }
    let mut options = Vec::new();
    let mut rest = rest;
    while let [Token::Text(name), Token::Equals, Token::Text(value), after @ ..] = rest {
        options.push((name.clone(), value.clone()));
        rest = after;
    }
    match rest {
        [Token::End] => {
            Ok(Login { module: class.rsplit('.').next().unwrap_or_default().to_owned(), options })
        }
        [Token::End, ..] => Err("something follows its semicolon; keep one login module".into()),
        _ => Err(malformed()),
    }
}

/// As Java's `StreamTokenizer` has them.
fn tokens(text: &str) -> Option<Vec<Token>> {
    let in_word = |c: &char| c.is_alphanumeric() || "._-$".contains(*c);
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        match c {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, c)?)),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next()? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            '/' if chars.next_if_eq(&'/').is_some() => {
                while chars.next_if(|c| *c != '\n').is_some() {}
            }
            _ if c.is_whitespace() => {}
            _ if in_word(&c) => {
                let word = [c].into_iter().chain(from_fn(|| chars.next_if(in_word)));
                tokens.push(Token::Text(word.collect()));
            }
            _ => return None,
        }
    }
    Some(tokens)
}

fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\n' | '\r' => return None,
            '\\' => escaped(chars)?,
            c => c,
        });
    }
}

fn escaped(chars: &mut Peekable<Chars>) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let more = from_fn(|| chars.next_if(|c| c.is_digit(8)));
            let digits = [first].into_iter().chain(more.take(if first <= '3' { 2 } else { 1 }));
            char::from(digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')))
        }
        other => other,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Pem,
    Pkcs12,
    /// JKS or JCEKS, which only Java reads.
    Java,
}

/// Tells what a keystore or a truststore holds from its bytes.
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
    let file = shell_word(path);
    let (kind, command) = match format(path)? {
        Format::Pem => return Ok(()),
        Format::Pkcs12 => ("PKCS12", format!("openssl pkcs12 -in {file} -nokeys -out ca.pem")),
        Format::Java => ("JKS", format!("keytool -list -rfc -keystore {file} > ca.pem")),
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
