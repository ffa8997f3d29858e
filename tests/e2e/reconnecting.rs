//! Finding the cluster again when the brokers that were known are of no more use.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::{Answer, Api, Scene, numbers, side_by_side, tapped};

/// An address that leads to wherever `target` then points, as a name or a load balancer does.
fn front_of(target: Arc<Mutex<String>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten().map(Arc::new) {
            let broker = Arc::new(TcpStream::connect(&*target.lock().unwrap()).unwrap());
            for (from, to) in [(client.clone(), broker.clone()), (broker, client)] {
                thread::spawn(move || {
                    _ = io::copy(&mut &*from, &mut &*to);
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    address
}

#[test]
fn brokers_that_all_moved_are_found_through_the_bootstrap_address() {
    let cases = [
        &[][..],
        &["--poison-exactly-once"],
        &["-X", "group.protocol=consumer"],
        &["-X", "group.protocol=consumer", "-X", "group.instance.id=only"],
    ];
    side_by_side(cases, |flags| {
        let (scene, poison) = (Scene::on(tapped().broker.topic(1)), tapped().broker.topic(1));
        scene.duraton.answer(|_| Answer::status(422));
        let target = Arc::new(Mutex::new(tapped().relay.clone()));
        let launch = tapped().connector_from(&front_of(target.clone()), &scene);
        // So that no routine look at the topics finds the move.
        let launch = launch.args(["--topic-refresh", "1h"]).poison_to(&poison);
        let mut connector = launch.args(flags).start();
        scene.topic.produce(numbers(0..1));
        scene.wait_committed(1);

        *target.lock().unwrap() = tapped().broker.address().into();
        tapped().bar(&scene);
        connector.wait_log(&["the broker 1 has moved to", tapped().broker.address()]);
        scene.topic.produce(numbers(1..2));
        scene.wait_committed(2);
        connector.stop();
        assert_eq!((scene.duraton.offsets(), poison.read(0).len()), (vec![0, 1], 2));
    });
}

#[test]
fn a_broker_that_keeps_its_connections_and_gives_no_metadata_is_left_behind() {
    let scene = Scene::on(tapped().broker.topic(1));
    let target = Arc::new(Mutex::new(tapped().relay.clone()));
    let launch = tapped().connector_from(&front_of(target.clone()), &scene);
    let options = "--topic-refresh 1s -X socket.max.fails=0 \
                   -X metadata.recovery.rebootstrap.trigger.ms=1000";
    let mut connector = launch.args(options.split(' ')).start();
    scene.topic.produce(numbers(0..1));
    scene.wait_committed(1);

    *target.lock().unwrap() = tapped().broker.address().into();
    tapped().ignore(&scene, Api::Metadata);
    connector.wait_log(&["warn", "starts over from --brokers"]);
    connector.wait_log(&["the broker 1 has moved to", tapped().broker.address()]);
    scene.topic.produce(numbers(1..2));
    scene.wait_committed(2);
    connector.stop();
    assert_eq!(scene.duraton.offsets(), [0, 1]);
}

/// Dropping a partition's leader is what can deadlock librdkafka.
#[test]
fn a_broker_is_not_dropped_because_its_connections_were_cut() {
    let scene = Scene::on(tapped().broker.topic(1));
    let mut connector = tapped().connector(&scene).args(["-v"]).start();
    let deliver = |offset| {
        scene.topic.produce(numbers(offset..offset + 1));
        scene.wait_committed(offset + 1);
    };
    deliver(0);
    connector.wait_log(&["a new client fetches", "fetch.wait.max.ms=500"]);
    // Only that client can fetch this record, so it has its broker's thread by then.
    deliver(1);
    let before = connector.threads("rdk:broker1");
    for offset in 2..5 {
        tapped().cut(&scene);
        deliver(offset);
    }
    // The first client has nothing left to fetch, and may have gone.
    let after = connector.threads("rdk:broker1");
    assert!(after.len() >= 2 && after.iter().all(|it| before.contains(it)), "{before:?} {after:?}");
    connector.stop();
}
