//! Asks a cluster for a topic's id, which changes when the topic is deleted and made again.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaErrorCode};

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
