// Usage: java -cp 'DIR/*' Produce.java [BROKERS], where DIR has kafka-clients and its dependencies.

import java.time.Instant;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

public class Produce {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args.length > 0 ? args[0] : "127.0.0.1:9092");
        String event = """
            {"kind":"taxi","id":"java/1","lat":35.6817,"lon":139.7639,"ts":"%s","speed":8.5}""".formatted(Instant.now());
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>("positions", "java/1", event)).get();
        }
    }
}
