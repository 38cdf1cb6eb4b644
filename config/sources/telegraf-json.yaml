# Telegraf with data_format = "json", batched or not. The signal is drive.left.amps.
#   telegraf  {"name": "drive", "tags": {"machine": "mill", "side": "left"}, "fields": {"amps": 12.5}, "timestamp": 1772352000}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  mills:
    topic: "telegraf/#"
    format: records
    records: {list: metrics, signal: name, value: fields, time: timestamp}
    asset_field: tags.machine
