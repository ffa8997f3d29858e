//! Properties files, and the JAAS entry inside one.

use duraton_kafka::config::settings::PROPERTIES_FILE;
use duraton_kafka::config::{decode_text, java_properties};

use super::setup::{SECRET, Sandbox, expect_no_secret, may_leave};
use crate::target::{Parsed, Target};

const CORPUS: [&str; 9] = [
    "security.protocol=SASL_SSL\nsasl.jaas.config=Krb5LoginModule required useKeyTab=true \
     keyTab='word' principal='ann@TEST' serviceName=kafka;\n",
    "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=IAMLoginModule required awsRoleArn='arn:r' \
     awsRoleAccessKeyId=id awsRoleSecretAccessKey='Zq8Xw3Vk7' awsStsRegion='eu-west-1';\n",
    "# kcat\nbootstrap.servers=a:9092,b\nsecurity.protocol=sasl_ssl\nsasl.mechanisms=PLAIN\n\
     sasl.username=ann\nsasl.password=Zq8Xw3Vk7\n",
    "security.protocol SASL_SSL\nsasl.mechanism : SCRAM-SHA-512\nsasl.jaas.config=a.ScramLoginModule \
     required \\\n  username=\"ann\" \\\n  password=\"Zq8Xw3Vk7\";\n",
    "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nsasl.jaas.config=OAuthBearerLoginModule \
     /* c */ required clientId='id' clientSecret='Zq8Xw3Vk7' extension_a=b;\n\
     sasl.oauthbearer.token.endpoint.url=https://login.test/token\n",
    "! Java\r\nssl.truststore.location=ca.pem\r\nssl.truststore.password=Zq8Xw3Vk7\r\n\
     client.id=${file:pairs:k}\r\nssl.protocol=TLSv1.3\r\n",
    "ssl.truststore.certificates=-----BEGIN CERTIFICATE----- \\\n AAAA \\\n -----END CERTIFICATE-----",
    "consumer.group.id=caf\\u00e9\nproducer.retries=0\nmax.request.size=100000\n\
     partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor\n",
    "# C:\\users\\\nclient.id=a\\tb\\=\\\\\nclient.rack\\\n  =${env:A}\\",
];

const WORDS: [&str; 22] = [
    "\\\n",
    "\\u",
    "\\u0041",
    "\\ud83d\\ude00",
    "\x0c",
    "\r",
    "#",
    "!",
    "=",
    ":",
    ";",
    "${",
    "}",
    "${env:A}",
    "${file:word}",
    "consumer.",
    "producer.",
    "required",
    "password",
    "/*",
    "*/",
    "//",
];

/// What `java.util.Properties` reads, by its documentation. `None` if it would throw, or give half
/// of a surrogate pair.
fn as_java(text: &str) -> Option<Vec<(String, String)>> {
    const BLANK: [char; 3] = [' ', '\t', '\x0c'];
    let (mut lines, mut entries) = (text.split('\n').map(|l| l.trim_start_matches(BLANK)), vec![]);
    while let Some(line) = lines.next() {
        let mut line = if line.starts_with(['#', '!']) { "" } else { line }.to_owned();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            // Unlike Java, the product takes any space as indentation here, as from a web page.
            let next = lines.next().unwrap_or_default().trim_start();
            line += if line.is_empty() && next.starts_with(['#', '!']) { "" } else { next };
        }
        let mut escaped = false;
        let key_end = line.find(|c| {
            let ends = !escaped && (BLANK.contains(&c) || "=:".contains(c));
            escaped = !escaped && c == '\\';
            ends
        });
        let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
        let rest = rest.trim_start_matches(BLANK);
        let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANK);
        if !line.is_empty() {
            entries.push((unescaped(key)?, unescaped(value)?));
        }
    }
    Some(entries)
}

fn unescaped(text: &str) -> Option<String> {
    let (mut chars, mut units) = (text.chars(), Vec::new());
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            Some('u') => {
                let digit = |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)? as u16);
                units.push((0..4).try_fold(0, digit)?);
                continue;
            }
            Some(letter) => "tnfr".find(letter).map_or(letter, |at| b"\t\n\x0c\r"[at].into()),
            None => c,
        };
        units.extend(c.encode_utf16(&mut [0; 2]).iter());
    }
    String::from_utf16(&units).ok()
}

