//! Keeping, timing out and aborting a connection.

use super::*;

#[test]
fn one_connection_serves_request_after_request() {
    let (address, server) = serve(|accept| {
        let mut stream = accept();
        [202, 503, 202].map(|status| exchange(&mut stream, status))
    });
    let mut destination = destination(&format!("http://localhost:{}", address.port()));
    destination.url.login = Some(Secret::new("ann:p@ss"));
    destination.url.query = Some(Secret::new("a=b%20c"));
    let mut sender = sender(&destination, vec![], None);
    assert_eq!(sender.send(BODY), Verdict::Accepted);
    assert_retry(sender.send(BODY), "HTTP 503");
    assert_eq!(sender.send(BODY), Verdict::Accepted);
    for head in server.join().unwrap() {
        assert!(head.starts_with("POST /events?a=b%20c HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("authorization: Basic YW5uOnBAc3M=\r\n"), "{head}");
        assert!(head.contains("user-agent: duraton-kafka/"), "{head}");
    }
}

#[test]
fn an_abort_ends_the_request_in_flight_and_all_later_ones() {
    let (arrived, arrival) = crossbeam_channel::bounded(1);
    let (address, server) = serve(move |accept| {
        let mut stream = accept();
        request(&mut stream);
        arrived.send(()).unwrap();
        stream.read(&mut [0]).ok()
    });
    let mut sender = plain(address);
    let abort = sender.abort_handle();
    let sending = thread::spawn(move || [sender.send(BODY), sender.send(BODY)]);
    arrival.recv().unwrap();
    abort.abort();
    assert_eq!(server.join().unwrap(), Some(0), "the socket was not closed");
    sending.join().unwrap().into_iter().for_each(|verdict| assert_retry(verdict, "aborted"));
}

#[test]
fn the_timeout_covers_an_answer_that_trickles() {
    let (address, server) = serve(|accept| {
        let mut stream = accept();
        stream.write_all(b"HTTP/1.1 202 ").unwrap();
        while stream.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
    });
    let mut destination = destination(&format!("http://{address}"));
    destination.request_timeout = Duration::from_millis(200);
    assert_retry(sender(&destination, vec![], None).send(BODY), "--request-timeout");
    server.join().unwrap();
}

#[test]
fn the_timeout_covers_a_server_that_is_silent_or_reads_slowly() {
    for (size, sip) in [(BODY.len(), 0), (64 << 20, 0), (64 << 20, 4096)] {
        let (done, finished) = crossbeam_channel::bounded::<()>(0);
        let (address, server) = serve(move |accept| {
            let mut stream = accept();
            while finished.recv_timeout(Duration::from_millis(5)).is_err_and(|why| why.is_timeout())
            {
                let _ = (&mut stream).take(sip).read_to_end(&mut Vec::new());
            }
        });
        let mut destination = destination(&format!("http://{address}"));
        // Longer than the socket's first wait, which must not end the request.
        destination.request_timeout = Duration::from_millis(800);
        let (body, started) = (vec![0; size], Instant::now());
        let verdict = sender(&destination, vec![], None).send(&body);
        assert!(matches!(verdict, Verdict::Retry(Failure { timed_out: true, .. })), "{verdict:?}");
        assert!(started.elapsed() >= destination.request_timeout, "it gave up early");
        drop(done);
        server.join().unwrap();
    }
}

/// Has a server close each connection unannounced after `answers`, and counts the failures of a
/// sender that comes back `pause` after each close.
fn failures_over_closes(answers: usize, pause: Duration) -> usize {
    const CONNECTIONS: usize = 4;
    let (closed, close) = crossbeam_channel::unbounded();
    let (address, server) = serve(move |accept| {
        for _ in 0..CONNECTIONS {
            let mut stream = accept();
            (0..answers).for_each(|_| drop(exchange(&mut stream, 202)));
            stream.shutdown(std::net::Shutdown::Both).unwrap();
            closed.send(()).unwrap();
        }
    });
    let (mut sender, mut failures) = (plain(address), 0);
    for _ in 0..CONNECTIONS {
        for _ in 0..answers {
            while sender.send(BODY) != Verdict::Accepted {
                failures += 1;
                assert!(failures <= CONNECTIONS);
            }
        }
        close.recv().unwrap();
        thread::sleep(pause);
    }
    server.join().unwrap();
    failures
}

#[test]
fn a_connection_that_the_server_closed_costs_one_attempt_at_most() {
    assert_eq!(failures_over_closes(3, Duration::from_millis(20)), 0, "closed while idle");
    assert_eq!(failures_over_closes(1, Duration::ZERO), 0, "never kept alive");
    assert!(failures_over_closes(3, Duration::ZERO) <= 1, "closed while busy");
}
