//! Who is in a group, asked from outside it.

use std::ffi::CString;
use std::fmt;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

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
        let name = CString::new(group).map_err(|_| KafkaError::new(Code::InvalidGroupId, ""))?;
        // SAFETY: the name outlives the call that copies it. Every pointer read afterwards belongs
        // to the reply, which is live until the end of the block. A null error reads as none.
        unsafe {
            let reply = self.admin(|options, queue| {
                let names = &mut name.as_ptr();
                sys::rd_kafka_DescribeConsumerGroups(self.ptr(), names, 1, options, queue);
            })?;
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeConsumerGroups_result(reply.ptr());
            let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let Some(&[group]) = native::items(groups, count) else {
                return Err(KafkaError::unanswered());
            };
            let error = sys::rd_kafka_ConsumerGroupDescription_error(group);
            match native::check(sys::rd_kafka_error_code(error)) {
                Err(error) if error.code == Code::GroupIdNotFound => return Ok(Vec::new()),
                other => other?,
            }
            let read = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                Member {
                    client_id: native::text(sys::rd_kafka_MemberDescription_client_id(member)),
                    host: native::text(sys::rd_kafka_MemberDescription_host(member)),
                }
            };
            Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(read).collect())
        }
    }
}
