- name: Telegraf JSON tags distinguish series
  example: sources/telegraf-json.yaml
  messages:
  - [telegraf/edge7/drive, '{"fields": {"amps": 12.0}, "name": "drive", "tags": {"host": "edge7", "machine": "mill", "side": "left"}, "timestamp": 1780000000}']
  - [telegraf/edge7/drive, '{"fields": {"amps": 85.0}, "name": "drive", "tags": {"host": "edge7", "machine": "mill", "side": "right"}, "timestamp": 1780000000}']
  - [telegraf/edge7/drive, '{"fields": {"amps": 12.1}, "name": "drive", "tags": {"host": "edge7", "machine": "mill", "side": "left"}, "timestamp": 1780000010}']
  - [telegraf/edge7/drive, '{"fields": {"amps": 85.2}, "name": "drive", "tags": {"host": "edge7", "machine": "mill", "side": "right"}, "timestamp": 1780000010}']
  samples:
  - [mill, drive.left.amps, 12]
  - [mill, drive.right.amps, 85]
  - [mill, drive.left.amps, 12.1]
  - [mill, drive.right.amps, 85.2]
  drops: []

- name: a new host tag continues the series
  example: sources/influx.yaml
  messages:
  - [telegraf/a1b2c3/drive, 'drive,host=a1b2c3,machine=mill,side=left amps=12 1780000000000000000']
  - [telegraf/f9e8d7/drive, 'drive,host=f9e8d7,machine=mill,side=left amps=12 1780000001000000000']
  samples:
  - [mill, drive.left.amps, 12]
  - [mill, drive.left.amps, 12]
  drops: []

