//! Who is in a group, asked from outside it.

use std::fmt;

use rdkafka::bindings as sys;

use super::{Consumer, KafkaError, native};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub client_id: String,
    pub host: String,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.client_id, self.host.trim_start_matches('/'))
    }
}

impl Consumer {
    /// Neither joins the group nor creates it. One that does not exist has no members.
    pub fn members(&self, group: &str) -> Result<Vec<Member>, KafkaError> {
        // SAFETY: the description is live, and holds as many members as it says.
        let found = self.describe_group(group, |group| unsafe {
            let read = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                Member {
                    client_id: native::text(sys::rd_kafka_MemberDescription_client_id(member)),
                    host: native::text(sys::rd_kafka_MemberDescription_host(member)),
                }
            };
            (0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(read).collect()
        });
        Ok(found?.unwrap_or_default())
    }
}
