# promtool test rules rules.test.yml
# Series that share an instance are one monitor; the job label is left out where no rule needs it.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: an alarm names its signal, carries the asset's labels and outlasts a restart
    interval: 1m
    input_series:
      - series: 'up{job="ocsvm-monitor", instance="box"}'
        values: 1 1 1 0x9 1 1
      - series: 'ocsvm_asset_info{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", line="4", url="http://box/p"}'
        values: 1 1 1 stale _x9 1 1
      - series: 'ocsvm_alarm_active{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", kind="anomaly"}'
        values: 0 1 1 stale _x9 1 0
      - series: 'ocsvm_alarm_cause_info{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", kind="anomaly", signal="heat", rank="1"}'
        values: _ 1 1 stale
      - series: 'ocsvm_alarm_cause_info{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", kind="anomaly", signal="flow", rank="2"}'
        values: _ 1 1 stale
      - series: 'ocsvm_signal_actual{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", kind="anomaly", signal="heat", unit="°C"}'
        values: _ 81.5 81.5 stale
      - series: 'ocsvm_signal_actual{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", kind="anomaly", signal="flow"}'
        values: _ 7 7 stale
      - series: 'ocsvm_signal_expected{job="ocsvm-monitor", instance="box", group="pumps", asset="P \"1\"", kind="anomaly", signal="heat", unit="°C"}'
        values: _ 62.25 62.25 stale
    alert_rule_test:
      - {alertname: OcsvmMachineAlarm, eval_time: 0m}
      - alertname: OcsvmMachineAlarm
        eval_time: 1m
        exp_alerts:
          - exp_labels: &pump {job: ocsvm-monitor, instance: box, group: pumps, asset: 'P "1"', line: "4", url: "http://box/p", kind: anomaly, severity: critical}
            exp_annotations:
              summary: 'pumps/P "1": anomaly alarm'
              description: heat is 81.5 °C, expected 62.25 °C.
              link: http://box/p
      - alertname: OcsvmMachineAlarm
        eval_time: 12m
        exp_alerts:
          - exp_labels: *pump
            exp_annotations:
              summary: 'pumps/P "1": anomaly alarm'
              description: The monitor no longer reports the signal.
              link: http://box/p
      - {alertname: OcsvmMachineAlarm, eval_time: 14m}
      - {alertname: OcsvmMonitorDown, eval_time: 4m}
      - alertname: OcsvmMonitorDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: ocsvm-monitor, instance: box, severity: critical}
            exp_annotations:
              summary: box is not being scraped
              description: &unwatched None of its machines is watched. Check the service and the scrape job.

  - name: two kinds at once, one without numbers, until they are shelved
    interval: 1m
    input_series:
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="a", url="u"}', values: 1 1}
      - {series: 'ocsvm_alarm_shelved{instance="box", group="g", asset="a"}', values: 0 1}
      - {series: 'ocsvm_alarm_active{instance="box", group="g", asset="a", kind="sensor"}', values: 1 1}
      - {series: 'ocsvm_alarm_active{instance="box", group="g", asset="a", kind="limit"}', values: 1 1}
      - {series: 'ocsvm_alarm_cause_info{instance="box", group="g", asset="a", kind="sensor", signal="flow", rank="1", note="missing"}', values: 1 1}
      - {series: 'ocsvm_alarm_cause_info{instance="box", group="g", asset="a", kind="limit", signal="heat", rank="1", note="above high"}', values: 1 1}
      - {series: 'ocsvm_signal_actual{instance="box", group="g", asset="a", kind="limit", signal="heat"}', values: 95 95}
      - {series: 'ocsvm_signal_expected{instance="box", group="g", asset="a", kind="limit", signal="heat"}', values: 90 90}
      - {series: 'ocsvm_fault_info{instance="box", group="g", asset="a", kind="limit", fault="dry run", source="model"}', values: 1 1}
      - {series: 'ocsvm_fault_info{instance="box", group="g", asset="a", kind="sensor", fault="unknown", source="model"}', values: 1 1}
    alert_rule_test:
      - alertname: OcsvmMachineAlarm
        eval_time: 0m
        exp_alerts:
          - exp_labels: {instance: box, group: g, asset: a, url: u, kind: sensor, severity: warning}
            exp_annotations: {summary: "g/a: sensor alarm", description: flow (missing)., link: u}
          - exp_labels: {instance: box, group: g, asset: a, url: u, kind: limit, severity: critical}
            exp_annotations: {summary: "g/a: limit alarm", description: "heat (above high) is 95, limit 90. Looks like dry run.", link: u}
      - {alertname: OcsvmMachineAlarm, eval_time: 1m}

  - name: an alarm between two scrapes still fires
    interval: 1m
    input_series:
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="a", url="u"}', values: 1 1 1}
      - {series: 'ocsvm_alarm_active{instance="box", group="g", asset="a", kind="limit"}', values: 0 0 0}
      - {series: 'ocsvm_alarms_total{instance="box", group="g", asset="a", kind="limit"}', values: 3 4 4}
    alert_rule_test:
      - {alertname: OcsvmMachineAlarm, eval_time: 0m}
      - alertname: OcsvmMachineAlarm
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: box, group: g, asset: a, url: u, kind: limit, severity: critical}
            exp_annotations: {summary: "g/a: limit alarm", description: The monitor no longer reports the signal., link: u}
      - {alertname: OcsvmMachineAlarm, eval_time: 2m}

  - name: each escalation is a further alert, and all of them fire until the alarm clears
    interval: 1m
    input_series:
      - {series: 'ocsvm_asset_info{job="ocsvm-monitor", instance="box", group="g", asset="a", line="4", url="u"}', values: 1x7}
      - {series: 'ocsvm_alarm_active{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 0 1 1 1 1 0 1 1}
      - {series: 'ocsvm_alarm_escalations_total{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 7 7 8 8 9 9 9 10}
      - {series: 'ocsvm_alarm_cause_info{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly", signal="heat", rank="1"}', values: 1x7}
      - {series: 'ocsvm_alarm_cause_info{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly", signal="flow", rank="2"}', values: _ _ 1x5}
      - {series: 'ocsvm_signal_actual{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly", signal="heat", unit="K"}', values: 81x7}
      - {series: 'ocsvm_signal_expected{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly", signal="heat", unit="K"}', values: 62x7}
    alert_rule_test:
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 1m}
      - alertname: OcsvmMachineAlarm
        eval_time: 4m
        exp_alerts:
          - exp_labels: &escalated {job: ocsvm-monitor, instance: box, group: g, asset: a, line: "4", url: u, kind: anomaly, severity: critical}
            exp_annotations: {summary: "g/a: anomaly alarm", description: "heat is 81 K, expected 62 K.", link: u}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 2m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "heat is 81 K, expected 62 K. Also flow.", link: u}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 4m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "heat is 81 K, expected 62 K. Also flow.", link: u}
          - exp_labels: {<<: *escalated, escalation_number: "2"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 2", description: "heat is 81 K, expected 62 K. Also flow.", link: u}
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 5m}
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 6m}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 7m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "heat is 81 K, expected 62 K. Also flow.", link: u}

  - name: a restart neither escalates nor resolves, and hides no escalation before the next scrape
    interval: 1m
    input_series:
      - {series: 'up{job="ocsvm-monitor", instance="box"}', values: 1 1 0x9 1 1 0x9 1}
      - {series: 'ocsvm_asset_info{job="ocsvm-monitor", instance="box", group="g", asset="a", line="4", url="u"}', values: 1 1 stale _x9 1 1 stale _x9 1}
      - {series: 'ocsvm_alarm_active{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 1 1 stale _x9 1 1 stale _x9 1}
      - {series: 'ocsvm_alarm_escalations_total{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 3 4 stale _x9 4 4 stale _x9 5}
    alert_rule_test:
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 0m}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "The monitor no longer reports the signal.", link: u}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 13m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "The monitor no longer reports the signal.", link: u}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 24m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "The monitor no longer reports the signal.", link: u}
          - exp_labels: {<<: *escalated, escalation_number: "2"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 2", description: "The monitor no longer reports the signal.", link: u}

  - name: shelving silences escalations, and its end notifies the alarm once
    interval: 1m
    input_series:
      - {series: 'ocsvm_asset_info{job="ocsvm-monitor", instance="box", group="g", asset="a", line="4", url="u"}', values: 1x5}
      - {series: 'ocsvm_alarm_active{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 1x5}
      - {series: 'ocsvm_alarm_shelved{job="ocsvm-monitor", instance="box", group="g", asset="a"}', values: 0 0 1 1 0 0}
      - {series: 'ocsvm_alarm_escalations_total{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 0 1 1 2 2 3}
    alert_rule_test:
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 1m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "The monitor no longer reports the signal.", link: u}
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 2m}
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 3m}
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 4m}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 5m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "The monitor no longer reports the signal.", link: u}

  - name: a counter reset is no escalation, and does not hide the next one
    interval: 1m
    input_series:
      - {series: 'ocsvm_asset_info{job="ocsvm-monitor", instance="box", group="g", asset="a", line="4", url="u"}', values: 1x2}
      - {series: 'ocsvm_alarm_active{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 1x2}
      - {series: 'ocsvm_alarm_escalations_total{job="ocsvm-monitor", instance="box", group="g", asset="a", kind="anomaly"}', values: 5 0 1}
    alert_rule_test:
      - {alertname: OcsvmMachineAlarmEscalated, eval_time: 1m}
      - alertname: OcsvmMachineAlarmEscalated
        eval_time: 2m
        exp_alerts:
          - exp_labels: {<<: *escalated, escalation_number: "1"}
            exp_annotations: {summary: "g/a: anomaly alarm, escalation 1", description: "The monitor no longer reports the signal.", link: u}

  - name: a missing scrape job is not silence
    alert_rule_test:
      - alertname: OcsvmMonitorDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: ocsvm-monitor, severity: critical}
            exp_annotations: {summary: The monitor is not being scraped, description: *unwatched}

  - name: a lost broker is one alert, and a silent asset is another
    interval: 1m
    input_series:
      - {series: 'ocsvm_build_info{instance="box", url="page"}', values: 1x60}
      - {series: 'ocsvm_mqtt_connected{instance="box"}', values: 0x9 1x50}
      - {series: 'ocsvm_mqtt_subscribed{instance="box"}', values: 0x9 1x50}
      - {series: 'ocsvm_mqtt_connection_failures_total{instance="box", cause="refused"}', values: 0+5x9 45x50}
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="a", url="u"}', values: 1x60}
      - {series: 'ocsvm_asset_state{instance="box", group="g", asset="a", state="stale"}', values: 1x60}
      - {series: 'ocsvm_alarm_shelved{instance="box", group="g", asset="a"}', values: 0x19 1x40}
      - {series: 'ocsvm_subscription_silent{instance="box", group="g"}', values: 1x60}
    alert_rule_test:
      - alertname: OcsvmBrokerDisconnected
        eval_time: 9m
        exp_alerts:
          - exp_labels: {instance: box, severity: critical}
            exp_annotations:
              summary: box is not connected and subscribed to its broker
              description: Readings do not arrive. The status page and the log name the cause.
              link: page
      - {alertname: OcsvmAssetStale, eval_time: 9m}
      - {alertname: OcsvmBrokerDisconnected, eval_time: 10m}
      - {alertname: OcsvmBrokerUnstable, eval_time: 16m}
      - alertname: OcsvmAssetStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: &asset {instance: box, group: g, asset: a, url: u, severity: warning}
            exp_annotations:
              summary: g/a has gone silent
              description: It sends no readings, so it is not watched.
              link: u
      - {alertname: OcsvmAssetStale, eval_time: 20m}
      - {alertname: OcsvmSubscriptionSilent, eval_time: 35m}
      - alertname: OcsvmSubscriptionSilent
        eval_time: 40m
        exp_alerts:
          - exp_labels: &group {instance: box, group: g, severity: warning}
            exp_annotations:
              summary: A topic of g has delivered nothing since the start
              description: The topic is misspelt, the broker denies it, or nobody publishes there.
              link: page

  - name: troubles of the monitor itself, beside a monitor that has none
    interval: 1m
    input_series:
      - {series: 'ocsvm_build_info{instance="box", url="page"}', values: 1x40}
      - {series: 'ocsvm_mqtt_connected{instance="box"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'ocsvm_mqtt_connection_failures_total{instance="box", cause="lost"}', values: 0+2x40}
      - {series: 'ocsvm_state_last_save_successful{instance="box"}', values: 0x40}
      - {series: 'ocsvm_state_last_save_successful{instance="well"}', values: 1x40}
      - {series: 'ocsvm_state_damaged_files{instance="box"}', values: 2x40}
      - {series: 'ocsvm_state_damaged_files{instance="well"}', values: 0x40}
      - {series: 'ocsvm_config_last_reload_successful{instance="box"}', values: 0x40}
      - {series: 'ocsvm_config_last_reload_successful{instance="well"}', values: 1x40}
      - {series: 'ocsvm_messages_dropped_total{instance="box", group="g", reason="overload"}', values: 0+9x40}
      - {series: 'ocsvm_messages_dropped_total{instance="box", group="g", reason="too_many_assets"}', values: 0+9x40}
      - {series: 'ocsvm_messages_dropped_total{instance="well", group="g", reason="repeat"}', values: 0+9x40}
      - {series: 'ocsvm_messages_received_total{instance="box", group="g"}', values: 0+9x40}
      - {series: 'ocsvm_messages_received_total{instance="well", group="g"}', values: 0+9x40}
      - {series: 'ocsvm_asset_info{instance="well", group="g", asset="a"}', values: 1x40}
      - {series: 'ocsvm_fits_total{instance="box", group="g", result="failed"}', values: 0+1x40}
      - {series: 'ocsvm_fits_total{instance="box", group="g", result="ok"}', values: 0+1x40}
      - {series: 'ocsvm_fits_total{instance="well", group="g", result="failed"}', values: 0x9 1x30}
      - {series: 'ocsvm_fits_total{instance="well", group="g", result="ok"}', values: 0+1x40}
    alert_rule_test:
      - alertname: OcsvmBrokerUnstable
        eval_time: 14m
        exp_alerts:
          - exp_labels: &monitor {instance: box, severity: warning}
            exp_annotations:
              summary: box keeps losing its broker
              description: Look for a second client with the same id, or a bad network.
              link: page
      - alertname: OcsvmStateNotSaved
        eval_time: 40m
        exp_alerts:
          - exp_labels: *monitor
            exp_annotations:
              summary: box cannot save its state
              description: It keeps scoring, but a restart would lose what it has learned since.
              link: page
      - alertname: OcsvmStateDamaged
        eval_time: 40m
        exp_alerts:
          - exp_labels: *monitor
            exp_annotations:
              summary: box found damaged state files
              description: It fell back to older ones where it could. Check the disk.
              link: page
      - alertname: OcsvmReloadFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: *monitor
            exp_annotations:
              summary: box refused its new config
              description: The old one still runs, but the next restart may fail.
              link: page
      - alertname: OcsvmOverloaded
        eval_time: 40m
        exp_alerts:
          - exp_labels: *monitor
            exp_annotations:
              summary: box sheds messages
              description: More arrive than it can score. Slow the sender, or split the fleet.
              link: page
      - alertname: OcsvmLimitReached
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: box, group: g, reason: too_many_assets, severity: warning}
            exp_annotations:
              summary: "g has reached a limit: too_many_assets"
              description: What lies beyond the limit is not watched.
              link: page
      - alertname: OcsvmGroupEmpty
        eval_time: 40m
        exp_alerts:
          - exp_labels: *group
            exp_annotations:
              summary: Messages arrive for g, but none is usable
              description: The group has no assets. The status page shows what is dropped, and why.
              link: page
      - alertname: OcsvmFitsFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: *group
            exp_annotations:
              summary: More than one fit in five fails in g
              description: Old models keep scoring, but no longer follow their machines.
              link: page

  - name: learning that stands still, beside a slow learner, a finished one and a failed one
    interval: 4m
    input_series:
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="a", url="u"}', values: 1x1470}
      - {series: 'ocsvm_baseline_progress_ratio{instance="box", group="g", asset="a"}', values: 0.3x1470}
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="slow"}', values: 1x1470}
      - {series: 'ocsvm_baseline_progress_ratio{instance="box", group="g", asset="slow"}', values: 0+0.0001x1470}
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="done"}', values: 1x1470}
      - {series: 'ocsvm_baseline_progress_ratio{instance="box", group="g", asset="done"}', values: 1x1470}
      - {series: 'ocsvm_asset_info{instance="box", group="g", asset="bad", url="v"}', values: 1x1470}
      - {series: 'ocsvm_baseline_progress_ratio{instance="box", group="g", asset="bad"}', values: 0.3x1470}
      - {series: 'ocsvm_asset_state{instance="box", group="g", asset="bad", state="failed"}', values: 1x1470}
    alert_rule_test:
      - {alertname: OcsvmLearningStuck, eval_time: 3d}
      - alertname: OcsvmLearningStuck
        eval_time: 4d1h
        exp_alerts:
          - exp_labels: *asset
            exp_annotations:
              summary: g/a has learned nothing for four days
              description: It is not watched until it has a baseline. Does it count as running?
              link: u
      - alertname: OcsvmAssetFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: box, group: g, asset: bad, url: v, severity: warning}
            exp_annotations:
              summary: g/bad has no usable model
              description: It is not watched. Its page gives the reason.
              link: v

  - name: Sparkplug data that stays undecodable
    interval: 1m
    input_series:
      - series: ocsvm_messages_dropped_total{job="m",instance="edge",group="ovens",reason="no_birth"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 3m, alertname: OcsvmSparkplugBirthMissing}
      - eval_time: 15m
        alertname: OcsvmSparkplugBirthMissing
        exp_alerts:
          - exp_labels: {job: m, instance: edge, group: ovens, reason: no_birth, severity: warning}
            exp_annotations:
              summary: Sparkplug data of ovens cannot be decoded
              description: A birth message was missed. Set sparkplug.rebirth, or restart the edge node.
              link: ""
