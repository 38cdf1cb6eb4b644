# One notification per machine, or per monitor. Replace the webhook with your receiver.
route:
  receiver: maintenance
  group_by: [alertname, instance, group, asset]
  group_wait: 10s
  repeat_interval: 12h

receivers:
  - name: maintenance
    webhook_configs:
      - url: http://127.0.0.1:8080/alerts
