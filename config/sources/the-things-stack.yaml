# The Things Stack. The payload formatter fills `decoded_payload`; the rest describes the radio link.
#   v3/app@ttn/devices/fan-1/up  {"received_at": "...", "uplink_message": {"decoded_payload": {"temp": 60.4}}}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  sensors:
    topic: "v3/+/devices/{asset}/up"
    time: received_at
    value: uplink_message.decoded_payload
