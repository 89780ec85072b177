//! Asks a cluster for a topic's id, which changes when the topic is made again, and for a group's members.

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaErrorCode};
use rdkafka::{ClientContext, bindings as native};

type Outcome<T> = Result<T, RDKafkaErrorCode>;

fn check(code: impl Into<RDKafkaErrorCode>) -> Outcome<()> {
    Some(code.into()).filter(|code| *code != RDKafkaErrorCode::NoError).map_or(Ok(()), Err)
}

/// `send` makes the request. `read` gets its result, which lives until `read` returns.
fn ask<T>(
    client: &Client<impl ClientContext>,
    operation: RDKafkaAdminOp,
    timeout: Duration,
    send: impl FnOnce(*mut native::rd_kafka_t, *const native::rd_kafka_AdminOptions_t, *mut native::rd_kafka_queue_t),
    read: impl FnOnce(*mut native::rd_kafka_event_t) -> Outcome<T>,
) -> Outcome<T> {
    let (client, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: `client` is alive for the borrow. Each object made here is destroyed once, after its last
    // use; the request keeps its own copies and its own reference to the queue.
    unsafe {
        let (queue, options) =
            (native::rd_kafka_queue_new(client), native::rd_kafka_AdminOptions_new(client, operation));
        let mut complaint = [0; 128];
        native::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, complaint.as_mut_ptr(), complaint.len());
        send(client, options, queue);
        let event = native::rd_kafka_queue_poll(queue, 2 * timeout_ms);
        let mut outcome = Err(RDKafkaErrorCode::OperationTimedOut);
        if !event.is_null() {
            outcome = check(native::rd_kafka_event_error(event)).and_then(|()| read(event));
            native::rd_kafka_event_destroy(event);
        }
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_queue_destroy(queue);
        outcome
    }
}

/// Zero from a broker that has no topic ids.
pub fn topic_id(client: &Client<impl ClientContext>, topic: &str, timeout: Duration) -> Outcome<u128> {
    let name = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    // SAFETY: `ask` passes live objects, and the request copies the collection.
    let send = |client, options, queue| unsafe {
        let topics = native::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        native::rd_kafka_DescribeTopics(client, topics, options, queue);
        native::rd_kafka_TopicCollection_destroy(topics);
    };
    // SAFETY: all pointers below point into `event`, and the array is read only if it has an element.
    let read = |event| unsafe {
        let mut count = 0;
        let topics = native::rd_kafka_DescribeTopics_result_topics(
            native::rd_kafka_event_DescribeTopics_result(event),
            &mut count,
        );
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        check(native::rd_kafka_error_code(native::rd_kafka_TopicDescription_error(*topics)))?;
        let id = native::rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) =
            (native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id));
        Ok(u128::from(high as u64) << 64 | u128::from(low as u64))
    };
    ask(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, send, read)
}

/// The client ids. Only the group's coordinator is asked, so another broker may be down.
pub fn members(client: &Client<impl ClientContext>, group: &str, timeout: Duration) -> Outcome<Vec<String>> {
    let name = CString::new(group).map_err(|_| RDKafkaErrorCode::InvalidGroupId)?;
    // SAFETY: `ask` passes live objects, and the request copies the name.
    let send = |client, options, queue| unsafe {
        native::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, queue)
    };
    // SAFETY: all pointers below point into `event`, arrays are read within their counts, and an id is a C string.
    let read = |event| unsafe {
        let (result, mut count) = (native::rd_kafka_event_DescribeConsumerGroups_result(event), 0);
        let groups = native::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count == 0 {
            return Err(RDKafkaErrorCode::GroupIdNotFound);
        }
        check(native::rd_kafka_error_code(native::rd_kafka_ConsumerGroupDescription_error(*groups)))?;
        let members = (0..native::rd_kafka_ConsumerGroupDescription_member_count(*groups)).map(|index| {
            native::rd_kafka_MemberDescription_client_id(native::rd_kafka_ConsumerGroupDescription_member(
                *groups, index,
            ))
        });
        Ok(members.filter(|id| !id.is_null()).map(|id| CStr::from_ptr(id).to_string_lossy().into_owned()).collect())
    };
    match ask(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, timeout, send, read) {
        Err(RDKafkaErrorCode::GroupIdNotFound) => Ok(Vec::new()),
        members => members,
    }
}
