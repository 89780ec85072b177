//! Asks a cluster for its id, for a topic's id, which changes when the topic is made again, and for a group's members.

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaErrorCode};

pub fn cluster_id(client: &Client<impl ClientContext>, timeout: Duration) -> Option<String> {
    // SAFETY: `client` is alive for the borrow. The id is null or a C string that is ours, and is freed once copied.
    unsafe {
        let id = native::rd_kafka_clusterid(client.native_ptr(), timeout.as_millis() as i32);
        if id.is_null() {
            return None;
        }
        let copy = CStr::from_ptr(id).to_string_lossy().into_owned();
        native::rd_kafka_mem_free(client.native_ptr(), id.cast());
        Some(copy)
    }
}

/// Zero from a broker that has no topic ids.
pub fn topic_id(client: &Client<impl ClientContext>, topic: &str, timeout: Duration) -> Result<u128, RDKafkaErrorCode> {
    let name = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let (client, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: `client` is alive for the borrow. Each object made here is destroyed once, after its last
    // use; the request keeps its own copies and its own reference to the queue.
    unsafe {
        let queue = native::rd_kafka_queue_new(client);
        let topics = native::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let options = native::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let mut complaint = [0; 128];
        native::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, complaint.as_mut_ptr(), complaint.len());
        native::rd_kafka_DescribeTopics(client, topics, options, queue);
        let event = native::rd_kafka_queue_poll(queue, 2 * timeout_ms);
        let mut id = Err(RDKafkaErrorCode::OperationTimedOut);
        if !event.is_null() {
            id = id_in(event);
            native::rd_kafka_event_destroy(event);
        }
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_TopicCollection_destroy(topics);
        native::rd_kafka_queue_destroy(queue);
        id
    }
}

/// # Safety
/// `event` is the live result of a `DescribeTopics` request.
unsafe fn id_in(event: *mut native::rd_kafka_event_t) -> Result<u128, RDKafkaErrorCode> {
    let check = |code: RDKafkaErrorCode| if code == RDKafkaErrorCode::NoError { Ok(()) } else { Err(code) };
    // SAFETY: all pointers below point into `event`, and the array is read only if it has an element.
    unsafe {
        check(native::rd_kafka_event_error(event).into())?;
        let mut count = 0;
        let topics = native::rd_kafka_DescribeTopics_result_topics(
            native::rd_kafka_event_DescribeTopics_result(event),
            &mut count,
        );
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        check(native::rd_kafka_error_code(native::rd_kafka_TopicDescription_error(*topics)).into())?;
        let id = native::rd_kafka_TopicDescription_topic_id(*topics);
        let (high, low) =
            (native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id));
        Ok(u128::from(high as u64) << 64 | u128::from(low as u64))
    }
}

/// The client ids. Every broker is asked, and one that is down delays the answer by `timeout`.
///
/// `DescribeConsumerGroups` would ask only the coordinator, but in librdkafka 2.16 it aborts the process when a
/// connection is not ready.
pub fn members(
    client: &Client<impl ClientContext>,
    group: &str,
    timeout: Duration,
) -> Result<Vec<String>, RDKafkaErrorCode> {
    let name = CString::new(group).map_err(|_| RDKafkaErrorCode::InvalidGroupId)?;
    let mut list = std::ptr::null();
    // SAFETY: `client` is alive for the borrow. The list is read within its counts, its ids are C strings, and it is
    // destroyed once, after they are copied.
    unsafe {
        let code =
            native::rd_kafka_list_groups(client.native_ptr(), name.as_ptr(), &mut list, timeout.as_millis() as i32);
        // There is a list with `Partial` too: the coordinator has answered, and another broker has not.
        let Some(found) = list.as_ref() else { return Err(code.into()) };
        let (mut ids, mut code) = (Vec::new(), RDKafkaErrorCode::NoError);
        for group in (0..found.group_cnt as usize).map(|index| &*found.groups.add(index)) {
            let members = (0..group.member_cnt as usize).map(|index| (*group.members.add(index)).client_id);
            ids.extend(members.filter(|id| !id.is_null()).map(|id| CStr::from_ptr(id).to_string_lossy().into_owned()));
            code = group.err.into();
        }
        native::rd_kafka_group_list_destroy(list);
        if ids.is_empty() && code != RDKafkaErrorCode::NoError { Err(code) } else { Ok(ids) }
    }
}