#[test]
fn syntax() {
    let corpus =
        CORPUS.into_iter().chain(["a=\\u00e9\\u00", "\u{a0}#\\u", "\\u0041=\\ud83d\\ude00\n"]);
    Target::new(1500, corpus).words(WORDS).run(|input| {
        let Ok(text) = decode_text(input) else { return Parsed::Refused };
        let ours = java_properties(&text).ok();
        let ours: Option<Vec<_>> =
            ours.map(|all| all.into_iter().map(|(_, key, value)| (key, value)).collect());
        // It takes a sign in an escape, and may refuse one in a continued line: in a comment, or
        // half of a surrogate pair.
        let may_differ =
            text.contains("\\u") && (text.contains('+') || ours.is_none() && text.contains("\\\n"));
        assert!(ours == as_java(&text) || may_differ, "{ours:?}, not {:?}", as_java(&text));
        Parsed::of(ours.is_some())
    });
}

/// Whether a file that has [`SECRET`] has it only where the user can expect it to be hidden.
fn keeps_secret(text: &str) -> bool {
    let is_hidden = |key: &str, value: &str| {
        let is_secret = key.ends_with(".password") || key.ends_with(".jaas.config");
        !value.contains(SECRET) || is_secret && !value.contains("${") && !value.contains("location")
    };
    let as_kcat = text.lines().filter_map(|line| line.trim().split_once(['=', ':', ' ', '\t']));
    let as_kcat = as_kcat.filter(|(key, _)| key.contains(['.', '_']) || key.len() < 8);
    as_java(text).iter().flatten().all(|(key, value)| is_hidden(key, value))
        && as_kcat.into_iter().all(|(key, value)| is_hidden(key, value))
}

#[test]
fn translation() {
    let sandbox = Sandbox::new();
    Target::new(160, CORPUS).words(WORDS).run(|input| {
        let text = decode_text(input).unwrap_or_default();
        if may_leave(&text) || may_leave(&format!("{:?}", java_properties(&text))) {
            return Parsed::NotTried;
        }
        let resolution = sandbox.resolve_file(&PROPERTIES_FILE, input);
        if keeps_secret(&text) {
            expect_no_secret(&resolution);
        }
        // A value that follows its file can be read again, unless it is blank.
        let clients =
            resolution.config.iter().flat_map(|c| [&c.cluster.consumer, &c.cluster.producer]);
        for (name, value) in clients.flatten() {
            let fault = sandbox.within(|| value.read()).err();
            assert!(fault.as_ref().is_none_or(|why| why.contains("no value")), "{name}: {fault:?}");
        }
        Parsed::of(resolution.config.is_some())
    });
}

/// The input is a password. Escaped for JAAS and then for the file, it comes back as it was.
#[test]
fn jaas_passwords() {
    let sandbox = Sandbox::new();
    let corpus = ["pa\"ss\\word", "a b;c='d' /* e */", "// é\\", "${env:UNSET}", "a\nb${"];
    Target::new(80, corpus).words(WORDS).run_on_text(|password| {
        let in_jaas = password.chars().enumerate().map(|(at, c)| match c {
            '"' | '\\' => format!("\\{c}"),
            _ if c.is_ascii_control() || c.is_ascii() && at % 5 == 0 => {
                format!("\\{:03o}", c as u8)
            }
            _ => c.into(),
        });
        let file = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n\
             sasl.jaas.config=PlainLoginModule required username=ann password=\"{SECRET}{}\";",
            in_jaas.collect::<String>().replace('\\', "\\\\")
        );
        if may_leave(password) {
            return Parsed::NotTried;
        }
        let resolution = sandbox.resolve_file(&PROPERTIES_FILE, file.as_bytes());
        expect_no_secret(&resolution);
        if !password.contains("${") {
            let config = resolution.config.as_ref().expect("a password with no reference");
            let read = sandbox.within(|| config.cluster.consumer["sasl.password"].read().unwrap());
            assert_eq!(read.expose(), format!("{SECRET}{password}"));
        }
        Parsed::of(resolution.config.is_some())
    });
}
