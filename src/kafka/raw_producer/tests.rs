use super::*;

/// With no broker, so its messages stay queued.
fn outlet() -> RawProducer {
    RawProducer::new(&ClientConfig::new(), |_| {}).unwrap()
}

fn send(outlet: &RawProducer) -> Receiver<Ack> {
    let topic = sys::rd_kafka_vu_t {
        vtype: sys::rd_kafka_vtype_t::RD_KAFKA_VTYPE_TOPIC,
        u: sys::rd_kafka_vu_s__bindgen_ty_1 { cstr: c"poison".as_ptr() },
    };
    // SAFETY: the topic's name is static.
    unsafe { outlet.send(&[topic]) }.unwrap()
}

#[test]
fn each_message_that_a_client_gives_up_is_reported_as_failed() {
    let outlet = outlet();
    let acks = [send(&outlet), send(&outlet), send(&outlet)];
    assert!(acks.iter().all(Receiver::is_empty));
    drop(outlet);
    for ack in acks {
        assert_eq!(ack.try_recv().unwrap().unwrap_err().code(), Code::PurgeQueue);
    }
}

#[test]
fn settings_that_make_no_client_give_the_reason() {
    let mut settings = ClientConfig::new();
    settings.set("security.protocol", "ssl").set("ssl.ca.location", "/nonexistent/ca.pem");
    let error = RawProducer::new(&settings, |_| {}).err().unwrap();
    assert!(error.to_string().contains("ssl.ca.location"), "{error}");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn clients_that_come_and_go_leave_no_memory_behind() {
    // The count is the whole process's, so the test runs again in one of its own. glibc would count
    // what a thread has freed and cached as in use.
    const NO_CACHE: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    if std::env::var(NO_CACHE.0).as_deref() != Ok(NO_CACHE.1) {
        let alone = std::process::Command::new(std::env::current_exe().unwrap())
            .arg("clients_that_come_and_go_leave_no_memory_behind")
            .env(NO_CACHE.0, NO_CACHE.1)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&alone.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }

    let in_use_after = |clients| {
        (0..clients).for_each(|_| drop(send(&outlet())));
        // SAFETY: it only reads the allocator's counts.
        unsafe { libc::mallinfo() }.uordblks
    };
    let (before, after) = (in_use_after(20), in_use_after(400));
    // Under one allocation a client, since glibc's smallest takes 32 bytes.
    assert!(after - before < 400 * 16, "{before} bytes in use became {after}");
}
