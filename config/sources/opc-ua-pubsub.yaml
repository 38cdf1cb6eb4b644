# OPC UA PubSub in JSON. Fields may be raw values, Variants, or DataValues with a status.
#   opcua/json/data/plc1  {"Messages": [{"DataSetWriterId": 7, "Timestamp": "2026-03-01T08:00:00Z",
#                                        "Payload": {"Temp": {"Value": 61.5}}}]}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  cells:
    topic: "opcua/json/data/{publisher}/#"
    format: records
    records: {list: Messages, value: Payload, time: Timestamp, quality: Status}
    asset_field: DataSetWriterId    # the asset is plc1/7; without a header, the topic's last level
