//! Large uploads, and answers that come early or damaged.

use super::*;

#[test]
fn nothing_after_the_status_undoes_a_202() {
    let big = "x".repeat(40_000);
    let cases = [
        ("content-length: 9\r\n\r\n{".to_owned(), false),
        ("content-length: 9\r\n\r\n{".to_owned(), true),
        ("transfer-encoding: chunked\r\n\r\nnonsense\r\n".to_owned(), false),
        (format!("content-length: 999999999\r\n\r\n{big}{big}"), true),
        (format!("x-big: {big}\r\ncontent-length: 0\r\n\r\n"), true),
    ];
    for (rest, stays_open) in cases {
        let label = format!("{rest:.40}");
        let (address, server) = serve(move |accept| {
            let mut stream = accept();
            request(&mut stream);
            let _ = stream.write_all(format!("HTTP/1.1 202 X\r\n{rest}").as_bytes());
            if stays_open {
                await_close(stream);
            }
        });
        assert_eq!(plain(address).send(BODY), Verdict::Accepted, "{label}");
        server.join().unwrap();
    }
}

#[test]
fn an_answer_to_half_an_upload_can_refuse_it_but_not_accept_it() {
    let body = vec![b'1'; 16 << 20];
    for (continues, status) in [(false, 413), (true, 413), (true, 202)] {
        let (address, server) = serve(move |accept| {
            let mut stream = accept();
            stream.set_nodelay(true).unwrap();
            assert!(head(&mut stream).contains("expect: 100-continue"));
            if continues {
                stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
                stream.read_exact(&mut [0; 100]).unwrap();
            }
            answer(&mut stream, status);
        });
        match plain(address).send(&body) {
            Verdict::Poison(refusal) => assert_eq!(refusal.status, Some(status)),
            other if status == 202 => assert_retry(other, "closed the connection"),
            other => panic!("{other:?}"),
        }
        server.join().unwrap();
    }
}

#[test]
fn a_hang_up_turns_expect_on_and_a_417_turns_it_off() {
    let (address, server) = serve(|accept| {
        let first = request(&mut accept());
        let mut stream = accept();
        let second = head(&mut stream);
        answer(&mut stream, 417);
        [first, second, exchange(&mut accept(), 202)].map(|head| head.contains("expect:"))
    });
    let mut destination = destination(&format!("http://{address}"));
    destination.statuses.poison.insert(417);
    let mut sender = sender(&destination, vec![], None);
    assert_retry(sender.send(BODY), "closed the connection");
    assert_retry(sender.send(BODY), "417");
    assert_eq!(sender.send(BODY), Verdict::Accepted);
    assert_eq!(server.join().unwrap(), [false, true, false]);
}

#[test]
fn a_body_of_any_size_arrives_whole_even_when_the_reader_pauses() {
    let sizes = [1, 16_000, 16_300, 16_384, 16_385, 40_000, 16 << 20];
    let body = |size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    let (address, server) = serve(move |accept| {
        let mut stream = accept();
        for expected in sizes.map(body) {
            if head(&mut stream).contains("expect:") {
                stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
                // The fault under test: a pause that outlasts the socket's first wait.
                thread::sleep(Duration::from_millis(700));
            }
            let mut got = vec![0; expected.len()];
            stream.read_exact(&mut got).unwrap();
            assert!(got == expected, "{} bytes", got.len());
            answer(&mut stream, 202);
        }
    });
    let mut sender = plain(address);
    for body in sizes.map(body) {
        assert_eq!(sender.send(&body), Verdict::Accepted, "{} bytes", body.len());
    }
    server.join().unwrap();
}
