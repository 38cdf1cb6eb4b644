# An ifm IO-Link master. Process data is hex text; the sensor's IODD defines its bit layout.
#   iolink/tank  {"data": {"payload": {"/iolinkmaster/port[2]/iolinkdevice/pdin": {"data": "0165FF38"}}}}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  tanks:
    topic: "iolink/{asset}"
    only: [level, temperature]
    signals:
      level:
        path: &port2 "data.payload./iolinkmaster/port[2]/iolinkdevice/pdin.data"
        type: hex
        bytes: [0, 1]
        shift: 2          # the two lowest bits are switch outputs
        unit: cm
      temperature: {path: *port2, type: hex, bytes: [2, 3], signed: true, scale: 0.1, unit: °C}
