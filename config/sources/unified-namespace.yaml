# A unified namespace, as in the United Manufacturing Hub. The asset is north/line1/press,
# with the labels site and line.
#   umh/v1/acme/north/line1/press/_historian/oil/temp  {"value": 48, "timestamp_ms": 1772352000000}
#   umh/v1/acme/north/line1/press/_historian/oil  {"temp": 48, "bar": 3, "timestamp_ms": 1772352000000}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  machines:
    topic:
      - "umh/v1/acme/{site}/{line}/{asset}/_historian"
      - "umh/v1/acme/{site}/{line}/{asset}/_historian/{signal...}"
    value: value?    # without this field, each field is a signal
    time: timestamp_ms
