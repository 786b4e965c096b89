# Alerts, and the series that they and the dashboards need. docs/metrics.md says what to do for each alert.
groups:
  - name: estimand
    rules:
      - alert: EstimandDown
        expr: up{job="estimand"} == 0 or absent(up{job="estimand"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ with $labels.instance }}{{ . }} does not answer{{ else }}The job estimand has no target{{ end }}.'
          runbook_url: docs/metrics.md#estimanddown

      # The metrics have a thread of their own, so a daemon can answer while its loop hangs.
      - alert: EstimandStalled
        expr: rate(estimand_ticks_total[2m]) == 0 and up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} answers, but its scan loop has stopped.'
          runbook_url: docs/metrics.md#estimandstalled

      - alert: EstimandRestarting
        expr: changes(process_start_time_seconds{job="estimand"}[15m]) > 3
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes.'
          runbook_url: docs/metrics.md#estimandrestarting

      - alert: EstimandLinkDown
        expr: estimand_link_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has lost the connection {{ $labels.connection }}.'
          runbook_url: docs/metrics.md#estimandlinkdown

      - alert: EstimandLinkFlapping
        expr: increase(estimand_link_connects_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps losing the connection {{ $labels.connection }}.'
          runbook_url: docs/metrics.md#estimandlinkflapping

      # The other kinds are standing limits of a broker, and no event.
      - alert: EstimandSessionLost
        expr: estimand_link_warning_info{kind="session_lost"}
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} may have missed lab results: {{ $labels.connection }} had lost its session.'
          runbook_url: docs/metrics.md#estimandsessionlost

      # A pair is a writer and a standby that have a sensor of the same name.
      - record: sensor:estimand_standby:info
        expr: group without () (estimand_status) and on (job, instance) estimand_role_info{role="standby"}

      # A standby whose link is down could not take over. One that is retired is forgotten after a day.
      - alert: EstimandStandbyMissing
        expr: >-
          group by (job, instance) (
            estimand_status and on (job, instance) estimand_active == 1
            and on (job, sensor) last_over_time(sensor:estimand_standby:info[1d])
            unless on (job, sensor) (sensor:estimand_standby:info unless on (job, instance) estimand_link_up == 0))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} writes, and no standby is ready to take over.'
          runbook_url: docs/metrics.md#estimandstandbymissing

      - alert: EstimandNotWriting
        expr: >-
          group without (role) (estimand_role_info{role="listening"}) unless on (job, instance) estimand_link_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is connected, but neither writes nor stands by.'
          runbook_url: docs/metrics.md#estimandnotwriting

      # A model's id is a serial number, which each host counts for itself, and a checksum.
      - record: sensor:estimand_model:checksum
        expr: group without (model) (label_replace(estimand_model_info, "checksum", "$1", "model", ".*-(.*)"))

      - alert: EstimandPairModelsDiffer
        expr: >-
          sensor:estimand_standby:info
          and on (job, sensor) (sensor:estimand_model:checksum and on (job, instance) estimand_active == 1)
          unless on (job, instance, sensor) (
            sensor:estimand_model:checksum
            and on (job, sensor, checksum) (sensor:estimand_model:checksum and on (job, instance) estimand_active == 1))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The standby {{ $labels.instance }} does not run the writer''s model of {{ $labels.sensor }}.'
          runbook_url: docs/metrics.md#estimandpairmodelsdiffer

      # The step that a takeover would make, in widths of the interval. The two are scraped at different moments, so
      # only a difference that keeps its sign counts.
      - record: sensor:estimand_standby_step:ratio
        expr: >-
          ((estimand_estimate and sensor:estimand_standby:info)
            - on (job, sensor) group_left ()
            avg by (job, sensor) (estimand_estimate and on (job, instance) estimand_active == 1))
          / (estimand_estimate_upper - estimand_estimate_lower > 0)

      - alert: EstimandPairEstimatesDiffer
        expr: >-
          abs(avg_over_time(sensor:estimand_standby_step:ratio[10m])) > 0.1 and sensor:estimand_standby:info
          or sensor:estimand_standby:info and estimand_status == 0
            and on (job, sensor) (estimand_status == 2 and on (job, instance) estimand_active == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'A takeover by {{ $labels.instance }} would make a step in {{ $labels.sensor }}.'
          runbook_url: docs/metrics.md#estimandpairestimatesdiffer

      - record: sensor:estimand_state:code  # the status, or 3 for an idle batch unit
        expr: 3 * group without (reason) (estimand_reason_info{reason=~"no_batch|not_running"}) or estimand_status

      # The reason is no label of the alert: a change of reason would start the wait again.
      - alert: EstimandSensorBad
        expr: sensor:estimand_state:code == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.sensor }} on {{ $labels.instance }} gives no estimate
            {{- range printf "estimand_reason_info{instance=%q, sensor=%q}" $labels.instance $labels.sensor | query -}}
            : {{ .Labels.reason }}{{ end }}.
          runbook_url: docs/metrics.md#estimandsensorbad

      - alert: EstimandWritesRefused
        expr: estimand_write_refused == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The plant refuses the estimates of {{ $labels.sensor }} on {{ $labels.instance }}.'
          runbook_url: docs/metrics.md#estimandwritesrefused

      # The daemon has already waited three scans. The look back keeps a deviation about 1 from raising it again and again.
      - alert: EstimandBatchDeviating
        expr: max_over_time(estimand_deviation[5m]) > 1
        labels: {severity: warning}
        annotations:
          summary: >-
            The batch of {{ $labels.sensor }} on {{ $labels.instance }} deviates from the good ones
            {{- $own := printf "{instance=%q, sensor=%q}" $labels.instance $labels.sensor }}
            {{- range $at, $one := printf "sort(min_over_time(estimand_deviating_rank%s[5m]))" $own | query }}
            {{- if $at }},{{ else }}:{{ end }} {{ $one.Labels.input }}{{ end }}.
          runbook_url: docs/metrics.md#estimandbatchdeviating

      - alert: EstimandLabOverdue
        expr: estimand_lab_overdue == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.sensor }} on {{ $labels.instance }} has had no lab result for a long time.'
          runbook_url: docs/metrics.md#estimandlaboverdue

      # A calibration passes by itself. Beside labs, a dead analyser does not show in the status.
      - alert: EstimandAnalyserFailing
        expr: estimand_analyser_health >= 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The analyser of {{ $labels.sensor }} on {{ $labels.instance }} is stuck or lost.'
          runbook_url: docs/metrics.md#estimandanalyserfailing

      # Most reasons for an uncertain estimate pass by themselves. These last until somebody acts.
      - alert: EstimandSensorUncertain
        expr: >-
          group without (reason) (estimand_reason_info{reason=~"lab_faulty|labs_blocked|model_failing|input_moved|below_zero|correction_at_limit|correction_held"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.sensor }} on {{ $labels.instance }} stays uncertain
            {{- range printf "estimand_reason_info{instance=%q, sensor=%q}" $labels.instance $labels.sensor | query -}}
            : {{ .Labels.reason }}{{ end }}.
          runbook_url: docs/metrics.md#estimandsensoruncertain

      # A fit starts the correction afresh, so its size is its growth. The mean spans restarts and short idle times.
      - alert: EstimandCorrectionGrowing
        expr: abs(avg_over_time(estimand_correction_ratio[6h])) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The correction of {{ $labels.sensor }} on {{ $labels.instance }} has grown to {{ printf "%.1f" $value }}
            standard deviations of its training labs.
          runbook_url: docs/metrics.md#estimandcorrectiongrowing

      # The drift changes only with a lab. A restart leaves it out for a moment, which the look back bridges.
      - alert: EstimandGainStrayed
        expr: abs(last_over_time(estimand_gain_drift[5m])) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The gain of {{ $labels.input }} in {{ $labels.sensor }} on {{ $labels.instance }} is
            {{- $own := printf "{instance=%q, sensor=%q, input=%q}" $labels.instance $labels.sensor $labels.input }}
            {{ range print "estimand_gain" $own | query }}{{ printf "%.3g" .Value }}{{ end }}, against the fit's
            {{ range print "estimand_gain_fitted" $own | query }}{{ printf "%.3g" .Value }}{{ end }}.
          runbook_url: docs/metrics.md#estimandgainstrayed

      - alert: EstimandWorseThanLastLab
        expr: estimand_error_rms / estimand_hold_error_rms >= 1 and estimand_scored_labs >= 20
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.sensor }} on {{ $labels.instance }} has {{ printf "%.2f" $value }} times the error of holding
            the last lab result.
          runbook_url: docs/metrics.md#estimandworsethanlastlab

      - alert: EstimandModelFault
        expr: estimand_model_fault == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot run the model that should be live for {{ $labels.sensor }}.'
          runbook_url: docs/metrics.md#estimandmodelfault

      - alert: EstimandReloadFailed
        expr: estimand_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} refused its changed config and runs the older one.'
          runbook_url: docs/metrics.md#estimandreloadfailed

      - alert: EstimandCertificateExpiring
        expr: (estimand_certificate_expiry_timestamp_seconds - time()) / 86400 < 30
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate of {{ $labels.connection }} on {{ $labels.instance }}
            {{ if gt $value 0.0 }}expires in {{ printf "%.0f" $value }} days{{ else }}has expired{{ end }}.
          runbook_url: docs/metrics.md#estimandcertificateexpiring

      - alert: EstimandRecordFailing
        expr: >-
          estimand_record_healthy == 0 or estimand_labs_waiting > 0
          or increase(estimand_record_dropped_scans_total[10m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot write to its state folder. The disk may be full.'
          runbook_url: docs/metrics.md#estimandrecordfailing

      # The first line that holds gives the rank. It reads the alerts above, pending ones too, so each limit stands
      # once. A dead daemon's sensors have no series, so the rule keeps them from its own last results.
      - record: sensor:estimand_attention:rank
        expr: |
          9 * group without () (last_over_time(sensor:estimand_attention:rank[1h]))
            and on (job, instance) ALERTS{alertname=~"EstimandDown|EstimandStalled"}
          or 8 * group without (alertname, alertstate, severity) (ALERTS{alertname="EstimandSensorBad"})
          or 7 * group without (alertname, alertstate, severity) (ALERTS{alertname="EstimandWritesRefused"})
          or 6 * group without (alertname, alertstate, severity) (ALERTS{alertname="EstimandBatchDeviating"})
          or 5 * group without (alertname, alertstate, severity) (ALERTS{alertname="EstimandWorseThanLastLab"})
          or 4 * group without (alertname, alertstate, severity) (ALERTS{alertname="EstimandCorrectionGrowing"})
          or 3 * group without (alertname, alertstate, severity) (ALERTS{alertname="EstimandLabOverdue"})
          or 2 * group without () (estimand_status == 1)
          or 1 * group without () (estimand_status == 2)
          or 0 * estimand_status
