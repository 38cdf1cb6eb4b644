# collectd's mqtt plugin. The payload is EPOCH:VALUE, and the signal is temp.gauge.
#   collectd/pump1/temp/gauge  1772352000.250:60.39
mqtt: {url: "mqtt://localhost:1883"}
groups:
  hosts:
    topic: "collectd/{asset}/{signal...}"
