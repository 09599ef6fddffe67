-- Each classified note with its final label: the reviewer's, else the model's if it was accepted.
-- A null label is a row that still waits for review, as accepted rows do after an alarm.
SELECT sample AS batch, c.row, c.country, notes, predicted, decision, latest.label AS reviewed,
    coalesce(latest.label, CASE WHEN decision = 'accept' AND NOT coalesce(raised >= run_id, false) THEN predicted END) AS label
FROM classified c
LEFT JOIN (SELECT sample, row_key, arg_max(label, recorded) AS label FROM labels GROUP BY ALL) latest
    USING (sample, row_key)
LEFT JOIN (SELECT sample, country, max(run_id) AS raised FROM runs WHERE command = 'alarm' GROUP BY ALL)
    USING (sample, country)
WHERE $batch IS NULL OR sample = $batch
ORDER BY batch, c.row;
