//! What nearly every test starts with: a topic, a group and a stand-in for Duraton, all its own.

use super::{Duraton, Group, Launch, Record, Topic, shared};

pub struct Scene {
    pub topic: Topic,
    pub group: Group,
    pub duraton: Duraton,
}

impl Scene {
    /// An empty topic on the shared broker.
    pub fn new(partitions: i32) -> Self {
        Self::on(shared().topic(partitions))
    }

    /// One partition that holds `records`.
    pub fn with(records: impl IntoIterator<Item = impl Into<Record>>) -> Self {
        let scene = Self::new(1);
        scene.topic.produce(records);
        scene
    }

    /// One partition that holds `"A"`, `"B"` and `"C"`.
    pub fn abc() -> Self {
        Self::with([r#""A""#, r#""B""#, r#""C""#])
    }

    pub fn on(topic: Topic) -> Self {
        Self { group: topic.cluster.group(), duraton: Duraton::start(), topic }
    }

    /// A member of the group that reads the topic.
    pub fn connector(&self) -> Launch {
        self.bare_connector().args(["-G", &self.group.name, "-t", &self.topic.name])
    }

    /// Has only the broker and the URL.
    pub fn bare_connector(&self) -> Launch {
        Launch::new(self.topic.cluster.address(), &self.duraton.url())
    }

    /// Shows that partition 0 is stuck at `offset`: that record is tried again and again, with all
    /// before it committed and none after it sent.
    #[track_caller]
    pub fn expect_stall_at(&self, offset: i64) {
        self.duraton.wait_matching(1, |request| request.offset() == offset);
        self.wait_committed(offset);
        self.duraton.wait_more(3);
        assert_eq!(self.duraton.offsets().into_iter().max(), Some(offset));
        assert_eq!(self.committed(), Some(offset));
    }

    /// Of partition 0.
    #[track_caller]
    /// Waits until the first partition's commit lists these lengths as its offset map.
    pub fn wait_offset_map(&self, lengths: &str) {
        let map = format!(r#""done":{lengths}"#);
        super::wait_until(&map, || {
            self.committed().is_some() && self.group.commit_details(&self.topic, 0).1.contains(&map)
        });
    }

    pub fn committed(&self) -> Option<i64> {
        self.group.committed(&self.topic, 0)
    }

    /// Of partition 0. Fails at once if the commit passes `offset`.
    #[track_caller]
    pub fn wait_committed(&self, offset: i64) {
        self.group.wait_committed(&self.topic, 0, offset);
    }
}
