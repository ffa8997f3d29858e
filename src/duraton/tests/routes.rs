//! TLS and proxies.

use super::*;

#[test]
fn a_request_is_one_tls_record_and_a_new_sender_resumes_the_session() {
    let (config, roots) = identity(&["127.0.0.1"]);
    let (address, server) = serve(move |accept| {
        [(); 2].map(|()| {
            let mut stream = secure(&config, accept());
            // This reader hands over one record at a time.
            assert!(io::BufRead::fill_buf(&mut stream).unwrap().ends_with(BODY));
            exchange(&mut stream, 202);
            stream.conn.handshake_kind().unwrap()
        })
    });
    let (files, roots) = (&TlsFiles::default(), &|| Ok(roots.clone()));
    let network = Network { files, roots, variable: &|_| None, tls: None };
    let client = Client::over(network, &destination(&format!("https://{address}")), false).unwrap();
    assert_eq!(
        [(); 2].map(|()| client.sender().send(BODY)),
        [Verdict::Accepted, Verdict::Accepted]
    );
    assert_eq!(server.join().unwrap()[1], rustls::HandshakeKind::Resumed);
}

#[test]
fn tls_faults_say_what_to_mend() {
    let cases = [("127.0.0.1", false, "SSL_CERT_FILE"), ("other.test", true, "certificate lists")];
    for (name, trusted, says) in cases {
        let (config, roots) = identity(&[name]);
        let roots = if trusted { roots } else { identity(&["stranger.test"]).1 };
        let (address, server) = serve(move |accept| secure(&config, accept()).read(&mut [0]));
        assert_retry(
            sender(&destination(&format!("https://{address}")), roots, None).send(BODY),
            says,
        );
        assert!(server.join().unwrap().is_err(), "a request was sent");
    }
    let (address, _) = serve(|accept| {
        let mut stream = accept();
        answer(&mut stream, 400);
        await_close(stream);
    });
    let mut sender = sender(&destination(&format!("https://{address}")), identity(&["x"]).1, None);
    assert_retry(sender.send(BODY), "does not speak TLS");
}

#[test]
fn plain_requests_are_handed_to_a_proxy_without_a_tunnel() {
    let (address, proxy) = serve(|accept| {
        let mut stream = accept();
        [202, 202].map(|status| exchange(&mut stream, status))
    });
    let through = Some(format!("http://ann:p%40ss@{address}"));
    let mut sender = sender(&destination("http://d.test:6770"), vec![], through);
    assert_eq!([sender.send(BODY), sender.send(BODY)], [Verdict::Accepted, Verdict::Accepted]);
    for head in proxy.join().unwrap() {
        assert!(head.starts_with("POST http://d.test:6770/events HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("proxy-authorization: Basic YW5uOnBAc3M=\r\n"), "{head}");
    }
}

#[test]
fn a_probe_goes_the_way_of_a_delivery() {
    let (address, proxy) = serve(|accept| {
        let mut stream = accept();
        let head = head(&mut stream);
        stream.write_all(b"HTTP/1.1 401 X\r\n\r\n[\"the-key\"]").unwrap();
        head
    });
    let mut destination = destination("http://d.test/api");
    destination.url.query = Some(Secret::new("v=2"));
    destination.api_key = Some(Live::fixed("the-key"));
    let variable = &|name: &str| (name == "http_proxy").then(|| address.to_string());
    let network = Network { variable, ..Network::of_this_machine(&destination.tls) };
    let probe = Client::over(network, &destination, false).unwrap().get("/events?limit=1").unwrap();
    assert_eq!((probe.status, &*probe.excerpt, probe.is_json), (401, r#"["[hidden]"]"#, true));
    let head = proxy.join().unwrap();
    assert!(head.starts_with("GET http://d.test/api/events?limit=1&v=2 "), "{head}");
    assert!(head.contains("authorization: Bearer the-key\r\n"), "{head}");
}

#[test]
fn https_is_tunnelled_and_the_proxys_login_stays_outside() {
    fn tunnel(mut stream: impl Read + Write, config: &Arc<ServerConfig>) -> (String, String) {
        let connect = head(&mut stream);
        stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").unwrap();
        (connect, exchange(&mut secure(config, stream), 202))
    }
    for scheme in ["http", "https"] {
        let (config, roots) = identity(&["d.test", "127.0.0.1"]);
        let (address, proxy) = serve(move |accept| match scheme {
            "http" => tunnel(accept(), &config),
            _ => tunnel(secure(&config, accept()), &config),
        });
        let through = Some(format!("{scheme}://ann:p%40ss@{address}"));
        assert_eq!(
            sender(&destination("https://d.test"), roots, through).send(BODY),
            Verdict::Accepted
        );
        let (connect, inside) = proxy.join().unwrap();
        assert!(connect.starts_with("CONNECT d.test:443 ") && connect.contains("YW5uOnBAc3M="));
        assert!(
            inside.starts_with("POST /events ") && !inside.contains("YW5uOnBAc3M="),
            "{inside}"
        );
    }
}

#[test]
fn a_refused_tunnel_is_never_poison() {
    let (address, _) = serve(|accept| {
        let mut stream = accept();
        head(&mut stream);
        answer(&mut stream, 400);
    });
    let mut sender = sender(&destination("https://d.test"), vec![], Some(address.to_string()));
    assert_retry(sender.send(BODY), "refused a tunnel to Duraton with HTTP 400");
}
