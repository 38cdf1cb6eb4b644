# ChirpStack 4. The device profile's codec fills `object`; the rest describes the radio link.
#   application/ID/device/EUI/event/up  {"deviceInfo": {"deviceName": "fan-1"}, "dr": 5, "object": {"temp": 60.4}}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  sensors:
    topic: "application/+/device/{asset}/event/up"
    time: time
    only: [object]
