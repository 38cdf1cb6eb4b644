# SenML (RFC 8428) is the default layout of `format: records`.
#   senml  [{"bn": "pump1:", "bt": 1772352000, "n": "temp", "v": 61.5}, {"n": "rpm", "v": 1480}]
mqtt: {url: "mqtt://localhost:1883"}
groups:
  sensors:
    topic: senml
    format: records
    asset_field: bn    # without this, the base name is the first part of each signal's name
