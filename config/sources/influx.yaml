# Influx line protocol, which Telegraf sends by default. The signal is drive.left.amps.
#   telegraf  drive,host=edge7,machine=mill,side=left amps=12.5,rpm=1490i 1772352000000000000
mqtt: {url: "mqtt://localhost:1883"}
groups:
  mills:
    topic: "telegraf/#"
    format: influx
    asset_field: machine    # a tag
