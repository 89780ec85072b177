import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses the topic settings that hosted services refuse. */
public class Hosted implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata topic) {
        Map<String, String> settings = topic.configs();
        boolean tooLarge = Long.parseLong(settings.getOrDefault("max.message.bytes", "0")) > 8 << 20;
        boolean setsSegments = settings.containsKey("segment.bytes") || settings.containsKey("segment.ms");
        if (!topic.topic().startsWith("__") && (tooLarge || setsSegments)) {
            throw new PolicyViolationException("not on this plan");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
