# Zigbee2MQTT. Radio and battery diagnostics are excluded.
#   zigbee2mqtt/Cold room  {"temperature": 4.1, "humidity": 71, "linkquality": 96}
mqtt: {url: "mqtt://localhost:1883"}
groups:
  rooms:
    topic: "zigbee2mqtt/{asset}"
    ignore: [linkquality, battery, update]    # add voltage if no device is mains-powered
  # Names with a slash, such as hall/freezer. NAME/set and bridge/info match this topic too.
  areas:
    topic: "zigbee2mqtt/{area}/{asset}"
    only: [temperature, humidity, pressure, co2, illuminance, power, current, voltage, energy]
