# Sparkplug B. Needs: pip install 'ocsvm-monitor[sparkplug]'
# Each device is an asset, NODE/DEVICE. For edge nodes as assets, end the topic at {asset}.
mqtt: {url: "mqtt://localhost:1883"}
groups:
  devices:
    topic: "spBv1.0/plant/+/{node}/{asset}"
    format: sparkplug
    # Aliases are defined by birth messages. If one is missed, `rebirth: true` requests it, by
    # publishing a command to the node. Otherwise the asset is stale until the node reconnects.
    sparkplug: {rebirth: false}
