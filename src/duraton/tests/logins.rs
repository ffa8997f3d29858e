//! Keys and tokens.

use super::*;

/// The server that takes the events gives the tokens too.
fn with_oauth(address: SocketAddr) -> Destination {
    let mut destination = destination(&format!("http://{address}"));
    destination.oauth = Some(OAuth {
        token_url: destination.url.clone(),
        client_id: Live::fixed("id"),
        client_secret: Live::fixed("secret"),
        scope: None,
        audience: None,
        params: Vec::new(),
    });
    destination
}

#[test]
fn a_token_server_that_fails_is_named_by_its_address() {
    let (address, _) = serve(|accept| {
        let mut stream = accept();
        head(&mut stream);
        answer(&mut stream, 503);
        await_close(stream);
    });
    let destination = with_oauth(address);
    let verdict = sender(&destination, vec![], None).send(BODY);
    assert_retry(verdict, &format!("the token server {address} answered HTTP 503"));
}

#[test]
fn the_attempt_after_a_failure_carries_the_last_good_key() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("key");
    let (address, server) = serve(|accept| {
        let mut stream = accept();
        [403; 4].map(|status| exchange(&mut stream, status))
    });
    let mut destination = destination(&format!("http://{address}"));
    fs::write(&path, "one\n").unwrap();
    let file = Live::file(path.clone()).unwrap();
    destination.api_key = Some(Live::new(move || header_text(file.read()?.expose())));
    let mut sender = sender(&destination, vec![], None);
    for next in ["two\n", "", "3\n4", ""] {
        assert_retry(sender.send(BODY), "API key");
        fs::write(&path, next).unwrap();
    }
    for (head, key) in server.join().unwrap().iter().zip(["one", "two", "two", "two"]) {
        assert!(head.contains(&format!("authorization: Bearer {key}\r\n")), "{head}");
    }
}

#[test]
fn an_abort_wakes_a_sender_that_waits_for_a_token() {
    let (address, server) = serve(|accept| accept());
    let mut destination = with_oauth(address);
    destination.request_timeout = Duration::from_secs(3600);
    let mut sender = sender(&destination, vec![], None);
    let (abort, (done, verdict)) = (sender.abort_handle(), crossbeam_channel::bounded(1));
    thread::spawn(move || done.send(sender.send(BODY)));
    let _unanswered = server.join().unwrap();
    abort.abort();
    assert_retry(verdict.recv_timeout(PATIENT).unwrap(), "aborted");
}
