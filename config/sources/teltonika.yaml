# A Teltonika router's Modbus data. The asset is ROUTER/SERVER_ID.
#   rut/modbus  {"Modbus": [{"timestamp": 1772352000, "server_id": 1, "name": "temp", "data": "[6039]"}]}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  servers:
    topic: "{router}/modbus"
    format: records
    records: {list: Modbus, signal: name, value: data, time: timestamp}
    asset_field: server_id