- name: concurrent hosts conflict
  example: sources/influx.yaml
  messages:
  - [telegraf, 'd,host=a,machine=m x=1

      d,host=b,machine=m x=2']
  samples:
  - [m, d.x, 1]
  drops: [conflict]

- name: a configured name keeps its host tag
  group:
    topic: t/{asset}
    format: influx
    only: [d.a.x]
  messages:
  - [t/m, 'd,host=a x=1']
  samples:
  - [m, d.a.x, 1]
  drops: []

- name: a configured name keeps omitting Telegraf JSON tags
  group:
    topic: t/{asset}
    format: records
    records: {signal: name, value: fields}
    only: [d.x]
  messages:
  - [t/m, '[{"name": "d", "tags": {"side": "l"}, "fields": {"x": 1}}, {"name": "d", "tags": {"side": "r"}, "fields": {"x": 2}}]']
  samples:
  - [m, d.x, 1]
  drops: [conflict]

- name: UMH Classic
  example: sources/unified-namespace.yaml
  messages:
  - [umh/v1/acme/north/line1/press/_historian, '{"timestamp_ms": 1780000000000, "load": 7.5}']
  - [umh/v1/acme/north/line1/press/_historian/oil, '{"timestamp_ms": 1780000000000, "temp": 48, "bar": 3}']
  - [umh/v1/acme/north/line1/press/_raw/load, '{"timestamp_ms": 1780000000000, "value": 7}']
  samples:
  - [north/line1/press, load, 7.5]
  - [north/line1/press, oil.temp, 48]
  - [north/line1/press, oil.bar, 3]
  drops: [unmatched_topic]

- name: SenML full names and base sum
  example: sources/senml.yaml
  messages:
  - [senml, '[{"n": "fan3:rpm", "v": 900}]']
  - [senml, '[{"bn": "fan4:temp", "bt": 1780000000, "v": 20}, {"t": 1, "v": 21}]']
  - [senml, '[{"bn": "fan5:", "bs": 1000, "n": "kwh", "s": 5}]']
  samples:
  - [fan3, rpm, 900]
  - [fan4, temp, 20]
  - [fan4, temp, 21]
  - [fan5, kwh, 1005]
  drops: []

- name: OPC UA layouts
  example: sources/opc-ua-pubsub.yaml
  messages:
  - [opcua/json/data/plc1/g1, '{"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 1, "Timestamp": "2026-05-28T20:26:40Z", "Status": 32768, "Payload": {"Bad16": 5}}]}']
  - [opcua/json/data/plc1/g1, '{"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 2, "Timestamp": "2026-05-28T20:26:40Z", "MessageType": "ua-keepalive"}]}']
  - [opcua/json/data/plc1/g1/w3, '{"PublisherId": "plc1", "DataSetWriterId": 3, "Timestamp": "2026-05-28T20:26:40Z", "Status": {"Code": 1073741824, "Symbol": "Uncertain"}, "Payload": {"Unc": 5}}']
  - [opcua/json/data/plc1/g1/w4, '{"Minimal": 5}']
  - [opcua/json/data/plc1/g1, '{"Messages": [{"DataSetWriterId": 5, "Timestamp": "2026-05-28T20:26:40Z", "Payload": {"V105": {"UaType": 11, "Value": 2.5, "SourceTimestamp": "2026-05-28T20:26:40Z"}, "I64": {"UaType": 8, "Value": "12"}, "Arr": {"UaType": 11, "Value": [1, 2]}}}]}']
  - [opcua/json/data/plc1/g1, '[{"Messages": [{"DataSetWriterId": 6, "Timestamp": "2026-05-28T20:26:40Z", "Payload": {"Batched": 1}}]}]']
  samples:
  - [plc1/w4, Minimal, 5]
  - [plc1/5, V105, 2.5]
  - [plc1/5, I64, 12]
  - [plc1/5, Arr.0, 1]
  - [plc1/5, Arr.1, 2]
  - [plc1/6, Batched, 1]
  drops: [no_value]

- name: an OPC UA keep-alive is no drop
  example: sources/opc-ua-pubsub.yaml
  messages:
  - [opcua/json/data/plc1/g1, '{"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 2, "Timestamp": "2026-05-28T20:26:40Z", "MessageType": "ua-keepalive"}]}']
  samples: []
  drops: []

- name: Zigbee2MQTT names with a slash
  example: sources/zigbee2mqtt.yaml
  messages:
  - [zigbee2mqtt/hall/freezer, '{"temperature": -18}']
  - [zigbee2mqtt/plug, '{"voltage": 231, "power": 80, "energy": 12.5}']
  samples:
  - [hall/freezer, temperature, -18]
  - [plug, voltage, 231]
  - [plug, power, 80]
  - [plug, energy, 12.5]
  drops: []

- name: ChirpStack example
  example: sources/chirpstack.yaml
  messages:
  - [application/5a1c0b2e-1111-4222-8333-944455566677/device/00112233445566aa/event/up, '{"time":"2026-03-16T08:00:00Z","deviceInfo":{"deviceName":"fan-1","devEui":"00112233445566aa"},"devAddr":"01234567","adr":true,"dr":5,"fCnt":0,"fPort":2,"confirmed":false,"data":"AAEC","object":{"temp":60.39,"vibration":2.0},"rxInfo":[{"gatewayId":"aa555a0000000101","uplinkId":30059,"rssi":-86,"snr":8.7,"channel":3}],"txInfo":{"frequency":868300000,"modulation":{"lora":{"bandwidth":125000,"spreadingFactor":7}}}}']
  samples:
  - [00112233445566aa, object.temp, 60.39]
  - [00112233445566aa, object.vibration, 2]
  drops: []

- name: The Things Stack example
  example: sources/the-things-stack.yaml
  messages:
  - [v3/app@ttn/devices/fan-1/up, '{"received_at": "2026-03-01T08:00:00.123456789Z", "uplink_message": {"f_cnt": 4, "decoded_payload": {"temp": 60.4}}}']
  samples:
  - [fan-1, temp, 60.4]
  drops: []

- name: Teltonika example
  example: sources/teltonika.yaml
  messages:
  - [rut/modbus, '{"Modbus": [{"timestamp": 1772352000, "server_id": 1, "addr": 100, "name": "temp", "data": "[200]"}, {"timestamp": 1772352000, "server_id": 1, "addr": 100, "name": "amps", "data": "[4,5]"}]}']
  samples:
  - [rut/1, temp, 200]
  - [rut/1, amps.0, 4]
  - [rut/1, amps.1, 5]
  drops: []

- name: Siemens Industrial Edge example
  example: sources/siemens-industrial-edge.yaml
  messages:
  - [ie/d/j/simatic/v1/s7c1/dp/r/Press1/default, '{"vals": [{"id": "101", "qc": 3, "ts": "2026-03-01T08:00:00Z", "val": 60}, {"id": "102", "qc": 0, "ts": "2026-03-01T08:00:00Z", "val": 0}, {"id": "103", "qc": 1, "ts": "2026-03-01T08:00:00Z", "val": 7}]}']
  samples:
  - [Press1, oil_temp, 60]
  drops: []

- name: collectd example
  example: sources/collectd.yaml
  messages:
  - [collectd/p/temp/gauge, "1772352003.250:60.39\0"]
  - [collectd/p/if/octets, "1772352003:1:2\0"]
  samples:
  - [p, temp.gauge, 60.39, '2026-03-01T08:00:03.25Z']
  - [p, if.octets.0, 1]
  - [p, if.octets.1, 2]
  drops: []

- name: nonstandard number spellings
  group: {topic: 't/{asset}'}
  messages:
  - [t/m, '{"a":60.,"b":-.5,"c":+1,"d":007,"e":1.e2,"f":0.05,"g":"x: 1.","h":1e-05,"i":100,"j":0}']
  samples:
  - [m, a, 60]
  - [m, b, -0.5]
  - [m, c, 1]
  - [m, d, 7]
  - [m, e, 100]
  - [m, f, 0.05]
  - [m, h, 1.0e-05]
  - [m, i, 100]
  - [m, j, 0]
  drops: []

- name: a list item at another index conflicts
  group: {topic: 't/{asset}'}
  messages:
  - [t/m, '{"meters": [{"meter": "A", "P": 1}, {"meter": "B", "P": 2}], "hz": 50}']
  - [t/m, '{"meters": [{"meter": "B", "P": 3}], "hz": 50}']
  samples:
  - [m, meters.0.P, 1]
  - [m, meters.1.P, 2]
  - [m, hz, 50]
  - [m, hz, 50]
  drops: [conflict]

- name: all fields of a record
  group:
    topic: t/{asset}
    format: records
    records: {list: meters, signal: meter, value: '*'}
  messages:
  - [t/m, '{"meters": [{"meter": "A", "P": 1}, {"meter": "B", "P": 2}], "hz": 50}']
  - [t/m, '{"meters": [{"meter": "B", "P": 3}], "hz": 50}']
  samples:
  - [m, A.P, 1]
  - [m, B.P, 2]
  - [m, B.P, 3]
  - [m, hz, 50]
  - [m, hz, 50]
  drops: []

- name: objects of two series in one list conflict
  group: {topic: 't/{asset}'}
  messages:
  - [t/m, '[{"meter": "A", "P": 1}, {"meter": "B", "P": 2}]']
  samples:
  - [m, P, 1]
  drops: [conflict]

- name: records that differ in an unknown text field conflict
  group:
    topic: t/{asset}
    format: records
    records: {signal: name}
  messages:
  - [t/m, '[{"name": "x", "leg": "L1", "value": 1}, {"name": "x", "leg": "L2", "value": 2}]']
  samples:
  - [m, x, 1]
  drops: [conflict]

- name: alternating series conflict
  group:
    topic: t/{asset}
    format: records
    records: {signal: name}
  messages:
  - [t/m, '{"name": "x", "server_id": 1, "value": 0}']
  - [t/m, '{"name": "x", "server_id": 2, "value": 1}']
  - [t/m, '{"name": "x", "server_id": 1, "value": 2}']
  - [t/m, '{"name": "x", "server_id": 2, "value": 3}']
  - [t/m, '{"name": "x", "server_id": 1, "value": 4}']
  samples:
  - [m, x, 0]
  - [m, x, 1]
  - [m, x, 2]
  - [m, x, 4]
  drops: [conflict]

- name: a record's serial number is no identity
  group:
    topic: t/{asset}
    format: records
    records: {signal: name}
  messages:
  - [t/m, '{"name": "x", "id": 0, "value": 0}']
  - [t/m, '{"name": "x", "id": 1, "value": 1}']
  - [t/m, '{"name": "x", "id": 2, "value": 2}']
  samples:
  - [m, x, 0]
  - [m, x, 1]
  - [m, x, 2]
  drops: []

- name: good_quality in JSON
  group:
    topic: t/{asset}
    value: v
    quality: q
    good_quality: ['0']
  messages:
  - [t/m, '{"v": 1, "q": 0}']
  - [t/m, '{"v": 2, "q": 1}']
  samples:
  - [m, v, 1]
  drops: [no_value]
