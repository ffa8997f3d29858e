//! A commit's metadata, which any tool with a right to the group may have written.

use duraton_kafka::engine::checkpoint::{Checkpoint, LogIdentity, Resume};
use duraton_kafka::record::{Offset, Position};

use crate::target::{Parsed, Target};

#[test]
fn objects() {
    let corpus = [
        r#"{"duraton-kafka":1,"offset":13,"read":[13,2],"cluster":"a","topic":"b"}"#,
        r#"{"duraton-kafka":1,"mark":"0123abcd","truncations":[[5,"5f0c19ab"],[9,"00000000"]]}"#,
    ];
    let words = [r#""offset":12,"#, r#""read":[0,0],"#, "-", "9223372036854775807", "null"];
    Target::new(6000, corpus.map(String::from)).words(words).run(|input| {
        let at = Position(13);
        let commit = Checkpoint::read(at, input);
        // No metadata moves a commit, and what was understood of it survives being written again.
        assert_eq!(commit.position, at);
        assert_eq!(Checkpoint::read(at, commit.metadata().as_bytes()), commit);
        let mut resume = Resume::new(Some(&commit), &LogIdentity::default(), None);
        assert_eq!((resume.position, resume.replaced), (Some(at), None));

        resume.truncate(Position(7));
        assert!(resume.log.mark_at(Offset(7)).is_some());
        assert_eq!(resume.log.mark_at(Offset(6)), commit.log.mark_at(Offset(6)));
        if commit == Checkpoint::bare(at) { Parsed::Refused } else { Parsed::Accepted }
    });
}
