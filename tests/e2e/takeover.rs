//! Taking over from real Kafka Connect.

mod dead_letters;
mod worker;

#[test]
fn a_connect_sinks_dead_letters_are_replayed() {
    dead_letters::replay_and_explain(&worker::Worker::start());
}
