-- Each classified note with its final label: the reviewer's, else the model's if it was accepted.
-- A null label is a row that still waits for review.
SELECT sample AS batch, c.row, c.country, notes, predicted, decision, latest.label AS reviewed,
    coalesce(latest.label, CASE WHEN decision = 'accept' THEN predicted END) AS label
FROM classified c
LEFT JOIN (SELECT sample, row_key, arg_max(label, recorded) AS label FROM labels GROUP BY ALL) latest
    USING (sample, row_key)
WHERE $batch IS NULL OR sample = $batch
ORDER BY batch, c.row;
