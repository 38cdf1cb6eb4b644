# Monitors every machine that publishes JSON objects such as {"temperature": 61.5, "rpm": 1480}
# on plant/NAME/telemetry. full.yaml shows what else can be set.
mqtt: {url: "mqtt://localhost:1883"}
groups:
  pumps: {topic: "plant/{asset}/telemetry"}
