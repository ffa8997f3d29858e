//! Requests to the listener, given to it as bytes.

use std::io::Read;
use std::sync::Arc;

use duraton_kafka::admin::listen;
use duraton_kafka::config::settings::{ADMIN_TOKEN, LISTEN};
use duraton_kafka::engine::Monitor;
use duraton_kafka::engine::ports::Ports;
use duraton_kafka::kafka::Clients;
use duraton_kafka::login::Login;
use httparse::{EMPTY_HEADER, Request, Response};

use super::setup::{SECRET, config};
use crate::target::{Parsed, Target};

const CORPUS: [&str; 7] = [
    "POST /resume?topic=a HTTP/1.1\r\n\r\n",
    "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "HEAD /status HTTP/1.0\nauthorization: bearer Zq8Xw3Vk7\nHost: [::1]:9464\n\n",
    "GET /status?a HTTP/1.1\r\nAuthorization: Bearer Zq8Xw3Vk7\r\nSec-Fetch-Site: none\r\n\r\n",
    "POST /pause HTTP/1.1\r\nAuthorization: Bearer Zq8Xw3Vk7\r\nContent-Length: 0\r\n\r\n",
    "POST /resume?& HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer Zq8Xw3Vk7\r\n\r\n",
    "POST /pause?topic=a%2Eb&partition=0 HTTP/1.1\r\nAuthorization: Bearer Zq8Xw3Vk7\r\n\r\n",
];
const WORDS: [&str; 12] = [
    "GET",
    "POST",
    "pause",
    "readyz",
    "?",
    "&",
    "=",
    "%ff",
    "%0d%0a",
    "Origin: null\r\n",
    "Transfer-Encoding: chunked\r\n",
    "Host: elsewhere.test\r\n",
];

/// The status of a well-formed answer, which does not hold the token.
fn status_of(answer: &[u8], is_to_head: bool) -> u16 {
    let mut headers = [EMPTY_HEADER; 16];
    let mut parsed = Response::new(&mut headers);
    let body = &answer[parsed.parse(answer).unwrap().unwrap()..];
    let length = parsed.headers.iter().find(|header| header.name == "Content-Length").unwrap();
    let status = parsed.code.unwrap();
    assert!(length.value == body.len().to_string().as_bytes() || is_to_head && body.is_empty());
    assert!(status != 500);
    status
}

#[test]
fn requests() {
    let config = Arc::new(config(&[(&LISTEN, "127.0.0.1:0"), (&ADMIN_TOKEN, SECRET)]));
    let guarded = config.admin.clone().unwrap();
    let open = duraton_kafka::config::Admin { token: None, ..guarded.clone() };
    let cluster =
        Arc::new(Clients::new(&config.cluster, Login::open(&config.cluster).unwrap().access()));
    let ports = Ports { cluster, deliveries: Vec::new(), poison_log: |_| Ok(()) };
    let monitor = Monitor::new(config.engine.clone(), ports);
    let [guarded, open] =
        [guarded, open].map(|admin| listen(&admin, monitor.clone(), None).unwrap());
    Target::new(3000, CORPUS).words(WORDS).run(|input| {
        let mut headers = [EMPTY_HEADER; 64];
        let mut request = Request::new(&mut headers);
        let is_whole = request.parse(input).is_ok_and(|parsed| parsed.is_complete());
        let (first, second) = input.split_at(input.len() / 2);
        let statuses = [&guarded, &open].map(|listener| {
            let answer = listener.answer(first.chain(second)).ok()?;
            Some(status_of(&answer, request.method == Some("HEAD")))
        });
        if !is_whole {
            assert!(statuses.iter().all(|status| matches!(status, None | Some(400 | 431))));
            return Parsed::Refused;
        }
        let target = request.path.unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let header = |name: &str| {
            let found = request.headers.iter().find(|h| h.name.eq_ignore_ascii_case(name));
            found.map(|header| String::from_utf8_lossy(header.value).trim().to_owned())
        };
        let [with_token, without] = statuses.map(|status| status.unwrap() == 200);
        if ["/status", "/pause", "/resume"].contains(&path) && (with_token || without) {
            assert!(header("origin").is_none());
            assert!(!with_token || header("authorization").unwrap().ends_with(SECRET));
            assert!(!without || header("host").is_none_or(|host| host != "elsewhere.test"));
            // It reads no topic, so an order that is obeyed was for all of them.
            if path != "/status" {
                assert!(request.method == Some("POST") && query.trim_matches('&').is_empty());
                assert!(header("transfer-encoding").is_none());
            }
        }
        Parsed::of(with_token)
    });
}
