# The SIMATIC S7 Connector of Siemens Industrial Edge. `qc` is 3 for good and 0 for bad.
#   ie/d/j/simatic/v1/s7c1/dp/r/Press1/default  {"vals": [{"id": "101", "qc": 3, "ts": "...", "val": 60.4}]}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  presses:
    topic: "ie/d/j/simatic/v1/+/dp/r/{asset}/default"
    format: records
    records: {list: vals, signal: id, value: val, time: ts, quality: qc}
    signals:
      oil_temp: {path: "101"}    # the connector's metadata topic lists the name of each id
