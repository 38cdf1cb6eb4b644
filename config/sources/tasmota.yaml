# Tasmota. Its Time has no zone and starts in 1970, so the arrival time is used instead.
#   tele/saw/SENSOR  {"Time": "2026-03-01T09:00:00", "ENERGY": {"Power": 912, "Total": 51.2}}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  sockets:
    topic: "tele/{asset}/SENSOR"
    ignore: [ENERGY.Total, ENERGY.Today, ENERGY.Yesterday, ENERGY.Period]
